use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_cuda_kernels::DeviceId;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::cached::reading_originals;
use super::dictionaries::DictionaryEncoder;
use super::readback::downloaded;
use super::rerun::{Rerun, rewound};
use crate::exec::metrics::summary;
use crate::exec::{Execution, Query};
use crate::plan::cost::Times;
use crate::plan::{GpuExec, show, single_partition};
use crate::reason::{Code, Reason};
use crate::settings::Settings;
use crate::stock::{Batches, Plan, has_no_expressions};

/// The top of an island. It runs the island and gives its rows as Arrow batches.
#[derive(Debug)]
pub(crate) struct DeviceToHostExec {
    input: Plan,
    query: Arc<Query>,
    predicted: Option<Times>,
    settings: Settings,
    /// The stock plan to run if the device fails before it has given a row.
    fallback: Option<Plan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    has_run: AtomicBool,
    /// The fault for which the CPU took over its last run.
    rerun_cause: Arc<Mutex<Option<String>>>,
}

impl DeviceToHostExec {
    pub fn new(
        island: GpuExec,
        query: Arc<Query>,
        settings: Settings,
        eq_properties: EquivalenceProperties,
    ) -> Self {
        query.add_island(&island);
        Self {
            input: Arc::new(island),
            query,
            predicted: None,
            settings,
            fallback: None,
            properties: single_partition(eq_properties),
            metrics: ExecutionPlanMetricsSet::new(),
            has_run: AtomicBool::new(false),
            rerun_cause: Arc::default(),
        }
    }

    /// `fallback` has one partition, with the same rows.
    pub fn with_fallback(self, fallback: Option<Plan>) -> Self {
        Self { fallback, ..self }
    }

    pub fn with_prediction(self, times: Times) -> Self {
        Self { predicted: Some(times), ..self }
    }

    /// The island, if it is on the device with this name.
    pub fn island_on(&self, device: DeviceId) -> Option<GpuExec> {
        let island = self.input.downcast_ref::<GpuExec>()?.clone();
        (self.settings.device.id() == device)
            .then(|| island.with_eq_properties(self.properties.eq_properties.clone()))
    }

    /// The stock plan that takes the island's place if the device fails.
    pub fn fallback(&self) -> Option<&Plan> {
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
        let is_first_run = !self.has_run.swap(true, Relaxed);
        let input = if is_first_run { self.input.clone() } else { rewound(self.input.clone())? };
        let count = summary(&self.metrics).counter("cpu_reruns", 0);
        *self.rerun_cause.lock() = None;
        let Some(island) = input.downcast_ref::<GpuExec>().cloned() else {
            return internal_err!("{} was put between device nodes", input.name());
        };
        for Times { stock, device } in self.predicted.iter().filter(|_| is_first_run) {
            for (name, seconds) in [("predicted_time", device), ("predicted_stock_time", stock)] {
                const YEAR: f64 = 3e7;
                let time = Duration::from_secs_f64(seconds.min(YEAR));
                MetricBuilder::new(&self.metrics).subset_time(name, 0).add_duration(time);
            }
        }
        let mut batches = self.run_island(island, task.clone());
        if let Some(on_cpu) = on_cpu {
            let rerun = Rerun { count, cause: self.rerun_cause.clone(), task };
            batches = rerun.if_failed(batches, on_cpu);
        }
        let batches = RecordBatchStreamAdapter::new(self.schema(), batches);
        Ok(make_cooperative(Box::pin(batches)))
    }

    fn run_island(&self, island: GpuExec, task: Arc<TaskContext>) -> Batches {
        let (settings, metrics, schema) = (self.settings, self.metrics.clone(), self.schema());
        let query = self.query.clone();
        let batches = async_try_stream(move |mut output| async move {
            let mut dictionaries = DictionaryEncoder::new(schema, task.clone(), false)?;
            let (execution, _cancel) =
                Execution::start(island, &query, settings, task, &metrics).await?;
            let mut chunks =
                downloaded(execution.clone(), execution.rows(), dictionaries.plain_schema());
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

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    has_no_expressions!();

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self {
            input: inputs.remove(0),
            query: self.query.clone(),
            fallback: self.fallback.clone(),
            properties: self.properties.clone(),
            metrics: ExecutionPlanMetricsSet::new(),
            has_run: AtomicBool::new(false),
            rerun_cause: Arc::default(),
            ..*self
        }))
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let on_cpu = self.fallback.clone().map(|fallback| {
            move |task| {
                let fallback = reading_originals(fallback)?;
                Ok(reset_plan_states(fallback)?.execute(0, task)?.boxed())
            }
        });
        self.execute_or(task, on_cpu)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
