//! Plans joins by our estimates, around DataFusion's `JoinSelection`. A bad estimate here only costs time, which
//! is not so in the other rules that read statistics.
//!
//! A tree of inner joins becomes a [`graph`]. It gets another [`order`] if that is clearly better than the written
//! one, and an aggregate above it may be [begun early](eager_aggregation). This is done to the stock plan, so work
//! that stays on the CPU gains as well.
//!
//! The rule then chooses each join's build side. DataFusion knows no ranges of cached or memory tables. Without
//! ours it takes a join of facts and a dimension to be as small as the dimension.

mod eager_aggregation;
mod graph;
mod order;

use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_plan::operator_statistics::{
    ExtendedStatistics, StatisticsProvider, StatisticsRegistry, StatisticsResult,
};
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};

use self::graph::is_interior;
use super::Rule;
use super::costs::Costs;
use crate::estimate::{Estimator, counted_rows};
use crate::exec::CachedTableExec;
use crate::lower::is_provider_source;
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
    let plan = match config.optimizer.join_reordering {
        true => replanned(plan, &Costs { config: &config, estimator: &estimator })?,
        false => plan,
    };
    estimator.of(&plan);
    config.optimizer.use_statistics_registry = true;
    let registry = StatisticsRegistry::with_providers(vec![Arc::new(Estimates(estimator))]);
    Rule { registry: Some(&registry), ..*stock }.optimize(plan, &config)
}

fn replanned(node: Plan, costs: &Costs) -> Result<Plan> {
    if is_provider_source(&node) {
        return Ok(node);
    }
    let aggregated = eager_aggregation::rewritten(&node, costs)?;
    let node = match aggregated {
        Some(aggregated) => aggregated,
        None => order::reordered(&node, costs)?.unwrap_or(node),
    };
    below_graph(node, costs)
}

/// Goes on with the relations of the graph that `node` is part of, or else with its inputs.
fn below_graph(node: Plan, costs: &Costs) -> Result<Plan> {
    let is_in_graph = is_interior(&node);
    let inputs = node.children().into_iter().map(|input| match is_in_graph && is_interior(input) {
        true => below_graph(input.clone(), costs),
        false => replanned(input.clone(), costs),
    });
    let inputs = inputs.collect::<Result<_>>()?;
    replace_children_if_necessary(node, inputs)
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
