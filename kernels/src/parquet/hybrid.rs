//! Walks the headers of the RLE and bit-packing hybrid, which holds levels, codes and booleans.

use arrow::array::BooleanBufferBuilder;

use super::{Parsed, ensure, take, take_varint};

pub(super) enum HybridRun<'a> {
    Repeated(u32),
    /// The bytes that hold the run's values, from the lowest bit up.
    Packed(&'a [u8]),
}

/// Calls `visit` with each run and its length, until there have been `count` values of `bits` bits.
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
        let run = if is_packed {
            // The last run is padded to eight values, but some writers leave the padding out.
            HybridRun::Packed(take(&mut bytes, (length * bits).div_ceil(8))?)
        } else {
            let value = take(&mut bytes, bits.div_ceil(8))?;
            HybridRun::Repeated(value.iter().rfold(0, |high, &byte| high << 8 | u32::from(byte)))
        };
        visit(run, length)?;
        count -= length;
    }
    Ok(())
}

/// Returns whether each of `count` definition levels is `max_level`, and so has a value.
pub(super) fn validity(bytes: &[u8], max_level: u8, count: usize) -> Parsed<BooleanBufferBuilder> {
    let (mut validity, bits) = (BooleanBufferBuilder::new(0), max_level.ilog2() as usize + 1);
    for_runs(bytes, bits, count, |run, length| {
        match run {
            HybridRun::Repeated(level) => {
                ensure(level <= max_level.into(), "a definition level is past the column's depth")?;
                validity.append_n(length, level == u32::from(max_level));
            }
            // A flat column's levels are its bitmap.
            HybridRun::Packed(levels) if bits == 1 => {
                validity.append_packed_range(0..length, levels)
            }
            HybridRun::Packed(levels) => (0..length).for_each(|index| {
                let (byte, shift) = (index * bits / 8, index * bits % 8);
                let pair = u16::from_le_bytes([levels[byte], *levels.get(byte + 1).unwrap_or(&0)]);
                validity.append(pair >> shift & ((1 << bits) - 1) == u16::from(max_level));
            }),
        }
        Ok(())
    })?;
    Ok(validity)
}
