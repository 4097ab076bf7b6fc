//! Keeps DataFusion from answering `min` and `max` from bounds that went through a cast.
//!
//! A projection casts the least and the greatest value of a column and still calls them exact, which
//! holds only if the cast keeps order. One from a timestamp to a time of day does not, nor does one
//! between numbers and strings.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::projection::ProjectionExec;

use crate::optimizer_rules::Rule;
use crate::stock::Plan;

/// Runs DataFusion's `AggregateStatistics`, unless it could be misled.
pub(in crate::optimizer_rules) fn around(
    stock: &Rule,
    plan: Plan,
    config: &ConfigOptions,
) -> Result<Plan> {
    let is_at_risk =
        plan.exists(|node| Ok(may_ask_for_bounds(node) && node.exists(spoils_bounds)?))?;
    if is_at_risk { Ok(plan) } else { stock.optimize(plan, config) }
}

fn may_ask_for_bounds(node: &Plan) -> bool {
    node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| {
        aggregate.group_expr().is_empty()
            && aggregate.aggr_expr().iter().any(|call| call.get_minmax_desc().is_some())
    })
}

fn spoils_bounds(node: &Plan) -> Result<bool> {
    let Some(projection) = node.downcast_ref::<ProjectionExec>() else { return Ok(false) };
    let schema = projection.input().schema();
    projection
        .expr()
        .iter()
        .try_fold(false, |any, column| Ok(any || loses_order(&column.expr, &schema)?))
}

/// Bounds pass through casts and through nothing else.
fn loses_order(expr: &PhysicalExprRef, schema: &Schema) -> Result<bool> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else { return Ok(false) };
    Ok(!keeps_order(&cast.expr().data_type(schema)?, cast.cast_type())
        || loses_order(cast.expr(), schema)?)
}

fn keeps_order(from: &DataType, to: &DataType) -> bool {
    from == to || (from.is_numeric() && to.is_numeric()) || (from.is_string() && to.is_string())
}
