//! Uploads Arrow arrays as one device column, and narrows the values as it stages them.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::datatypes::{ArrowNativeType, DataType};
use arrow::util::bit_mask::set_bits;
use bytemuck::{Pod, cast_slice_mut};
use itertools::Itertools;

use super::upload_string::stage_strings;
use super::{Column, Repr, Vector, encoded, strings, value_type};
use crate::device::{Staging, Stream};
use crate::error::Result;

/// The rows that are sampled to guess a column's width.
const SAMPLE_ROWS: usize = 1024;

/// Uploads `arrays`, concatenated. The column's bound is at least `known`, so that a caller can
/// keep widths stable across batches.
pub(crate) fn upload_column(
    stream: &Stream,
    data_type: &DataType,
    arrays: &[ArrayRef],
    known: u128,
) -> Result<Column> {
    let data_type = value_type(data_type);
    let arrays: &Vec<ArrayRef> = &arrays.iter().map(encoded).try_collect()?;
    let has_nulls = arrays.iter().any(|array| array.logical_null_count() > 0);
    let validity = |array: &ArrayRef| match array.logical_nulls() {
        Some(nulls) => nulls.into_inner(),
        None => BooleanBuffer::new_set(array.len()),
    };
    let validity =
        has_nulls.then(|| upload_bits(stream, arrays.iter().map(validity))).transpose()?;
    let column = |values, bound, heaps| Column {
        data_type: data_type.clone(),
        values,
        validity,
        bound,
        range: None,
        is_entries: false,
        is_dictionary: false,
        is_build_side: false,
        heaps,
    };

    if Repr::of(data_type) == Repr::Bool {
        let flags = arrays.iter().map(|array| match array.as_boolean_opt() {
            Some(flags) => flags.values().clone(),
            None => BooleanBuffer::new_unset(array.len()),
        });
        return Ok(column(upload_bits(stream, flags)?, 1, Vec::new()));
    }

    // Reading the data is the main cost, so one pass both writes it at a guessed width and measures
    // its bound. A wrong guess is rare, and the measured bound then gives the right width.
    let mut bound = known.max(sample_bound(data_type, &arrays[..arrays.len().min(1)])?);
    loop {
        let repr = Repr::narrowest(data_type, bound);
        let staged = stage(stream, data_type, arrays, repr)?;
        bound = bound.max(staged.bound);
        if Repr::narrowest(data_type, bound) == repr {
            let heaps = staged.heap.map(Staging::send).into_iter().try_collect()?;
            return Ok(column(Vector::dense(staged.values.send()?, repr), bound, heaps));
        }
    }
}

/// Returns the bound of the first rows of each array.
pub(crate) fn sample_bound(data_type: &DataType, arrays: &[ArrayRef]) -> Result<u128> {
    bound_of(
        data_type,
        &arrays.iter().map(|array| array.slice(0, array.len().min(SAMPLE_ROWS))).collect_vec(),
    )
}

pub(crate) fn bound_of(data_type: &DataType, arrays: &[ArrayRef]) -> Result<u128> {
    let (arrays, full): (Vec<ArrayRef>, _) =
        (arrays.iter().map(encoded).try_collect()?, Repr::of(data_type));
    if full == Repr::String {
        let lengths = arrays
            .iter()
            .map(strings)
            .flat_map(|array| (0..array.len()).map(|row| array.bytes(row).len()));
        return Ok(lengths.max().unwrap_or(0) as u128);
    } else if full == Repr::Bool {
        return Ok(1);
    }
    let mut discarded = vec![0u8; arrays.iter().map(|array| array.len()).sum()];
    Ok(narrow_numbers(&arrays, full, &mut discarded, 1))
}

/// Uploads the concatenation of `parts` as a bitmap.
pub(crate) fn upload_bits(
    stream: &Stream,
    parts: impl Iterator<Item = BooleanBuffer>,
) -> Result<Vector> {
    let parts = parts.collect_vec();
    let mut staging =
        stream.stage(parts.iter().map(BooleanBuffer::len).sum::<usize>().div_ceil(8))?;
    let (bytes, mut written) = (staging.as_mut(), 0);
    bytes.fill(0);
    for part in parts {
        set_bits(bytes, part.values(), written, part.offset(), part.len());
        written += part.len();
    }
    Ok(Vector::dense(staging.send()?, Repr::Bits))
}

/// Staged values. They are valid only if `bound` fits the form that they were written in.
pub(super) struct Staged<'a> {
    pub values: Staging<'a>,
    pub heap: Option<Staging<'a>>,
    pub bound: u128,
}

fn stage<'a>(
    stream: &'a Stream,
    data_type: &DataType,
    arrays: &[ArrayRef],
    repr: Repr,
) -> Result<Staged<'a>> {
    let rows: usize = arrays.iter().map(|array| array.len()).sum();
    let mut values = stream.stage(rows * repr.width())?;
    let bound = match Repr::of(data_type) {
        Repr::String => return stage_strings(stream, arrays, values, repr),
        full => narrow_numbers(arrays, full, values.as_mut(), repr.width()),
    };
    Ok(Staged { values, heap: None, bound })
}

/// Writes numbers of the form `full` in `width` bytes each, and returns their bound.
fn narrow_numbers(arrays: &[ArrayRef], full: Repr, to: &mut [u8], width: usize) -> u128 {
    let bound = match full {
        Repr::Int(1) => narrow::<i8>(arrays, to, width),
        Repr::Int(2) => narrow::<i16>(arrays, to, width),
        Repr::Int(4) => narrow::<i32>(arrays, to, width),
        Repr::Int(8) => narrow::<i64>(arrays, to, width),
        Repr::Int(_) => narrow::<i128>(arrays, to, width),
        Repr::UInt(2) => narrow::<u16>(arrays, to, width),
        Repr::UInt(4) | Repr::Float(4) => narrow::<u32>(arrays, to, width),
        Repr::UInt(8) | Repr::Float(_) => narrow::<u64>(arrays, to, width),
        _ => narrow::<u8>(arrays, to, width),
    };
    bound.min(full.loosest())
}

pub(super) trait Integer: ArrowNativeType + Pod {
    fn truncated(wide: i128) -> Self;
    fn widened(self) -> i128;
    /// Truncates `from` into `to`, and returns the bitwise OR of the magnitudes.
    fn narrow_into<To: Integer>(from: &[Self], to: &mut [To]) -> u128;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            fn truncated(wide: i128) -> Self {
                wide as Self
            }

            fn widened(self) -> i128 {
                self.into()
            }

            fn narrow_into<To: Integer>(from: &[Self], to: &mut [To]) -> u128 {
                // Most columns have no negative value, so first try the OR of the values
                // themselves.
                let mut bits: Self = 0;
                for (to, &from) in to.iter_mut().zip(from) {
                    *to = To::truncated(from.into());
                    bits |= from;
                }
                match u128::try_from(bits.widened()) {
                    Ok(bits) => bits,
                    Err(_) => from.iter().fold(0, |bits, value| bits | value.abs_diff(0)).into(),
                }
            }
        }
    )*};
}
integers!(i8, i16, i32, i64, i128, u8, u16, u32, u64);

fn narrow<From: Integer>(arrays: &[ArrayRef], to: &mut [u8], width: usize) -> u128 {
    fn into<From: Integer, To: Integer>(arrays: &[ArrayRef], mut to: &mut [To]) -> u128 {
        arrays.iter().fold(0, |bits, array| {
            let data = array.to_data();
            let from =
                ScalarBuffer::<From>::new(data.buffers()[0].clone(), data.offset(), data.len());
            bits | From::narrow_into(
                &from,
                to.split_off_mut(..from.len()).expect("sized for all rows"),
            )
        })
    }
    let bits = match width {
        1 => into::<From, i8>(arrays, cast_slice_mut(to)),
        2 => into::<From, i16>(arrays, cast_slice_mut(to)),
        4 => into::<From, i32>(arrays, cast_slice_mut(to)),
        8 => into::<From, i64>(arrays, cast_slice_mut(to)),
        _ => into::<From, i128>(arrays, cast_slice_mut(to)),
    };
    u128::MAX.unbounded_shr(bits.leading_zeros())
}
