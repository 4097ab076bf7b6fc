//! The feeder of `approx_percentile_cont` and `approx_median`: a merging t-digest of each group.
//!
//! A *centroid* is a row with a group's keys, the mean of some of its values, and their number. All the
//! groups' digests are compressed at once by a sort, a scan and a reduction, so no thread has more work for
//! a large group, and a small group takes only a row for each of its values:
//!
//! ```text
//!  rows ─▶ tally of distinct values ─▶ centroids ─▶ sort ─▶ running count ─▶ mean of each step of the scale
//!                                          ▲                                              │
//!                                          └──────────────────────────────────────────────┘
//! ```
//!
//! Values that repeat never get past the tally, and stay exact. Once it is large, it is emptied into the
//! centroids, which are compressed whenever their number has doubled. Any centroids of a group together are
//! a digest of it too, so those that do not fit can be spilled as they are. `digest.cuh` is the device side.

use std::sync::Arc;

use arrow::datatypes::DataType::{self, Float64, Int64, UInt32, UInt64};
use arrow::datatypes::Int64Type;
use itertools::Itertools;

use super::feeder::{
    DistinctValues, Expansion, ascending, columns_of, keeping_first_key, running_counts,
};
use super::{Aggregation, AggregationPlan, Feeder, FeederSink, Finalize, GroupingSet};
use crate::column::Repr;
use crate::device::{DeviceReservation, Stream};
use crate::error::Result;
use crate::expr::{Comparison, Expr, Failure, Function};
use crate::operators::sort::{SortKey, Sorter};
use crate::operators::window::{Edge, Frame, WindowFunction, WindowPlan, Windower};
use crate::pipeline::Pipeline;

/// DataFusion's default number of centroids, and the most that are of any use.
const DEFAULT_CENTROIDS: usize = 100;
const MAX_CENTROIDS: usize = 1 << 28;

/// A centroid here may span two steps of the scale where DataFusion's spans one, so there are twice as many.
const STEPS_PER_CENTROID: usize = 2;

/// The tally is emptied once it has this many groups.
const MAX_TALLIED: usize = 1 << 18;

/// Fewer rows than this are never compressed, even if memory is short and the tally is emptied early.
const MIN_COMPRESSED_ROWS: usize = 1 << 16;

/// Rows are taken this many at a time, which bounds the working memory.
const STEP_ROWS: usize = 1 << 19;

fn function(name: impl Into<String>) -> Function {
    Function::new("digest.cuh", name)
}

/// The centroids of one argument, as columns of a feeder's rows.
#[derive(Clone)]
pub(super) struct Centroids {
    counts: [Expr; 3],
    /// The mean and the spread of the row, of the one before it and of the one after it.
    points: [[Expr; 2]; 3],
}

impl Centroids {
    /// Returns the number of values that a row stands for.
    pub fn weight(&self) -> &Expr {
        &self.counts[0]
    }

    /// Returns the three values that [`quantile`] takes. Each is null in all of a group's rows but one.
    pub fn near(&self, fraction: &Expr) -> [Expr; 3] {
        let args = self.counts.iter().chain([fraction]).chain(self.points.as_flattened());
        [-1, 0, 1].map(|offset| {
            let estimate = function(format!("value_near_fraction<{offset}>"));
            estimate.failing(Failure::Null).of(args.clone().cloned().collect(), Float64)
        })
    }
}

/// Returns the percentile of a group of `count` values.
pub(super) fn quantile(near: [Expr; 3], count: Expr, fraction: Expr, result: &DataType) -> Expr {
    let args = near.into_iter().chain([count, fraction]).collect();
    function(format!("digest_quantile<{}>", Repr::of(result))).of(args, result.clone())
}

/// Returns the steps of the scale for a call that may ask for a number of `centroids`.
pub(super) fn steps_for(centroids: Option<&Expr>) -> usize {
    let centroids = centroids.and_then(Expr::as_integer).unwrap_or(0);
    STEPS_PER_CENTROID * centroids.clamp(DEFAULT_CENTROIDS as i128, MAX_CENTROIDS as i128) as usize
}

/// How the rows of an input become centroids, and how those are compressed. A centroid's columns are the
/// keys, the id of any grouping set, its mean, its weight, and whether it merges different values.
pub struct DigestPlan {
    tally: Arc<AggregationPlan>,
    /// Makes centroids of the tally's groups. With grouping sets, they have been expanded by then.
    tallied: Vec<Expr>,
    expansion: Option<Expansion>,
    order: Vec<SortKey>,
    ranking: Arc<WindowPlan>,
    merging: Arc<AggregationPlan>,
    /// Makes centroids of the groups of `merging`.
    merged: Vec<Expr>,
}

/// Returns the feeder that digests `value` in the groups of `keys` and `sets`, on a scale of `steps`.
pub(super) fn digesting(
    value: &Expr,
    steps: usize,
    keys: &[Expr],
    sets: &[GroupingSet],
) -> (Feeder, Centroids) {
    let distinct = DistinctValues::new(value, &[], keys, &[]);
    // The first column is the value, which every set keeps.
    let expansion = (!sets.is_empty())
        .then(|| Expansion { sets: keeping_first_key(sets), types: distinct.types.clone() });
    let id = expansion.as_ref().map(|_| Expr::column(distinct.types.len(), &UInt64));
    let own = [distinct.value.converted(Float64), distinct.rows, Expr::boolean(false)];
    let tallied = distinct.keys.into_iter().chain(id).chain(own).collect_vec();

    let types = tallied.iter().map(|column| column.data_type().clone()).collect_vec();
    let columns = columns_of(&types);
    let [keys @ .., mean, weight, is_merged] = columns.as_slice() else {
        unreachable!("it has those")
    };
    let order = keys.iter().chain([mean]).map(ascending).collect_vec();
    let counting = || {
        let mut window = WindowPlan::new(keys.to_vec(), Vec::new(), types.clone());
        let counts = running_counts(&mut window, weight.clone(), mean);
        (window, counts)
    };

    let (ranking, counts) = counting();
    let number =
        function("centroid_number").of([&counts[..], &[Expr::index(steps)]].concat(), UInt32);
    let merging =
        AggregationPlan::averaging([keys, &[number]].concat(), mean, &counts[0], is_merged);
    let groups = columns_of(&merging.output_types());
    let [merged_keys @ .., _, total, average, lowest, highest, has_merged] = groups.as_slice()
    else {
        unreachable!("it has those")
    };
    let differs = lowest.clone().is(Comparison::NotEqual, highest.clone());
    let own = [
        function("centroid_mean").of([average, lowest, highest].map(Expr::clone).into(), Float64),
        total.clone().converted(Int64),
        has_merged.clone().or(differs),
    ];

    let (mut window, counts) = counting();
    let point =
        [mean.clone(), weight.clone().when(is_merged.clone(), Expr::number::<Int64Type>(1))];
    let [before, after] = [-1, 1].map(|offset| {
        point.clone().map(|value| {
            let (default, data_type) = (Expr::null(value.data_type()), value.data_type().clone());
            let shift =
                WindowFunction::Shift { value: value.clone(), offset, default, skips_nulls: false };
            let frame = Frame { start: Edge::Unbounded, end: Edge::Unbounded };
            window.push(shift, frame, data_type).or_if_null(value)
        })
    });
    let plan = DigestPlan {
        tally: Arc::new(distinct.plan),
        tallied,
        expansion,
        order: order.clone(),
        ranking: Arc::new(ranking),
        merging: Arc::new(merging),
        merged: [merged_keys, &own].concat(),
    };
    let (sink, finalize) =
        (FeederSink::Digest(Arc::new(plan)), Finalize::Window(order, Arc::new(window)));
    let feeder = Feeder { sink, finalize, keys: keys.to_vec(), condition: None };
    (feeder, Centroids { counts, points: [point, before, after] })
}

/// The digests of all groups, in progress.
pub struct Digester {
    plan: Arc<DigestPlan>,
    tally: Aggregation,
    centroids: Sorter,
    /// How many of the centroids came out of the last compression.
    compressed: usize,
    reservation: DeviceReservation,
    /// The centroids that it has no room for.
    evicted: Vec<Pipeline>,
}

impl Digester {
    /// Returns one that has seen no rows.
    pub fn new(stream: &Stream, plan: Arc<DigestPlan>) -> Result<Self> {
        Ok(Self {
            tally: Aggregation::new(stream, plan.tally.clone())?,
            centroids: Sorter::new(plan.order.clone(), None),
            compressed: 0,
            reservation: stream.memory_pool().new_reservation(),
            evicted: Vec::new(),
            plan,
        })
    }

    /// Adds rows. If memory is short, it gives `keep` some centroids to keep until the input ends.
    pub fn push(
        &mut self,
        stream: &Stream,
        rows: Pipeline,
        mut keep: impl FnMut(Pipeline) -> Result<()>,
    ) -> Result<()> {
        for part in rows.split(STEP_ROWS) {
            // The table must not grow for all the rows to come, as it is emptied long before.
            self.tally.add(stream, part.followed_by(0))?;
            while !self.tally.advance(stream, false)? {
                self.empty_tally(stream, true)?;
            }
            if self.tally.known_groups() >= MAX_TALLIED {
                self.finish_tally(stream, true)?;
            }
            self.evicted.drain(..).try_for_each(&mut keep)?;
        }
        Ok(())
    }

    /// Ends the input, and returns the remaining centroids in no particular order.
    pub fn finish(mut self, stream: &Stream) -> Result<Vec<Pipeline>> {
        // Interpolation needs neighbours of similar weights, so either all rows are compressed or none.
        // The host learns the tally's size late, and must wait for it so that timing does not decide.
        let is_small = self.tally.advance(stream, true)? && self.tally.known_groups() < MAX_TALLIED;
        let is_exact = is_small && self.compressed == 0;
        self.finish_tally(stream, !is_exact)?;
        if self.compressed > 0 && self.centroids.buffered().rows() > self.compressed {
            self.compress(stream)?;
        }
        self.evict();
        Ok(self.evicted)
    }

    fn finish_tally(&mut self, stream: &Stream, may_compress: bool) -> Result<()> {
        loop {
            let is_done = self.tally.advance(stream, true)?;
            self.empty_tally(stream, may_compress)?;
            if is_done {
                return Ok(());
            }
        }
    }

    fn empty_tally(&mut self, stream: &Stream, may_compress: bool) -> Result<()> {
        let (plan, groups) = (self.plan.clone(), self.tally.take_results(stream)?);
        let all = match &plan.expansion {
            _ if groups.max_len() == 0 => Vec::new(),
            Some(expansion) => expansion.expand(stream, groups)?,
            None => vec![groups],
        };
        for rows in all {
            self.centroids.push(stream, rows.project(&plan.tallied))?;
            let is_due =
                self.centroids.buffered().rows() >= MIN_COMPRESSED_ROWS.max(2 * self.compressed);
            if !self.reservation.try_resize(self.centroids.bytes_to_finish()) {
                self.evict();
            } else if is_due && may_compress {
                self.compress(stream)?;
            }
        }
        Ok(())
    }

    fn evict(&mut self) {
        self.evicted.extend(std::mem::take(self.centroids.buffered()).into_pipelines());
        self.compressed = 0;
        self.reservation.try_resize(0);
    }

    fn compress(&mut self, stream: &Stream) -> Result<()> {
        let all =
            std::mem::replace(&mut self.centroids, Sorter::new(self.plan.order.clone(), None));
        let mut ranking = Windower::new(self.plan.ranking.clone(), STEP_ROWS);
        for rows in all.finish(stream, STEP_ROWS)? {
            self.merge(stream, ranking.push(stream, &rows)?)?;
        }
        self.merge(stream, ranking.finish(stream)?)?;
        self.compressed = self.centroids.buffered().rows();
        self.reservation.try_resize(self.centroids.bytes_to_finish());
        Ok(())
    }

    /// Each pipeline is merged on its own, in a small table. A centroid that two of them share stays as two.
    fn merge(&mut self, stream: &Stream, ranked: Vec<Pipeline>) -> Result<()> {
        for rows in ranked {
            let mut groups = Aggregation::new(stream, self.plan.merging.clone())?;
            groups.add(stream, rows.followed_by(0))?;
            let mut is_done = false;
            while !is_done {
                is_done = groups.advance(stream, true)?;
                let merged = groups.take_results(stream)?;
                if merged.max_len() > 0 {
                    let mut merged = merged.project(&self.plan.merged).collect(stream)?;
                    // Long keys would otherwise keep all the input's heaps alive.
                    merged
                        .columns
                        .iter_mut()
                        .try_for_each(|key| key.release_heaps(stream, merged.rows))?;
                    self.centroids.buffered().push(merged);
                }
            }
        }
        Ok(())
    }
}
