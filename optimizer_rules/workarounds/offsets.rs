//! Keeps DataFusion from pushing a sort below an `OFFSET` that has no `LIMIT`.
//!
//! It knows a limit by its fetch, and takes a node without one to keep all its rows. The offset
//! would then skip the first rows of the wrong order.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::limit::GlobalLimitExec;

use super::barrier::behind_barriers;
use crate::optimizer_rules::Rule;

/// Runs DataFusion's `EnsureRequirements`.
pub fn around(
    stock: &Rule,
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let passing = |node: &Arc<dyn ExecutionPlan>| {
        let limit = node.downcast_ref::<GlobalLimitExec>()?;
        (limit.skip() > 0 && limit.fetch().is_none()).then(HashSet::new)
    };
    behind_barriers(plan, passing, |plan| stock.optimize(plan, config))
}
