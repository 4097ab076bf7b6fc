//! Radix-partitioned aggregation, for more groups than the device's cache holds.
//!
//! In one large table nearly every row waits for memory. So once a table of codes is about to outgrow the
//! cache, rows are set aside instead, and split by the hash of their codes a *wave* at a time. Each part has a
//! table of its own, which is in the cache while the part's rows go in. A GPU's grid takes one part after
//! another. A CPU's cores take a part each, and then need no atomics.

use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::coding::KeyCoding;
use super::job::Job;
use super::table::{GroupTable, Layout};
use super::{Aggregation, AggregationPlan, Role};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, RowAt};
use crate::operators::partition::{Unpartitioned, partition};
use crate::pipeline::Pipeline;

/// An [`Aggregation`] that splits its table into parts if it has many groups.
pub struct PartitionedAggregation {
    /// Once there are parts it has no table, but still queues the rows and knows their bounds.
    whole: Aggregation,
    split: Option<Split>,
}

struct Split {
    coding: KeyCoding,
    parts: Vec<Aggregation>,
    wave: Vec<SetAside>,
}

/// The rows of a job whose key is its code.
struct SetAside {
    /// The job, with none of its rows.
    job: Job,
    /// Each of its distinct columns is stored once.
    rows: Unpartitioned,
    /// The place among those of each of the job's columns.
    columns: Vec<usize>,
}

impl PartitionedAggregation {
    /// Returns an aggregation that has seen no rows.
    pub fn new(stream: &Stream, plan: Arc<AggregationPlan>) -> Result<Self> {
        let whole = Aggregation { role: Role::Whole, ..Aggregation::new(stream, plan)? };
        Ok(Self { whole, split: None })
    }

    /// As [`Aggregation::add_from`].
    pub fn add_from(
        &mut self,
        stream: &Stream,
        feeder: Option<usize>,
        rows: Pipeline,
    ) -> Result<()> {
        self.whole.add_from(stream, feeder, rows)
    }

    /// As [`Aggregation::advance`].
    pub fn advance(&mut self, stream: &Stream, is_last: bool) -> Result<bool> {
        loop {
            let Some(split) = &mut self.split else {
                if self.whole.advance(stream, is_last)? {
                    return Ok(true);
                }
                let Some(parts) = self.whole.wanted_parts.take() else { return Ok(false) };
                self.split = Some(Split::of(stream, &mut self.whole, parts)?);
                continue;
            };
            let most = stream.memory_pool().batch_bytes();
            let Some(mut job) = self.whole.waiting.pop_front() else {
                return if is_last { split.fill_parts(stream) } else { Ok(true) };
            };
            // A wave that is nearly full would take the rest in ever smaller pieces.
            let room =
                Some(most.saturating_sub(split.wave_bytes())).filter(|&room| room >= most / 4);
            let rows =
                room.map_or(0, |room| room.div_ceil(job.row_bytes())).min(job.rows.max_len());
            if job.rows.max_len() == 0 {
                continue;
            }
            let coded = (rows > 0).then(|| job.clone().take_first(rows).coded(&split.coding));
            let is_too_wide = matches!(coded, Some(None));
            if let Some(coded) = coded.flatten() {
                job.take_first(rows);
                self.whole.waiting.push_front(job);
                split.set_aside(stream, coded)?;
                continue;
            }
            self.whole.waiting.push_front(job);
            if !split.fill_parts(stream)? {
                return Ok(false);
            } else if is_too_wide {
                // These keys need a wider code, so the groups go back into one table.
                let groups = self.groups();
                self.whole.table = Some(self.whole.recode(stream, groups)?);
                self.split = None;
            }
        }
    }

    fn groups(&self) -> Vec<Pipeline> {
        let Some(split) = &self.split else { return vec![self.whole.groups()] };
        let tables = split.parts.iter().flat_map(|part| &part.table);
        tables.map(|table| self.whole.records.groups(&self.whole.plan, table)).collect()
    }

    /// As [`Aggregation::finish`].
    pub fn finish(&self) -> Vec<Pipeline> {
        self.groups().into_iter().map(|groups| self.whole.results(groups)).collect()
    }

    /// As [`Aggregation::drain`].
    pub fn drain(&mut self, stream: &Stream) -> Result<Vec<Pipeline>> {
        let groups = self.groups();
        match &mut self.split {
            Some(split) => split.clear(stream)?,
            None => drop(self.whole.drain(stream)?),
        }
        Ok(groups)
    }
}

impl Split {
    /// Takes over the groups of `whole`, which has no launch pending.
    fn of(stream: &Stream, whole: &mut Aggregation, parts: usize) -> Result<Self> {
        let table = whole.table.take().expect("it has outgrown one");
        let coding = table.layout.coding().expect("only a table of codes is split").clone();
        let parts = (0..parts).map(|_| {
            Aggregation::new(stream, whole.plan.clone())
                .map(|part| Aggregation { role: Role::Part, ..part })
        });
        let mut split = Self { coding, parts: parts.try_collect()?, wave: Vec::new() };
        split.clear(stream)?;
        let groups = whole.records.coded_groups(&whole.plan, &table);
        split.set_aside(stream, Job::of_codes(whole.plan.merging(), groups)?)?;
        Ok(split)
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        for part in &mut self.parts {
            let layout = Layout::Packed(self.coding.clone());
            let table = GroupTable::new(stream, layout, part.records.state_words)?;
            (part.table, part.consumed) = (Some(table.for_part()), 0);
        }
        Ok(())
    }

    fn wave_bytes(&self) -> usize {
        self.wave.iter().map(|each| each.rows.bytes()).sum()
    }

    fn set_aside(&mut self, stream: &Stream, mut job: Job) -> Result<()> {
        let mut rows = std::mem::replace(&mut job.rows, Pipeline::nothing());
        let all = std::mem::take(&mut rows.columns);
        rows.columns = all.iter().unique_by(|column| column.identity()).cloned().collect();
        let place = |column: &Expr| {
            rows.columns.iter().position(|kept| kept.identity() == column.identity())
        };
        let columns = all.iter().filter_map(place).collect();
        // No round of a spill has this seed, so the rows of one spilled partition still spread over all parts.
        let code = [Expr::column(0, &DataType::UInt64)];
        let part = Expr::hash_partition(&code, u32::MAX.into(), self.parts.len());
        self.wave.push(SetAside {
            job,
            rows: Unpartitioned::collect(stream, rows, &part)?,
            columns,
        });
        Ok(())
    }

    /// Adds the wave to the parts' tables, and waits for that. Returns false if one of them has no more room.
    fn fill_parts(&mut self, stream: &Stream) -> Result<bool> {
        let wave = std::mem::take(&mut self.wave);
        for alike in wave.chunk_by(|a, b| a.job.is_like(&b.job) && a.columns == b.columns) {
            let inputs = alike.iter().map(|each| &each.rows).collect_vec();
            let (batch, ranges) = partition(stream, &inputs, self.parts.len())?;
            if batch.is_empty() {
                continue;
            }
            let stored = batch.at(&Expr::position());
            let columns = alike[0].columns.iter().map(|&place| stored[place].clone()).collect();
            let mut all = alike[0].job.with_rows(Pipeline::new(0..batch.len(), columns))?;
            for (part, range) in self.parts.iter_mut().zip(ranges) {
                let mut job = all.take_first(range.len());
                job.rows = job.rows.followed_by(0);
                part.waiting.push_back(job);
            }
        }
        drop(wave);
        // All parts are launched before the first is waited for, so that a GPU is never idle between them.
        stream.in_parts(&mut self.parts, |part, stream| part.advance(stream, false))?;
        let have_room =
            stream.in_parts(&mut self.parts, |part, stream| part.advance(stream, true))?;
        Ok(!have_room.contains(&false))
    }
}
