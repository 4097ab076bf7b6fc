//! PLAIN values, as data pages and dictionaries hold them. The host checks them and measures their
//! bound while they are still in its cache, so no footer's statistics are ever trusted for a width.

use arrow::datatypes::TimeUnit;

use super::{Parsed, ensure, take, take_prefixed};
use crate::device::abi;

const MILLISECONDS_PER_DAY: u128 = 86_400_000;

/// How a column's values are stored, and what is to be made of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ValueFormat {
    /// One bit each.
    Boolean,
    /// A little-endian integer of 1, 2, 4 or 8 bytes.
    Signed(usize),
    /// The same without a sign, or a float's bits.
    Unsigned(usize),
    /// A decimal of 1 to 16 bytes, in a `FIXED_LEN_BYTE_ARRAY`.
    BigEndian(usize),
    /// A decimal in a `BYTE_ARRAY`.
    VariableDecimal,
    /// A date in an `INT32`, to be given in milliseconds.
    Days,
    /// A timestamp in an `INT96`, to be given in this unit.
    Int96(TimeUnit),
    /// A `BYTE_ARRAY` that must be valid UTF-8.
    Text,
    /// Any other `BYTE_ARRAY`.
    Binary,
    /// A `FIXED_LEN_BYTE_ARRAY` of at least one byte.
    FixedBinary(usize),
}

impl ValueFormat {
    /// Returns whether each value follows its length, so that the device needs a table to find it.
    pub(super) fn is_variable(self) -> bool {
        matches!(self, Self::VariableDecimal | Self::Text | Self::Binary)
    }

    /// Returns the bytes of a value, or of its entry in that table.
    pub(super) fn width(self) -> usize {
        match self {
            Self::Boolean => 1,
            Self::Signed(width) | Self::Unsigned(width) => width,
            Self::BigEndian(width) | Self::FixedBinary(width) => width,
            Self::Days | Self::VariableDecimal | Self::Text | Self::Binary => 4,
            Self::Int96(_) => 12,
        }
    }

    /// Returns the `stored` and the `unit` of a `Page` in `parquet.cuh`.
    pub(super) fn on_device(self) -> (u32, u64) {
        let stored = match self {
            Self::Boolean | Self::Signed(_) | Self::Unsigned(_) => abi::STORED_WORD,
            Self::BigEndian(..=8) => abi::STORED_BIG_ENDIAN_WORD,
            Self::BigEndian(_) => abi::STORED_BIG_ENDIAN,
            Self::VariableDecimal => abi::STORED_VARIABLE_DECIMAL,
            Self::Days => abi::STORED_DAYS,
            Self::Int96(_) => abi::STORED_INT96,
            Self::Text | Self::Binary => abi::STORED_STRING,
            Self::FixedBinary(_) => abi::STORED_FIXED_STRING,
        };
        let unit = match self {
            Self::Int96(TimeUnit::Second) => 1_000_000_000,
            Self::Int96(TimeUnit::Millisecond) => 1_000_000,
            Self::Int96(TimeUnit::Microsecond) => 1_000,
            _ => 1,
        };
        (stored as u32, unit)
    }

    /// Checks that `bytes` hold `count` values of a fixed width, and returns their bound. They are not
    /// read if it cannot be above `known`.
    pub(super) fn measure(self, mut bytes: &[u8], count: usize, known: u128) -> Parsed<u128> {
        let width = self.width();
        let bytes = take(&mut bytes, count * width)?;
        let bits = match self {
            Self::FixedBinary(_) => return Ok(width as u128),
            Self::Int96(_) => return Ok(u128::MAX),
            Self::Days => return Ok(magnitudes::<4>(bytes, true) * MILLISECONDS_PER_DAY),
            _ if known >= 1 << (8 * width - 1) => return Ok(u128::MAX >> (128 - 8 * width)),
            Self::BigEndian(..=8) => big_endian_words(bytes, width),
            Self::BigEndian(_) => bytes.chunks(width).fold(0, |all, value| all | big_endian(value)),
            _ => {
                let magnitudes = match width {
                    1 => magnitudes::<1>,
                    2 => magnitudes::<2>,
                    4 => magnitudes::<4>,
                    _ => magnitudes::<8>,
                };
                magnitudes(bytes, matches!(self, Self::Signed(_)))
            }
        };
        Ok(bits)
    }

    /// Walks the lengths of variable values, fills in the table of `distances` back to them, and returns
    /// their bound. The table starts `gap` bytes after `bytes` does.
    pub(super) fn index(self, bytes: &[u8], distances: &mut [u32], gap: usize) -> Parsed<u128> {
        let check = |text: &[u8]| {
            ensure(
                self != Self::Text || simdutf::validate_utf8(text),
                "a string is not valid UTF-8",
            )
        };
        let (mut rest, mut checked, mut longest) = (bytes, 0, 0);
        for (index, distance) in distances.iter_mut().enumerate() {
            let start = bytes.len() - rest.len() + 4;
            let length = take_prefixed(&mut rest)?.len();
            *distance = (gap + 4 * index - start) as u32;
            longest = longest.max(length);
            // A length below 128 reads as ASCII, so it can be checked together with the strings around it.
            if length >= 128 {
                check(&bytes[checked..start - 4])?;
                checked = start;
            }
        }
        check(&bytes[checked..bytes.len() - rest.len()])?;
        if self != Self::VariableDecimal {
            return Ok(longest as u128);
        }
        ensure(longest <= 16, "a decimal has over 16 bytes")?;
        Ok(self.slices(bytes, distances.len()).fold(0, |all, value| all | big_endian(value)))
    }

    /// Returns the bytes of each of `count` values, which have been checked.
    pub(super) fn slices(self, mut bytes: &[u8], count: usize) -> impl Iterator<Item = &[u8]> {
        (0..count).map_while(move |_| match self.is_variable() {
            true => take_prefixed(&mut bytes).ok(),
            false => bytes.split_off(..self.width()),
        })
    }
}

/// Returns a bound on little-endian integers: the OR of their magnitudes, with all lower bits set.
fn magnitudes<const WIDTH: usize>(bytes: &[u8], is_signed: bool) -> u128 {
    let words = || {
        bytes.as_chunks::<WIDTH>().0.iter().map(|value| {
            let mut word = [0; 8];
            word[..WIDTH].copy_from_slice(value);
            u64::from_le_bytes(word)
        })
    };
    // Most columns have no negative value, so first try the OR of the values themselves.
    let (mut bits, spare) = (words().fold(0, |all, word| all | word), 64 - 8 * WIDTH);
    if is_signed && bits >> (8 * WIDTH - 1) == 1 {
        bits = words().fold(0, |all, word| all | ((word << spare) as i64 >> spare).unsigned_abs());
    }
    u64::MAX.unbounded_shr(bits.leading_zeros()).into()
}

/// Returns the OR of the magnitudes of big-endian integers of up to 8 bytes.
fn big_endian_words(mut bytes: &[u8], width: usize) -> u128 {
    let mut bits = 0;
    while let Some(&word) = bytes.first_chunk() {
        bits |= (i64::from_be_bytes(word) >> (64 - 8 * width)).unsigned_abs();
        bytes = &bytes[width..];
    }
    bytes.chunks(width).fold(bits.into(), |all, value| all | big_endian(value))
}

/// Returns the magnitude of a two's complement number of up to 16 bytes.
fn big_endian(bytes: &[u8]) -> u128 {
    let sign = bytes.first().map_or(0, |&first| i128::from(first as i8 >> 7));
    bytes.iter().fold(sign, |high, &byte| high << 8 | i128::from(byte)).unsigned_abs()
}
