//! Says what is left on the CPU: to `EXPLAIN`, in strict mode with an error, or in the log.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use crate::{GpuOptions, PlacementReport};

tokio::task_local! {
    /// While an `EXPLAIN` is planned, this takes the report of the plan that it shows.
    pub(crate) static EXPLAINING: Explaining;
}

pub(crate) struct Explaining {
    /// Whether the plan will run too.
    pub analyzes: bool,
    /// Of the last plan, since a cached table may plan its own reload before that.
    pub report: Arc<Mutex<Option<PlacementReport>>>,
}

/// Returns whether `report` has a reason that this process has not warned of, whatever the expression was.
fn has_new_reason(report: &PlacementReport) -> bool {
    /// Messages name types and functions, of which a long-lived process may see any number.
    const MAX_REMEMBERED: usize = 1024;
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut warned = WARNED.lock();
    if warned.len() >= MAX_REMEMBERED {
        warned.clear();
    }
    report.alarming_reasons().filter(|reason| warned.insert(reason.message().into())).count() > 0
}

#[derive(Debug)]
pub(super) struct GpuStrictCheck;

impl PhysicalOptimizerRule for GpuStrictCheck {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = GpuOptions::of(config);
        let is_heard = options.strict
            || log::log_enabled!(log::Level::Warn)
            || EXPLAINING.try_with(|_| ()).is_ok();
        if !options.enabled || !is_heard {
            return Ok(plan);
        }
        let report = PlacementReport::of(&plan, config);
        let runs = EXPLAINING.try_with(|explaining| {
            *explaining.report.lock() = Some(report.clone());
            explaining.analyzes
        });
        let leftovers = report.except(&options.allow_cpu);
        if leftovers.cpu_nodes().is_empty() || matches!(runs, Ok(false)) {
            return Ok(plan);
        }
        if options.refuses_cpu() {
            return plan_err!(
                "gpu.strict is on, but {leftovers}\n\
                 Name these nodes in gpu.allow_cpu, or SET gpu.strict = false"
            );
        }
        let warns = options.report_only || has_new_reason(&leftovers);
        log::log!(if warns { log::Level::Warn } else { log::Level::Info }, "{leftovers}");
        Ok(plan)
    }

    fn name(&self) -> &str {
        "GpuStrictCheck"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
