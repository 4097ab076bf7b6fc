//! Adds the columns that a Parquet scan left out to the few rows that have come this far.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::UInt64Type;
use datafusion::error::Result;
use datafusion_cuda_kernels::{Forecast, Pipeline, Uploader};
use futures::TryStreamExt;
use itertools::Itertools;

use super::parquet::RowLog;
use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::LateFetch;

pub(in crate::exec) fn execute(fetch: Arc<LateFetch>, execution: Execution) -> PipelineStream {
    /// The rows pass through host memory, and there may be far more of them than was estimated.
    const MAX_BYTES: usize = 64 << 20;
    generate(move |mut output| async move {
        let log = Arc::new(RowLog::new(&fetch, &execution)?);
        execution.row_logs.lock().extend(execution.node.row_log.map(|slot| (slot, log.clone())));
        let bytes = execution.batch_bytes().min(MAX_BYTES) as f64;
        let at_once = (bytes / execution.node.estimate.row_bytes()).ceil() as usize;
        let (mut input, fetched_rows) =
            (execution.input(0), execution.metrics.counter("fetched_rows"));
        while let Some(rows) = input.try_next().await? {
            let batch = execution.on_device(move |stream| rows.collect(stream)).await?;
            for rows in Pipeline::from(&batch).split(at_once) {
                let early = execution.on_device(move |stream| rows.to_arrays(stream)).await?;
                // A join may repeat a row, or pad it.
                let numbers = early[fetch.numbers].as_primitive::<UInt64Type>();
                let distinct = numbers.iter().flatten().sorted_unstable().dedup().collect_vec();
                fetched_rows.add(distinct.len());
                let late = log.read(&distinct, &execution).await?;
                let places = numbers
                    .iter()
                    .map(|number| distinct.binary_search(&number?).ok())
                    .collect_vec();
                let columns = fetch.columns.iter().map(|&source| match source {
                    Ok(column) => Ok(early[column].clone()),
                    Err(at) => {
                        let null =
                            new_null_array(&fetch.scan.columns[fetch.fetched[at]].data_type, 1);
                        taken(&late[at], &null, &places)
                    }
                });
                output.one(uploaded(columns.try_collect()?, &execution).await?).await;
            }
        }
        Ok(())
    })
}

/// Returns the values at some places of the concatenation of `pieces`, and `null` where there is no place.
fn taken(pieces: &[ArrayRef], null: &ArrayRef, places: &[Option<usize>]) -> Result<ArrayRef> {
    let all = pieces
        .iter()
        .enumerate()
        .flat_map(|(at, piece)| (0..piece.len()).map(move |row| (at, row)));
    let all = all.collect_vec();
    let places = places.iter().map(|place| place.map_or((pieces.len(), 0), |place| all[place]));
    let arrays = pieces.iter().chain([null]).map(AsRef::as_ref).collect_vec();
    Ok(interleave(&arrays, &places.collect_vec())?)
}

async fn uploaded(columns: Vec<ArrayRef>, execution: &Execution) -> Result<Pipeline> {
    let forecasts =
        columns.iter().map(|column| Forecast::of_type(column.data_type(), true)).collect();
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?;
    let uploader = Uploader::expecting(forecasts, batch.schema());
    execution.on_device(move |stream| Ok(uploader.upload(stream, &[batch])?.0)).await
}
