//! Stops DataFusion's filter pushdown where it would change a result.
//!
//! That rule follows a column from a node to its input by name. Where two columns share a name, a
//! join's dynamic filter lands on the first of them and prunes rows that the join needs. The rule
//! also takes filters below a node's limit, which then chooses other rows. While it runs, a barrier
//! above each such node lets through only the filters that the node will pass on rightly.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::JoinType;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::projection::ProjectionExec;
use itertools::Itertools;

use super::barrier::behind_barriers;
use crate::optimizer_rules::Rule;
use crate::stock::Plan;

/// Runs DataFusion's `FilterPushdown`.
pub(in crate::optimizer_rules) fn around(
    stock: &Rule,
    plan: Plan,
    config: &ConfigOptions,
) -> Result<Plan> {
    let passing = |node: &Plan| {
        Some(traceable_columns(node)).filter(|columns| columns.len() < node.schema().fields().len())
    };
    behind_barriers(plan, passing, |plan| stock.optimize(plan, config))
}

/// The output columns whose filters may go below `node`.
fn traceable_columns(node: &Plan) -> HashSet<usize> {
    if node.fetch().is_some() {
        return HashSet::new();
    }
    // A projection finds a name among its own columns, and then follows that column's expression.
    let searched = match node.is::<ProjectionExec>() {
        true => vec![node.schema()],
        false => node.children().into_iter().map(|input| input.schema()).collect(),
    };
    let schema = node.schema();
    let ambiguous: HashSet<_> =
        searched.iter().flat_map(|schema| names(schema).duplicates()).collect();
    // The barrier itself goes by name, and so can pass on only the first column of each.
    let columns = names(&schema).enumerate().unique_by(|(_, name)| *name);
    let traceable = columns
        .filter(|(column, name)| !ambiguous.contains(name) && !has_namesake(node, *column, name));
    traceable.map(|(column, _)| column).collect()
}

fn names(schema: &Schema) -> impl Iterator<Item = &str> {
    schema.fields().iter().map(|field| field.name().as_str())
}

/// Whether the rule would take a column of an input for this one, though only their names agree.
fn has_namesake(node: &Plan, column: usize, name: &str) -> bool {
    let is_named = |expr: &Arc<dyn PhysicalExpr>| {
        expr.downcast_ref::<Column>().is_some_and(|column| column.name() == name)
    };
    let is_in_every_input =
        || node.children().iter().all(|input| names(&input.schema()).contains(&name));
    if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let key = aggregate.group_expr().expr().get(column);
        key.is_some_and(|(key, _)| !is_named(key)) && is_in_every_input()
    } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        // A semi join passes a filter on a key to both of its sides.
        matches!(join.join_type(), JoinType::LeftSemi | JoinType::RightSemi)
            && is_in_every_input()
            && !join.on().iter().any(|(left, right)| is_named(left) && is_named(right))
    } else {
        false
    }
}
