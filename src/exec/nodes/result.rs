//! Runs an island, and keeps its rows on the device in place of a download.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_cuda_kernels::ResultTable;
use futures::TryStreamExt;

use crate::exec::{Execution, Query};
use crate::plan::GpuExec;
use crate::settings::Settings;

/// `schema` has the types of the island's columns, under the names that the caller knows.
pub(crate) async fn collect_on_device(
    island: GpuExec,
    schema: SchemaRef,
    settings: Settings,
    task: Arc<TaskContext>,
) -> Result<ResultTable> {
    let limit = settings.memory_limit_beside(task.memory_pool().as_ref());
    let (execution, _cancel) = Execution::start(
        island,
        &Query::default(),
        settings,
        task,
        &ExecutionPlanMetricsSet::new(),
    )
    .await?;
    let mut table = ResultTable::new(execution.stream(), schema, limit);
    let mut input = execution.rows();
    while let Some(rows) = input.try_next().await? {
        (table, _) =
            execution.advance(table, move |table, stream| table.append(stream, &rows)).await?;
    }
    execution.synchronize().await.map(|()| table)
}
