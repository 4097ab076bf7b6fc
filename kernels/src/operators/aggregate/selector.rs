//! Finds exact percentiles of values that hardly repeat by *sample selection*, which sorts few of them.
//!
//! ```text
//!  rows ─▶ bucket, by splitters from a sample ─▶ count of each group's buckets ─▶ running count
//!            │                                                                       │
//!            └─▶ rows in a bucket that has a percentile ◀────────────────────────────┤
//!                  │                                                                 ▼
//!                  ▼                                               each other bucket, as its least value
//!                tally of distinct values
//! ```
//!
//! Both outputs have the columns of a [tally](super::feeder), and together they have the right value at each wanted
//! rank. All rows go to the tally if values repeat, if groups are small, or if the rows do not fit on the device.

use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::feeder::{ascending, columns_of, is_at_fraction, running_counts};
use super::{Aggregation, AggregationPlan};
use crate::column::{Batch, MAX_ROWS};
use crate::device::{DeviceReservation, Stream};
use crate::error::Result;
use crate::expr::{Arithmetic, Expr, RowAt};
use crate::operators::join::{Join, JoinKind, JoinPlan, Nulls};
use crate::operators::key_table::count_distinct;
use crate::operators::sort::Sorter;
use crate::operators::window::{WindowPlan, Windower};
use crate::pipeline::{BufferedBatches, Pipeline};

/// Fewer rows are as quickly tallied. The first this many also show whether values repeat.
const MIN_ROWS: usize = 1 << 16;
const SAMPLE_ROWS: usize = 1 << 13;

/// A row's bucket takes a binary search. With fewer splitters than the least, too many rows would be left.
const MIN_SPLITTERS: usize = 8;
const MAX_SPLITTERS: usize = 255;

/// With more percentiles of one value, a large share of the buckets has one.
const MAX_FRACTIONS: usize = 16;

/// A row's bucket, and its share of the counts.
const WORKING_BYTES_PER_ROW: usize = 8;

/// What a [`Selector`] takes of its input, and looks for.
pub struct SelectorPlan {
    /// The value, or a number that sorts as it does, and then the keys.
    columns: Vec<Expr>,
    fractions: Vec<Expr>,
    /// The aggregation that must count the rows which the selector gives.
    pub tally: Arc<AggregationPlan>,
}

impl SelectorPlan {
    /// Returns the plan that does the work of `tally`, as far as these percentiles need it.
    pub(super) fn of(tally: &AggregationPlan, fractions: &[Expr]) -> Option<Self> {
        let is_suited = (1..=MAX_FRACTIONS).contains(&fractions.len()) && !tally.has_sets;
        let types = tally.keys.iter().map(|key| key.data_type().clone()).collect_vec();
        is_suited.then(|| Self {
            columns: tally.keys.clone(),
            fractions: fractions.to_vec(),
            tally: Arc::new(AggregationPlan::counting(columns_of(&types), Vec::new(), &[])),
        })
    }
}

/// A selection in progress.
pub struct Selector {
    plan: Arc<SelectorPlan>,
    /// Absent once it has given up, and passes all rows on.
    buffered: Option<BufferedBatches>,
    reservation: DeviceReservation,
}

/// What is left when the input has ended.
#[derive(Default)]
pub struct Selected {
    /// The rows for the tally.
    pub uncounted: Vec<Pipeline>,
    /// The rows that are to follow the tally's results.
    pub counted: Vec<Pipeline>,
}

impl Selector {
    /// Returns one that has seen no rows.
    pub fn new(stream: &Stream, plan: Arc<SelectorPlan>) -> Self {
        let reservation = stream.memory_pool().new_reservation();
        Self { plan, buffered: Some(BufferedBatches::default()), reservation }
    }

    /// Adds rows, and returns any that the tally must take now.
    pub fn push(&mut self, stream: &Stream, rows: Pipeline) -> Result<Vec<Pipeline>> {
        let (mut rows, mut passed) = (rows.project(&self.plan.columns), Vec::new());
        let mut taken = 0;
        while let Some(buffered) = self.buffered.as_mut().filter(|_| rows.max_len() > 0) {
            // Few rows are copied before it is known whether that is of use.
            let is_untried = buffered.rows() < MIN_ROWS;
            let count =
                rows.max_len().min(if is_untried { MIN_ROWS.max(taken) } else { usize::MAX });
            taken += count;
            buffered.append(stream, &rows.take_first(count))?;
            let mut goes_on =
                self.reservation.try_resize(buffered.bytes_to_concat(WORKING_BYTES_PER_ROW));
            if goes_on && is_untried && buffered.rows() >= MIN_ROWS {
                let first = std::mem::take(buffered).concat(stream, &rows.types())?;
                goes_on = count_distinct(stream, &first.slice(0..MIN_ROWS))? > MIN_ROWS / 2;
                buffered.push(first);
            }
            if !goes_on {
                passed = self.give_up();
            }
        }
        passed.extend((rows.max_len() > 0).then_some(rows));
        Ok(passed)
    }

    fn give_up(&mut self) -> Vec<Pipeline> {
        self.reservation.try_resize(0);
        self.buffered.take().unwrap_or_default().into_pipelines()
    }

    /// Ends the input.
    pub fn finish(&mut self, stream: &Arc<Stream>) -> Result<Selected> {
        let Some(buffered) = self.buffered.take_if(|buffered| buffered.rows() >= MIN_ROWS) else {
            return Ok(Selected { uncounted: self.give_up(), ..Selected::default() });
        };
        let types = buffered.types();
        let all = buffered.concat(stream, &types)?;
        let selected = self.select(stream, &all)?;
        Ok(selected.unwrap_or_else(|| {
            self.give_up();
            Selected { uncounted: vec![Pipeline::from(&all)], ..Selected::default() }
        }))
    }

    fn select(&self, stream: &Arc<Stream>, all: &Batch) -> Result<Option<Selected>> {
        let Some(bucket) = bucket_of(stream, all)? else { return Ok(None) };
        let bucket = Expr::stored(Pipeline::compute(stream, all.rows, bucket)?);
        let rows = Pipeline::new(0..all.rows, [all.at(&Expr::position()), vec![bucket]].concat());
        let row_types = rows.types();
        let [value, keys @ ..] = &columns_of(&row_types)[..] else {
            unreachable!("it has a value")
        };

        // Its keys are the group's and the bucket, and its results the least value and the number of rows.
        let plan = AggregationPlan::bucketing(keys.to_vec(), value);
        let types = plan.output_types();
        let mut counts = Aggregation::new(stream, Arc::new(plan))?;
        counts.add(stream, rows.clone())?;
        if !counts.advance(stream, true)? {
            return Ok(None);
        }
        let columns = columns_of(&types);
        let [group @ .., bucket, least, count] = &columns[..] else { unreachable!("it has those") };
        let buckets = [group, std::slice::from_ref(bucket)].concat();
        let mut sorter = Sorter::new(buckets.iter().map(ascending).collect(), None);
        sorter.push(stream, counts.finish())?;
        let mut window = WindowPlan::new(group.to_vec(), Vec::new(), types);
        let running = running_counts(&mut window, count.clone(), bucket);
        let (mut windower, mut ranked) = (Windower::new(Arc::new(window), MAX_ROWS), Vec::new());
        for sorted in sorter.finish(stream, MAX_ROWS)? {
            ranked.extend(windower.push(stream, &sorted)?);
        }
        ranked.extend(windower.finish(stream)?);

        let tests =
            self.plan.fractions.iter().flat_map(|fraction| is_at_fraction(&running, fraction));
        let is_wanted =
            tests.reduce(Expr::or).expect("it has a fraction").or_if_null(Expr::boolean(false));
        let (mut wanted, mut counted) = (BufferedBatches::default(), Vec::new());
        for ranked in ranked {
            wanted.append(stream, &ranked.clone().filter(&is_wanted).project(&buckets))?;
            let tallied =
                [std::slice::from_ref(least), group, std::slice::from_ref(count)].concat();
            counted.push(ranked.filter(&!is_wanted.clone()).project(&tallied));
        }
        let plan = JoinPlan {
            kind: JoinKind::RightSemi,
            keys: buckets.into_iter().zip(keys.iter().cloned()).collect(),
            nulls: Nulls::MatchEachOther,
            condition: None,
            band: None,
            only_counts: false,
            left_types: row_types[1..].to_vec(),
            right_types: row_types,
        };
        let join =
            Join::build(stream, Arc::new(plan), wanted, stream.memory_pool().new_reservation())?;
        let matching = Arc::new(join).probe(stream, rows, MAX_ROWS)?;
        Ok(Some(Selected { uncounted: matching.try_collect()?, counted }))
    }
}

/// Returns each row's bucket, which is null for a null value, unless the groups are too small for buckets.
fn bucket_of(stream: &Stream, all: &Batch) -> Result<Option<Expr>> {
    let sampled =
        Expr::position().combine(Arithmetic::Multiply, Expr::index(all.rows / SAMPLE_ROWS));
    let sample = Pipeline::new(0..SAMPLE_ROWS, all.at(&sampled)).collect(stream)?;
    let keys = Batch { rows: SAMPLE_ROWS, columns: sample.columns[1..].to_vec() };
    let groups = if keys.columns.is_empty() { 1 } else { count_distinct(stream, &keys)? };
    // This many make the buckets about as many as the rows that are left.
    let splitters = (all.rows / groups).isqrt().min(MAX_SPLITTERS);
    if groups > SAMPLE_ROWS / 2 || splitters < MIN_SPLITTERS {
        return Ok(None);
    }
    let value = all.at(&Expr::position()).remove(0);
    let mut sorter = Sorter::new(vec![ascending(&Expr::column(0, value.data_type()))], None);
    sorter.push(stream, Pipeline::from(&sample))?;
    let bucket = sorter.splitters(stream, splitters)?.rows_before(std::slice::from_ref(&value));
    Ok(Some(bucket.converted(DataType::UInt8).only_when(!value.is_null())))
}
