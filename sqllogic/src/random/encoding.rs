//! The same values in Arrow's other encodings.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, DictionaryArray, RecordBatch, UInt32Array, new_null_array,
};
use datafusion::arrow::compute::{cast, concat, take};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use datafusion_cuda_kernels::{max_values, values_of};
use fastrand::Rng;

use super::table::pick;

/// `rows` with about half of the columns after the first in another encoding. Two tables that are
/// given the same `seed` get the same encodings, where their values allow.
pub fn reencoded(rows: &RecordBatch, seed: u64, is_for_parquet: bool) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for (index, (field, array)) in rows.schema().fields().iter().zip(rows.columns()).enumerate() {
        let rng = &mut Rng::with_seed(seed.wrapping_add(index as u64));
        let array = match rng.u8(..6) {
            _ if index == 0 || array.data_type().is_nested() => array.clone(),
            _ if is_for_parquet && !has_parquet_dictionary(array.data_type()) => array.clone(),
            0 | 1 => dictionary(rng, &values_of(array)?)?,
            2 if !is_for_parquet => runs(rng, &values_of(array)?),
            _ => array.clone(),
        };
        columns.push((field.name().clone(), array, field.is_nullable()));
    }
    Ok(RecordBatch::try_from_iter_with_nullable(columns)?)
}

/// The parquet crate cannot write or read back a dictionary of other types, nor any runs.
fn has_parquet_dictionary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary)
        || data_type.primitive_width().is_some_and(|bytes| bytes <= 8)
}

/// Its keys may be of any width, a value may have two entries, and a null may be an entry.
fn dictionary(rng: &mut Rng, values: &ArrayRef) -> Result<ArrayRef> {
    use DataType::*;
    let key_type = pick(rng, &[Int8, UInt8, Int16, UInt16, Int32, UInt32, Int64, UInt64]);
    let (copies, has_null_entry) = (pick(rng, &[1, 1, 2]), rng.bool());
    let converter = RowConverter::new(vec![SortField::new(values.data_type().clone())])?;
    let rows = converter.convert_columns(std::slice::from_ref(values))?;
    let (mut known, mut firsts) = (HashMap::new(), Vec::new());
    let keys = rows.iter().enumerate().map(|(row, value)| {
        let entry = || {
            firsts.push(row as u32);
            firsts.len() as u32 - 1
        };
        let has_entry = values.is_valid(row) || (has_null_entry && row % 2 == 0);
        has_entry.then(|| *known.entry((value, row % copies)).or_insert_with(entry))
    });
    let keys: UInt32Array = keys.collect();
    let mut entries = take(values, &UInt32Array::from(firsts), None)?;
    if has_null_entry {
        entries = concat(&[&entries, &new_null_array(values.data_type(), 1)])?;
    }
    let wanted = Dictionary(Box::new(key_type), Box::new(values.data_type().clone()));
    let fits = entries.len() <= max_values(&wanted);
    let array = DictionaryArray::try_new(keys, entries)?;
    Ok(if fits { cast(&array, &wanted)? } else { Arc::new(array) })
}

/// Arrow cannot find the runs of every type, and those stay as they are.
fn runs(rng: &mut Rng, values: &ArrayRef) -> ArrayRef {
    let ends = Field::new("run_ends", pick(rng, &[DataType::Int32, DataType::Int64]), false);
    let runs = Field::new("values", values.data_type().clone(), true);
    cast(values, &DataType::RunEndEncoded(Arc::new(ends), Arc::new(runs))).unwrap_or(values.clone())
}
