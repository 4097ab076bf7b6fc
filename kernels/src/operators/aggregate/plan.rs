//! Breaks aggregate functions down into accumulators, which they share where they can.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float64Type, Int64Type};
use itertools::Itertools;

use super::accumulator::Accumulator;
use super::{Aggregate, AggregateFunction, GroupingSet, Phase, Preparation};
use crate::codegen::AccumulatorKind;
use crate::column::{Repr, check_key, check_type};
use crate::device::abi;
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{
    Arithmetic, Expr, Failure, Function, Op, decimal_mean, digits_of, halves, needs_halves,
    variance,
};

/// The limit on keys, all of which a thread holds in registers at once.
const MAX_KEYS: usize = 64;

/// What to group by and what to compute. The output is the keys, then each aggregate's columns.
pub struct AggregationPlan {
    preparation: Option<Arc<Preparation>>,
    pub(super) keys: Vec<Expr>,
    pub(super) accumulators: Vec<Accumulator>,
    /// The output columns, as expressions over the accumulators' states.
    pub(super) results: Vec<Expr>,
}

impl AggregationPlan {
    /// Plans an aggregation, or returns every reason why it is unsupported. With `sets`, their id
    /// follows the keys as a `UInt64`. Aggregates whose arguments are clones of one [`Expr`] share
    /// their work.
    pub fn new(
        mut keys: Vec<Expr>,
        sets: Vec<GroupingSet>,
        mut aggregates: Vec<Aggregate>,
        [input, output]: [Phase; 2],
    ) -> Result<Self, Vec<Unsupported>> {
        let mut reasons =
            keys.iter().filter_map(|key| check_key(key.data_type()).err()).collect_vec();
        if keys.len() > MAX_KEYS {
            reasons.push(Unsupported::Size(format!("grouping by more than {MAX_KEYS} keys")));
        }
        let prepares = !sets.is_empty() || aggregates.iter().any(Aggregate::needs_order);
        let preparation =
            prepares.then(|| Arc::new(Preparation::new(&mut keys, sets, &mut aggregates)));
        let mut plan = Self { preparation, keys, accumulators: Vec::new(), results: Vec::new() };
        // Its first state tells the records of groups from empty ones.
        if !plan.keys.is_empty() {
            plan.add_accumulator(AccumulatorKind::CountRows, &[]);
        }
        for aggregate in &aggregates {
            let results = aggregate.output.iter().try_for_each(check_type).and_then(|()| {
                match [input, output] {
                    [Phase::Values, Phase::Values] => {
                        plan.single(aggregate).map(|result| vec![result])
                    }
                    phases => plan.partial_or_final(aggregate, phases),
                }
            });
            match results {
                Ok(results) => {
                    let typed = results.into_iter().zip(&aggregate.output);
                    plan.results.extend(typed.map(|(result, to)| result.retyped(to)));
                }
                Err(why) => reasons.push(why),
            }
        }
        if reasons.is_empty() { Ok(plan) } else { Err(reasons) }
    }

    /// Returns the steps that input rows must go through first, if any.
    pub fn preparation(&self) -> Option<&Arc<Preparation>> {
        self.preparation.as_ref()
    }

    /// Returns the keys, as expressions over the aggregation's input.
    pub fn keys(&self) -> &[Expr] {
        &self.keys
    }

    /// Returns the plan that computes the same results from [drained
    /// states](super::Aggregation::drain).
    pub fn merging(&self) -> Arc<Self> {
        let mut next = 0..;
        let mut input =
            |data_type| Expr::new(Op::Input(next.next().unwrap_or(0)), vec![], data_type);
        let keys = self.keys.iter().map(|key| input(key.data_type().clone())).collect();
        let accumulators = self.accumulators.iter().map(|accumulator| {
            accumulator.merging(
                (0..accumulator.states()).map(|_| input(accumulator.data_type())).collect(),
            )
        });
        let (accumulators, results) = (accumulators.collect(), self.results.clone());
        Arc::new(Self { preparation: None, keys, accumulators, results })
    }

    /// Plans an aggregate from input rows to its final result, as in DataFusion's `Single` mode.
    fn single(&mut self, aggregate: &Aggregate) -> Built {
        use AggregateFunction::*;
        let (mut arguments, result) = (aggregate.arguments.clone(), &aggregate.output[0]);
        if aggregate.is_distinct {
            let value = match (aggregate.function, arguments.as_mut_slice()) {
                (_, [value]) | (Percentile, [_, value]) => value,
                _ => return refuse("DISTINCT with several arguments"),
            };
            check_key(value.data_type())?;
            let [is_first, _] = self.prepared().edges(value, &[])?;
            *value = value.clone().only_when(is_first);
        }
        let is_float = |value: &Expr| matches!(value.data_type(), Float32 | Float64);
        Ok(match (aggregate.function, arguments.as_slice()) {
            _ if result.is_null() => Expr::null(result),
            (Count, values) => self.count(values),
            (Average, [value]) => self.mean(value, result)?,
            (Variance { is_sample, is_stddev }, [value]) if *value.data_type() == Float64 => {
                let moments = self.moments(value);
                variance(moments[2].clone(), moments[0].clone(), is_sample, is_stddev)
            }
            (Bivariate(which), [y, x]) if [y.data_type(), x.data_type()] == [&Float64; 2] => {
                let function =
                    Function::new("statistics.cuh", format!("bivariate<Bivariate::{which}>"));
                function.failing(Failure::Null).of(self.pair_moments(y, x), Float64)
            }
            (Median, [value]) if is_float(value) || digits_of(value.data_type()).is_some() => {
                let name = if is_float(value) { "midpoint" } else { "exact_midpoint" };
                let around = self.around(value, &Expr::number::<Float64Type>(0.5))?;
                Function::new("statistics.cuh", name).of(around, result.clone())
            }
            (Percentile, [fraction, value]) if is_float(value) => {
                let args = [self.around(value, fraction)?, vec![fraction.clone()]].concat();
                Function::new("statistics.cuh", "interpolated").of(args, result.clone())
            }
            (First | Last, [value, counts]) => {
                aggregate.order_by.iter().try_for_each(|key| check_key(key.value.data_type()))?;
                let [first, last] = self.prepared().edges(counts, &aggregate.order_by)?;
                let is_it = if aggregate.function == First { first } else { last };
                self.reduce(
                    AccumulatorKind::Max,
                    &value.clone().only_when(is_it.and(counts.clone())),
                )
            }
            (function, arguments) => self.simple(function, arguments)?,
        })
    }

    /// Plans an aggregate that takes or returns DataFusion's partial states.
    fn partial_or_final(
        &mut self,
        aggregate: &Aggregate,
        [input, output]: [Phase; 2],
    ) -> Result<Vec<Expr>, Unsupported> {
        use AggregateFunction::*;
        let (arguments, types) = (aggregate.arguments.as_slice(), &aggregate.output);
        let refused = || Unsupported::Expression("one half of this aggregate on its own".into());
        let is_summed = |sum: &Expr| matches!(sum.data_type(), Float64 | Decimal128(_, 0..));
        let (count, sum) = match (aggregate.function, input, arguments) {
            _ if aggregate.needs_order() => return Err(refused()),
            (Count, Phase::Values, values) if types.len() == 1 => {
                return Ok(vec![self.count(values)]);
            }
            (Count, Phase::State, [count]) => {
                return Ok(vec![
                    self.reduce(AccumulatorKind::Sum, count)
                        .or_if_null(Expr::number::<Int64Type>(0)),
                ]);
            }
            (Average, Phase::Values, [value]) if is_summed(value) => {
                (self.count(arguments), self.reduce(AccumulatorKind::Sum, value))
            }
            (Average, Phase::State, [count, sum])
                if is_summed(sum)
                    && Repr::of(sum.data_type()) == Repr::of(&types[types.len() - 1]) =>
            {
                (self.reduce(AccumulatorKind::Sum, count), self.reduce(AccumulatorKind::Sum, sum))
            }
            (Sum | Min | Max | BitAnd | BitOr | BitXor, ..) => {
                return Ok(vec![self.simple(aggregate.function, arguments)?]);
            }
            _ => return Err(refused()),
        };
        Ok(match output {
            // DataFusion takes a count that is not null to mean that the group has a value.
            Phase::State => vec![count.cast(&types[0])?.only_when(!sum.clone().is_null()), sum],
            Phase::Values if types[0].is_decimal() => {
                vec![decimal_mean(None, sum, count, &types[0])]
            }
            Phase::Values => vec![sum.combine(Arithmetic::Divide, count.converted(Float64))],
        })
    }

    /// Plans the functions whose partial state has the same form as their argument.
    fn simple(&mut self, function: AggregateFunction, arguments: &[Expr]) -> Built {
        use AggregateFunction::*;
        let inverted = |bits: Expr| Expr::call("~", vec![bits.clone()], bits.data_type().clone());
        let is_summable = |data_type: &DataType| {
            matches!(data_type, Int64 | UInt64 | Float64 | Duration(_))
                || digits_of(data_type).is_some()
        };
        Ok(match (function, arguments) {
            (Sum, [value]) if is_summable(value.data_type()) => {
                self.reduce(AccumulatorKind::Sum, value)
            }
            (Min | Max, [value]) => {
                check_key(value.data_type())?;
                self.reduce(
                    if function == Min { AccumulatorKind::Min } else { AccumulatorKind::Max },
                    value,
                )
            }
            (BitAnd, [bits]) if bits.data_type().is_integer() => {
                inverted(self.reduce(AccumulatorKind::BitOr, &inverted(bits.clone())))
            }
            (BitOr, [bits]) if bits.data_type().is_integer() => {
                self.reduce(AccumulatorKind::BitOr, bits)
            }
            (BitXor, [bits]) if bits.data_type().is_integer() => {
                self.reduce(AccumulatorKind::BitXor, bits)
            }
            _ => {
                let types = arguments.iter().map(Expr::data_type).join(", ");
                return refuse(format_args!("this aggregate of ({types})"));
            }
        })
    }

    fn prepared(&mut self) -> &mut Preparation {
        self.preparation
            .as_mut()
            .and_then(Arc::get_mut)
            .expect("an aggregate that needs an order has made one")
    }

    /// Adds an accumulator, unless an equal one exists. Returns the index of its first state, and
    /// an expression for each.
    fn accumulate(&mut self, accumulator: Accumulator) -> (usize, Vec<Expr>) {
        let earlier = self.accumulators.iter().take_while(|known| !known.is_same(&accumulator));
        let (index, first) = (earlier.clone().count(), earlier.map(Accumulator::states).sum());
        let state = |index: usize| Expr::column(index, &accumulator.data_type());
        let states = (first..first + accumulator.states()).map(state).collect();
        if index == self.accumulators.len() {
            self.accumulators.push(accumulator);
        }
        (first, states)
    }

    fn add_accumulator(&mut self, kind: AccumulatorKind, arguments: &[Expr]) -> (usize, Vec<Expr>) {
        self.accumulate(Accumulator { kind, arguments: arguments.to_vec(), counts: None })
    }

    /// Counts the nulls, not the values, so that a batch without nulls has nothing to count.
    fn count(&mut self, values: &[Expr]) -> Expr {
        let rows = self.add_accumulator(AccumulatorKind::CountRows, &[]).1.remove(0);
        match values.iter().cloned().reduce(|all, value| all.only_when(!value.is_null())) {
            Some(all) => {
                rows.minus(self.add_accumulator(AccumulatorKind::CountNulls, &[all]).1.remove(0))
            }
            None => rows,
        }
    }

    fn reduce(&mut self, kind: AccumulatorKind, value: &Expr) -> Expr {
        let arguments = vec![value.clone()];
        let counts = [
            self.add_accumulator(AccumulatorKind::CountRows, &[]).0,
            self.add_accumulator(AccumulatorKind::CountNulls, &arguments).0,
        ];
        self.accumulate(Accumulator { kind, arguments, counts: Some(counts) }).1.remove(0)
    }

    fn mean(&mut self, value: &Expr, result: &DataType) -> Built {
        let count = self.count(std::slice::from_ref(value));
        Ok(match (value.data_type(), digits_of(value.data_type()), digits_of(result)) {
            (Float64 | Duration(_), ..) => {
                let count = count.converted(value.data_type().clone());
                self.reduce(AccumulatorKind::Sum, value).combine(Arithmetic::Divide, count)
            }
            (wide, ..) if needs_halves(wide) && matches!(result, Decimal128(..)) => {
                let [high, low] =
                    halves(value).map(|half| self.reduce(AccumulatorKind::Sum, &half));
                decimal_mean(Some(high), low, count, result)
            }
            (_, Some((precision, scale @ 0..)), Some((mean_precision, mean_scale))) => {
                let sum = self.reduce(
                    AccumulatorKind::Sum,
                    &value.clone().cast(&Decimal128(precision, scale))?,
                );
                decimal_mean(None, sum, count, &Decimal128(mean_precision, mean_scale))
                    .cast(result)?
            }
            (other, ..) => return refuse(format_args!("the mean of {other}")),
        })
    }

    fn moments(&mut self, value: &Expr) -> Vec<Expr> {
        let is_of_value = |known: &&Accumulator| {
            known.kind == AccumulatorKind::Moments
                && known.arguments[1].identity() == value.identity()
        };
        let known = self.accumulators.iter().find(is_of_value).map(|known| known.arguments.clone());
        let count = || (!value.clone().is_null()).converted(Float64);
        let fields = known.unwrap_or_else(|| {
            let fields: [_; abi::MOMENTS_FIELDS] = [count(), value.clone(), deviation(value)];
            fields.to_vec()
        });
        self.add_accumulator(AccumulatorKind::Moments, &fields).1
    }

    fn pair_moments(&mut self, y: &Expr, x: &Expr) -> Vec<Expr> {
        let both = (!y.clone().is_null()).and(!x.clone().is_null());
        let products = deviation(y).plus(deviation(x));
        let fields: [_; abi::PAIR_MOMENTS_FIELDS] =
            [both.converted(Float64), y.clone(), deviation(y), x.clone(), deviation(x), products];
        self.add_accumulator(AccumulatorKind::PairMoments, &fields).1
    }

    /// Returns the two values on either side of a percentile, and the group's number of values.
    fn around(&mut self, value: &Expr, fraction: &Expr) -> Result<Vec<Expr>, Unsupported> {
        let [rank, count] = self.prepared().ranks(value)?;
        let [below, above] = [false, true].map(|is_above| {
            let test = Function::new("statistics.cuh", format!("is_at_fraction<{is_above}>"));
            let is_it = test.of(vec![rank.clone(), count.clone(), fraction.clone()], Boolean);
            self.reduce(AccumulatorKind::Max, &value.clone().only_when(is_it))
        });
        Ok(vec![below, above, self.count(std::slice::from_ref(value))])
    }
}

/// Returns a value's deviation from itself: zero if it is finite, and else NaN.
fn deviation(value: &Expr) -> Expr {
    value.clone().minus(value.clone())
}
