//! Hash aggregation.
//!
//! An [`AggregationPlan`] breaks the aggregate functions into accumulators. An [`Aggregation`] is
//! the sink of its input pipelines: one kernel filters a batch, finds each row's group and updates
//! the states in that group's record. The keys of the first batch decide how a group is found:
//!
//! ```text
//!  direct   code ──────────────────▶ │ states ... │
//!  packed   code ─ hash ───────────▶ │ 1 + code │ states ... │
//!  slotted  keys ─ hash ─▶ │ tag │ group ├──▶ │ validity │ keys ... │ states ... │
//! ```
//!
//! A *code* is all the keys in one word. If a later batch's keys do not fit it, the groups move to
//! a table of another layout. The states' words depend on types alone, so batches that are stored
//! at different widths share one table.
//!
//! The host does not wait for a launch. A kernel stops taking rows before its table is full, and
//! the host runs the rest once it has heard of that and grown the table. If the table cannot grow,
//! the caller drains the partial states, spills them and merges them later. One that would outgrow the
//! device's cache is [split](PartitionedAggregation). Grouping sets,
//! `DISTINCT`, percentiles, sketches, digests and concatenations take their rows from a [`Feeder`]
//! each. The device side is `aggregate.cuh`, `codes.cuh`, `groups.cuh` and `accumulator.cuh`.

mod accumulator;
mod build_keys;
mod coding;
mod concatenation;
mod digest;
mod feeder;
mod function;
mod job;
mod partitioned;
mod plan;
mod planner;
mod records;
mod selector;
mod sketch;
mod table;

use std::collections::VecDeque;
use std::sync::Arc;

use crate::column::heap_bytes;
use crate::device::{Stream, abi};
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::{Outcome, Pipeline};
use build_keys::BuildKeys;
use coding::{Domain, KeyCoding};
pub use concatenation::Selection;
pub use digest::{DigestPlan, Digester};
pub use feeder::{Expansion, Feeder, FeederSink, Finalize, GroupingSet};
pub use function::{Aggregate, AggregateFunction, Phase};
use job::{Gate, Job};
pub use partitioned::PartitionedAggregation;
pub use plan::AggregationPlan;
use records::Records;
pub use selector::{Selected, Selector, SelectorPlan};
use table::{GroupTable, Layout};
pub(crate) use table::{RehashRecords, RehashSlots};

/// A direct table is cleared and scanned whole. That is cheap if it has at most this size, or this
/// many records for each source row. A filter is assumed to leave few of those rows.
const SMALL_DIRECT_BYTES: usize = 256 << 10;
const DIRECT_RECORDS_PER_ROW: usize = 2;
const FILTERED_SHARE: usize = 16;

/// A table grows at once by as many groups as the rest of its input is on course to start, but at
/// most by this factor: the first rows of any input all look distinct.
const MAX_GROWTH: usize = 8;

/// In a slotted table, groups from earlier launches are the quickest to find. So a large first batch
/// launches this many rows ahead, to create the common groups.
const FIRST_ROWS: usize = 8192;

/// More parts would fit the cache better, but each costs a few launches.
const MAX_PARTS: usize = 128;

/// An aggregation in progress.
pub struct Aggregation {
    plan: Arc<AggregationPlan>,
    records: Records,
    /// Absent until there are rows to choose its layout by.
    table: Option<GroupTable>,
    /// The rows that have not been launched, and the launches into a hash table that the host has
    /// not heard back from.
    waiting: VecDeque<Job>,
    launched: VecDeque<(Job, Outcome)>,
    /// The source rows that have gone into the table.
    consumed: usize,
    role: Role,
    wanted_parts: Option<usize>,
}

/// Its place in a [`PartitionedAggregation`].
#[derive(Default, PartialEq)]
enum Role {
    #[default]
    None,
    /// It may stop and ask for parts in place of growing.
    Whole,
    Part,
}

impl Aggregation {
    /// Returns an aggregation that has seen no rows.
    pub fn new(stream: &Stream, plan: Arc<AggregationPlan>) -> Result<Self> {
        let records = Records::new(&plan);
        let table = plan
            .keys
            .is_empty()
            .then(|| GroupTable::new(stream, Layout::Single, records.state_words));
        let (waiting, launched, consumed, role, wanted_parts) = Default::default();
        let table = table.transpose()?;
        Ok(Self { plan, records, table, waiting, launched, consumed, role, wanted_parts })
    }

    /// Adds a pipeline's rows to those that [`Self::advance`] takes next.
    pub fn add(&mut self, stream: &Stream, pipeline: Pipeline) -> Result<()> {
        self.add_from(stream, None, pipeline)
    }

    /// Like [`Self::add`], for the rows of the input or of a numbered feeder.
    pub fn add_from(
        &mut self,
        stream: &Stream,
        feeder: Option<usize>,
        pipeline: Pipeline,
    ) -> Result<()> {
        for job in Job::of(stream, self.plan.clone(), feeder, pipeline)? {
            job.announce(&mut self.records);
            self.waiting.push_back(job);
        }
        Ok(())
    }

    /// Launches the rows that have been added. With `is_last`, it also makes sure that they all
    /// found room. Returns false if the groups have outgrown the device's memory. Then
    /// [`Self::drain`] must be called, and this again.
    pub fn advance(&mut self, stream: &Stream, is_last: bool) -> Result<bool> {
        // Later pipelines may read the flags, so those must all be set before this returns.
        let must_settle = is_last || self.waiting.iter().any(|job| job.rows.sets_flags());
        loop {
            self.hear_back();
            match self.waiting.pop_front() {
                Some(job) if job.rows.max_len() == 0 => {}
                Some(job) => {
                    if !self.launch(stream, job)? {
                        return self.settle(stream).map(|()| false);
                    }
                }
                None if must_settle && !self.launched.is_empty() => self.settle(stream)?,
                None => return Ok(true),
            }
        }
    }

    /// Takes in the outcomes that are known, and queues again the rows that they did not get to.
    fn hear_back(&mut self) {
        while let Some(counts) = self.launched.front().and_then(|(_, outcome)| outcome.get())
            && let (Some((mut job, _)), Some(table)) = (self.launched.pop_front(), &mut self.table)
        {
            table.groups = table.groups.max(counts.produced.min(table.capacity()));
            self.consumed += job.take_first(counts.consumed).rows.max_len();
            self.waiting.push_back(job);
        }
    }

    fn settle(&mut self, stream: &Stream) -> Result<()> {
        if let Some((_, outcome)) = self.launched.back() {
            outcome.wait(stream)?;
        }
        self.hear_back();
        Ok(())
    }

    /// Launches as much of `job` as there is room for, or makes room. Returns false if there is
    /// none to be had.
    fn launch(&mut self, stream: &Stream, job: Job) -> Result<bool> {
        let mut table = match self.table.take() {
            Some(table) => table,
            None => self.first_table(stream, &job)?,
        };
        let fits = job.fits(&table.layout);
        let needs_repacking = self.records.is_worth_repacking(stream, &table);
        let has_heap_room =
            self.records.heaps.is_empty() || table.reserve_heaps(heap_bytes(&self.records.heaps));
        let gate =
            self.gate(stream, &table, &job).filter(|_| fits && has_heap_room && !needs_repacking);

        let has_room = match gate {
            Some(gate) => self.enqueue(stream, &table, job, gate).map(|()| true)?,
            // Everything else takes a table that no kernel is changing.
            None if !self.launched.is_empty() => {
                self.table = Some(table);
                self.waiting.push_front(job);
                return self.settle(stream).map(|()| true);
            }
            None if !fits => {
                table = self.recode(stream, vec![self.records.groups(&self.plan, &table)])?;
                self.waiting.push_back(job);
                true
            }
            None if needs_repacking || !has_heap_room => {
                self.waiting.push_front(job);
                needs_repacking && self.records.repack(stream, &table).map(|()| true)?
            }
            None => self.grow(stream, &mut table, job)?,
        };
        self.table = Some(table);
        Ok(has_room)
    }

    fn first_table(&self, stream: &Stream, job: &Job) -> Result<GroupTable> {
        let ((keys, forms), words) = (job.keys(), self.records.state_words);
        let coding = match KeyCoding::of(keys, forms, Vec::new()) {
            None => {
                KeyCoding::of(keys, forms, BuildKeys::among(stream, keys, job.rows.rows_ahead())?)
            }
            coding => coding,
        };
        if let Some(coding) = &coding {
            let rows =
                job.rows.rows_ahead() / if job.rows.drops_rows() { FILTERED_SHARE } else { 1 };
            let most =
                rows.saturating_mul(DIRECT_RECORDS_PER_ROW).max(SMALL_DIRECT_BYTES / (8 * words));
            let is_cheap = coding.is_settled() && coding.span() <= most as u128;
            if is_cheap && let Some(table) = GroupTable::direct(stream, coding.clone(), words)? {
                return Ok(table);
            }
        }
        self.hash_table(stream, coding)
    }

    fn hash_table(&self, stream: &Stream, coding: Option<KeyCoding>) -> Result<GroupTable> {
        let layout = coding.map_or(Layout::Slotted(self.records.key_words), |coding| {
            Layout::Packed(coding.widened())
        });
        GroupTable::new(stream, layout, self.records.state_words)
    }

    /// Returns a table for all the keys so far, and queues the `old` groups to be merged into it.
    fn recode(&mut self, stream: &Stream, old: Vec<Pipeline>) -> Result<GroupTable> {
        let merging = self.plan.merging();
        for groups in old.into_iter().filter(|groups| groups.max_len() > 0) {
            self.waiting.extend(Job::of(stream, merging.clone(), None, groups)?);
        }
        let domains = self.records.keys.iter().map(|key| Domain::of_form(&key.data_type, key.form));
        self.hash_table(stream, KeyCoding::new(domains))
    }

    /// Returns how `job` may be launched with the room that the table is known to have. The inner
    /// `None` says that all its rows are sure to fit.
    fn gate(&self, stream: &Stream, table: &GroupTable, job: &Job) -> Option<Option<Gate>> {
        let room = table.capacity() - table.groups;
        let pending: usize = self.launched.iter().map(|(job, _)| job.max_groups()).sum();
        if pending + job.max_groups() <= room {
            return Some(None);
        }
        let slack = Self::slack(stream, job);
        let gate =
            || Some(Gate { blocks: stream.busy_blocks(), max_groups: table.capacity() - slack });
        (slack + slack / 2 <= room).then(gate)
    }

    /// Returns the groups that the tiles in progress may start after a kernel has decided to stop.
    fn slack(stream: &Stream, job: &Job) -> usize {
        job.max_groups().min(stream.busy_blocks() * abi::TILE)
    }

    fn enqueue(
        &mut self,
        stream: &Stream,
        table: &GroupTable,
        mut job: Job,
        gate: Option<Gate>,
    ) -> Result<()> {
        let is_first = self.consumed == 0 && self.launched.is_empty();
        if is_first
            && matches!(table.layout, Layout::Slotted(_))
            && job.rows.max_len() > 8 * FIRST_ROWS
        {
            let first = job.take_first(FIRST_ROWS);
            self.waiting.push_front(std::mem::replace(&mut job, first));
        }
        let outcome = job.launch(stream, table, &mut self.records, gate)?;
        if table.layout.is_hashed() {
            self.launched.push_back((job, outcome));
        }
        Ok(())
    }

    /// Grows the table for `job`. If memory is too short for that, it launches the rows that fit.
    fn grow(&mut self, stream: &Stream, table: &mut GroupTable, mut job: Job) -> Result<bool> {
        let on_course = table.groups.saturating_mul(job.rows.rows_ahead()) / self.consumed.max(1);
        let slack = Self::slack(stream, &job);
        // An input in one batch needs no room for later ones to be launched ahead.
        let least = if job.rows.rows_ahead() <= slack { slack } else { 2 * slack };
        // A wave bounds a part's rows, so too large a guess costs little there.
        let mut more = on_course.min(match self.role {
            Role::Part => self.unseen_groups(table, job.rows.rows_ahead()),
            _ => table.groups * (MAX_GROWTH - 1),
        });
        if self.can_split(stream, table) && on_course >= table.groups {
            let cached = table.groups_within(stream.cache_bytes());
            if table.groups > cached / 2 {
                // The parts that are being filled at once take a half of the cache together.
                let parts =
                    (table.groups + on_course).div_ceil(cached.max(1)) * 2 * stream.parts_at_once();
                self.wanted_parts = Some(parts.min(MAX_PARTS));
                self.waiting.push_front(job);
                return Ok(false);
            }
            more = more.min(cached - table.groups);
        }
        let may_stay = table.grow(stream, more.max(least), heap_bytes(&self.records.heaps))?;

        let room = table.capacity() - table.groups;
        // Report a nearly full table as full, because ever smaller launches would fill the rest slowly.
        let has_room = may_stay && room >= job.max_groups().min(table.capacity() / 8).max(1);
        if has_room && self.gate(stream, table, &job).is_none() {
            let blocks = room / 2 / abi::TILE;
            let gate = (blocks > 0)
                .then(|| Gate { blocks, max_groups: table.capacity() - blocks * abi::TILE });
            let first = job.take_first(if blocks > 0 { job.rows.max_len() } else { room });
            self.enqueue(stream, table, first, gate)?;
        }
        self.waiting.push_front(job);
        Ok(has_room)
    }

    /// Returns the groups that `rows` more would start if keys came at random. As in the birthday problem, the
    /// repeats so far say how many keys there are.
    fn unseen_groups(&self, table: &GroupTable, rows: usize) -> usize {
        let (seen, groups) = (self.consumed.max(1) as f64, table.groups as f64);
        let keys = seen * seen / (2.0 * (seen - groups).max(1.0));
        (keys * -(-(seen + rows as f64) / keys).exp_m1() - groups) as usize
    }

    /// A wave must be far larger than the cache to pay, and the parts would each keep all its strings alive.
    fn can_split(&self, stream: &Stream, table: &GroupTable) -> bool {
        self.role == Role::Whole
            && matches!(table.layout, Layout::Packed(_))
            && stream.memory_pool().batch_bytes() >= 2 * stream.cache_bytes()
            && !self.records.has_string_states()
    }

    /// Returns the results, in no particular order, once [`Self::advance`] has been told of the last
    /// rows. Their memory stays reserved for as long as `self` lives.
    pub fn finish(&self) -> Pipeline {
        self.results(self.groups())
    }

    fn results(&self, mut groups: Pipeline) -> Pipeline {
        if groups.max_len() > 0 {
            let states = groups.columns.split_off(self.plan.keys.len());
            groups.columns.extend(Expr::bind_all(&self.plan.results, &states));
        }
        groups
    }

    /// Returns the groups so far as partial states for [`AggregationPlan::merging`], and starts
    /// again with none.
    pub fn drain(&mut self, stream: &Stream) -> Result<Pipeline> {
        let groups = self.groups();
        (self.table, self.consumed) = (Self::new(stream, self.plan.clone())?.table, 0);
        self.records.keep_only(Vec::new());
        Ok(groups)
    }

    /// Returns the results so far, and starts again with none. As for [`Self::drain`], no launch may be pending.
    fn take_results(&mut self, stream: &Stream) -> Result<Pipeline> {
        let results = self.finish();
        self.drain(stream).map(|_| results)
    }

    /// Returns the groups in a hash table, as far as the host has been told.
    fn known_groups(&self) -> usize {
        self.table.as_ref().map_or(0, |table| table.groups)
    }

    fn groups(&self) -> Pipeline {
        self.table
            .as_ref()
            .map_or_else(Pipeline::nothing, |table| self.records.groups(&self.plan, table))
    }
}
