//! Forecasts of the forms that an input's columns will be uploaded in.
//!
//! An upload is never narrower than its forecast, so that all its batches have one fused
//! kernel. It is checked against the data like any other guess, and widens if it must.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;

use crate::column::{
    Column, INLINE_BYTES, Part, Repr, encoded, is_nested, leaf_count, leaves, parts, sample_bound,
    scalar_bits, strings, upload_column, value_type,
};
use crate::device::Stream;
use crate::error::Result;

/// What a column is expected to hold.
#[derive(Debug, Clone, Copy, Default)]
pub struct Forecast {
    pub(crate) bound: u128,
    pub(crate) has_nulls: bool,
}

impl Forecast {
    /// Returns the forecast for a column of which nothing else is known. Most integers and decimals
    /// fit in 32 bits, but times do not.
    pub fn of_type(data_type: &DataType, has_nulls: bool) -> Self {
        let (data_type, loosest) = (value_type(data_type), Repr::of(data_type).loosest());
        let is_number = data_type.is_integer() || data_type.is_decimal();
        Self { bound: if is_number { loosest.min(i32::MAX as u128) } else { loosest }, has_nulls }
    }

    /// Returns the forecast for each leaf of a column that has this one. Nothing is known of the leaves of
    /// a nested column, except that few elements are null.
    pub(crate) fn of_leaves(self, data_type: &DataType) -> Vec<Self> {
        if !is_nested(data_type) {
            return vec![self];
        }
        let mut all: Vec<Self> = leaves(data_type)
            .iter()
            .map(|leaf| Self::of_type(&leaf.data_type, !leaf.is_part()))
            .collect();
        let of_nulls =
            all[1..].iter_mut().zip(parts(data_type)).filter(|(_, part)| *part == Part::Nulls);
        of_nulls.for_each(|(forecast, _)| forecast.bound = 0);
        all
    }

    /// Returns the forecast for a column with this minimum and maximum, each an array of one value.
    pub fn of_range(ends: &[ArrayRef; 2], has_nulls: bool) -> Option<Self> {
        (!is_nested(ends[0].data_type())).then_some(())?;
        let ends = [encoded(&ends[0]).ok()?, encoded(&ends[1]).ok()?];
        let data_type = ends[0].data_type();
        let bound = match Repr::of(data_type) {
            _ if ends.iter().any(|end| end.logical_null_count() > 0) => return None,
            // The two only hint at the lengths of the others. Codes have one length, and words vary.
            Repr::String => match ends.each_ref().map(|end| strings(end).bytes(0).len()) {
                [first, last] if first == last && first <= 3 => first as u128,
                [..=5, ..=5] => 7,
                _ => Repr::String.loosest(),
            },
            Repr::Int(_) | Repr::UInt(_) => {
                scalar_bits(&ends[0]).unsigned_abs().max(scalar_bits(&ends[1]).unsigned_abs())
            }
            other => other.loosest(),
        };
        Some(Self { bound: Repr::class_of(data_type, bound), has_nulls })
    }

    /// Returns the forecast for a column that has these values, among others.
    pub fn of_sample(data_type: &DataType, sample: &[ArrayRef], has_nulls: bool) -> Option<Self> {
        let data_type = value_type(data_type);
        // Some sources return other types than they declare.
        sample.iter().all(|array| value_type(array.data_type()) == data_type).then_some(())?;
        (!is_nested(data_type)).then_some(())?;
        let bound = sample_bound(data_type, sample).ok()?;
        Some(Self { bound: Repr::class_of(data_type, bound), has_nulls })
    }

    /// Returns the forecast for the numbers of a dictionary's entries.
    pub(super) fn of_codes(has_nulls: bool) -> Self {
        Self { bound: i16::MAX as u128, has_nulls }
    }

    pub(super) fn without_nulls(self) -> Self {
        Self { has_nulls: false, ..self }
    }

    /// Guesses the bytes that uploading a row of such a column writes.
    pub fn row_bytes(self, data_type: &DataType) -> usize {
        const LONG_STRING_BYTES: usize = 48;
        match Repr::narrowest(data_type, self.bound) {
            _ if is_nested(data_type) => LONG_STRING_BYTES * leaf_count(data_type),
            Repr::String if self.bound > INLINE_BYTES => LONG_STRING_BYTES,
            repr => repr.width(),
        }
    }

    /// Uploads `arrays` in a form that is no narrower than this.
    pub(super) fn upload(
        self,
        stream: &Stream,
        data_type: &DataType,
        arrays: &[ArrayRef],
    ) -> Result<Column> {
        let mut column = upload_column(stream, data_type, arrays, self.bound)?;
        if self.has_nulls {
            column.allow_nulls(stream, arrays.iter().map(|array| array.len()).sum())?;
        }
        Ok(column)
    }

    /// Makes it cover a batch with this bound and these nulls too.
    pub(crate) fn widen(&mut self, bound: u128, has_nulls: bool) {
        self.bound = self.bound.max(bound);
        self.has_nulls |= has_nulls;
    }
}
