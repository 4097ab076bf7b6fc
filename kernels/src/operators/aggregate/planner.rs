//! Breaks aggregate functions down into accumulators, which they share where they can.

use std::collections::HashMap;
use std::slice;
use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float64Type, Int64Type, UInt64Type};
use itertools::Itertools;

use super::accumulator::Accumulator;
use super::concatenation::{Concatenated, Elements};
use super::digest::{Centroids, digesting, quantile, steps_for};
use super::feeder::{Counting, Expansion, Tally, columns_of, is_at_fraction};
use super::sketch::{estimate, sketching};
use super::{
    Aggregate, AggregateFunction, AggregationPlan, Feeder, FeederSink, Finalize, GroupingSet, Phase,
};
use crate::codegen::AccumulatorKind;
use crate::column::{Repr, check_key};
use crate::device::abi;
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{
    Arithmetic, Expr, Function, bivariate, decimal_mean, digits_of, halves, midpoint, needs_halves,
    variance,
};
use crate::operators::sort::SortKey;

/// Each key of a first or a last value takes two of the 64 bits that give the parts' directions.
const MAX_ORDER_KEYS: usize = 31;

pub(super) struct Planner {
    pub plan: AggregationPlan,
    /// The keys, over the input.
    keys: Vec<Expr>,
    sets: Vec<GroupingSet>,
    /// The feeder whose rows new accumulators take, or `None` for the input's.
    feeder: Option<usize>,
    /// The number of each tally's feeder, by the identity of its value.
    tallies: HashMap<(usize, Counting), (usize, Tally)>,
    /// The same for digests, which also differ in their steps.
    digests: HashMap<(usize, usize), (usize, Centroids)>,
    /// All the calls, as one feeder may have to serve several that are yet to come.
    pub calls: Vec<Aggregate>,
    /// The feeder's number and the result for each `array_agg`, unless it is of distinct values.
    lists: HashMap<ListKey, (usize, Concatenated)>,
}

impl Planner {
    pub fn new(keys: Vec<Expr>, sets: Vec<GroupingSet>, reads_input: bool) -> Self {
        let plan = AggregationPlan { keys: keys.clone(), ..AggregationPlan::default() };
        let (tallies, digests, calls, lists) = Default::default();
        let mut planner = Self { plan, keys, sets, feeder: None, tallies, digests, calls, lists };
        if reads_input {
            planner.count_rows();
        }
        planner
    }

    fn count_rows(&mut self) {
        if !self.plan.keys.is_empty() {
            let (state, _) = self.add_accumulator(AccumulatorKind::CountRows, &[]);
            self.plan.row_counts.push(state);
        }
    }

    /// If there are grouping sets, turns the plan so far into a feeder. The input is then read once
    /// however many sets there are, and only its groups are repeated.
    pub fn expand_sets(&mut self) {
        if self.sets.is_empty() {
            return;
        }
        let merged = self.plan.merged();
        let mut finest = std::mem::replace(&mut self.plan, merged);
        let states = finest.accumulators.iter().flat_map(Accumulator::state_types).collect_vec();
        finest.results = columns_of(&states);
        let types = self.keys.iter().map(|key| key.data_type().clone()).chain(states).collect_vec();

        let plan = &mut self.plan;
        plan.keys.push(Expr::column(types.len(), &UInt64));
        plan.accumulators.iter_mut().for_each(|accumulator| accumulator.feeder = Some(0));
        let finalize = Finalize::Expand(Arc::new(Expansion { sets: self.sets.clone(), types }));
        let (sink, keys) = (FeederSink::Groups(Arc::new(finest)), plan.keys.clone());
        plan.feeders.push(Feeder { sink, finalize, keys, condition: None });
        // A set's placeholder merges no rows, and still makes a group.
        (plan.has_sets, plan.row_counts, self.feeder) = (true, Vec::new(), Some(0));
        self.count_rows();
    }

    /// Adds a feeder, and makes the next accumulators take its rows.
    fn read_feeder(&mut self, feeder: Feeder) {
        self.feeder = Some(self.plan.feeders.len());
        self.plan.feeders.push(feeder);
        self.count_rows();
    }

    /// Makes the next accumulators take the tally of `value`, which is added unless it exists.
    fn read_tally(&mut self, value: &Expr, counting: Counting) -> Tally {
        let known = (value.identity(), counting);
        if let Some((feeder, tally)) = self.tallies.get(&known) {
            self.feeder = Some(*feeder);
            return tally.clone();
        }
        let fraction = |call: &Aggregate| match (call.function, &call.arguments[..]) {
            (_, [.., other]) if other.identity() != value.identity() => None,
            (AggregateFunction::Median, _) => Some(half()),
            (AggregateFunction::Percentile, [fraction, _]) => Some(fraction.clone()),
            _ => None,
        };
        let fractions = self.calls.iter().filter_map(fraction).collect_vec();
        let (feeder, tally) = Feeder::tallying(value, counting, &fractions, &self.keys, &self.sets);
        self.tallies.insert(known, (self.plan.feeders.len(), tally.clone()));
        self.read_feeder(feeder);
        tally
    }

    /// Like [`Self::read_tally`], for a digest.
    fn read_digest(&mut self, value: &Expr, steps: usize) -> Centroids {
        let known = (value.identity(), steps);
        if let Some((feeder, centroids)) = self.digests.get(&known) {
            self.feeder = Some(*feeder);
            return centroids.clone();
        }
        let (feeder, centroids) = digesting(value, steps, &self.keys, &self.sets);
        self.digests.insert(known, (self.plan.feeders.len(), centroids.clone()));
        self.read_feeder(feeder);
        centroids
    }

    /// Returns an aggregate's columns, as expressions over the states.
    pub fn results(
        &mut self,
        aggregate: &Aggregate,
        phases: [Phase; 2],
    ) -> Result<Vec<Expr>, Unsupported> {
        let results = match phases {
            [Phase::Values, Phase::Values] => vec![self.single(aggregate)?],
            _ => self.partial_or_final(aggregate, phases)?,
        };
        Ok(results.into_iter().zip(&aggregate.output).map(|(own, to)| own.retyped(to)).collect())
    }

    /// Plans an aggregate from input rows to its final result, as in DataFusion's `Single` mode.
    fn single(&mut self, aggregate: &Aggregate) -> Built {
        use AggregateFunction::*;
        let (mut arguments, result) = (aggregate.arguments.clone(), &aggregate.output[0]);
        let mut counts = None;
        if aggregate.is_concatenation() {
            return self.concatenation(aggregate);
        } else if let (ApproxDistinct, [value]) = (aggregate.function, arguments.as_slice()) {
            return self.approx_distinct(value);
        } else if let (ApproxMedian | ApproxPercentile, [options @ .., value]) =
            (aggregate.function, arguments.as_slice())
            && matches!(value.data_type(), Float32 | Float64)
            && !aggregate.is_distinct
        {
            return Ok(self.approx_percentile(value, options, result));
        } else if aggregate.is_fed() {
            let value = match (aggregate.function, arguments.as_mut_slice()) {
                (_, [value]) | (Percentile | ApproxPercentile, [.., value]) => value,
                _ => return refuse("DISTINCT with several arguments"),
            };
            check_key(value.data_type())?;
            let counting = match (aggregate.is_percentile(), aggregate.is_distinct) {
                (true, true) => Counting::Values,
                (true, false) => Counting::Rows,
                _ => Counting::Nothing,
            };
            Tally { value: *value, counts } = self.read_tally(value, counting);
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
                bivariate(which, self.pair_moments(y, x))
            }
            (Median, [value]) if is_float(value) || digits_of(value.data_type()).is_some() => {
                midpoint(self.around(value, counts, &half()), result)
            }
            (Percentile, [fraction, value]) if is_float(value) => {
                let mut args = self.around(value, counts, fraction);
                args.push(fraction.clone());
                Function::new("statistics.cuh", "interpolated").of(args, result.clone())
            }
            (First | Last, [value, is_counted]) => {
                aggregate.order_by.iter().try_for_each(|key| check_key(key.value.data_type()))?;
                // No two rows tie, so every leaf comes from the same one.
                let leaves = value.leaves().into_iter().map(|leaf| {
                    self.first_or_last(
                        &leaf,
                        is_counted,
                        &aggregate.order_by,
                        aggregate.function == First,
                    )
                });
                Expr::nested(leaves.try_collect()?, value.data_type())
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
            _ if aggregate.is_fed() => return Err(refused()),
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

    /// Adds an accumulator, unless an equal one exists. Returns the index of its first state, and
    /// an expression for each.
    fn accumulate(&mut self, accumulator: Accumulator) -> (usize, Vec<Expr>) {
        let earlier =
            self.plan.accumulators.iter().take_while(|known| !known.is_same(&accumulator));
        let (index, first) = (earlier.clone().count(), earlier.map(Accumulator::states).sum());
        let types = accumulator.state_types();
        let states = (first..).zip(&types).map(|(index, own)| Expr::column(index, own)).collect();
        if index == self.plan.accumulators.len() {
            self.plan.accumulators.push(accumulator);
        }
        (first, states)
    }

    fn add_accumulator(&mut self, kind: AccumulatorKind, arguments: &[Expr]) -> (usize, Vec<Expr>) {
        self.accumulate(Accumulator {
            kind,
            arguments: arguments.to_vec(),
            counts: None,
            feeder: self.feeder,
        })
    }

    /// Counts the nulls, not the values, so that a batch without nulls has nothing to count.
    pub fn count(&mut self, values: &[Expr]) -> Expr {
        let rows = self.add_accumulator(AccumulatorKind::CountRows, &[]).1.remove(0);
        match values.iter().map(Expr::head).reduce(|all, value| all.only_when(!value.is_null())) {
            Some(all) => {
                rows.minus(self.add_accumulator(AccumulatorKind::CountNulls, &[all]).1.remove(0))
            }
            None => rows,
        }
    }

    pub fn reduce(&mut self, kind: AccumulatorKind, value: &Expr) -> Expr {
        let arguments = vec![value.clone()];
        let counts = [
            self.add_accumulator(AccumulatorKind::CountRows, &[]).0,
            self.add_accumulator(AccumulatorKind::CountNulls, &arguments).0,
        ];
        self.accumulate(Accumulator { kind, arguments, counts: Some(counts), feeder: self.feeder })
            .1
            .remove(0)
    }

    fn mean(&mut self, value: &Expr, result: &DataType) -> Built {
        let count = self.count(slice::from_ref(value));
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
                && known.feeder == self.feeder
                && known.arguments[1].identity() == value.identity()
        };
        let known =
            self.plan.accumulators.iter().find(is_of_value).map(|known| known.arguments.clone());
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

    /// Returns the values on either side of a percentile, and the group's number of values.
    fn around(&mut self, value: &Expr, counts: Option<[Expr; 3]>, fraction: &Expr) -> Vec<Expr> {
        let counts = counts.expect("a percentile's tally has counts");
        let [low, high] = is_at_fraction(&counts, fraction)
            .map(|is_it| self.reduce(AccumulatorKind::Max, &value.clone().only_when(is_it)));
        vec![low, high, self.reduce(AccumulatorKind::Sum, &counts[0])]
    }

    /// The `options` are the fraction and the number of centroids, as far as they are given.
    fn approx_percentile(&mut self, value: &Expr, options: &[Expr], result: &DataType) -> Expr {
        let centroids = self.read_digest(value, steps_for(options.get(1)));
        let fraction = options.first().cloned().unwrap_or_else(half);
        let near = centroids.near(&fraction).map(|own| self.reduce(AccumulatorKind::Max, &own));
        quantile(near, self.reduce(AccumulatorKind::Sum, centroids.weight()), fraction, result)
    }

    /// Returns the results of [`AggregationPlan::averaging`]. The mean is kept as such and not as a sum, which
    /// could overflow, or round away what tells large values apart.
    pub fn weighted_summary(&mut self, value: &Expr, weight: &Expr, flag: &Expr) -> Vec<Expr> {
        let count = weight.clone().converted(Float64).or_if_null(Expr::number::<Float64Type>(0.0));
        let fields: [_; abi::MOMENTS_FIELDS] = [count, value.clone(), deviation(value)];
        let mut results = self.add_accumulator(AccumulatorKind::Moments, &fields).1;
        results.truncate(2);
        let extremes = [
            (AccumulatorKind::Min, value),
            (AccumulatorKind::Max, value),
            (AccumulatorKind::Max, flag),
        ];
        results.extend(extremes.map(|(kind, own)| self.reduce(kind, own)));
        results
    }

    /// Returns the least and the greatest of a positive `value`. The greatest shows that a record is
    /// a group's, which spares a count. So once both have settled, a row changes nothing in memory.
    pub fn span(&mut self, value: &Expr) -> [Expr; 2] {
        let [(_, mut least), (state, mut greatest)] = [AccumulatorKind::Min, AccumulatorKind::Max]
            .map(|kind| self.add_accumulator(kind, slice::from_ref(value)));
        self.plan.row_counts.push(state);
        [least.remove(0), greatest.remove(0)]
    }

    /// Types of up to 16 bits are counted exactly, as in DataFusion.
    fn approx_distinct(&mut self, value: &Expr) -> Built {
        check_key(value.data_type())?;
        if Repr::of(value.data_type()).width() <= 2 {
            let Tally { value, .. } = self.read_tally(value, Counting::Nothing);
            return Ok(self.count(&[value]).converted(UInt64));
        }
        let (feeder, addends) = sketching(value, &self.keys, &self.sets);
        self.read_feeder(feeder);
        Ok(estimate(
            addends.map(|own| self.add_accumulator(AccumulatorKind::Sum, &[own]).1.remove(0)),
        ))
    }

    /// The feeder gives a group at most one row, so a maximum only holds that row's value.
    fn concatenation(&mut self, aggregate: &Aggregate) -> Built {
        let (value, is_counted, separator) = match (aggregate.function, &aggregate.arguments[..]) {
            (AggregateFunction::ArrayAgg, [value, is_counted]) => (value, is_counted.clone(), None),
            (_, [separator, value])
                if separator.as_constant().is_some() && value.data_type().is_string() =>
            {
                (value, !value.clone().is_null(), Some(separator.as_string().unwrap_or_default()))
            }
            _ => return refuse("string_agg with these arguments"),
        };
        let (order, distinct) = (&aggregate.order_by, aggregate.is_distinct.then_some(value));
        let mut compared = order.iter().map(|key| &key.value).chain(distinct);
        compared.try_for_each(|key| check_key(key.data_type()))?;

        let Concatenated { count, joined } = match (separator, distinct) {
            (None, None) => self.read_lists(aggregate),
            _ => {
                let elements = match distinct {
                    Some(_) => {
                        Elements::distinct(value, &is_counted, order, &self.keys, &self.sets)
                    }
                    None => Elements::all(
                        slice::from_ref(value),
                        &is_counted,
                        order,
                        &self.keys,
                        &self.sets,
                    ),
                };
                let (feeder, mut results) = elements.concatenating(separator);
                self.read_feeder(feeder);
                results.remove(0)
            }
        };
        let mut held = |value: &Expr| self.reduce(AccumulatorKind::Max, value);
        let mut joined = joined.iter().map(&mut held).collect_vec();
        Ok(match separator {
            Some(_) => joined.remove(0),
            None => Expr::list_of_pieces(held(&count), joined, &aggregate.output[0]),
        })
    }

    /// Makes the next accumulators take the feeder of an `array_agg`. One sort serves all the calls that take the
    /// same rows in the same order.
    fn read_lists(&mut self, call: &Aggregate) -> Concatenated {
        let key = list_key(call);
        if !self.lists.contains_key(&key) {
            let is_list =
                |other: &&Aggregate| other.function == call.function && !other.is_distinct;
            let alike = self.calls.iter().filter(is_list).map(|other| (list_key(other), other));
            let alike = alike.filter(|(other, _)| other.1 == key.1).unique_by(|(other, _)| other.0);
            let (keys, values): (Vec<_>, Vec<_>) =
                alike.map(|(key, other)| (key, other.arguments[0].clone())).unzip();
            let elements =
                Elements::all(&values, &call.arguments[1], &call.order_by, &self.keys, &self.sets);
            let ((feeder, results), number) =
                (elements.concatenating(None), self.plan.feeders.len());
            self.lists
                .extend(keys.into_iter().zip(results.into_iter().map(|result| (number, result))));
            self.read_feeder(feeder);
        }
        let (feeder, result) = self.lists[&key].clone();
        self.feeder = Some(feeder);
        result
    }

    /// Keeps the greatest tuple of a rank, the keys, the row's number and the value. The rank says
    /// whether the row counts and whether its first key is null. Later keys have such a flag each.
    fn first_or_last(
        &mut self,
        value: &Expr,
        counts: &Expr,
        order: &[SortKey],
        is_first: bool,
    ) -> Built {
        let (number, keys) = order.split_last().expect("the row's number is the last key");
        if keys.len() > MAX_ORDER_KEYS {
            let what = format!("an aggregate's ORDER BY of more than {MAX_ORDER_KEYS} keys");
            return Err(Unsupported::Size(what));
        }
        let word = Expr::number::<UInt64Type>;
        let (mut parts, mut reversed) = (Vec::new(), 0);
        for SortKey { value, options } in keys {
            let is_null = value.clone().is_null();
            let wins = if options.nulls_first == is_first { is_null } else { !is_null };
            parts.extend([wins.converted(UInt64), value.clone()]);
            reversed |= u64::from(options.descending != is_first) << (parts.len() - 1);
        }
        let rank = parts.first().map_or(word(1), |wins| wins.clone().plus(word(1)));
        parts.splice(..parts.len().min(1), [rank.when(counts.clone(), word(0))]);
        // The number's lowest bit says whether the value is null.
        let twice = number.value.clone().plus(number.value.clone());
        reversed |= u64::from(is_first) << parts.len();
        parts.extend([twice.plus(value.clone().is_null().converted(UInt64)), value.clone()]);

        let states = self.add_accumulator(AccumulatorKind::Greatest { reversed }, &parts).1;
        let [rank, .., number, value] = states.as_slice() else { unreachable!("it has those") };
        let args = vec![rank.clone(), number.clone()];
        Ok(value.clone().only_when(Function::new("greatest.cuh", "has_value").of(args, Boolean)))
    }
}

/// Identifies the element of an `array_agg`, and then its rows and their order.
type ListKey = (usize, (usize, Vec<(Result<usize, usize>, SortOptions)>));

fn list_key(call: &Aggregate) -> ListKey {
    let order = call
        .order_by
        .iter()
        .map(|key| (key.value.as_input().ok_or(key.value.identity()), key.options));
    (call.arguments[0].identity(), (call.arguments[1].identity(), order.collect()))
}

fn half() -> Expr {
    Expr::number::<Float64Type>(0.5)
}

/// Returns a value's deviation from itself: zero if it is finite, and else NaN.
fn deviation(value: &Expr) -> Expr {
    value.clone().minus(value.clone())
}
