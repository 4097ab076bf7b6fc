//! A stable least-significant-digit (LSD) radix sort of row numbers by one word. It skips the bits
//! in which all words agree. The device side is `radix.cuh`.

use crate::column::{Vector, exclusive_scan};
use crate::device::{Atomic, Buffer, LibraryKernel, Stream, abi, library_kernel};
use crate::error::Result;

const DIGIT_BITS: u32 = 8;

/// This gives a few chunks to each block that a large GPU runs at once, and keeps the histograms
/// small.
const MAX_CHUNKS: usize = 1024;

pub(super) const WORD_TYPES: [&str; 2] = ["typedef u32 Word;", "typedef u64 Word;"];

/// Returns the index in [`WORD_TYPES`] of the type of `words`.
pub(super) fn word_variant(words: &Vector) -> usize {
    usize::from(words.repr.width() == 8)
}

library_kernel! {
    pub(crate) struct DifferingBits for differing_bits in "radix.cuh" with WORD_TYPES {
        count: usize = "u32",
        keys: &'a Buffer = "const Word*",
        bits: Atomic<'a> = "u64*",
    }
}

library_kernel! {
    pub(crate) struct CountDigits for count_digits in "radix.cuh" with WORD_TYPES {
        count: usize = "u32",
        keys: &'a Buffer = "const Word*",
        shift: usize = "u32",
        span: usize = "u32",
        chunks: usize = "u32",
        counts: &'a Buffer = "u32*",
    }
}

library_kernel! {
    pub(crate) struct ScatterDigits for scatter_digits in "radix.cuh" with WORD_TYPES {
        count: usize = "u32",
        keys: &'a Buffer = "const Word*",
        shift: usize = "u32",
        span: usize = "u32",
        chunks: usize = "u32",
        places: &'a Buffer = "const u64*",
        rows: &'a Buffer = "const u32*",
        sorted_keys: &'a Buffer = "Word*",
        sorted_rows: &'a Buffer = "u32*",
    }
}

/// Returns `rows` in the order of `words`. Both have `count` items, and both are overwritten.
pub(super) fn sort_by_word(
    stream: &Stream,
    words: Vector,
    rows: Buffer,
    count: usize,
) -> Result<Buffer> {
    let span = count.div_ceil(MAX_CHUNKS).next_multiple_of(abi::RADIX_TILE);
    let (chunks, variant) = (count.div_ceil(span), word_variant(&words));

    let bits = stream.zeroed(8)?;
    DifferingBits { count, keys: &words.buffer, bits: Atomic(&bits) }.launch_variant(
        stream,
        variant,
        count.div_ceil(abi::FOR_EACH_TILE),
    )?;
    let mut unsorted: u64 = stream.fetch(&bits)?;

    let mut to = (stream.allocate(count * words.repr.width())?, stream.allocate(count * 4)?);
    let mut from = (words.buffer, rows);
    let counts = &stream.allocate((chunks << DIGIT_BITS) * 4)?;
    while unsorted != 0 {
        let ((keys, rows), (sorted_keys, sorted_rows)) = (&from, &to);
        let shift = unsorted.trailing_zeros() as usize;
        CountDigits { count, keys, shift, span, chunks, counts }
            .launch_variant(stream, variant, chunks)?;
        let places = &exclusive_scan(stream, counts, chunks << DIGIT_BITS)?;
        ScatterDigits { count, keys, shift, span, chunks, places, rows, sorted_keys, sorted_rows }
            .launch_variant(stream, variant, chunks)?;
        (from, to) = (to, from);
        unsorted &= u64::MAX.unbounded_shl(shift as u32 + DIGIT_BITS);
    }
    Ok(from.1)
}
