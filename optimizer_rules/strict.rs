//! Says what is left on the CPU: in strict mode with an error, or in the log.

use std::collections::BTreeSet;

use datafusion::common::plan_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use parking_lot::Mutex;

use super::report::PlacementReport;
use crate::options::GpuOptions;
use crate::stock::Plan;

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
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = GpuOptions::of(config);
        let explaining = options.explaining.as_ref().filter(|_| options.enabled);
        if let Some(shown) = explaining.and_then(|explaining| explaining.plan.upgrade()) {
            *shown.lock() = Some(plan.clone());
        }
        let is_heard = options.strict || log::log_enabled!(log::Level::Warn);
        if !options.enabled
            || !is_heard
            || explaining.is_some_and(|explaining| !explaining.analyzes)
        {
            return Ok(plan);
        }
        let leftovers = PlacementReport::of(&plan, config).except(&options.allow_cpu);
        if leftovers.cpu_nodes().is_empty() {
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
