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
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::dictionaries::DictionaryEncoder;
use super::metrics::summary;
use super::readback::downloaded;
use super::rerun::{Rerun, rewound};
use super::{
    Batches, CachedTableExec, Execution, GpuExec, Settings, map_cached_tables, show,
    single_partition,
};
use crate::Reason;
use crate::reason::Code;

/// The top of an island. It runs the island and gives its rows as Arrow batches.
#[derive(Debug)]
pub(crate) struct DeviceToHostExec {
    input: Arc<dyn ExecutionPlan>,
    settings: Settings,
    /// The stock plan to run if the device fails before it has given a row.
    fallback: Option<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    has_run: AtomicBool,
    /// The fault for which the CPU took over its last run.
    rerun_cause: Arc<Mutex<Option<String>>>,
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
            properties: single_partition(eq_properties),
            metrics: ExecutionPlanMetricsSet::new(),
            has_run: AtomicBool::new(false),
            rerun_cause: Arc::default(),
        }
    }

    /// `fallback` has one partition, with the same rows.
    pub fn with_fallback(self, fallback: Option<Arc<dyn ExecutionPlan>>) -> Self {
        Self { fallback, ..self }
    }

    /// The island, if it is on the device that `settings` name.
    pub fn island_on(&self, settings: Settings) -> Option<GpuExec> {
        let island = self.input.downcast_ref::<GpuExec>()?.clone();
        (self.settings.device.id() == settings.device.id())
            .then(|| island.with_eq_properties(self.properties.eq_properties.clone()))
    }

    /// The stock plan that takes the island's place if the device fails.
    pub fn fallback(&self) -> Option<&Arc<dyn ExecutionPlan>> {
        self.fallback.as_ref()
    }

    /// Why the CPU did its last run, if it did.
    pub fn rerun_reason(&self) -> Option<Reason> {
        let cause = self.rerun_cause.lock().clone()?;
        Some(Reason::new(Code::CpuRerun, format!("it ran again on the CPU, because {cause}")))
    }

    /// Starts the island. If the device fails before it has given a row, the rows come from `on_cpu`.
    pub(super) fn execute_or(
        &self,
        task: Arc<TaskContext>,
        on_cpu: Option<impl FnOnce(Arc<TaskContext>) -> Result<Batches> + Send + 'static>,
    ) -> Result<SendableRecordBatchStream> {
        let input = match self.has_run.swap(true, Relaxed) {
            true => rewound(self.input.clone())?,
            false => self.input.clone(),
        };
        let count = summary(&self.metrics).counter("cpu_reruns", 0);
        *self.rerun_cause.lock() = None;
        let mut batches = self.run_island(input, task.clone());
        if let Some(on_cpu) = on_cpu {
            let rerun = Rerun { count, cause: self.rerun_cause.clone(), task };
            batches = rerun.if_failed(batches, on_cpu);
        }
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(make_cooperative(Box::pin(batches)))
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
                .with_fallback(self.fallback.clone()),
        ))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let on_cpu = self.fallback.clone().map(|fallback| {
            move |task| {
                let fallback = map_cached_tables(fallback, CachedTableExec::reading_original)?;
                Ok(reset_plan_states(fallback)?.execute(0, task)?.boxed())
            }
        });
        self.execute_or(task, on_cpu)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
