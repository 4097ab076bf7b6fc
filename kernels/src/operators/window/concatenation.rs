//! Concatenates the strings of each row's frame. `concatenation.cuh` is the device side, and explains
//! the method.

use arrow::datatypes::DataType;

use super::bounds::Bounds;
use super::frame::Layout;
use crate::column::{Column, exclusive_scan, scalar_bits, scan_total};
use crate::device::{Buffer, LibraryKernel, abi, library_kernel};
use crate::error::{Error, Result, bytes};
use crate::expr::Expr;
use crate::pipeline::min_max;

const MAX_STRING_BYTES: usize = i32::MAX as usize;

library_kernel! {
    struct MeasurePieces for measure_pieces in "concatenation.cuh" {
        rows: usize = "u32",
        strings: &'a Column = "AnyColumn",
        separator_size: usize = "u32",
        sizes: &'a Buffer = "u32*",
    }
}

library_kernel! {
    struct CopyPieces for copy_pieces in "concatenation.cuh" {
        rows: usize = "u32",
        strings: &'a Column = "AnyColumn",
        separator: Option<&'a Buffer> = "const u8*",
        separator_size: usize = "u32",
        offsets: &'a Buffer = "const u64*",
        heap: &'a Buffer = "u64*",
    }
}

library_kernel! {
    struct SliceFrames for slice_frames in "concatenation.cuh" {
        rows: usize = "u32",
        starts: &'a Buffer = "const u32*",
        ends: &'a Buffer = "const u32*",
        separator_size: usize = "u32",
        offsets: &'a Buffer = "const u64*",
        heap: &'a Buffer = "const u8*",
        results: &'a Buffer = "String*",
    }
}

/// Returns each frame's strings that are not null, with `separator` between them.
pub(super) fn concatenate(
    layout: &Layout,
    bounds: &Bounds,
    strings: &Column,
    separator: &str,
) -> Result<Column> {
    let (&Layout { stream, rows, .. }, separator_size) = (layout, separator.len());
    let sizes = &stream.allocate(rows * 4)?;
    MeasurePieces { rows, strings, separator_size, sizes }.for_each(stream, rows)?;
    let offsets = &exclusive_scan(stream, sizes, rows)?;
    let total = scan_total(stream, offsets)? as usize;
    if total > MAX_STRING_BYTES {
        check_lengths(layout, bounds, offsets, separator_size)?;
    }

    let words = total.div_ceil(8).max(1);
    let (heap, results) =
        (&stream.allocate(words * 8)?, &stream.allocate(rows * abi::STRING_BYTES)?);
    let separator =
        (separator_size > 0).then(|| stream.upload(separator.as_bytes())).transpose()?;
    CopyPieces { rows, strings, separator: separator.as_ref(), separator_size, offsets, heap }
        .launch(stream, words.div_ceil(abi::TILE))?;
    let (starts, ends) = (&bounds.starts.values.buffer, &bounds.ends.values.buffer);
    SliceFrames { rows, starts, ends, separator_size, offsets, heap, results }
        .for_each(stream, rows)?;
    Ok(Column {
        heaps: vec![heap.clone()],
        ..Column::from_buffer(strings.data_type.clone(), results)
    })
}

/// Fails if a frame's result would be longer than a string can be.
fn check_lengths(
    layout: &Layout,
    bounds: &Bounds,
    offsets: &Buffer,
    separator_size: usize,
) -> Result<()> {
    let offsets = Column::from_buffer(DataType::UInt64, offsets);
    let [start, end] = bounds.exprs().map(|row| Expr::load(offsets.clone(), &row));
    let [_, longest] = min_max(layout.stream, layout.rows, end.minus(start))?;
    match (scalar_bits(&longest) as usize).saturating_sub(separator_size) {
        ..=MAX_STRING_BYTES => Ok(()),
        longest => Err(Error::TooLarge(format!(
            "one group's values take at least {}, past the device's limit of 2 GiB in one string \
             or list: SET gpu.enabled = false for this query",
            bytes(longest)
        ))),
    }
}
