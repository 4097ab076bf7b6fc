//! Garbage collection of string heaps: copies the bytes that long strings still point to, which may
//! be a small part of many heaps, into one new heap.

use super::{Column, Vector, exclusive_scan};
use crate::device::{Buffer, LibraryKernel, Readback, Stream, WithHeaps, abi, library_kernel};
use crate::error::Result;

/// Freeing less than this is not worth three launches and a wait.
const SMALL_HEAP: usize = 256 << 10;

library_kernel! {
    pub(crate) struct MeasureStrings for measure_strings in "heap.cuh" {
        rows: usize = "u32",
        stride: usize = "u32",
        strings: &'a Buffer = "const String*",
        sizes: &'a Buffer = "u32*",
    }
}

library_kernel! {
    pub(crate) struct CopyHugeStrings for copy_huge_strings in "heap.cuh" {
        rows: usize = "u32",
        stride: usize = "u32",
        strings: WithHeaps<'a> = "const String*",
        starts: &'a Buffer = "const u64*",
        heap: &'a Buffer = "u64*",
    }
}

library_kernel! {
    pub(crate) struct MoveStrings for move_strings in "heap.cuh" {
        rows: usize = "u32",
        stride: usize = "u32",
        strings: WithHeaps<'a> = "const String*",
        starts: &'a Buffer = "const u64*",
        heap: &'a Buffer = "u64*",
        moved: &'a Buffer = "u8*",
    }
}

/// Returns the bytes of the heaps that repacking could free, which those of a cached table are not.
pub(crate) fn heap_bytes(heaps: &[Buffer]) -> usize {
    heaps.iter().filter(|heap| heap.footprint() > 0).map(Buffer::len).sum()
}

impl Column {
    /// Repacks the heaps if the first `rows` rows use at most half of them. This rewrites the
    /// values in place, so no other column may share them.
    pub(crate) fn release_heaps(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        let worthwhile = heap_bytes(&self.heaps) / 2;
        if worthwhile > SMALL_HEAP { self.repack_heaps(stream, rows, worthwhile) } else { Ok(()) }
    }

    /// Like [`Self::release_heaps`], if the new heap would be at most `max_bytes` and no larger than the old.
    pub(crate) fn repack_heaps(
        &mut self,
        stream: &Stream,
        rows: usize,
        max_bytes: usize,
    ) -> Result<()> {
        if self.has_long_strings() {
            let max_bytes = max_bytes.min(heap_bytes(&self.heaps));
            let repacking = Repacking::start(stream, &self.values, &self.heaps, rows)?;
            if let Some(heap) = repacking.finish(stream, &self.values.buffer, max_bytes)? {
                self.heaps = vec![heap];
            }
        }
        Ok(())
    }
}

/// Strings whose bytes are being counted. Several may start before the first waits for its count.
pub(crate) struct Repacking<'a> {
    strings: &'a Vector,
    heaps: &'a [Buffer],
    rows: usize,
    starts: Buffer,
    words: Readback,
}

impl<'a> Repacking<'a> {
    pub fn start(
        stream: &Stream,
        strings: &'a Vector,
        heaps: &'a [Buffer],
        rows: usize,
    ) -> Result<Self> {
        let (sizes, stride) = (&stream.allocate(rows * 4)?, strings.step());
        MeasureStrings { rows, stride, strings: &strings.buffer, sizes }.for_each(stream, rows)?;
        let starts = exclusive_scan(stream, sizes, rows)?;
        Ok(Self { strings, heaps, rows, words: stream.read(&starts.skip(rows * 8))?, starts })
    }

    /// Copies the long strings to a new heap, and writes all of them to `moved`, which has the same
    /// layout and may be the same memory. Does nothing if the heap would be over `max_bytes`, as it
    /// can be when rows share their strings.
    pub fn finish(
        self,
        stream: &Stream,
        moved: &Buffer,
        max_bytes: usize,
    ) -> Result<Option<Buffer>> {
        let bytes = self.words.wait(stream)?.as_slice::<usize>()[0] * 8;
        if bytes > max_bytes {
            return Ok(None);
        }
        let (heap, rows, stride) = (stream.allocate(bytes)?, self.rows, self.strings.step());
        let (strings, starts) = (|| WithHeaps(&self.strings.buffer, self.heaps), &self.starts);
        if bytes >= 8 * abi::HUGE_WORDS {
            CopyHugeStrings { rows, stride, strings: strings(), starts, heap: &heap }
                .launch(stream, bytes.div_ceil(8 * abi::HUGE_WORDS))?;
        }
        MoveStrings { rows, stride, strings: strings(), starts, heap: &heap, moved }
            .for_each(stream, rows)?;
        Ok(Some(heap))
    }
}
