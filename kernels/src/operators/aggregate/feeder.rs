//! Feeders: aggregations that reduce the input before the main table sees it.
//!
//! | For | The feeder groups by | Its groups are then |
//! |---|---|---|
//! | `DISTINCT` | The value and the keys | Aggregated as rows |
//! | Percentiles | The same, and counts the rows | Sorted, and given a running count |
//! | Grouping sets | All the keys | Repeated for each set, and their states merged |
//!
//! So memory follows the groups and the distinct values, and never the rows.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};
use itertools::Itertools;

use super::AggregationPlan;
use crate::column::Repr;
use crate::device::Stream;
use crate::error::Result;
use crate::expr::Expr;
use crate::operators::sort::SortKey;
use crate::operators::window::{Edge, Frame, WindowFunction, WindowPlan};
use crate::pipeline::Pipeline;

/// An aggregation of the same input, whose results some of the main table's accumulators take.
pub struct Feeder {
    /// What it computes.
    pub plan: Arc<AggregationPlan>,
    /// What its results go through next.
    pub sequel: Sequel,
    /// The main table's keys, among the columns that come out of that.
    pub(super) keys: Vec<Expr>,
}

/// The step between a [`Feeder`] and the main table.
#[derive(Clone)]
pub enum Sequel {
    /// The results go in as they are.
    None,
    /// A sort by group and value, and then a window that counts each group's values.
    Rank(Vec<SortKey>, Arc<WindowPlan>),
    /// Each result is repeated for each grouping set.
    Expand(Arc<Expansion>),
}

/// One set of `GROUPING SETS`, `ROLLUP` or `CUBE`.
#[derive(Clone)]
pub struct GroupingSet {
    /// For each key, whether it is null in this set.
    pub omits: Vec<bool>,
    /// The value of an extra key that tells the sets apart.
    pub id: u64,
}

/// Repeats groups for each grouping set, and appends the set's id.
pub struct Expansion {
    pub(super) sets: Vec<GroupingSet>,
    pub(super) types: Vec<DataType>,
}

impl Expansion {
    /// Returns the pipeline's rows once for each set.
    pub fn expand(&self, stream: &Stream, pipeline: Pipeline) -> Result<Vec<Pipeline>> {
        let pipeline = Pipeline::from(&pipeline.collect(stream)?);
        Ok(self.sets.iter().map(|set| Self::in_set(pipeline.clone(), set)).collect())
    }

    /// Returns an all-null row for each set that has no keys. It adds nothing to any aggregate, but
    /// gives the set its group even if the input is empty.
    pub fn placeholders(&self) -> Vec<Pipeline> {
        let nulls = Pipeline::new(0..1, self.types.iter().map(Expr::null).collect());
        let keyless = self.sets.iter().filter(|set| set.omits.iter().all(|&omits| omits));
        keyless.map(|set| Self::in_set(nulls.clone(), set)).collect()
    }

    /// Nulls the keys that `set` omits. Sets differ only in literals, so they share a kernel.
    fn in_set(mut pipeline: Pipeline, set: &GroupingSet) -> Pipeline {
        for (key, omits) in pipeline.columns.iter_mut().zip(&set.omits) {
            *key = key.clone().only_when(Expr::boolean(!omits));
        }
        pipeline.columns.push(Expr::number::<UInt64Type>(set.id));
        pipeline
    }
}

/// The distinct values of one argument in each group, as columns of a feeder's rows.
#[derive(Clone)]
pub(super) struct Tally {
    pub value: Expr,
    /// How often the value counts, how many values in its group come no later, and how many the
    /// group has. They are present for percentiles.
    pub counts: Option<[Expr; 3]>,
}

/// What a tally counts, besides finding the distinct values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Counting {
    Nothing,
    Values,
    Rows,
}

impl Feeder {
    /// Returns the feeder that tallies `value` in the groups of `keys` and `sets`.
    pub(super) fn tallying(
        value: &Expr,
        counting: Counting,
        keys: &[Expr],
        sets: &[GroupingSet],
    ) -> (Self, Tally) {
        // Group keys treat -0.0 as 0.0, and DISTINCT does not. A float's ordinal tells them apart.
        let data_type = value.data_type();
        let identity = match data_type.is_floating() {
            true => Expr::call("ordinal", vec![value.clone()], DataType::UInt64),
            false => value.clone(),
        };
        let keeping_value = |set: &GroupingSet| GroupingSet {
            omits: [&[false], set.omits.as_slice()].concat(),
            id: set.id,
        };
        let plan = AggregationPlan::counting(
            [&[identity], keys].concat(),
            sets.iter().map(keeping_value).collect(),
        );

        let mut types = plan.keys.iter().map(|key| key.data_type().clone()).collect_vec();
        types.push(DataType::Int64);
        let columns = types.iter().enumerate().map(|(index, own)| Expr::column(index, own));
        let columns = columns.collect_vec();
        let [identity, keys @ .., rows] = columns.as_slice() else { unreachable!("it has both") };
        let value = match data_type.is_floating() {
            true => {
                let decoder = format!("from_ordinal<{}>", Repr::of(data_type));
                Expr::call(decoder, vec![identity.clone()], data_type.clone())
            }
            false => identity.clone(),
        };
        let feeder = |sequel| Self { plan: Arc::new(plan), sequel, keys: keys.to_vec() };
        let weight = match counting {
            Counting::Nothing => return (feeder(Sequel::None), Tally { value, counts: None }),
            Counting::Values => Expr::number::<Int64Type>(1),
            Counting::Rows => rows.clone(),
        };

        let weight = weight.only_when(!identity.clone().is_null());
        let mut window = WindowPlan::new(keys.to_vec(), Vec::new(), types);
        let [so_far, total] = [Edge::Rows(0), Edge::Unbounded].map(|end| {
            let frame = Frame { start: Edge::Unbounded, end };
            window.push(WindowFunction::Sum(weight.clone()), frame, DataType::Int64)
        });
        let ascending =
            |key: &Expr| SortKey { value: key.clone(), options: SortOptions::default() };
        let order = keys.iter().chain([identity]).map(ascending).collect();
        let tally = Tally { value, counts: Some([weight, so_far, total]) };
        (feeder(Sequel::Rank(order, Arc::new(window))), tally)
    }
}
