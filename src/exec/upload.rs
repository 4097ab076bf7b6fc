//! `HostToDeviceExec`, where an island takes its input from the CPU.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{DeviceId, Pipeline, Uploader};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::forecast::InputForecast;
use super::staging::{Partitions, input_partitions, staged};
use super::{Batches, Details, Execution, Operator, PipelineStream, Settings};
use crate::error::from_device;

/// A rehearsal takes an input of unknown size to have this many rows.
const ASSUMED_ROWS: usize = 1 << 22;

/// It keeps the order of an input that has one partition.
pub(crate) struct Upload {
    device: DeviceId,
    batch_rows: usize,
    forecast: InputForecast,
}

impl Upload {
    pub fn new(input: &Arc<dyn ExecutionPlan>, settings: Settings) -> Self {
        Self {
            device: settings.device.id(),
            batch_rows: settings.batch_rows,
            forecast: InputForecast::of(input),
        }
    }

    /// Gives one pipeline for an input of one batch, and else two. Some operators have other kernels
    /// for later batches than for the first.
    fn rehearse(&self, execution: &Execution, uploader: &Uploader) -> PipelineStream {
        let rows = self.forecast.rows.unwrap_or(ASSUMED_ROWS).min(execution.batch_rows());
        let most = if rows > self.batch_rows { rows.div_ceil(2) } else { self.batch_rows };
        execution.note_source_rows(rows);
        let all = uploader.rehearse(execution.stream(), rows).map_err(from_device);
        stream::iter([all.map(|all| stream::iter(all.split(most)).map(Ok))]).try_flatten().boxed()
    }
}

impl Operator for Upload {
    fn name(&self) -> &'static str {
        "HostToDeviceExec"
    }

    fn details(&self) -> Details {
        vec![("device", self.device.to_string())]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let uploader =
            Uploader::expecting(self.forecast.columns.clone(), execution.inputs[0].schema());
        if execution.is_rehearsal() {
            return self.rehearse(&execution, &uploader);
        }
        let uploads = uploaded(
            execution.clone(),
            uploader,
            input_partitions(&execution),
            self.forecast.rows.unwrap_or(0),
        );
        let mut total = 0;
        let counted = move |(rows, bytes): (Pipeline, usize)| {
            total += rows.max_len();
            execution.note_source_rows(total);
            execution.metrics.rows.add(rows.max_len());
            execution.metrics.bytes.add(bytes);
            rows
        };
        uploads.map_ok(counted).boxed()
    }
}

/// Uploads about `expected` rows, and gives each batch with the bytes that were sent for it. It
/// keeps the order of a lone partition.
pub(super) fn uploaded(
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
