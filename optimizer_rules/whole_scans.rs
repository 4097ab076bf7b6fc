//! Keeps a sorted source in one piece under a window.
//!
//! DataFusion would split it to read in parallel and then merge the parts. On the device a merge is
//! a sort of everything, so the window could no longer stream.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::windows::BoundedWindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::Rule;
use super::convert::is_single;
use super::costs::too_few_rows;
use crate::GpuOptions;

/// Wraps DataFusion's `EnsureRequirements`.
#[derive(Debug)]
pub(super) struct WholeScans(pub Rule);

/// Only for a plan with one source, since the setting that it changes covers them all.
fn is_window_over_sorted_source(node: &Arc<dyn ExecutionPlan>, under_window: bool) -> bool {
    match node.children()[..] {
        [] => under_window && is_single(node) && node.output_ordering().is_some(),
        [input] => {
            is_window_over_sorted_source(input, under_window || node.is::<BoundedWindowAggExec>())
        }
        _ => false,
    }
}

impl PhysicalOptimizerRule for WholeScans {
    fn optimize(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        config: &ConfigOptions,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = GpuOptions::of(config);
        let applies = options.rewrites()
            && is_window_over_sorted_source(&plan, false)
            && too_few_rows(&plan, options).is_none();
        if !applies || options.device()?.is_none() {
            return self.0.optimize(plan, config);
        }
        let mut config = config.clone();
        config.optimizer.repartition_file_scans = false;
        self.0.optimize(plan, &config)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn schema_check(&self) -> bool {
        self.0.schema_check()
    }
}
