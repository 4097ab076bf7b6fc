//! Feeders: aggregations that reduce the input before the main table sees it.
//!
//! | For | The feeder groups by | Its groups are then |
//! |---|---|---|
//! | `DISTINCT` | The value and the keys | Aggregated as rows |
//! | Percentiles | The same, and counts the rows. Of many values it takes only [those near one](super::selector) | Sorted, and given a running count |
//! | Approximate percentiles | The same, until it has many groups, which it then compresses to a digest | As for percentiles |
//! | Grouping sets | All the keys | Repeated for each set, and their states merged |
//! | `approx_distinct` | A register of a sketch and the keys | Summed |
//! | `string_agg`, `array_agg` | Nothing, or as for `DISTINCT` | Sorted, and concatenated |
//!
//! So memory follows the groups and the distinct values, and the rows only if the result holds them.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, Int64Type, UInt64Type};

use super::{AggregationPlan, DigestPlan, Selection, SelectorPlan};
use crate::column::Repr;
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, Function};
use crate::operators::sort::SortKey;
use crate::operators::window::{Edge, Frame, WindowFunction, WindowPlan};
use crate::pipeline::Pipeline;

/// An aggregation of the same input, whose results some of the main table's accumulators take.
pub struct Feeder {
    /// What it makes of the input.
    pub sink: FeederSink,
    /// What its results go through next.
    pub finalize: Finalize,
    /// The main table's keys, among the columns that come out of that.
    pub(super) keys: Vec<Expr>,
    /// Which of those rows the main table takes, if not all.
    pub(super) condition: Option<Expr>,
}

/// What a [`Feeder`] keeps until the input ends.
#[derive(Clone)]
pub enum FeederSink {
    /// The groups of an aggregation.
    Groups(Arc<AggregationPlan>),
    /// The values that percentiles need, and their counts.
    Percentiles(Arc<SelectorPlan>),
    /// Some of the rows, in order.
    Rows(Arc<Selection>),
    /// The centroids of a t-digest of each group.
    Digest(Arc<DigestPlan>),
}

/// The step between a [`Feeder`] and the main table.
#[derive(Clone)]
pub enum Finalize {
    /// The results go in as they are.
    None,
    /// A stable sort, unless it has no keys, and then a window with a partition for each group.
    Window(Vec<SortKey>, Arc<WindowPlan>),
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

/// The aggregation that finds each group's distinct values, and its output columns.
pub(super) struct DistinctValues {
    pub plan: AggregationPlan,
    pub types: Vec<DataType>,
    pub keys: Vec<Expr>,
    pub value: Expr,
    /// How many rows have the value, of those in which nothing in `counted` is null.
    pub rows: Expr,
}

impl DistinctValues {
    pub fn new(value: &Expr, counted: &[Expr], keys: &[Expr], sets: &[GroupingSet]) -> Self {
        // Group keys treat -0.0 as 0.0, and DISTINCT does not. A float's ordinal tells them apart.
        let data_type = value.data_type();
        let identity = match data_type.is_floating() {
            true => Expr::call("ordinal", vec![value.clone()], DataType::UInt64),
            false => value.clone(),
        };
        let keys = [&[identity], keys].concat();
        let plan = AggregationPlan::counting(keys, keeping_first_key(sets), counted);

        let types = plan.output_types();
        let columns = columns_of(&types);
        let [identity, keys @ .., rows] = columns.as_slice() else { unreachable!("it has both") };
        let value = match data_type.is_floating() {
            true => {
                let decoder = format!("from_ordinal<{}>", Repr::of(data_type));
                Expr::call(decoder, vec![identity.clone()], data_type.clone())
            }
            false => identity.clone(),
        };
        Self { plan, types, keys: keys.to_vec(), value, rows: rows.clone() }
    }
}

impl Feeder {
    /// Returns the feeder that tallies `value` in the groups of `keys` and `sets`. `fractions` are all the
    /// percentiles that will be taken of it.
    pub(super) fn tallying(
        value: &Expr,
        counting: Counting,
        fractions: &[Expr],
        keys: &[Expr],
        sets: &[GroupingSet],
    ) -> (Self, Tally) {
        let DistinctValues { plan, types, keys, value, rows } =
            DistinctValues::new(value, &[], keys, sets);
        let sink = match SelectorPlan::of(&plan, fractions).filter(|_| counting == Counting::Rows) {
            Some(selector) => FeederSink::Percentiles(Arc::new(selector)),
            None => FeederSink::Groups(Arc::new(plan)),
        };
        let feeder = |finalize| Self { sink, finalize, keys: keys.clone(), condition: None };
        let weight = match counting {
            Counting::Nothing => return (feeder(Finalize::None), Tally { value, counts: None }),
            Counting::Values => Expr::number::<Int64Type>(1),
            Counting::Rows => rows,
        };

        // The first column is the value or its ordinal, which sorts alike.
        let identity = Expr::column(0, &types[0]);
        let mut window = WindowPlan::new(keys.clone(), Vec::new(), types);
        let counts = running_counts(&mut window, weight, &identity);
        let order = keys.iter().chain([&identity]).map(ascending).collect();
        let tally = Tally { value, counts: Some(counts) };
        (feeder(Finalize::Window(order, Arc::new(window))), tally)
    }
}

/// Adds the calls that give the [counts](Tally::counts) of rows with this `weight`, unless `value` is null.
pub(super) fn running_counts(window: &mut WindowPlan, weight: Expr, value: &Expr) -> [Expr; 3] {
    let weight = weight.only_when(!value.clone().is_null());
    let [so_far, total] = [Edge::Rows(0), Edge::Unbounded].map(|end| {
        let frame = Frame { start: Edge::Unbounded, end };
        window.push(WindowFunction::Sum(weight.clone()), frame, DataType::Int64)
    });
    [weight, so_far, total]
}

/// Returns whether a row with these [counts](Tally::counts) has the value below a percentile, and the one above it.
pub(super) fn is_at_fraction(counts: &[Expr; 3], fraction: &Expr) -> [Expr; 2] {
    [false, true].map(|is_above| {
        let test = Function::new("statistics.cuh", format!("is_at_fraction<{is_above}>"));
        test.of([counts.as_slice(), std::slice::from_ref(fraction)].concat(), DataType::Boolean)
    })
}

/// Returns `sets` for a feeder that groups by one more key, which comes first and is in every set.
pub(super) fn keeping_first_key(sets: &[GroupingSet]) -> Vec<GroupingSet> {
    let keeping = |set: &GroupingSet| GroupingSet {
        omits: [&[false], set.omits.as_slice()].concat(),
        id: set.id,
    };
    sets.iter().map(keeping).collect()
}

pub(super) fn columns_of(types: &[DataType]) -> Vec<Expr> {
    types.iter().enumerate().map(|(index, own)| Expr::column(index, own)).collect()
}

pub(super) fn ascending(key: &Expr) -> SortKey {
    SortKey { value: key.clone(), options: SortOptions::default() }
}
