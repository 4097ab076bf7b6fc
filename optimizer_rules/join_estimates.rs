//! Gives our estimates to the rule that chooses a join's build side.
//!
//! DataFusion knows no ranges of cached or memory tables. Without them it takes a join of facts and a dimension to
//! be as small as the dimension, and builds the next join's table from all the facts. A bad estimate in this rule
//! only costs time, which is not so in the others that read statistics.

use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsRegistry, StatisticsResult,
};

use super::Rule;
use crate::estimate::{Estimator, counted_rows};
use crate::exec::CachedTableExec;
use crate::options::DEFAULT_MIN_ROWS;
use crate::plan::Trust;
use crate::stock::Plan;

/// Runs DataFusion's `JoinSelection`.
pub(super) fn around(stock: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    // With no large or cached table, the wrong side costs little, and plans stay as stock has them.
    let is_large = |node: &Plan| {
        Ok(node.is::<CachedTableExec>()
            || node.children().is_empty()
                && counted_rows(node).is_some_and(|rows| rows >= DEFAULT_MIN_ROWS))
    };
    let has_sides = |node: &Plan| Ok(node.children().len() == 2);
    if config.optimizer.use_statistics_registry
        || !plan.exists(has_sides)?
        || !plan.exists(is_large)?
    {
        return stock.optimize(plan, config);
    }
    let (estimator, mut config) = (Estimator::default(), config.clone());
    estimator.of(&plan);
    config.optimizer.use_statistics_registry = true;
    let registry = StatisticsRegistry::with_providers(vec![Arc::new(Estimates(estimator))]);
    Rule { registry: Some(&registry), ..*stock }.optimize(plan, &config)
}

#[derive(Debug)]
struct Estimates(Estimator);

impl StatisticsProvider for Estimates {
    /// With no size in bytes the rule goes by rows. Those decide the size of a table, and whether its keys can be unique.
    fn compute_statistics(
        &self,
        node: &dyn ExecutionPlan,
        _: &[ExtendedStatistics],
    ) -> Result<StatisticsResult> {
        let Some(estimate) = self.0.of_borrowed(node) else {
            return Ok(StatisticsResult::Delegate);
        };
        // Building more rows than was expected costs far more than probing with them, so doubt counts against a side.
        let doubt = match estimate.trust {
            Trust::Exact => 1.0,
            Trust::Derived => 1.5,
            Trust::Guessed => 3.0,
        };
        let num_rows = Precision::Inexact((estimate.rows * doubt).ceil() as usize);
        Ok(StatisticsResult::Computed(Statistics { num_rows, ..Statistics::default() }.into()))
    }
}
