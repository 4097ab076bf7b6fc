//! Gathers Arrow batches into one device batch, narrowing them on the way.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::buffer::{BooleanBuffer, ScalarBuffer};
use arrow::compute::cast;
use arrow::datatypes::{ArrowNativeType, DataType, SchemaRef};
use arrow::error::ArrowError;
use arrow::util::bit_mask::set_bits;
use bytemuck::Pod;
use itertools::Itertools;
use parking_lot::Mutex;

use super::compact::upload_compactly;
use super::upload_text::{stage_texts, strings};
use super::{Column, Repr, Vector, encoded, value_type};
use crate::device::Staging;
use crate::{Expr, Result, Rows, Stream};

/// Rows that are read first to guess a column's form.
const SAMPLE_ROWS: usize = 1024;

/// Uploads the batches of one input, from any number of threads.
pub struct Uploader {
    schema: SchemaRef,
    /// Each column's greatest bound so far. It only grows, so later batches reuse earlier kernels.
    bounds: Mutex<Vec<u128>>,
    is_for_keeping: bool,
}

impl Uploader {
    /// Every type in `schema` must have passed [`check_type`](super::check_type).
    pub fn new(schema: SchemaRef) -> Self {
        let bounds = Mutex::new(vec![0; schema.fields().len()]);
        Self { schema, bounds, is_for_keeping: false }
    }

    /// For a table that stays on the device, and so is worth more work: strings of few values
    /// are coded, and the range of each column of whole numbers is found.
    pub fn for_keeping(schema: SchemaRef) -> Self {
        Self { is_for_keeping: true, ..Self::new(schema) }
    }

    /// About how many bytes `batch` holds, not counting what its buffers share with other batches.
    pub fn size_of(batch: &RecordBatch) -> usize {
        fn size(array: &ArrayRef) -> usize {
            match (array.as_any_dictionary_opt(), array.data_type()) {
                (Some(coded), _) => {
                    array.len() * size(coded.values()).div_ceil(coded.values().len().max(1))
                }
                (_, DataType::Utf8View | DataType::BinaryView) => {
                    array.len() * Repr::Text.width() + strings(array).heap_bytes()
                }
                _ => array.to_data().get_slice_memory_size().unwrap_or(0),
            }
        }
        batch.columns().iter().map(size).sum()
    }

    /// The rows of `batches`, in order, and the bytes that were sent,
    /// or for a table that stays, the bytes that it holds.
    pub fn upload(&self, stream: &Stream, batches: &[RecordBatch]) -> Result<(Rows, usize)> {
        let (mut columns, mut sent) = (Vec::new(), 0);
        for (index, field) in self.schema.fields().iter().enumerate() {
            // Some sources give other types than they declare: a placeholder row is all `Null`.
            let arrays =
                batches.iter().map(|batch| conformed(batch.column(index), field.data_type()));
            let arrays: Vec<ArrayRef> = arrays.try_collect()?;
            let known = self.bounds.lock()[index];
            let stored = match self.is_for_keeping {
                true => upload_compactly(stream, field.data_type(), &arrays, known)?,
                false => vec![upload_column(stream, field.data_type(), &arrays, known)?],
            };
            let bound = &mut self.bounds.lock()[index];
            *bound = stored[stored.len() - 1].bound.max(*bound);
            let buffers = stored.iter().flat_map(|column| {
                column.vectors().map(|vector| &vector.buffer).chain(&column.heaps)
            });
            sent += buffers
                .map(|buffer| if self.is_for_keeping { buffer.footprint() } else { buffer.len() })
                .sum::<usize>();
            columns.push(
                stored
                    .into_iter()
                    .fold(Expr::position(), |index, column| Expr::load(column, &index)),
            );
        }
        let rows = batches.iter().map(RecordBatch::num_rows).sum();
        Ok((Rows::new(0..rows, columns), sent))
    }
}

fn conformed(array: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    if array.data_type() == data_type { Ok(array.clone()) } else { cast(array, data_type) }
}

/// The column's bound is at least `known`.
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
        heaps,
    };

    if Repr::of(data_type) == Repr::Bool {
        let flags = arrays.iter().map(|array| match array.as_boolean_opt() {
            Some(flags) => flags.values().clone(),
            None => BooleanBuffer::new_unset(array.len()),
        });
        return Ok(column(upload_bits(stream, flags)?, 1, Vec::new()));
    }

    // Reading the data is what costs, so it is written in a guessed form and measured in the
    // same pass. A wrong guess is rare, and tells the right form.
    let sample = arrays.first().map(|array| array.slice(0, array.len().min(SAMPLE_ROWS)));
    let mut bound =
        known.max(stage(stream, data_type, sample.as_slice(), Repr::of(data_type))?.bound);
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

fn upload_bits(stream: &Stream, parts: impl Iterator<Item = BooleanBuffer>) -> Result<Vector> {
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

/// Values that are good if `bound` fits the form they were written in.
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
    let whole = Repr::of(data_type);
    let bound = match whole {
        Repr::Text => return stage_texts(stream, arrays, values, repr),
        Repr::Int(1) => narrow::<i8>(arrays, &mut values, repr),
        Repr::Int(2) => narrow::<i16>(arrays, &mut values, repr),
        Repr::Int(4) => narrow::<i32>(arrays, &mut values, repr),
        Repr::Int(8) => narrow::<i64>(arrays, &mut values, repr),
        Repr::Int(_) => narrow::<i128>(arrays, &mut values, repr),
        Repr::UInt(2) => narrow::<u16>(arrays, &mut values, repr),
        Repr::UInt(4) | Repr::Float(4) => narrow::<u32>(arrays, &mut values, repr),
        Repr::UInt(8) | Repr::Float(_) => narrow::<u64>(arrays, &mut values, repr),
        _ => narrow::<u8>(arrays, &mut values, repr),
    };
    Ok(Staged { values, heap: None, bound: bound.min(whole.loosest()) })
}

pub(super) trait Integer: ArrowNativeType + Pod {
    fn truncated(wide: i128) -> Self;
    fn widened(self) -> i128;
    /// Writes `from` to `to`, and gives all the bits of their magnitudes.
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
                // Most columns have no negative value, and their bits can be taken as they are.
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

fn narrow<From: Integer>(arrays: &[ArrayRef], staging: &mut Staging, repr: Repr) -> u128 {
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
    let bits = match repr.width() {
        1 => into::<From, i8>(arrays, staging.as_mut()),
        2 => into::<From, i16>(arrays, staging.as_mut()),
        4 => into::<From, i32>(arrays, staging.as_mut()),
        8 => into::<From, i64>(arrays, staging.as_mut()),
        _ => into::<From, i128>(arrays, staging.as_mut()),
    };
    u128::MAX.unbounded_shr(bits.leading_zeros())
}
