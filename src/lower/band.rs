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

/// A lower and an upper limit on one point of `side` if there are both, else one limit or none.
pub(super) fn limits_on(side: JoinSide, filter: &JoinFilter) -> Vec<Inequality<'_>> {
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
    let all = all.collect_vec();
    let mut pairs = itertools::iproduct!(&all, &all);
    match pairs
        .find(|(lower, upper)| lower.is_lower && !upper.is_lower && lower.point == upper.point)
    {
        Some((lower, upper)) => vec![*lower, *upper],
        None => all.into_iter().take(1).collect(),
    }
}
