//! A date or time plus or minus an interval. Intervals have no form of their own on the device.

use datafusion::arrow::datatypes::{
    DataType, IntervalDayTime, IntervalMonthDayNano, IntervalUnit, Schema, TimeUnit,
};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr};
use datafusion_cuda_kernels::Arithmetic;

use super::Lowering;
use super::expr::{Built, constant};
use super::failure::as_stock_fails_on;

enum Interval<'a> {
    Constant(IntervalMonthDayNano),
    /// What DataFusion makes of the integer in `date + n`.
    Seconds(&'a PhysicalExprRef),
}

fn interval(expr: &PhysicalExprRef) -> Option<Interval<'_>> {
    let Some(value) = constant(expr) else {
        let duration = cast_to(expr, DataType::Interval(IntervalUnit::MonthDayNano))?;
        return cast_to(duration, DataType::Duration(TimeUnit::Second)).map(Interval::Seconds);
    };
    Some(Interval::Constant(match *value {
        ScalarValue::IntervalMonthDayNano(interval) => interval?,
        ScalarValue::IntervalYearMonth(months) => IntervalMonthDayNano::new(months?, 0, 0),
        ScalarValue::IntervalDayTime(Some(IntervalDayTime { days, milliseconds })) => {
            IntervalMonthDayNano::new(0, days, i64::from(milliseconds) * 1_000_000)
        }
        _ => return None,
    }))
}

fn cast_to(expr: &PhysicalExprRef, data_type: DataType) -> Option<&PhysicalExprRef> {
    let cast = expr.downcast_ref::<CastExpr>()?;
    (*cast.cast_type() == data_type && !cast.cast_options().safe).then(|| cast.expr())
}

impl Lowering {
    /// `None` if `expr` is something else.
    pub(super) fn shift(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Option<Built> {
        let binary = expr.downcast_ref::<BinaryExpr>()?;
        let (left, right) = (binary.left(), binary.right());
        let (moved, op, interval) = match (interval(left), binary.op(), interval(right)) {
            (None, Operator::Plus, Some(interval)) => (left, Arithmetic::Add, interval),
            (None, Operator::Minus, Some(interval)) => (left, Arithmetic::Subtract, interval),
            (Some(interval), Operator::Plus, None) => (right, Arithmetic::Add, interval),
            _ => return None,
        };
        let (start, mut parts) = (self.expr(moved, schema), vec![moved.clone()]);
        let shifted = match interval {
            Interval::Constant(interval) => start.shift(op, interval),
            Interval::Seconds(seconds) => {
                parts.push(seconds.clone());
                start.shift_by_seconds(op, self.expr(seconds, schema))
            }
        };
        Some(shifted.map(|shifted| as_stock_fails_on(shifted, expr, parts)))
    }
}
