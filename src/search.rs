//! Binary search in sorted Arrow arrays, on the device.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, new_empty_array,
};
use datafusion::arrow::compute::{SortColumn, concat};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion_cuda_kernels::{
    self as kernels, Device, DeviceMemoryPool, Pipeline, Stream, Uploader, check_key, download,
};
use itertools::Itertools;

use crate::error::from_device;
use crate::options::GpuOptions;

/// Sorted rows that stay on the device between searches.
///
/// Rows compare as Arrow's `lexsort` orders them. So a null equals a null, a NaN equals the same NaN,
/// and `-0.0` comes before `0.0`. Every method blocks until the device is done.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::arrow::array::{ArrayRef, Int64Array};
/// # use datafusion::arrow::compute::SortColumn;
/// # use datafusion_cuda::{GpuOptions, Haystack};
/// let column = |values: Vec<i64>| Arc::new(Int64Array::from(values)) as ArrayRef;
/// let sorted = SortColumn { values: column(vec![10, 20, 20, 30]), options: None };
/// let haystack = Haystack::try_new(&[sorted], &GpuOptions::default().with_host_fallback())?;
///
/// let needles = [column(vec![20, 25])];
/// assert_eq!(haystack.lower_bound(&needles)?.values(), &[1, 3]);
/// assert_eq!(haystack.upper_bound(&needles)?.values(), &[3, 3]);
/// assert_eq!(haystack.contains(&needles)?.true_count(), 1);
/// # datafusion::error::Result::<()>::Ok(())
/// ```
pub struct Haystack {
    sorted: kernels::Haystack,
    types: Vec<DataType>,
    device: &'static Device,
    options: GpuOptions,
}

impl fmt::Debug for Haystack {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Haystack");
        fields.field("types", &self.types).field("device", &self.device).finish_non_exhaustive()
    }
}

fn batch_of(columns: impl IntoIterator<Item = ArrayRef>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|column| ("key", column, true)),
    )?)
}

/// There is no pool of DataFusion's here in which host memory could be counted.
fn stream_on(device: &'static Device, options: &GpuOptions) -> kernels::Result<Stream> {
    let refuse = |_| Err(kernels::Error::TooLarge("a haystack stays on the device".into()));
    Stream::new(&DeviceMemoryPool::new(
        device,
        options.memory_limit,
        options.tiers(),
        Box::new(refuse),
    )?)
}

impl Haystack {
    /// Uploads `columns` to the device that `options` choose. Fails unless they are sorted as they say.
    pub fn try_new(columns: &[SortColumn], options: &GpuOptions) -> Result<Self> {
        let types = columns.iter().map(|column| column.values.data_type().clone()).collect_vec();
        types
            .iter()
            .try_for_each(check_key)
            .map_err(|why| exec_datafusion_err!("in a haystack, {why}"))?;
        let batch = batch_of(columns.iter().map(|column| column.values.clone()))?;
        if i32::try_from(batch.num_rows()).is_err() {
            return exec_err!("a haystack has at most {} rows", i32::MAX);
        }
        let device = options.open_device().map_err(from_device)?;
        let upload = || {
            let stream = stream_on(device, options)?;
            let keys =
                Uploader::new(batch.schema()).upload(&stream, &[batch])?.0.collect(&stream)?;
            let sorted = kernels::Haystack::new(
                keys,
                columns.iter().map(|column| column.options.unwrap_or_default()).collect(),
            );
            Ok((sorted.first_out_of_order(&stream)?, sorted))
        };
        match upload().map_err(from_device)? {
            (Some(row), _) => exec_err!(
                "the haystack is not sorted: row {row} belongs before row {}. \
                 Sort it with lexsort, or give the options that it was sorted with",
                row - 1
            ),
            (None, sorted) => Ok(Self { sorted, types, device, options: options.clone() }),
        }
    }

    /// For each row of `needles`, the first place at which it could be inserted.
    pub fn lower_bound(&self, needles: &[ArrayRef]) -> Result<UInt32Array> {
        Ok(self
            .search(needles, kernels::Haystack::lower_bound, DataType::UInt32)?
            .as_primitive()
            .clone())
    }

    /// For each row of `needles`, the last place at which it could be inserted.
    pub fn upper_bound(&self, needles: &[ArrayRef]) -> Result<UInt32Array> {
        Ok(self
            .search(needles, kernels::Haystack::upper_bound, DataType::UInt32)?
            .as_primitive()
            .clone())
    }

    /// For each row of `needles`, whether the haystack has it.
    pub fn contains(&self, needles: &[ArrayRef]) -> Result<BooleanArray> {
        Ok(self
            .search(needles, kernels::Haystack::contains, DataType::Boolean)?
            .as_boolean()
            .clone())
    }

    fn search(
        &self,
        needles: &[ArrayRef],
        find: fn(&kernels::Haystack, Pipeline) -> Pipeline,
        result: DataType,
    ) -> Result<ArrayRef> {
        if !needles.iter().map(|needle| needle.data_type()).eq(&self.types) {
            let given = needles.iter().map(|needle| needle.data_type()).join(", ");
            return exec_err!(
                "the needles are ({given}) but the haystack is ({}): cast them to match",
                self.types.iter().join(", ")
            );
        }
        let (needles, step) = (batch_of(needles.iter().cloned())?, self.options.batch_rows);
        let schema = Arc::new(Schema::new(vec![Field::new("found", result.clone(), true)]));
        let mut parts = vec![new_empty_array(&result)];
        let mut search_all = || {
            let (stream, uploader) =
                (stream_on(self.device, &self.options)?, Uploader::new(needles.schema()));
            for start in (0..needles.num_rows()).step_by(step) {
                let (rows, _) = uploader.upload(
                    &stream,
                    &[needles.slice(start, step.min(needles.num_rows() - start))],
                )?;
                let found =
                    download(&stream, &find(&self.sorted, rows).collect(&stream)?, &schema, step)?;
                for batch in found {
                    parts.push(batch?.column(0).clone());
                }
            }
            Ok(())
        };
        search_all().map_err(from_device)?;
        Ok(concat(&parts.iter().map(AsRef::as_ref).collect_vec())?)
    }
}
