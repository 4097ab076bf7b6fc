use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_cuda_kernels::download;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::{Batches, Execution, Settings, show, single_partition};
use crate::error::{from_device, is_device_failure};

/// The top of an island. It runs the island and gives its rows as Arrow batches.
#[derive(Debug)]
pub(crate) struct DeviceToHostExec {
    input: Arc<dyn ExecutionPlan>,
    settings: Settings,
    /// The stock plan to run if the device fails before it has given a row.
    fallback: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl DeviceToHostExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        settings: Settings,
        facts: EquivalenceProperties,
    ) -> Self {
        Self {
            input,
            settings,
            fallback: None,
            properties: single_partition(facts),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    /// `fallback` has one partition, with the same rows.
    pub fn with_fallback(self, fallback: Option<Arc<dyn ExecutionPlan>>) -> Self {
        Self { fallback, ..self }
    }

    fn run_island(&self, task: Arc<TaskContext>) -> Batches {
        let (input, settings, metrics) = (self.input.clone(), self.settings, self.metrics.clone());
        let (schema, piece_rows) = (self.schema(), task.session_config().batch_size());
        let batches = async_try_stream(move |mut output| async move {
            let (execution, _cancel) = Execution::start(settings, task, input, &metrics).await?;
            let (mut input, reservation) = (execution.input(0), execution.host_reservation());
            while let Some(rows) = input.try_next().await? {
                let schema = schema.clone();
                let fetch = execution.on_device(move |stream| {
                    let batch = rows.collect(stream)?;
                    Ok((batch.len(), download(stream, &batch, &schema, piece_rows)?))
                });
                let (rows, (pieces, bytes)) = fetch.await?;
                execution.metrics.rows.add(rows);
                execution.metrics.bytes.add(bytes);
                reservation.resize(bytes);
                for piece in pieces {
                    output.emit(piece.map_err(from_device)?).await;
                }
                reservation.free();
            }
            Ok(())
        });
        batches.boxed()
    }
}

impl DisplayAs for DeviceToHostExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        show(self.name(), vec![("device", self.settings.device.id().to_string())], format, f)
    }
}

impl ExecutionPlan for DeviceToHostExec {
    fn name(&self) -> &str {
        "DeviceToHostExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let facts = self.properties.eq_properties.clone();
        Ok(Arc::new(
            Self::new(inputs.remove(0), self.settings, facts).with_fallback(self.fallback.clone()),
        ))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (mut island, fallback) = (self.run_island(task.clone()), self.fallback.clone());
        let batches = async move {
            match (island.next().await, fallback) {
                (Some(Err(why)), Some(fallback)) if is_device_failure(&why) => {
                    drop(island);
                    log::warn!(
                        "running part of a query again on the CPU, because {}",
                        why.message()
                    );
                    Ok(reset_plan_states(fallback)?.execute(0, task)?.boxed())
                }
                (first, _) => Ok(stream::iter(first).chain(island).boxed()),
            }
        };
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten_stream());
        Ok(make_cooperative(Box::pin(batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
