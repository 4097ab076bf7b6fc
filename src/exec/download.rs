use std::fmt;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_cuda_kernels::download;
use futures::{TryStreamExt, stream};

use super::{Execution, Settings, show, single_partition};
use crate::error::from_device;

/// The top of an island. It runs the island and gives its rows as Arrow batches.
#[derive(Debug)]
pub(crate) struct DeviceToHostExec {
    input: Arc<dyn ExecutionPlan>,
    settings: Settings,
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
            properties: single_partition(facts),
            metrics: ExecutionPlanMetricsSet::new(),
        }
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
        Ok(Arc::new(Self::new(
            inputs.remove(0),
            self.settings,
            self.properties.eq_properties.clone(),
        )))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (schema, piece_rows) = (self.schema(), task.session_config().batch_size());
        let execution = Execution::start(self.settings, task, self.input.clone(), &self.metrics)?;
        let batches = execution.input(0).and_then(move |rows| {
            let (execution, schema) = (execution.clone(), schema.clone());
            async move {
                let fetch = execution.on_device(move |stream| {
                    let batch = rows.collect(stream)?;
                    Ok((batch.len(), download(stream, &batch, &schema, piece_rows)?))
                });
                let (rows, (pieces, bytes)) = fetch.await?;
                execution.metrics.rows.add(rows);
                execution.metrics.bytes.add(bytes);
                Ok(stream::iter(pieces).map_err(from_device))
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.try_flatten())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
