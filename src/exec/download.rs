use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_cuda_kernels::Urgency;
use futures::{StreamExt, TryStreamExt};

use super::dictionaries::DictionaryEncoder;
use super::readback::downloaded;
use super::rerun::{or_on_cpu, rewound};
use super::{
    Batches, CachedTableExec, Execution, GpuExec, Settings, map_cached_tables, show,
    single_partition,
};

/// The top of an island. It runs the island and gives its rows as Arrow batches.
#[derive(Debug)]
pub(crate) struct DeviceToHostExec {
    input: Arc<dyn ExecutionPlan>,
    settings: Settings,
    /// The stock plan to run if the device fails before it has given a row.
    fallback: Option<Arc<dyn ExecutionPlan>>,
    /// Keeps the kernels that are being compiled for it ahead of others.
    urgency: Option<Arc<Urgency>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    has_run: AtomicBool,
}

impl DeviceToHostExec {
    pub fn new(
        input: Arc<dyn ExecutionPlan>,
        settings: Settings,
        eq_properties: EquivalenceProperties,
    ) -> Self {
        Self {
            input,
            settings,
            fallback: None,
            urgency: None,
            properties: single_partition(eq_properties),
            metrics: ExecutionPlanMetricsSet::new(),
            has_run: AtomicBool::new(false),
        }
    }

    /// `fallback` has one partition, with the same rows.
    pub fn with_fallback(self, fallback: Option<Arc<dyn ExecutionPlan>>) -> Self {
        Self { fallback, ..self }
    }

    pub fn with_urgency(self, urgency: Option<Arc<Urgency>>) -> Self {
        Self { urgency, ..self }
    }

    /// The island, if it is on the device that `settings` name.
    pub fn island_on(&self, settings: Settings) -> Option<GpuExec> {
        let island = self.input.downcast_ref::<GpuExec>()?.clone();
        (self.settings.device.id() == settings.device.id())
            .then(|| island.with_eq_properties(self.properties.eq_properties.clone()))
    }

    fn run_island(&self, input: Arc<dyn ExecutionPlan>, task: Arc<TaskContext>) -> Batches {
        let (settings, metrics, schema) = (self.settings, self.metrics.clone(), self.schema());
        let batches = async_try_stream(move |mut output| async move {
            let mut dictionaries = DictionaryEncoder::new(schema, task.clone(), false)?;
            let (execution, _cancel) = Execution::start(settings, task, input, &metrics).await?;
            let mut chunks =
                downloaded(execution.clone(), execution.input(0), dictionaries.plain_schema());
            while let Some(pieces) = chunks.try_next().await? {
                for piece in pieces {
                    dictionaries.push(piece, &mut output).await?;
                }
                dictionaries.flush_if_safe(&mut output).await?;
            }
            // A kernel may have failed though no row came after it.
            execution.synchronize().await?;
            dictionaries.flush(&mut output).await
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
        let eq_properties = self.properties.eq_properties.clone();
        Ok(Arc::new(
            Self::new(inputs.remove(0), self.settings, eq_properties)
                .with_fallback(self.fallback.clone())
                .with_urgency(self.urgency.clone()),
        ))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = match self.has_run.swap(true, Relaxed) {
            true => rewound(self.input.clone())?,
            false => self.input.clone(),
        };
        let mut batches = self.run_island(input, task.clone());
        if let Some(fallback) = self.fallback.clone() {
            batches = or_on_cpu(batches, move || {
                let fallback = map_cached_tables(fallback, CachedTableExec::reading_original)?;
                Ok(reset_plan_states(fallback)?.execute(0, task)?.boxed())
            });
        }
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(make_cooperative(Box::pin(batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
