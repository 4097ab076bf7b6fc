//! Keeps DataFusion from pushing a sort below an `OFFSET` that has no `LIMIT`.
//!
//! It knows a limit by its fetch, and takes a node without one to keep all its rows. The offset
//! would then skip the first rows of the wrong order.

use std::collections::HashSet;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::limit::GlobalLimitExec;

use super::barrier::behind_barriers;
use crate::optimizer_rules::Rule;
use crate::stock::Plan;

/// Runs DataFusion's `EnsureRequirements`.
pub(in crate::optimizer_rules) fn around(
    stock: &Rule,
    plan: Plan,
    config: &ConfigOptions,
) -> Result<Plan> {
    let passing = |node: &Plan| {
        let limit = node.downcast_ref::<GlobalLimitExec>()?;
        (limit.skip() > 0 && limit.fetch().is_none()).then(HashSet::new)
    };
    behind_barriers(plan, passing, |plan| stock.optimize(plan, config))
}
