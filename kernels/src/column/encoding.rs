//! Arrow types that the device holds as other types.
//!
//! | Arrow | Device |
//! |---|---|
//! | dictionary, run-end encoded | its values |
//! | interval | 128 bits, as in `interval.cuh` |
//! | `Float16`, `Decimal256` | bytes in Arrow's row format |

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, DictionaryArray, IntervalDayTimeArray, IntervalYearMonthArray,
    LargeBinaryArray, UInt32Array, new_null_array,
};
use arrow::compute::{cast, take};
use arrow::datatypes::{
    DataType, Decimal128Type, IntervalDayTime, IntervalMonthDayNano, IntervalMonthDayNanoType,
    IntervalUnit,
};
use arrow::error::ArrowError;
use arrow::row::{RowConverter, SortField};

type Encoded = Result<ArrayRef, ArrowError>;

const FLIPPED_SIGNS: i128 = 1 << 95 | 1 << 63;

/// Returns the type that expressions see in a column of `data_type`, without any dictionary or
/// run-end encoding.
pub fn value_type(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => value_type(values),
        DataType::RunEndEncoded(_, values) => value_type(values.data_type()),
        other => other,
    }
}

pub(crate) fn is_in_row_format(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float16 | DataType::Decimal256(..))
}

/// Returns how many values an array of `data_type` can hold before its keys or its run ends
/// overflow.
pub fn max_values(data_type: &DataType) -> usize {
    let highest = |integer| super::Repr::of(integer).highest() as usize;
    match data_type {
        DataType::Dictionary(keys, values) => {
            highest(keys).saturating_add(1).min(max_values(values))
        }
        DataType::RunEndEncoded(ends, values) => {
            highest(ends.data_type()).min(max_values(values.data_type()))
        }
        _ => usize::MAX,
    }
}

fn converter(data_type: &DataType) -> Result<RowConverter, ArrowError> {
    RowConverter::new(vec![SortField::new(data_type.clone())])
}

/// Decodes `array` to its [`value_type`].
pub fn values_of(array: &dyn Array) -> Encoded {
    match array.as_any_dictionary_opt() {
        Some(dictionary) => values_of(&take(dictionary.values(), dictionary.keys(), None)?),
        None => cast(array, value_type(array.data_type())),
    }
}

/// Converts `array` to an array whose bytes are those that the device holds.
pub(crate) fn encoded(array: &ArrayRef) -> Encoded {
    use DataType::*;
    match array.data_type() {
        // Views share the dictionary's strings, where other forms would repeat them. Arrow's cast
        // of the whole dictionary would do that too, but it loses the nulls among the values.
        Dictionary(_, values) if values.is_string() => {
            let dictionary = array.as_any_dictionary();
            take(&cast(dictionary.values(), &Utf8View)?, dictionary.keys(), None)
        }
        Dictionary(..) | RunEndEncoded(..) => encoded(&values_of(array)?),
        FixedSizeBinary(_) => cast(array, &LargeBinary),
        Interval(_) => {
            let widest = cast(array, &Interval(IntervalUnit::MonthDayNano))?;
            let bits = |interval: IntervalMonthDayNano| {
                let low = i128::from(interval.days as u32) << 64
                    | i128::from(interval.nanoseconds as u64);
                i128::from(interval.months) << 96 | low ^ FLIPPED_SIGNS
            };
            let widest = widest.as_primitive::<IntervalMonthDayNanoType>();
            Ok(Arc::new(widest.unary::<_, Decimal128Type>(bits)))
        }
        other if is_in_row_format(other) => {
            let rows = converter(other)?.convert_columns(std::slice::from_ref(array))?;
            let (offsets, bytes, _) =
                LargeBinaryArray::from_iter_values(rows.iter().map(|row| row.data())).into_parts();
            Ok(Arc::new(LargeBinaryArray::new(offsets, bytes, array.logical_nulls())))
        }
        _ => Ok(array.clone()),
    }
}

/// Returns the Arrow type to read the device's values as, before they are [`decoded`].
pub(super) fn encoded_type(data_type: &DataType) -> DataType {
    use DataType::*;
    match value_type(data_type) {
        Interval(_) => Decimal128(38, 0),
        // Build with 64-bit offsets and cast afterwards. The cast returns an error where a builder
        // with 32-bit offsets would panic.
        Utf8 => LargeUtf8,
        Binary | FixedSizeBinary(_) => LargeBinary,
        other if is_in_row_format(other) => LargeBinary,
        other => other.clone(),
    }
}

pub(super) fn decoded(array: ArrayRef, data_type: &DataType) -> Encoded {
    let values = match value_type(data_type) {
        DataType::Interval(unit) => intervals(&array, *unit),
        other if is_in_row_format(other) => {
            let converter = converter(other)?;
            let null = converter.convert_columns(&[new_null_array(other, 1)])?;
            let parser = converter.parser();
            let rows = array.as_binary::<i64>().iter();
            let rows = rows.map(|bytes| bytes.map_or(null.row(0), |bytes| parser.parse(bytes)));
            converter.convert_rows(rows)?.remove(0)
        }
        _ => array,
    };
    with_layout(cast(&values, value_type(data_type))?, data_type)
}

/// Encodes `values`, which are of the [`value_type`], as `data_type`.
pub fn with_layout(values: ArrayRef, data_type: &DataType) -> Encoded {
    match data_type {
        // Arrow can deduplicate only some types, so here every row gets its own dictionary entry.
        DataType::Dictionary(_, entries) if !entries.is_string() => {
            let keys = UInt32Array::new((0..values.len() as u32).collect(), values.logical_nulls());
            cast(&DictionaryArray::try_new(keys, with_layout(values, entries)?)?, data_type)
        }
        _ => cast(&values, data_type),
    }
}

fn intervals(bits: &dyn Array, unit: IntervalUnit) -> ArrayRef {
    let interval = |bits: i128| {
        let bits = bits ^ FLIPPED_SIGNS;
        IntervalMonthDayNano::new((bits >> 96) as i32, (bits >> 64) as i32, bits as i64)
    };
    let widest =
        bits.as_primitive::<Decimal128Type>().unary::<_, IntervalMonthDayNanoType>(interval);
    match unit {
        IntervalUnit::MonthDayNano => Arc::new(widest),
        IntervalUnit::YearMonth => {
            Arc::new(IntervalYearMonthArray::from_unary(&widest, |interval| interval.months))
        }
        IntervalUnit::DayTime => Arc::new(IntervalDayTimeArray::from_unary(&widest, |interval| {
            IntervalDayTime::new(interval.days, (interval.nanoseconds / 1_000_000) as i32)
        })),
    }
}
