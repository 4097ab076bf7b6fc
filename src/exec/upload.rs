//! `HostToDeviceExec`, where an island takes its input from the CPU.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{DeviceId, Pipeline, Uploader};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

use super::forecast::InputForecast;
use super::merge::{merged, shown};
use super::staging::{Partitions, input_partitions, staged};
use super::{Batches, Details, Execution, Operator, PipelineStream, Settings, Sort};

/// It keeps the order of an input that has one partition, or whose partitions it merges.
pub(crate) struct Upload {
    device: DeviceId,
    forecast: InputForecast,
    /// If the input is a Parquet scan, why the device does not decode it.
    cpu_decodes: Option<&'static str>,
    pub merge: Option<Sort>,
}

impl Upload {
    pub fn new(
        input: &Arc<dyn ExecutionPlan>,
        settings: Settings,
        cpu_decodes: Option<&'static str>,
        merge: Option<Sort>,
    ) -> Self {
        Self {
            merge,
            cpu_decodes,
            device: settings.device.id(),
            forecast: InputForecast::of(input),
        }
    }
}

impl Operator for Upload {
    fn name(&self) -> &'static str {
        "HostToDeviceExec"
    }

    fn details(&self) -> Details {
        vec![
            ("device", self.device.to_string()),
            ("cpu_decodes_because", self.cpu_decodes.unwrap_or_default().into()),
            shown(self.merge.as_ref()),
        ]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let mut partitions = input_partitions(&execution);
        let Some(order) = &self.merge else { return self.read(execution, partitions) };
        merged(&execution, order, partitions.len(), |mut execution, _| {
            // The merge reads every row before anything can drop one.
            execution.asked.late.clear();
            self.read(execution, vec![partitions.remove(0)])
        })
    }
}

impl Upload {
    fn read(&self, execution: Execution, partitions: Vec<Batches>) -> PipelineStream {
        let sent = execution.metrics.bytes.clone();
        let uploader =
            Uploader::expecting(self.forecast.columns.clone(), execution.inputs[0].schema())
                .without_leaves(&execution.asked.unread)
                .with_late(&execution.asked.late, move |bytes| sent.add(bytes));
        let uploads =
            uploaded(execution.clone(), uploader, partitions, self.forecast.rows.unwrap_or(0));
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
