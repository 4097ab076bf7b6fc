//! Packs the bytes that long strings point to, which may be a small part of many heaps.

use super::Vector;
use crate::device::Buffer;
use crate::kernel::Kernel;
use crate::scan::{starts_of, total_of};
use crate::{Result, Stream};

/// Copies the long strings among `texts` to a new heap, and writes all of them to `moved`, which
/// has the same layout and may be the same memory.
pub(crate) fn repack_texts(
    stream: &Stream,
    texts: &Vector,
    heaps: &[Buffer],
    rows: usize,
    moved: &Buffer,
) -> Result<Buffer> {
    let kernel = |entry: &'static str| {
        let mut kernel = Kernel::new(stream, "heap.cuh", entry);
        kernel
            .count("rows", rows)
            .count("stride", texts.stride.unwrap_or(texts.repr.width()))
            .pointer("const Text", "texts", &texts.buffer)
            .holds(heaps);
        kernel
    };
    let sizes = stream.allocate(rows * 4)?;
    kernel("measure_texts").pointer("u32", "sizes", &sizes).for_each(rows)?;
    let starts = starts_of(stream, &sizes, rows)?;
    let heap = stream.allocate(total_of(stream, &starts)? as usize * 8)?;
    kernel("move_texts")
        .pointer("const u64", "starts", &starts)
        .pointer("u64", "heap", &heap)
        .pointer("u8", "moved", moved)
        .for_each(rows)?;
    Ok(heap)
}
