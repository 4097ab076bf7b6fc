//! Shows the ranges of cached and in-memory columns to the rule that chooses a join's build side.
//!
//! They tell it how many rows a filter or a join leaves. A bad estimate there only costs time, which
//! is not so in the other rules that read statistics.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use super::Rule;
use super::costs::rows_read;
use super::rewrite::{replaced, restored};
use super::sampled_table::SampledTable;
use crate::exec::{CachedTableExec, map_cached_tables};

/// With no table of this size, the wrong side costs little, and plans stay as stock has them.
const MIN_SAMPLED_ROWS: usize = 100_000;

/// Runs DataFusion's `JoinSelection`.
pub(super) fn around(
    stock: &Rule,
    plan: Arc<dyn ExecutionPlan>,
    config: &ConfigOptions,
) -> Result<Arc<dyn ExecutionPlan>> {
    let has_sides = |node: &Arc<dyn ExecutionPlan>| Ok(node.children().len() == 2);
    if !plan.exists(has_sides)? {
        return stock.optimize(plan, config);
    }
    let mut with_ranges = map_cached_tables(plan.clone(), CachedTableExec::showing_ranges)?;
    let is_large = |node: &Arc<dyn ExecutionPlan>| {
        Ok(node.children().is_empty()
            && rows_read(node).is_some_and(|rows| rows >= MIN_SAMPLED_ROWS))
    };
    if plan.exists(is_large)? {
        with_ranges = replaced(with_ranges, |node| Some(Arc::new(SampledTable::of(node)?)))?;
    }
    match stock.optimize(with_ranges, config) {
        Ok(chosen) => {
            let chosen = restored(chosen, |sampled: &SampledTable| sampled.table.clone())?;
            map_cached_tables(chosen, CachedTableExec::hiding_ranges)
        }
        // DataFusion cannot compute the range of every expression, and fails when it tries.
        Err(_) => stock.optimize(plan, config),
    }
}
