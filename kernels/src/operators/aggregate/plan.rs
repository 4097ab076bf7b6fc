//! The description of an aggregation.

use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::accumulator::Accumulator;
use super::planner::Planner;
use super::{Aggregate, Feeder, GroupingSet, Phase};
use crate::codegen::AccumulatorKind;
use crate::column::{check_key, check_type};
use crate::error::Unsupported;
use crate::expr::Expr;

/// The limit on keys, all of which a thread holds in registers at once.
const MAX_KEYS: usize = 64;

/// What to group by and what to compute. The output is the keys, then each aggregate's columns.
#[derive(Default)]
pub struct AggregationPlan {
    pub(super) keys: Vec<Expr>,
    pub(super) feeders: Vec<Feeder>,
    pub(super) accumulators: Vec<Accumulator>,
    /// The states that any row makes positive, such as counts of rows. A record in which they are all
    /// zero is no group's.
    pub(super) row_counts: Vec<usize>,
    /// The output columns, as expressions over the accumulators' states.
    pub(super) results: Vec<Expr>,
    pub(super) has_sets: bool,
}

impl AggregationPlan {
    /// Plans an aggregation, or returns every reason why it is unsupported. With `sets`, their id
    /// follows the keys as a `UInt64`. Aggregates whose arguments are clones of one [`Expr`] share
    /// their work.
    pub fn new(
        keys: Vec<Expr>,
        sets: Vec<GroupingSet>,
        aggregates: Vec<Aggregate>,
        phases: [Phase; 2],
    ) -> Result<Self, Vec<Unsupported>> {
        let mut reasons =
            keys.iter().filter_map(|key| check_key(key.data_type()).err()).collect_vec();
        if keys.len() > MAX_KEYS {
            reasons.push(Unsupported::Size(format!("grouping by more than {MAX_KEYS} keys")));
        }
        let (fed, plain): (Vec<_>, Vec<_>) =
            aggregates.iter().enumerate().partition(|(_, aggregate)| aggregate.is_fed());
        let mut results = vec![Vec::new(); aggregates.len()];
        let mut add = |planner: &mut Planner, (index, aggregate): (usize, &Aggregate)| {
            let checked = aggregate.output.iter().try_for_each(check_type);
            match checked.and_then(|()| planner.results(aggregate, phases)) {
                Ok(own) => results[index] = own,
                Err(why) => reasons.push(why),
            }
        };

        // A feeder that aggregates has a row for every group, so it can stand in for the input's own rows.
        let has_every_group =
            |(_, own): &(_, &Aggregate)| own.is_distinct || !own.is_concatenation();
        let reads_input = !fed.iter().any(has_every_group) || !plain.is_empty() || !sets.is_empty();
        let mut planner = Planner::new(keys, sets, reads_input);
        planner.calls.clone_from(&aggregates);
        plain.into_iter().for_each(|aggregate| add(&mut planner, aggregate));
        planner.expand_sets();
        fed.into_iter().for_each(|aggregate| add(&mut planner, aggregate));
        let plan = Self { results: results.concat(), ..planner.plan };
        if reasons.is_empty() { Ok(plan) } else { Err(reasons) }
    }

    /// Returns the plan that counts each group's rows in which none of `values` is null.
    pub(super) fn counting(keys: Vec<Expr>, sets: Vec<GroupingSet>, values: &[Expr]) -> Self {
        let mut planner = Planner::new(keys, sets, true);
        let results = vec![planner.count(values)];
        planner.expand_sets();
        Self { results, ..planner.plan }
    }

    /// Returns the plan that finds each group's least `value` and its number of rows.
    pub(super) fn bucketing(keys: Vec<Expr>, value: &Expr) -> Self {
        let mut planner = Planner::new(keys, Vec::new(), true);
        let results = vec![planner.reduce(AccumulatorKind::Min, value), planner.count(&[])];
        Self { results, ..planner.plan }
    }

    /// Returns the plan that finds each group's least and greatest `value`, which must be positive.
    pub(super) fn spanning(keys: Vec<Expr>, sets: Vec<GroupingSet>, value: &Expr) -> Self {
        let mut planner = Planner::new(keys, sets, false);
        let results = planner.span(value).into();
        planner.expand_sets();
        Self { results, ..planner.plan }
    }

    /// Returns the plan that finds each group's sum of `weight`, the weighted mean, the least and the
    /// greatest of `value`, and whether `flag` is ever true. A weight is null where its value is.
    pub(super) fn averaging(keys: Vec<Expr>, value: &Expr, weight: &Expr, flag: &Expr) -> Self {
        let mut planner = Planner::new(keys, Vec::new(), true);
        let results = planner.weighted_summary(value, weight, flag);
        Self { results, ..planner.plan }
    }

    pub(super) fn output_types(&self) -> Vec<DataType> {
        self.keys.iter().chain(&self.results).map(|column| column.data_type().clone()).collect()
    }

    /// Returns the aggregations that the input must go into too.
    pub fn feeders(&self) -> &[Feeder] {
        &self.feeders
    }

    /// Returns whether its own table takes the input's rows, and not only its feeders' results.
    pub fn reads_input(&self) -> bool {
        self.feeders.is_empty() || self.accumulators.iter().any(|each| each.feeder.is_none())
    }

    /// Returns the keys, as expressions over the aggregation's input unless it has grouping sets.
    pub fn keys(&self) -> &[Expr] {
        &self.keys
    }

    /// Returns the input column that a column of the output is, if that is a key of all groups.
    pub fn input_key(&self, column: usize) -> Option<usize> {
        self.keys.get(column).filter(|_| !self.has_sets)?.as_input()
    }

    /// Returns the plan that computes the same results from [drained
    /// states](super::Aggregation::drain).
    pub fn merging(&self) -> Arc<Self> {
        Arc::new(self.merged())
    }

    pub(super) fn merged(&self) -> Self {
        let mut next = 0..;
        let mut input = |data_type| Expr::column(next.next().unwrap_or(0), &data_type);
        let keys = self.keys.iter().map(|key| input(key.data_type().clone())).collect();
        let accumulators = self.accumulators.iter().map(|accumulator| {
            accumulator.merging(accumulator.state_types().into_iter().map(&mut input).collect())
        });
        Self {
            keys,
            accumulators: accumulators.collect(),
            row_counts: self.row_counts.clone(),
            results: self.results.clone(),
            ..Self::default()
        }
    }
}
