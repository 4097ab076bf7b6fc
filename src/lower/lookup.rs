//! Lowers a `CASE` that maps constants to constants as a table, which costs no code for its arms.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CaseExpr, InListExpr};
use datafusion_cuda_kernels::Expr;
use itertools::Itertools;

use super::Lowering;
use crate::stock::constant;

/// Fewer comparisons are quicker as code than as a binary search.
const MIN_KEYS: usize = 8;

/// Returns the value that a condition tests, and the constants for which it is true.
fn tested(condition: &PhysicalExprRef) -> Option<(&PhysicalExprRef, Vec<&ScalarValue>)> {
    if let Some(list) = condition.downcast_ref::<InListExpr>().filter(|list| !list.negated()) {
        return Some((list.expr(), list.list().iter().map(constant).collect::<Option<_>>()?));
    }
    let binary = condition.downcast_ref::<BinaryExpr>()?;
    match (binary.op(), constant(binary.left()), constant(binary.right())) {
        (Operator::Eq, None, Some(key)) => Some((binary.left(), vec![key])),
        (Operator::Eq, Some(key), None) => Some((binary.right(), vec![key])),
        (Operator::Or, ..) => {
            let ((value, left), (other, right)) = (tested(binary.left())?, tested(binary.right())?);
            (value == other).then(|| (value, [left, right].concat()))
        }
        _ => None,
    }
}

impl Lowering {
    /// Returns `None` unless `case` has enough arms that each test one value for equality with
    /// constants and give a constant.
    pub(super) fn lookup(
        &mut self,
        case: &CaseExpr,
        schema: &Schema,
        result: &DataType,
    ) -> Option<Expr> {
        let arms = case.when_then_expr().iter().map(|(when, then)| {
            let (value, keys) = match case.expr() {
                Some(operand) => (operand, vec![constant(when)?]),
                None => tested(when)?,
            };
            Some((value, keys, constant(then)?.cast_to(result).ok()?))
        });
        let arms: Vec<_> = arms.collect::<Option<_>>()?;
        let value = arms.iter().map(|(value, ..)| *value).all_equal_value().ok()?;
        let pairs = arms
            .iter()
            .flat_map(|(_, keys, then)| keys.iter().map(|&key| (key.clone(), then.clone())));
        let (keys, results): (Vec<_>, Vec<_>) = pairs.filter(|(key, _)| !key.is_null()).unzip();
        (keys.len() >= MIN_KEYS).then_some(())?;
        let (keys, results) =
            (ScalarValue::iter_to_array(keys).ok()?, ScalarValue::iter_to_array(results).ok()?);

        // A refusal is found before anything is lowered, which would then be lowered a second time.
        let stand_in = Expr::input(0, &value.data_type(schema).ok()?).ok()?;
        stand_in.mapped(&keys, &results, None, result).ok()?;
        let (value, default) =
            (self.expr(value, schema), case.else_expr().map(|default| self.expr(default, schema)));
        value.mapped(&keys, &results, default, result).ok()
    }
}
