//! Finds inequalities in a join's filter that a binary search can answer.

use datafusion::common::JoinSide;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, split_conjunction};
use datafusion::physical_plan::joins::utils::JoinFilter;
use itertools::Itertools;

/// `point` is above `limit`, or below it.
#[derive(Clone, Copy)]
pub(super) struct Inequality<'a> {
    /// The whole comparison.
    pub test: &'a PhysicalExprRef,
    pub point: &'a PhysicalExprRef,
    pub limit: &'a PhysicalExprRef,
    pub is_lower: bool,
    pub is_inclusive: bool,
}

/// The one side whose columns `expr` reads.
fn side_of(expr: &PhysicalExprRef, filter: &JoinFilter) -> Option<JoinSide> {
    let sides = collect_columns(expr)
        .into_iter()
        .map(|column| filter.column_indices()[column.index()].side);
    sides.dedup().exactly_one().ok()
}

fn inequalities(side: JoinSide, filter: &JoinFilter) -> Vec<Inequality<'_>> {
    let all = split_conjunction(filter.expression()).into_iter().filter_map(|test| {
        let binary = test.downcast_ref::<BinaryExpr>()?;
        let (point, op, limit) =
            match (side_of(binary.left(), filter)?, side_of(binary.right(), filter)?) {
                (left, right) if left == right => return None,
                (left, _) if left == side => (binary.left(), *binary.op(), binary.right()),
                _ => (binary.right(), binary.op().swap()?, binary.left()),
            };
        let (is_lower, is_inclusive) = match op {
            Operator::Gt => (true, false),
            Operator::GtEq => (true, true),
            Operator::Lt => (false, false),
            Operator::LtEq => (false, true),
            _ => return None,
        };
        Some(Inequality { test, point, limit, is_lower, is_inclusive })
    });
    all.collect()
}

/// Pairs of a lower and an upper limit on points of `side`.
fn pairs(
    side: JoinSide,
    filter: &JoinFilter,
) -> impl Iterator<Item = (Inequality<'_>, Inequality<'_>)> {
    let (lower, upper): (Vec<_>, Vec<_>) =
        inequalities(side, filter).into_iter().partition(|limit| limit.is_lower);
    lower.into_iter().cartesian_product(upper)
}

/// A lower and an upper limit on one point of `side` if there are both, else one limit or none. For
/// intervals, that is the limit on their start.
pub(super) fn limits_on(side: JoinSide, filter: &JoinFilter) -> Vec<Inequality<'_>> {
    match pairs(side, filter).find(|(lower, upper)| lower.point == upper.point) {
        Some((lower, upper)) => vec![lower, upper],
        None => {
            let start = pairs(side, filter).map(|(_, upper)| upper);
            start.chain(inequalities(side, filter)).take(1).collect()
        }
    }
}

/// The limit on the end of the intervals of `side`, if its rows are compared as intervals.
pub(super) fn reach_of(side: JoinSide, filter: &JoinFilter) -> Option<Inequality<'_>> {
    pairs(side, filter)
        .map(|(lower, _)| lower)
        .next()
        .filter(|_| limits_on(side, filter).len() == 1)
}
