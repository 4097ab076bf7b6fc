//! The aggregate functions, by DataFusion's names.

use arrow::datatypes::DataType;

use crate::expr::Expr;
use crate::operators::sort::SortKey;

/// An aggregate function. Each skips the rows in which an argument is null, unless it says
/// otherwise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Average,
    BitAnd,
    BitOr,
    BitXor,
    /// The variance, or with `is_stddev` the standard deviation.
    Variance {
        is_sample: bool,
        is_stddev: bool,
    },
    /// A statistic of `y` and `x`, named by a variant of `Bivariate` in `statistics.cuh`.
    Bivariate(&'static str),
    Median,
    /// Its arguments are a constant fraction and then the values.
    Percentile,
    /// These are like the last two, but estimated from a t-digest. A constant number of centroids may follow
    /// the fraction.
    ApproxMedian,
    ApproxPercentile,
    ApproxDistinct,
    /// Its arguments are a constant separator and then the strings.
    StringAgg,
    /// Its arguments are the element, which may be null, and then whether the row counts.
    ArrayAgg,
    /// Its arguments are the value, which may be null, and then whether the row counts.
    First,
    Last,
}

impl AggregateFunction {
    /// Every function, by name.
    pub const ALL: [(&str, Self); 36] = [
        ("count", Self::Count),
        ("sum", Self::Sum),
        ("avg", Self::Average),
        ("min", Self::Min),
        ("max", Self::Max),
        ("bool_and", Self::Min),
        ("bool_or", Self::Max),
        ("bit_and", Self::BitAnd),
        ("bit_or", Self::BitOr),
        ("bit_xor", Self::BitXor),
        ("var", Self::Variance { is_sample: true, is_stddev: false }),
        ("var_pop", Self::Variance { is_sample: false, is_stddev: false }),
        ("stddev", Self::Variance { is_sample: true, is_stddev: true }),
        ("stddev_pop", Self::Variance { is_sample: false, is_stddev: true }),
        ("covar_samp", Self::Bivariate("CovarianceOfSample")),
        ("covar_pop", Self::Bivariate("Covariance")),
        ("corr", Self::Bivariate("Correlation")),
        ("regr_count", Self::Count),
        ("regr_slope", Self::Bivariate("Slope")),
        ("regr_intercept", Self::Bivariate("Intercept")),
        ("regr_r2", Self::Bivariate("Determination")),
        ("regr_avgx", Self::Bivariate("MeanX")),
        ("regr_avgy", Self::Bivariate("MeanY")),
        ("regr_sxx", Self::Bivariate("SquaresX")),
        ("regr_syy", Self::Bivariate("SquaresY")),
        ("regr_sxy", Self::Bivariate("Products")),
        ("median", Self::Median),
        ("percentile_cont", Self::Percentile),
        ("approx_median", Self::ApproxMedian),
        ("approx_percentile_cont", Self::ApproxPercentile),
        ("approx_distinct", Self::ApproxDistinct),
        ("string_agg", Self::StringAgg),
        ("array_agg", Self::ArrayAgg),
        ("first_value", Self::First),
        ("last_value", Self::Last),
        ("any_value", Self::First),
    ];
}

/// The form of an aggregation's input or output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Input rows, or final results.
    Values,
    /// Partial results, laid out as DataFusion's: an average is a count and a sum.
    State,
}

/// One call of an aggregate function.
#[derive(Clone)]
pub struct Aggregate {
    /// The function.
    pub function: AggregateFunction,
    /// Its arguments, or the columns of its input state. `count(*)` has none.
    pub arguments: Vec<Expr>,
    /// Whether each value counts once.
    pub is_distinct: bool,
    /// The order of the values that are concatenated. Or else the order that decides which row is the
    /// first or the last, whose last key is a `UInt64` that numbers the rows, in ascending order.
    pub order_by: Vec<SortKey>,
    /// The type of its result, or of its state's columns.
    pub output: Vec<DataType>,
}

impl Aggregate {
    /// Returns a call with no `DISTINCT` and no `ORDER BY`.
    pub fn new(function: AggregateFunction, arguments: Vec<Expr>, output: Vec<DataType>) -> Self {
        Self { function, arguments, is_distinct: false, order_by: Vec::new(), output }
    }

    /// Whether it takes its rows from a feeder of its own kind.
    pub(super) fn is_fed(&self) -> bool {
        self.is_distinct
            || self.is_percentile()
            || self.is_concatenation()
            || self.function == AggregateFunction::ApproxDistinct
    }

    pub(super) fn is_percentile(&self) -> bool {
        use AggregateFunction::*;
        matches!(self.function, Median | Percentile | ApproxMedian | ApproxPercentile)
    }

    pub(super) fn is_concatenation(&self) -> bool {
        matches!(self.function, AggregateFunction::StringAgg | AggregateFunction::ArrayAgg)
    }
}
