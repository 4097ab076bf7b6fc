//! Moves each task's stage to the device, below its shuffle writer.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use ballista_core::JobId;
use ballista_core::utils::collect_plan_metrics;
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::common::{internal_err, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::{ExecutionPlan, displayable, replace_children_if_necessary};
use datafusion::prelude::SessionConfig;
use datafusion_cuda::{GpuOptions, GpuSessionExt};

use crate::layout::Layout;
use crate::stage::GpuStage;

/// For an executor's `override_execution_engine`. Its `override_config_producer`, and the
/// scheduler's, must add [`GpuOptions`], or Ballista drops the `gpu.*` options that a client sets.
///
/// ```
/// # use std::sync::Arc;
/// # use ballista_executor::execution_engine::DefaultExecutionEngine;
/// # use datafusion_cuda_ballista::GpuExecutionEngine;
/// let engine = GpuExecutionEngine::new(Arc::new(DefaultExecutionEngine::new()))?
///     .with_option("gpu.device", "cuda:1")?;
/// # datafusion::error::Result::<()>::Ok(())
/// ```
pub struct GpuExecutionEngine {
    inner: Arc<dyn ExecutionEngine>,
    /// Ours alone, since the scheduler has run DataFusion's.
    optimizer: PhysicalOptimizer,
    options: Vec<(String, String)>,
    /// All tasks count against one memory limit, as if they were one session.
    memory: GpuOptions,
}

impl GpuExecutionEngine {
    /// `inner` runs the stages once they have been rewritten.
    pub fn new(inner: Arc<dyn ExecutionEngine>) -> Result<Self> {
        let builder = SessionStateBuilder::new().with_physical_optimizer_rules(Vec::new());
        let optimizer = builder.with_gpu()?.physical_optimizers().take().unwrap_or_default();
        Ok(Self { inner, optimizer, options: Vec::new(), memory: GpuOptions::default() })
    }

    /// Gives an option this value for every task, whatever the client has set.
    pub fn with_option(mut self, key: &str, value: &str) -> Result<Self> {
        self.options.push((key.into(), value.into()));
        self.config_for(&ConfigOptions::new()).map(|_| self)
    }

    /// Opens the device and describes it, or says what is missing.
    pub fn describe_device(&self) -> Result<String> {
        gpu_options(&self.config_for(&ConfigOptions::new())?).describe_device()
    }

    fn config_for(&self, session: &ConfigOptions) -> Result<ConfigOptions> {
        let mut config = session.clone();
        config
            .extensions
            .insert(gpu_options(session).with_fixed_partitions().sharing_memory_with(&self.memory));
        self.options.iter().try_for_each(|(key, value)| config.set(key, value))?;
        Ok(config)
    }

    /// `None` if the stage is to run as it is.
    fn rewritten(
        &self,
        writer: &Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        let options = gpu_options(config);
        if !options.is_enabled() {
            return Ok(None);
        }
        let layout = match Layout::of(writer)? {
            Ok(layout) => layout,
            Err(why) => {
                let stage = displayable(writer.as_ref()).indent(false);
                if options.refuses_cpu() {
                    return plan_err!(
                        "gpu.strict is on, but a stage runs on the CPU: {why}\n{stage}"
                    );
                }
                log::warn!("a stage runs on the CPU: {why}\n{stage}");
                return Ok(None);
            }
        };
        let input = layout.rewritten(|plan| {
            self.optimizer.rules.iter().try_fold(plan, |plan, rule| rule.optimize(plan, config))
        })?;
        replace_children_if_necessary(writer.clone(), vec![input]).map(Some)
    }
}

fn gpu_options(config: &ConfigOptions) -> GpuOptions {
    config.extensions.get().cloned().unwrap_or_default()
}

impl ExecutionEngine for GpuExecutionEngine {
    fn create_query_stage_exec(
        &self,
        job: JobId,
        stage: usize,
        task: usize,
        outputs: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let options = self.config_for(config.options())?;
        // A panic here would end the executor's loop of tasks, and its queries would wait for ever.
        let rewritten = catch_unwind(AssertUnwindSafe(|| self.rewritten(&plan, &options)))
            .unwrap_or_else(|_| internal_err!("a stage could not be moved to the device"))?;
        let name = format!("job {job}, stage {stage}, task {task}");
        let create = |plan| {
            self.inner.create_query_stage_exec(job, stage, task, outputs, plan, work_dir, config)
        };
        let Some(rewritten) = rewritten else { return create(plan) };
        log::debug!("{name} is\n{}", displayable(rewritten.as_ref()).indent(false));
        let metric_sets = collect_plan_metrics(plan.as_ref()).len();
        Ok(Arc::new(GpuStage { name, inner: create(rewritten)?, metric_sets }))
    }
}

impl fmt::Debug for GpuExecutionEngine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("GpuExecutionEngine").field("options", &self.options).finish_non_exhaustive()
    }
}
