//! Keeps a sorted source in one piece under a window.
//!
//! DataFusion would split it to read in parallel and then merge the parts. The device reads one part in
//! parallel already, and a merge would sort each batch again.

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::windows::BoundedWindowAggExec;

use super::Rule;
use super::costs::too_few_rows;
use crate::options::GpuOptions;
use crate::plan::GpuExec;
use crate::stock::{Plan, is_single};

/// Only for a plan with one source, since the setting that it changes covers them all. In a plan that
/// is optimised again, an upload that relies on the order stands for the window.
fn is_window_over_sorted_source(node: &Plan, under_window: bool) -> bool {
    match node.children()[..] {
        [] => under_window && is_single(node) && node.output_ordering().is_some(),
        [input] => {
            let streams = node.is::<BoundedWindowAggExec>()
                || node.downcast_ref().and_then(GpuExec::uploaded_order).is_some();
            is_window_over_sorted_source(input, under_window || streams)
        }
        _ => false,
    }
}

/// Runs DataFusion's `EnsureRequirements`.
pub(super) fn around(stock: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let options = GpuOptions::of(config);
    let applies =
        is_window_over_sorted_source(&plan, false) && too_few_rows(&plan, options).is_none();
    if !applies || !options.expects_device()? {
        return stock.optimize(plan, config);
    }
    let mut config = config.clone();
    config.optimizer.repartition_file_scans = false;
    stock.optimize(plan, &config)
}
