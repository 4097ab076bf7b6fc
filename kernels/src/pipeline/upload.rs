//! The source that uploads Arrow batches and starts a pipeline over them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;

use super::by_entry::FEW_ENTRIES;
use super::late::Fetches;
use super::{Forecast, Pipeline};
use crate::column::{
    Column, Repr, is_nested, leaves, shredded_all, strings, value_type, view_bytes,
};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::Expr;
use arrow::array::{Int32Array, NullBufferBuilder};
use std::sync::Arc;

/// Uploads the batches of one input, from any number of threads.
pub struct Uploader {
    schema: SchemaRef,
    /// The form of each column's leaves. It only widens, so later batches reuse earlier kernels.
    forecasts: Mutex<Vec<Vec<Forecast>>>,
    /// The leaves that nothing reads, each with its column. They are not uploaded.
    unread: Vec<(usize, usize)>,
    /// The columns that stay on the host until their rows have been chosen.
    late: Vec<usize>,
    fetches: Arc<Fetches>,
}

impl Uploader {
    /// Returns an uploader that makes each column as narrow as its data so far allows. Every type in
    /// `schema` must have passed [`check_type`](crate::column::check_type).
    pub fn new(schema: SchemaRef) -> Self {
        Self::expecting(vec![Forecast::default(); schema.fields().len()], schema)
    }

    /// Like [`Self::new`], but no column is narrower than its forecast.
    pub fn expecting(forecasts: Vec<Forecast>, schema: SchemaRef) -> Self {
        let columns = forecasts.into_iter().zip(schema.fields());
        let forecasts =
            Mutex::new(columns.map(|(own, field)| own.of_leaves(field.data_type())).collect());
        Self { schema, forecasts, unread: Vec::new(), late: Vec::new(), fetches: Arc::default() }
    }

    /// Gives nulls in place of some leaves of nested columns. Each pair is a column and a leaf.
    pub fn without_leaves(self, unread: &[(usize, usize)]) -> Self {
        Self { unread: unread.to_vec(), ..self }
    }

    /// Returns a column, given what `upload` makes of each leaf that is read.
    fn of_leaves(
        &self,
        index: usize,
        mut upload: impl FnMut(usize, &DataType) -> Result<Expr>,
    ) -> Result<Expr> {
        let data_type = self.schema.field(index).data_type();
        if !is_nested(data_type) {
            return upload(0, data_type);
        }
        let all = leaves(data_type).into_iter().enumerate().map(|(leaf, own)| {
            if self.unread.contains(&(index, leaf)) {
                Ok(Expr::null(&own.data_type))
            } else {
                upload(leaf, &own.data_type)
            }
        });
        Ok(Expr::nested(all.try_collect()?, data_type))
    }

    fn forecast(&self, index: usize, leaf: usize) -> Forecast {
        self.forecasts.lock()[index][leaf]
    }

    /// Makes the `carried` columns [late](Pipeline::late_columns), if they are heavy enough to pay
    /// for a wait and for taking rows on the host. Nothing may compute with them before they are collected.
    /// `report` is then told the bytes that are sent for them.
    pub fn with_late(
        self,
        carried: &[usize],
        report: impl Fn(usize) + Send + Sync + 'static,
    ) -> Self {
        const MIN_ROW_BYTES: usize = 64;
        let fields = self.schema.fields();
        let bytes = |&index: &usize| self.forecast(index, 0).row_bytes(fields[index].data_type());
        // Taking rows of several arrays would merge their dictionaries, whose keys may overflow.
        let is_plain =
            |&index: &usize| value_type(fields[index].data_type()) == fields[index].data_type();
        let late = carried.iter().copied().filter(is_plain).collect_vec();
        if late.iter().map(bytes).sum::<usize>() < MIN_ROW_BYTES {
            self
        } else {
            Self { late, fetches: Arc::new(Fetches::new(report)), ..self }
        }
    }

    /// Estimates the bytes of `batch`, not counting what its buffers share with other batches.
    pub fn size_of(batch: &RecordBatch) -> usize {
        batch.columns().iter().map(Self::size_of_array).sum()
    }

    /// Returns the bytes of long strings that uploading `array` would copy.
    pub fn string_bytes(array: &ArrayRef) -> usize {
        use DataType::*;
        let has_strings = matches!(
            array.data_type(),
            Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView
        );
        if has_strings { strings(array).heap_bytes() } else { 0 }
    }

    pub(crate) fn size_of_array(array: &ArrayRef) -> usize {
        match (array.as_any_dictionary_opt(), array.data_type()) {
            (Some(coded), _) => {
                array.len()
                    * Self::size_of_array(coded.values()).div_ceil(coded.values().len().max(1))
            }
            (_, DataType::Utf8View | DataType::BinaryView) => {
                array.len() * Repr::String.width() + strings(array).heap_bytes()
            }
            _ => array.to_data().get_slice_memory_size().unwrap_or(0) + view_bytes(array, false),
        }
    }

    /// Returns the arrays of one column of `batches`, as `data_type`. Some sources return other types
    /// than they declare. For example, a placeholder row is all `Null`.
    pub fn arrays_of(
        batches: &[RecordBatch],
        index: usize,
        data_type: &DataType,
    ) -> Result<Vec<ArrayRef>> {
        let conformed = |array: &ArrayRef| {
            if array.data_type() == data_type { Ok(array.clone()) } else { cast(array, data_type) }
        };
        Ok(batches.iter().map(|batch| conformed(batch.column(index))).try_collect()?)
    }

    /// Uploads `batches`, concatenated. Returns a pipeline over them and the bytes that were sent.
    pub fn upload(&self, stream: &Stream, batches: &[RecordBatch]) -> Result<(Pipeline, usize)> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        let late = if self.fetches.are_common() { &[] } else { self.late.as_slice() };
        let (mut columns, mut sent) = (Vec::new(), 0);
        for (index, field) in self.schema.fields().iter().enumerate() {
            let arrays = Self::arrays_of(batches, index, field.data_type())?;
            columns.push(if late.contains(&index) {
                self.fetches.column(
                    arrays,
                    field.data_type(),
                    self.forecast(index, 0),
                    index == late[0],
                )
            } else {
                let leaves = shredded_all(&arrays, field.data_type())?;
                self.of_leaves(index, |leaf, data_type| {
                    self.upload_leaf(stream, (index, leaf), data_type, &leaves[leaf], &mut sent)
                })?
            });
        }
        Ok((Pipeline::new(0..rows, columns), sent))
    }

    fn upload_leaf(
        &self,
        stream: &Stream,
        (index, leaf): (usize, usize),
        data_type: &DataType,
        arrays: &[ArrayRef],
        sent: &mut usize,
    ) -> Result<Expr> {
        let (forecast, rows) =
            (self.forecast(index, leaf), arrays.iter().map(|array| array.len()).sum());
        let mut send = |arrays: &[ArrayRef], data_type: &DataType, forecast: Forecast| {
            forecast.upload(stream, data_type, arrays).inspect(|column| *sent += column.bytes())
        };
        let (values, codes) = match dictionary_parts(arrays, FEW_ENTRIES.max(rows)) {
            Some((entries, codes)) => {
                let codes =
                    send(&[codes], &DataType::Int32, Forecast::of_codes(forecast.has_nulls))?;
                let entries = send(&entries, data_type, forecast.without_nulls())?;
                (Column { is_entries: true, ..entries }, Some(codes))
            }
            None => (send(arrays, data_type, forecast)?, None),
        };
        let has_nulls = codes.as_ref().unwrap_or(&values).validity.is_some();
        self.forecasts.lock()[index][leaf].widen(values.bound, has_nulls);
        Ok(Expr::load(values, &codes.map_or(Expr::position(), Expr::stored)))
    }
}

/// Splits dictionaries of strings into their entries and each row's number among all those, unless
/// there are over `most`. Neighbouring arrays often share their entries.
fn dictionary_parts(arrays: &[ArrayRef], most: usize) -> Option<(Vec<ArrayRef>, ArrayRef)> {
    let (mut entries, mut codes, mut count) = (Vec::<ArrayRef>::new(), Vec::new(), 0);
    let mut nulls = NullBufferBuilder::new(0);
    for array in arrays {
        let coded = array.as_any_dictionary_opt()?;
        let values =
            Some(coded.values()).filter(|own| own.data_type().is_string() && !own.is_empty())?;
        if !entries.last().is_some_and(|last| last.to_data().ptr_eq(&values.to_data())) {
            entries.push(values.clone());
            count += values.len();
        }
        (count <= most).then_some(())?;
        codes.extend(
            coded.normalized_keys().into_iter().map(|key| (count - values.len() + key) as i32),
        );
        match coded.keys().nulls() {
            Some(own) => nulls.append_buffer(own),
            None => nulls.append_n_non_nulls(array.len()),
        }
    }
    (count > 0).then(|| (entries, Arc::new(Int32Array::new(codes.into(), nulls.finish())) as _))
}
