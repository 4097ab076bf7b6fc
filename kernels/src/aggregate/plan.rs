//! Breaks aggregate functions down into accumulators, which they share where they can.

use arrow::datatypes::{DataType, Int64Type};

use super::accumulator::{Accumulator, Fold};
use super::{decimal_mean, halves, needs_halves};
use crate::Unsupported;
use crate::column::check_type;
use crate::expr::{Arithmetic, Expr, Op};

/// A key's parts are all in registers at once.
const MAX_KEYS: usize = 64;

/// All of them skip nulls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
    Average,
}

/// What an aggregation takes or gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Input rows, or final results.
    Values,
    /// Partial results, laid out as DataFusion's: an average is a count and a sum.
    State,
}

/// One call of an aggregate function.
pub struct Aggregate {
    /// The function.
    pub function: AggregateFunction,
    /// Its argument, or its state's columns. A count of all rows has none.
    pub arguments: Vec<Expr>,
    /// The type of its result, or of its state's columns.
    pub output: Vec<DataType>,
}

/// What to group by and what to compute. The output is the keys, then each aggregate's columns.
pub struct AggregationPlan {
    pub(super) keys: Vec<Expr>,
    pub(super) accumulators: Vec<Accumulator>,
    /// Over the accumulators' values.
    pub(super) results: Vec<Expr>,
    input: Phase,
    output: Phase,
}

impl AggregationPlan {
    /// With no aggregates yet.
    pub fn new(keys: Vec<Expr>, input: Phase, output: Phase) -> Result<Self, Unsupported> {
        if keys.len() > MAX_KEYS {
            return Err(Unsupported(format!(
                "grouping by more than {MAX_KEYS} keys is not supported"
            )));
        }
        Ok(Self { keys, accumulators: Vec::new(), results: Vec::new(), input, output })
    }

    /// Aggregates whose arguments are clones of one [`Expr`] share their work.
    pub fn add(&mut self, aggregate: Aggregate) -> Result<(), Unsupported> {
        use AggregateFunction::*;
        let Aggregate { function, arguments, output } = aggregate;
        output.iter().try_for_each(check_type)?;
        let summable = |value: &Expr| {
            use DataType::*;
            matches!(value.data_type(), Int64 | UInt64 | Float64 | Decimal128(_, 0..))
        };
        let results = match (function, self.input, arguments.as_slice()) {
            (Count, Phase::Values, []) => vec![self.rows()],
            (Count, Phase::Values, [value]) => vec![self.count(value)],
            (Count, Phase::State, [count]) => {
                vec![self.fold(Fold::Sum, count).or_if_null(Expr::number::<Int64Type>(0))]
            }
            (Sum, _, [value]) if summable(value) => {
                vec![self.fold(Fold::Sum, value).retyped(&output[0])]
            }
            (Min, _, [value]) => vec![self.fold(Fold::Least, value).retyped(&output[0])],
            (Max, _, [value]) => vec![self.fold(Fold::Greatest, value).retyped(&output[0])],
            (Average, Phase::Values, [value])
                if summable(value) && !value.data_type().is_integer() =>
            {
                let count = self.count(value);
                self.average(count, value, &output)?
            }
            (Average, Phase::State, [count, sum]) if summable(sum) => {
                let count = self.fold(Fold::Sum, count);
                self.average(count, sum, &output)?
            }
            _ => {
                let types = arguments.iter().map(|argument| argument.data_type().to_string());
                let types = types.collect::<Vec<_>>().join(", ");
                return Err(Unsupported(format!("{function:?} of ({types}) is not supported")));
            }
        };
        self.results.extend(results);
        Ok(())
    }

    fn accumulate(&mut self, accumulator: Accumulator) -> (usize, Expr) {
        let data_type = accumulator.data_type();
        let known = self.accumulators.iter().position(|known| known.is_same(&accumulator));
        let index = known.unwrap_or_else(|| {
            self.accumulators.push(accumulator);
            self.accumulators.len() - 1
        });
        (index, Expr::new(Op::Input(index), vec![], data_type))
    }

    fn rows(&mut self) -> Expr {
        self.accumulate(Accumulator::Rows).1
    }

    /// Counts the nulls, not the values, so that a batch without nulls has nothing to count.
    fn count(&mut self, value: &Expr) -> Expr {
        self.rows()
            .combine(Arithmetic::Subtract, self.accumulate(Accumulator::Nulls(value.clone())).1)
    }

    fn fold(&mut self, fold: Fold, value: &Expr) -> Expr {
        let rows = self.accumulate(Accumulator::Rows).0;
        let nulls = self.accumulate(Accumulator::Nulls(value.clone())).0;
        self.accumulate(Accumulator::Fold { fold, value: value.clone(), rows, nulls }).1
    }

    fn average(
        &mut self,
        count: Expr,
        addend: &Expr,
        output: &[DataType],
    ) -> Result<Vec<Expr>, Unsupported> {
        if self.output == Phase::State {
            let sum = self.fold(Fold::Sum, addend);
            // DataFusion takes a count that is not null to mean that the group has a value.
            let count = count.cast(&output[0])?.only_when(!sum.clone().is_null());
            return Ok(vec![count, sum.retyped(&output[1])]);
        }
        if self.input == Phase::Values && needs_halves(addend.data_type()) {
            let [high, low] = halves(addend).map(|half| self.fold(Fold::Sum, &half));
            return Ok(vec![decimal_mean(Some(high), low, count, &output[0])]);
        }
        let sum = self.fold(Fold::Sum, addend);
        Ok(vec![match output[0].is_decimal() {
            true => decimal_mean(None, sum, count, &output[0]),
            false => {
                sum.arithmetic(Arithmetic::Divide, count.cast(&DataType::Float64)?, &output[0])?
            }
        }])
    }
}
