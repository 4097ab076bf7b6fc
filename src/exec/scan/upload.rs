//! `HostToDeviceExec`, where an island takes its input from the CPU.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion_cuda_kernels::{Pipeline, Uploader};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::staging::{Partitions, input_partitions, staged};
use crate::exec::operators::merge::merged;
use crate::exec::{Execution, PipelineStream};
use crate::plan::{InputForecast, Upload};
use crate::stock::Batches;

pub(in crate::exec) fn execute(upload: Arc<Upload>, execution: Execution) -> PipelineStream {
    let mut partitions = input_partitions(&execution);
    let forecast = InputForecast::of(&execution.node.inputs[0]);
    let Some(order) = &upload.merge else { return read(&forecast, execution, partitions) };
    merged(&execution, order, partitions.len(), |execution, _| {
        read(&forecast, execution, vec![partitions.remove(0)])
    })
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
    let uploads = uploaded(execution.clone(), uploader, partitions, forecast.rows.unwrap_or(0));
    let counted = move |(rows, bytes): (Pipeline, usize)| {
        execution.metrics.rows.add(rows.max_len());
        execution.metrics.bytes.add(bytes);
        rows
    };
    uploads.map_ok(counted).boxed()
}

/// Uploads about `expected` rows, and gives each batch with the bytes that were sent for it. It
/// keeps the order of a lone partition.
pub(in crate::exec) fn uploaded(
    execution: Execution,
    uploader: Uploader,
    partitions: Vec<Batches>,
    mut expected: usize,
) -> BoxStream<'static, Result<(Pipeline, usize)>> {
    let uploads = staged(execution, partitions, Partitions::Mixed, move |stream, _, batches| {
        uploader.upload(stream, batches)
    });
    let followed = move |(rows, bytes): (Pipeline, usize)| {
        expected = expected.saturating_sub(rows.max_len());
        (rows.followed_by(expected), bytes)
    };
    uploads.map_ok(followed).boxed()
}
