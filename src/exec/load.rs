//! Puts a table on the device.

use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_cuda_kernels::{Table, Uploader, bytes};
use futures::TryStreamExt;

use super::upload::upload_input;
use super::{Execution, Settings};

/// Uploads all the rows of `plan`. With `evicts`, other tables make way for them.
pub(crate) async fn load(
    settings: Settings,
    task: Arc<TaskContext>,
    plan: Arc<dyn ExecutionPlan>,
    evicts: bool,
) -> Result<Table> {
    let uploader = Uploader::for_keeping(plan.schema());
    let (execution, _cancel) =
        Execution::start(settings, task, plan, &ExecutionPlanMetricsSet::new()).await?;
    let mut table = Table { batches: Vec::new(), bytes: 0, claim: execution.budget.claim() };
    let mut uploads = upload_input(execution.clone(), uploader);
    while let Some((rows, size)) = uploads.try_next().await? {
        table.batches.push(rows);
        table.bytes += size;
        if !table.claim.try_keep(table.bytes, evicts) {
            return Err(DataFusionError::ResourcesExhausted(format!(
                "the table takes at least {} on the device, where tables and running queries may keep {} in all: \
                 raise gpu.memory_limit, or cache a view of fewer rows or columns",
                bytes(table.bytes),
                bytes(table.claim.capacity())
            )));
        }
    }
    execution.on_device(|stream| stream.synchronize()).await?;
    Ok(table)
}
