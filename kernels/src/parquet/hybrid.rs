//! Walks the headers of the RLE and bit-packing hybrid, which holds levels, codes and booleans.

use arrow::buffer::{BooleanBuffer, Buffer};
use arrow::datatypes::ArrowNativeType;

use super::{Parsed, ensure, take, take_varint};

pub(super) enum HybridRun<'a> {
    Repeated(u32),
    /// The bytes that start with the run's values, from the lowest bit up.
    Packed(&'a [u8]),
}

/// Calls `visit` with each run and its length, until there have been `count` values of `bits` bits.
#[inline]
pub(super) fn for_runs<'a>(
    mut bytes: &'a [u8],
    bits: usize,
    mut count: usize,
    mut visit: impl FnMut(HybridRun<'a>, usize) -> Parsed<()>,
) -> Parsed<()> {
    ensure(bits <= 32, "a page's codes have over 32 bits")?;
    while count > 0 {
        let header = take_varint(&mut bytes)? as usize;
        let is_packed = header % 2 == 1;
        let length = (header / 2).saturating_mul(if is_packed { 8 } else { 1 }).min(count);
        let rest = bytes;
        let run = if is_packed {
            // The last run is padded to eight values, but some writers leave the padding out.
            take(&mut bytes, (length * bits).div_ceil(8))?;
            HybridRun::Packed(rest)
        } else {
            take(&mut bytes, bits.div_ceil(8))?;
            HybridRun::Repeated(value_at(rest, 0, bits.next_multiple_of(8)))
        };
        visit(run, length)?;
        count -= length;
    }
    Ok(())
}

/// Returns the first 8 bytes, with zeros past the end.
#[inline]
fn first_word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(&word) => u64::from_le_bytes(word),
        None => bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)),
    }
}

#[inline]
fn value_at(packed: &[u8], index: usize, bits: usize) -> u32 {
    let start = index * bits;
    let word = first_word(packed.get(start / 8..).unwrap_or_default());
    (word >> (start % 8) & ((1 << bits) - 1)) as u32
}

/// Returns the first eight values, which take `bits` bytes. Any past the end are zeros.
#[inline]
fn eight_values<Code: ArrowNativeType>(packed: &[u8], bits: usize) -> [Code; 8] {
    let Some(&bytes) = packed.first_chunk().filter(|_| bits <= 16) else {
        return std::array::from_fn(|index| Code::usize_as(value_at(packed, index, bits) as usize));
    };
    let (all, mask) = (u128::from_le_bytes(bytes), (1 << bits) - 1);
    let halves = [all as u64, (all >> (4 * bits)) as u64];
    std::array::from_fn(|index| {
        Code::usize_as((halves[index / 4] >> (index % 4 * bits) & mask) as usize)
    })
}

/// Returns whether each of `count` definition levels is `max_level`, and so has a value.
pub(super) fn validity(bytes: &[u8], max_level: u8, count: usize) -> Parsed<BooleanBuffer> {
    let (mut words, mut filled) = (vec![0u64; count / 64 + 2], 0);
    // Scattered nulls make a run for every dozen rows, too many for Arrow's builder to keep up with.
    let mut append = |flags: u64, length: usize| {
        let both = u128::from(flags & u64::MAX >> (64 - length)) << (filled % 64);
        words[filled / 64] |= both as u64;
        words[filled / 64 + 1] = (both >> 64) as u64;
        filled += length;
    };
    let (bits, max_level) = (max_level.ilog2() as usize + 1, u32::from(max_level));
    for_runs(bytes, bits, count, |run, length| {
        let starts = (0..length.div_ceil(64)).map(|word| 64 * word);
        match run {
            HybridRun::Repeated(level) => {
                ensure(level <= max_level, "a definition level is past the column's depth")?;
                let flags = if level == max_level { u64::MAX } else { 0 };
                starts.for_each(|start| append(flags, 64.min(length - start)));
            }
            // A flat column's levels are its bitmap.
            HybridRun::Packed(levels) if bits == 1 => starts
                .for_each(|start| append(first_word(&levels[start / 8..]), 64.min(length - start))),
            HybridRun::Packed(levels) => (0..length)
                .for_each(|index| append((value_at(levels, index, bits) == max_level).into(), 1)),
        }
        Ok(())
    })?;
    Ok(BooleanBuffer::new(words.into(), 0, count))
}

/// Returns a page's `count` codes one after another, with the bits of each, if its runs are short.
/// Describing such a run to the device costs more than its codes do, and leaves most of a warp idle.
pub(super) fn listed_if_short(
    bytes: &[u8],
    bits: usize,
    count: usize,
) -> Parsed<Option<(Buffer, usize)>> {
    const SAMPLE: usize = 1024;
    const SHORT_RUN: usize = 48;
    let mut runs = 0;
    for_runs(bytes, bits, count.min(SAMPLE), |_, _| {
        runs += 1;
        Ok(())
    })?;
    // A run takes at least a byte, so the second test bounds the list by the size of the page.
    Ok(if runs * SHORT_RUN < SAMPLE || count > SHORT_RUN * bytes.len() {
        None
    } else if bits <= 8 {
        Some((listed::<u8>(bytes, bits, count)?.into(), 8))
    } else if bits <= 16 {
        Some((listed::<u16>(bytes, bits, count)?.into(), 16))
    } else {
        Some((listed::<u32>(bytes, bits, count)?.into(), 32))
    })
}

/// Returns `count` values one after another, and then some padding.
pub(super) fn listed<Code: ArrowNativeType>(
    bytes: &[u8],
    bits: usize,
    count: usize,
) -> Parsed<Vec<Code>> {
    /// A repeated code is stored this many times at once. Later runs overwrite any too many.
    const STEP: usize = 32;
    let (mut codes, mut filled) = (vec![Code::default(); count + STEP], 0);
    for_runs(bytes, bits, count, |run, length| {
        match run {
            HybridRun::Repeated(code) => {
                for step in 0..length.div_ceil(STEP) {
                    codes[filled + step * STEP..][..STEP].fill(Code::usize_as(code as usize));
                }
            }
            HybridRun::Packed(packed) => {
                let groups = codes[filled..][..length.next_multiple_of(8)].as_chunks_mut().0;
                for (index, group) in groups.iter_mut().enumerate() {
                    *group = eight_values(&packed[index * bits..], bits);
                }
            }
        }
        filled += length;
        Ok(())
    })?;
    Ok(codes)
}
