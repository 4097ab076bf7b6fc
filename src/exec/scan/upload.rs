//! `HostToDeviceExec`, where an island takes its input from the CPU.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{Pipeline, Stream, Uploader};
use futures::{StreamExt, TryStreamExt};

use super::resident::{Keeper, RowReader};
use super::staging::{Partitions, partitions_of, staged};
use crate::exec::operators::merge::merged;
use crate::exec::output::failed;
use crate::exec::{Execution, PipelineStream};
use crate::files::checked_split_scan;
use crate::plan::{InputForecast, Upload};
use crate::stock::{Batches, Plan, scan_of_partition};

pub(in crate::exec) fn execute(upload: Arc<Upload>, execution: Execution) -> PipelineStream {
    let input = execution.node.inputs[0].clone();
    let kept = |scan: &Plan, execution: &Execution| {
        let files = upload.residency.as_ref()?.files.clone();
        let keeper = Keeper::new(files, scan, RowReader::new(scan.clone(), execution), execution);
        keeper.map_or_else(|error| Some(failed(error)), |keeper| keeper?.serve())
    };
    let Some(order) = &upload.merge else {
        return kept(&input, &execution).unwrap_or_else(|| read_all(&input, execution));
    };
    let count = input.output_partitioning().partition_count();
    if upload.residency.is_some() {
        return merged(&execution, order, count, |execution, index| {
            let scan = scan_of_partition(&input, index);
            kept(&scan, &execution)
                .unwrap_or_else(|| read_all(&checked_split_scan(&scan).unwrap_or(scan), execution))
        });
    }
    let (mut partitions, forecast) = (partitions_of(&input, &execution), InputForecast::of(&input));
    merged(&execution, order, count, |execution, _| {
        read(&forecast, execution, vec![partitions.remove(0)])
    })
}

/// Uploads the rows of `input`, which has the columns of the node's own.
pub(super) fn read_all(input: &Plan, execution: Execution) -> PipelineStream {
    let partitions = partitions_of(input, &execution);
    read(&InputForecast::of(input), execution, partitions)
}

fn read(
    forecast: &InputForecast,
    execution: Execution,
    partitions: Vec<Batches>,
) -> PipelineStream {
    let (node, sent) = (&execution.node, execution.metrics.bytes.clone());
    let uploader = Uploader::expecting(forecast.columns.clone(), node.inputs[0].schema())
        .without_leaves(&node.required.columns.unread_leaves)
        .with_late(&node.required.columns.carried, move |bytes| sent.add(bytes));
    let mut expected = forecast.rows.unwrap_or(0);
    let upload =
        move |stream: &Stream, _, batches: &[RecordBatch]| uploader.upload(stream, batches);
    let uploads = staged(execution.clone(), partitions, Partitions::Mixed, upload);
    let counted = move |(rows, bytes): (Pipeline, usize)| {
        execution.metrics.rows.add(rows.max_len());
        execution.metrics.bytes.add(bytes);
        expected = expected.saturating_sub(rows.max_len());
        rows.followed_by(expected)
    };
    uploads.map_ok(counted).boxed()
}
