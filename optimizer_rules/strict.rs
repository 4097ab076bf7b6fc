//! Says what is left on the CPU: in strict mode with an error, and otherwise in the log.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use crate::{GpuOptions, PlacementReport};

#[derive(Debug)]
pub(super) struct GpuStrictCheck;

impl PhysicalOptimizerRule for GpuStrictCheck {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = GpuOptions::of(config);
        if !options.enabled || !(options.strict || log::log_enabled!(log::Level::Info)) {
            return Ok(plan);
        }
        let leftovers = PlacementReport::of(&plan, config).except(&options.allow_cpu);
        if leftovers.cpu_nodes().is_empty() {
            return Ok(plan);
        }
        if options.strict {
            return plan_err!(
                "gpu.strict is on, and these nodes would run on the CPU:\n{leftovers}\
                 Name them in gpu.allow_cpu, or SET gpu.strict = false"
            );
        }
        log::info!("these nodes run on the CPU:\n{}", leftovers.to_string().trim_end());
        Ok(plan)
    }

    fn name(&self) -> &str {
        "GpuStrictCheck"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
