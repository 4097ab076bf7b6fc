//! The final steps of the statistics that aggregates and windows share.

use std::sync::Arc;

use arrow::array::Decimal128Array;
use arrow::datatypes::{DataType, Int64Type};

use super::{Expr, Failure, Function};

/// The highest precision for which DataFusion assumes that a 128-bit sum cannot overflow.
const MAX_SINGLE_SUM_PRECISION: u8 = 25;

/// Returns whether a mean of this type must sum the [`halves`] separately, to avoid overflow.
pub(crate) fn needs_halves(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Decimal128(digits, 0..) if *digits > MAX_SINGLE_SUM_PRECISION)
}

/// Splits a 128-bit value into its high and its low 64 bits.
pub(crate) fn halves(value: &Expr) -> [Expr; 2] {
    ["high_half", "low_half"]
        .map(|half| Expr::call(half, vec![value.clone()], value.data_type().clone()))
}

/// Returns the mean of decimals, from the sums of their halves or from their full sum as `low`.
pub(crate) fn decimal_mean(high: Option<Expr>, low: Expr, count: Expr, result: &DataType) -> Expr {
    let (&DataType::Decimal128(_, scale), &DataType::Decimal128(precision, mean_scale)) =
        (low.data_type(), result)
    else {
        unreachable!("the mean of decimals is a decimal")
    };
    let decimal = |value: i128| Expr::constant(Arc::new(Decimal128Array::from(vec![value])));
    let unit = Expr::number::<Int64Type>(10i64.pow((mean_scale - scale) as u32));
    let limit = 10i128.pow(precision.into()) - 1;
    let function = Function::common("decimal_mean").failing(Failure::Error).bounded(limit as u128);
    let args = vec![high.unwrap_or_else(|| decimal(0)), low, count, unit, decimal(limit)];
    function
        .of(args, result.clone())
        .explained_by(Vec::new(), |_| "Arithmetic Overflow in AvgAccumulator".into())
}

/// Returns the variance, or with `is_stddev` the standard deviation, from the sum of squared
/// deviations.
pub(crate) fn variance(squares: Expr, count: Expr, is_sample: bool, is_stddev: bool) -> Expr {
    let function =
        Function::new("statistics.cuh", format!("variance<{}, {is_stddev}>", u8::from(is_sample)));
    function.failing(Failure::Null).of(vec![squares, count], DataType::Float64)
}

/// Returns a variant of `Bivariate` in `statistics.cuh`, from the fields of `PairMoments`.
pub(crate) fn bivariate(which: &str, moments: Vec<Expr>) -> Expr {
    let function = Function::new("statistics.cuh", format!("bivariate<Bivariate::{which}>"));
    function.failing(Failure::Null).of(moments, DataType::Float64)
}

/// Returns a median of floats or decimals, from the two middle values and the number of values.
pub(crate) fn midpoint(middles_and_count: Vec<Expr>, result: &DataType) -> Expr {
    let name = if result.is_floating() { "midpoint" } else { "exact_midpoint" };
    Function::new("statistics.cuh", name).of(middles_and_count, result.clone())
}
