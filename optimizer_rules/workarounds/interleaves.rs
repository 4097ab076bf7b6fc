//! Lets DataFusion optimise a plan again that has an `InterleaveExec` over islands.
//!
//! Its rule takes out the repartitions below that node, which then refuses its inputs. Given a union, the
//! rule makes it an interleave again wherever the inputs still allow one.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};

use crate::optimizer_rules::Rule;
use crate::optimizer_rules::rewrite::replaced;

/// Runs DataFusion's `EnsureRequirements`.
pub fn around(
    stock: &Rule,
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let as_union = |node: &Arc<dyn ExecutionPlan>| {
        UnionExec::try_new(node.downcast_ref::<InterleaveExec>()?.inputs().clone()).ok()
    };
    stock.optimize(replaced(plan, as_union)?, config)
}
