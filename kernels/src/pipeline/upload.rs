//! The source that uploads Arrow batches and starts a pipeline over them.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{Forecast, Pipeline};
use crate::column::{Repr, strings, upload_column};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::Expr;

/// Uploads the batches of one input, from any number of threads.
pub struct Uploader {
    schema: SchemaRef,
    /// The form of each column. It only widens, so later batches reuse earlier kernels.
    forecasts: Mutex<Vec<Forecast>>,
}

impl Uploader {
    /// Returns an uploader that makes each column as narrow as its data so far allows. Every type in
    /// `schema` must have passed [`check_type`](crate::column::check_type).
    pub fn new(schema: SchemaRef) -> Self {
        Self::expecting(vec![Forecast::default(); schema.fields().len()], schema)
    }

    /// Like [`Self::new`], but no column is narrower than its forecast.
    pub fn expecting(forecasts: Vec<Forecast>, schema: SchemaRef) -> Self {
        Self { schema, forecasts: Mutex::new(forecasts) }
    }

    /// Returns a pipeline like one that uploading `rows` rows would give, for a rehearsal.
    pub fn rehearse(&self, stream: &Stream, rows: usize) -> Result<Pipeline> {
        let (forecasts, position) = (self.forecasts.lock(), Expr::position());
        let columns = forecasts.iter().zip(self.schema.fields()).map(|(forecast, field)| {
            forecast
                .column(stream, field.data_type(), rows)
                .map(|column| Expr::load(column, &position))
        });
        Ok(Pipeline::new(0..rows, columns.try_collect()?))
    }

    /// Estimates the bytes of `batch`, not counting what its buffers share with other batches.
    pub fn size_of(batch: &RecordBatch) -> usize {
        batch.columns().iter().map(Self::size_of_array).sum()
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
            _ => array.to_data().get_slice_memory_size().unwrap_or(0),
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
        let (mut columns, mut sent, position) = (Vec::new(), 0, Expr::position());
        for (index, field) in self.schema.fields().iter().enumerate() {
            let arrays = Self::arrays_of(batches, index, field.data_type())?;
            let Forecast { bound, has_nulls, .. } = self.forecasts.lock()[index];
            let mut column = upload_column(stream, field.data_type(), &arrays, bound)?;
            if has_nulls {
                column.allow_nulls(stream, rows)?;
            }
            self.forecasts.lock()[index].widen(column.bound, column.validity.is_some());
            sent += column.bytes();
            columns.push(Expr::load(column, &position));
        }
        Ok((Pipeline::new(0..rows, columns), sent))
    }
}
