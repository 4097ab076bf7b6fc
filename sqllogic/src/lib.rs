//! Checks a device against `.slt` files, and against stock DataFusion on random queries.

pub mod planned_view;
pub mod primitives;
pub mod random;
pub mod script;
pub mod stress;
pub mod support;
pub mod timing;
pub mod upstream;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_cuda::tools::CpuReruns;
use datafusion_cuda::{GpuOptions, GpuSessionExt};
use datafusion_cuda_kernels::{Rates, Tiers};
use itertools::Itertools;

/// In place of a device's name, for DataFusion without our rules.
pub const STOCK: &str = "stock";

/// The device that tests run on: `DATAFUSION_CUDA_TEST_DEVICE`, or else `host`.
pub fn test_device() -> String {
    std::env::var("DATAFUSION_CUDA_TEST_DEVICE").unwrap_or("host".into())
}

/// The tiers that `DATAFUSION_CUDA_TEST_TIER` names, in place of those that a test would choose.
pub fn test_tiers() -> Option<Tiers> {
    let name = std::env::var("DATAFUSION_CUDA_TEST_TIER").ok()?;
    Some(name.parse().unwrap_or_else(|why| panic!("DATAFUSION_CUDA_TEST_TIER: {why}")))
}

/// With `None`, `gpu.cold_start` chooses the tiers, as it does for users.
pub fn set_tiers(ctx: &SessionContext, tiers: Option<Tiers>) {
    change_options(ctx, |options| options.set_tiers(tiers));
}

/// Two cores that run the host device. A test that weighs costs must not depend on the machine that runs it.
pub const TWO_CORES: Rates = Rates {
    cores: 2,
    core: 8e9,
    link: None,
    memory: 20e9,
    launch: 1e-6,
    round_trip: 1e-6,
    opening: 1.0,
};

/// Has costs weighed for a machine with these rates.
pub fn set_rates(ctx: &SessionContext, rates: Rates) {
    change_options(ctx, |options| options.set_rates(Some(rates)));
}

fn change_options(ctx: &SessionContext, change: impl FnOnce(&mut GpuOptions)) {
    let state = ctx.state_ref();
    let mut state = state.write();
    let options = state.config_mut().options_mut().extensions.get_mut::<GpuOptions>();
    change(options.expect("the session has our rules"));
}

/// A strict session with four partitions, whatever the machine. It runs fused, or in [`test_tiers`]. Its
/// scans always read their files, as a test of those would otherwise test resident columns from its second query on.
pub fn session(device: &str) -> Result<SessionContext> {
    let config = SessionConfig::new().with_target_partitions(4).with_information_schema(true);
    let ctx = SessionContext::new_with_config(config).with_gpu()?;
    count_reruns(&ctx);
    set_tiers(&ctx, test_tiers());
    set_rates(&ctx, TWO_CORES);
    set(&ctx, "gpu.min_rows", 0)?;
    set(&ctx, "gpu.strict", true)?;
    set(&ctx, "gpu.cold_start", "wait")?;
    set(&ctx, "gpu.auto_cache", false)?;
    match device {
        STOCK => set(&ctx, "gpu.enabled", false)?,
        device => set(&ctx, "gpu.device", device)?,
    }
    Ok(ctx)
}

/// Lets [`CpuReruns::check`] see what the session runs again on the CPU.
pub fn count_reruns(ctx: &SessionContext) {
    ctx.state_ref().write().config_mut().set_extension(Arc::<CpuReruns>::default());
}

/// As SQL's `SET`.
pub fn set(ctx: &SessionContext, key: &str, value: impl ToString) -> Result<()> {
    ctx.state_ref().write().config_mut().options_mut().set(key, &value.to_string())
}

/// `plan` after one more pass of all the physical rules of `ctx`.
pub fn optimised_again(
    plan: Arc<dyn ExecutionPlan>,
    ctx: &SessionContext,
) -> Result<Arc<dyn ExecutionPlan>> {
    let state = ctx.state();
    let mut rules = state.physical_optimizers().iter();
    rules.try_fold(plan, |plan, rule| {
        rule.optimize(plan.clone(), state.config_options()).map_err(|why| {
            why.context(format!("{} of\n{}", rule.name(), displayable(plan.as_ref()).indent(false)))
        })
    })
}

/// A query that has run.
pub struct Outcome {
    /// With its metrics.
    pub plan: Arc<dyn ExecutionPlan>,
    /// The result.
    pub batches: Vec<RecordBatch>,
}

impl Outcome {
    /// Runs `frame`.
    pub async fn of(frame: DataFrame) -> Result<Self> {
        let task = Arc::new(frame.task_ctx());
        Self::of_plan(frame.create_physical_plan().await?, task).await
    }

    /// Runs `plan`, and fails if any of it had to run again on the CPU.
    pub async fn of_plan(plan: Arc<dyn ExecutionPlan>, task: Arc<TaskContext>) -> Result<Self> {
        let batches = collect(plan.clone(), task.clone()).await;
        CpuReruns::check(task.session_config())?;
        Ok(Self { batches: batches?, plan })
    }

    /// Itself, if [the device ran](Self::check_device_ran).
    pub fn on_device(self) -> Result<Self> {
        self.check_device_ran().map(|()| self)
    }

    /// Fails unless part of the plan ran on a device, since CPU against CPU proves nothing.
    pub fn check_device_ran(&self) -> Result<()> {
        fn ran(plan: &Arc<dyn ExecutionPlan>) -> bool {
            let executed = plan.metrics().is_some_and(|metrics| metrics.output_rows().is_some());
            (["DeviceToHostExec", "CachedTableExec"].contains(&plan.name()) && executed)
                || plan.children().into_iter().any(ran)
        }
        if !ran(&self.plan) {
            return exec_err!("nothing ran on the device:\n{}", self.plan_text());
        }
        Ok(())
    }

    /// The result's columns.
    pub fn schema(&self) -> SchemaRef {
        self.batches.first().map_or(self.plan.schema(), RecordBatch::schema)
    }

    /// As `EXPLAIN` shows it.
    pub fn plan_text(&self) -> String {
        displayable(self.plan.as_ref()).indent(false).to_string()
    }

    /// Every digit of every value, so that a float's last bit or a zero's sign counts.
    pub fn rows(&self) -> Result<Vec<Vec<String>>> {
        let options = FormatOptions::new().with_null("NULL");
        let mut rows = Vec::new();
        for batch in &self.batches {
            let columns =
                batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
            let columns: Vec<_> = columns.try_collect()?;
            let cells =
                |row: usize| columns.iter().map(|column| column.value(row).to_string()).collect();
            rows.extend((0..batch.num_rows()).map(cells));
        }
        Ok(rows)
    }
}
