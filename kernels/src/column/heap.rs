//! Garbage collection of string heaps: copies the bytes that long strings still point to, which may
//! be a small part of many heaps, into one new heap. Rows that share a string still do afterwards.

use itertools::Itertools;

use super::{Batch, Column, Vector, exclusive_scan};
use crate::device::{
    Atomic, Buffer, LibraryKernel, Readback, Stream, WithHeaps, abi, library_kernel,
};
use crate::error::Result;

/// Freeing less than this is not worth three launches and a wait.
const SMALL_HEAP: usize = 256 << 10;

library_kernel! {
    pub(crate) struct MeasureStrings for measure_strings in "heap.cuh" {
        rows: usize = "u32",
        stride: usize = "u32",
        strings: &'a Buffer = "const String*",
        slots: Atomic<'a> = "u32*",
        slot_bits: usize = "u32",
        leaders: &'a Buffer = "u32*",
        sizes: &'a Buffer = "u32*",
        total_bytes: Atomic<'a> = "u64*",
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
        leaders: &'a Buffer = "const u32*",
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
            let repacking =
                Measuring::start(stream, &self.values, &self.heaps, rows)?.wait(stream)?;
            if repacking.packed_bytes <= max_bytes.min(heap_bytes(&self.heaps)) {
                self.heaps = vec![repacking.finish(stream, &self.values.buffer)?];
            }
        }
        Ok(())
    }
}

impl Batch {
    /// Gives each column with long strings one heap that has only those. The host waits once for all of them.
    pub(crate) fn with_own_heaps(stream: &Stream, mut batches: Vec<Self>) -> Result<Vec<Self>> {
        let columns = batches.iter_mut().filter(|batch| !batch.is_empty()).flat_map(|batch| {
            let rows = batch.rows;
            batch
                .columns
                .iter_mut()
                .filter(|column| column.has_long_strings())
                .map(move |column| (column, rows))
        });
        let mut columns = columns.collect_vec();
        let measure = |(column, rows): &(&mut Column, usize)| {
            (column.values.clone(), column.heaps.clone(), *rows)
        };
        let old = columns.iter().map(measure).collect_vec();
        let measuring: Vec<_> = old
            .iter()
            .map(|(strings, heaps, rows)| Measuring::start(stream, strings, heaps, *rows))
            .try_collect()?;
        let measured: Vec<_> = measuring.into_iter().map(|each| each.wait(stream)).try_collect()?;
        for ((column, rows), repacking) in columns.iter_mut().zip(measured) {
            // Strings that overlap, as the suffixes of one text do, take less room as they are.
            if repacking.packed_bytes <= column.heaps.iter().map(Buffer::len).sum() {
                column.values = Vector::allocate(stream, column.values.repr, *rows)?;
                column.heaps = vec![repacking.finish(stream, &column.values.buffer)?];
            }
        }
        Ok(batches)
    }
}

/// The long strings of some rows, and where each is to go in a new heap.
struct Placement<'a> {
    strings: &'a Vector,
    heaps: &'a [Buffer],
    rows: usize,
    leaders: Buffer,
    starts: Buffer,
}

/// Strings whose bytes are being counted. Several may start before the first waits for its counts.
pub(crate) struct Measuring<'a> {
    placement: Placement<'a>,
    packed_words: Readback,
    total_bytes: Readback,
}

impl<'a> Measuring<'a> {
    pub fn start(
        stream: &Stream,
        strings: &'a Vector,
        heaps: &'a [Buffer],
        rows: usize,
    ) -> Result<Self> {
        let slot_bits = (rows + rows / 2).max(1).ilog2() as usize + 1;
        let (slots, total_bytes) = (stream.zeroed(4 << slot_bits)?, stream.zeroed(8)?);
        let (leaders, sizes) = (stream.allocate(rows * 4)?, stream.allocate(rows * 4)?);
        MeasureStrings {
            rows,
            stride: strings.step(),
            strings: &strings.buffer,
            slots: Atomic(&slots),
            slot_bits,
            leaders: &leaders,
            sizes: &sizes,
            total_bytes: Atomic(&total_bytes),
        }
        .for_each(stream, rows)?;
        let starts = exclusive_scan(stream, &sizes, rows)?;
        Ok(Self {
            packed_words: stream.read(&starts.skip(rows * 8))?,
            total_bytes: stream.read(&total_bytes)?,
            placement: Placement { strings, heaps, rows, leaders, starts },
        })
    }

    pub fn wait(self, stream: &Stream) -> Result<Repacking<'a>> {
        Ok(Repacking {
            placement: self.placement,
            packed_bytes: self.packed_words.wait(stream)?.as_slice::<usize>()[0] * 8,
            total_bytes: self.total_bytes.wait(stream)?.as_slice()[0],
        })
    }
}

/// Strings that have been measured, and may now be copied.
pub(crate) struct Repacking<'a> {
    placement: Placement<'a>,
    /// The size of the new heap. It can exceed that of the old ones, if strings overlap there.
    pub packed_bytes: usize,
    /// The sum of the long strings' lengths, in which a string counts for each row that has it.
    pub total_bytes: usize,
}

impl Repacking<'_> {
    /// Copies the long strings to a new heap, and writes all of them to `moved`, which has the same
    /// layout and may be the same memory.
    pub fn finish(self, stream: &Stream, moved: &Buffer) -> Result<Buffer> {
        let Placement { strings, heaps, rows, ref leaders, ref starts } = self.placement;
        let (heap, stride) = (stream.allocate(self.packed_bytes)?, strings.step());
        let strings = || WithHeaps(&strings.buffer, heaps);
        if heap.len() >= 8 * abi::HUGE_WORDS {
            CopyHugeStrings { rows, stride, strings: strings(), starts, heap: &heap }
                .launch(stream, heap.len().div_ceil(8 * abi::HUGE_WORDS))?;
        }
        MoveStrings { rows, stride, strings: strings(), leaders, starts, heap: &heap, moved }
            .for_each(stream, rows)?;
        Ok(heap)
    }
}
