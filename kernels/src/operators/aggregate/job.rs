//! One pipeline on its way into a table, and the kernels that add its rows.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;

use super::AggregationPlan;
use super::coding::KeyCoding;
use super::records::Records;
use super::table::{GroupTable, Layout};
use crate::codegen::{AccumulatorKind, AggregateFields, Form, Grouping, Sink, State};
use crate::column::{Repr, merge_heaps};
use crate::device::{Buffer, Stream, abi};
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::{Outcome, Pipeline};

/// More registers of states would spill, so a wider aggregate takes several kernels. A count takes
/// one, and most other states two.
const REGISTERS_PER_KERNEL: usize = 22;

#[derive(Clone)]
pub(super) struct Job {
    /// Its columns are the keys, and then the arguments of each accumulator that takes these rows.
    pub rows: Pipeline,
    plan: Arc<AggregationPlan>,
    /// Where the rows come from, if that is not the input.
    feeder: Option<usize>,
    forms: Arc<[Form]>,
    /// Whether it has one code in place of the keys.
    is_coded: bool,
}

/// When a launch stops short.
#[derive(Clone, Copy)]
pub(super) struct Gate {
    pub blocks: usize,
    pub max_groups: usize,
}

impl Job {
    /// Returns one job for the rows, or several if they must first be collected in parts.
    pub fn of(
        stream: &Stream,
        plan: Arc<AggregationPlan>,
        feeder: Option<usize>,
        mut rows: Pipeline,
    ) -> Result<Vec<Self>> {
        if let Some(condition) = feeder.and_then(|feeder| plan.feeders[feeder].condition.as_ref()) {
            rows = rows.filter(condition);
        }
        let keys = feeder.map_or(&plan.keys, |feeder| &plan.feeders[feeder].keys);
        let own = plan.accumulators.iter().filter(|accumulator| accumulator.feeder == feeder);
        let arguments = own.flat_map(|accumulator| &accumulator.arguments);
        let (mut rows, mut jobs) = (
            rows.project(&keys.iter().chain(arguments).cloned().collect_vec()).by_entry(stream)?,
            Vec::new(),
        );
        while rows.max_len() > 0 {
            // Only the first of a job's kernels leaves room in the table for new groups.
            let rows = match rows.can_fuse() && !rows.may_give_up(stream) {
                true => rows.take_first(rows.max_len()),
                false => Pipeline::from(&rows.collect_some(stream)?).followed_by(rows.rows_ahead()),
            };
            jobs.push(Self {
                forms: Pipeline::forms_of(&rows.columns)?.into(),
                rows,
                plan: plan.clone(),
                feeder,
                is_coded: false,
            });
        }
        Ok(jobs)
    }

    /// Returns a job for rows that have a code, and then the arguments of all the plan's accumulators.
    pub fn of_codes(plan: Arc<AggregationPlan>, rows: Pipeline) -> Result<Self> {
        let forms = Pipeline::forms_of(&rows.columns)?.into();
        Ok(Self { rows, plan, feeder: None, forms, is_coded: true })
    }

    /// Returns it with its keys replaced by their code, or `None` if they may not fit that.
    pub fn coded(mut self, coding: &KeyCoding) -> Option<Self> {
        let (code, count) = (self.code(coding)?, self.key_count());
        let form = Form { repr: Repr::UInt(8), bound: u64::MAX.into(), is_nullable: false };
        self.rows.columns.splice(..count, [code]);
        let forms = [form].into_iter().chain(self.forms[count..].iter().copied()).collect();
        Some(Self { forms, is_coded: true, ..self })
    }

    fn code(&self, coding: &KeyCoding) -> Option<Expr> {
        let (keys, forms) = self.keys();
        if self.is_coded { Some(keys[0].clone()) } else { coding.encode(keys, forms) }
    }

    /// Returns a job for other rows that have the same columns.
    pub fn with_rows(&self, rows: Pipeline) -> Result<Self> {
        Ok(Self { forms: Pipeline::forms_of(&rows.columns)?.into(), rows, ..self.clone() })
    }

    /// Returns whether the columns of both mean the same.
    pub fn is_like(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan) && self.feeder == other.feeder
    }

    /// Returns at least the bytes that a row takes once it is coded and stored with its part.
    pub fn row_bytes(&self) -> usize {
        9 + self.forms[self.key_count()..].iter().map(|form| form.repr.width() + 1).sum::<usize>()
    }

    fn key_count(&self) -> usize {
        if self.is_coded { 1 } else { self.plan.keys.len() }
    }

    /// Splits off the first `count` source rows.
    pub fn take_first(&mut self, count: usize) -> Self {
        Self {
            rows: self.rows.take_first(count),
            plan: self.plan.clone(),
            feeder: self.feeder,
            forms: self.forms.clone(),
            is_coded: self.is_coded,
        }
    }

    pub fn keys(&self) -> (&[Expr], &[Form]) {
        (&self.rows.columns[..self.key_count()], &self.forms[..self.key_count()])
    }

    /// Returns the number of each of its accumulators, and the range of its columns that this takes.
    fn arguments(&self) -> impl Iterator<Item = (usize, Range<usize>)> {
        let all = self.plan.accumulators.iter().enumerate();
        let own = all.filter(|(_, accumulator)| accumulator.feeder == self.feeder);
        own.scan(self.key_count(), |next, (index, accumulator)| {
            *next += accumulator.arguments.len();
            Some((index, *next - accumulator.arguments.len()..*next))
        })
    }

    pub fn announce(&self, records: &mut Records) {
        let arguments = self.arguments().map(|(index, columns)| (index, &self.forms[columns]));
        records.expect(self.rows.max_len(), self.keys().1, arguments);
    }

    /// Returns the most groups that it can start.
    pub fn max_groups(&self) -> usize {
        let distinct = self.keys().0.iter().map(Expr::max_distinct).fold(1, usize::saturating_mul);
        distinct.min(self.rows.max_len())
    }

    /// Returns whether its keys can go into a table of this layout.
    pub fn fits(&self, layout: &Layout) -> bool {
        layout.coding().is_none_or(|coding| self.code(coding).is_some())
    }

    /// Queues its kernels, and returns the outcome of the first, which the others follow.
    pub fn launch(
        &self,
        stream: &Stream,
        table: &GroupTable,
        records: &mut Records,
        gate: Option<Gate>,
    ) -> Result<Outcome> {
        // A batch without nulls has none to count.
        let changes = |(index, columns): &(usize, Range<usize>)| {
            self.plan.accumulators[*index].kind != AccumulatorKind::CountNulls
                || self.forms[columns.start].is_nullable
        };
        let mut changed = self.arguments().filter(changes).peekable();
        let mut next_kernel = || {
            let mut registers = 0;
            let fits = |(index, columns): &(usize, Range<usize>)| {
                let is_first = registers == 0;
                registers += match self.plan.accumulators[*index].kind {
                    AccumulatorKind::CountRows | AccumulatorKind::CountNulls => 1,
                    _ => 2 * columns.len(),
                };
                is_first || registers <= REGISTERS_PER_KERNEL
            };
            changed.peeking_take_while(fits).collect_vec()
        };
        let (outcome, leader) =
            self.launch_one(stream, table, records, &next_kernel(), gate, None)?;
        let follower = Self { rows: self.rows.without_effects(), ..self.clone() };
        while let accumulators = next_kernel()
            && !accumulators.is_empty()
        {
            follower.launch_one(stream, table, records, &accumulators, None, leader.as_ref())?;
        }
        Ok(outcome)
    }

    fn launch_one(
        &self,
        stream: &Stream,
        table: &GroupTable,
        records: &mut Records,
        accumulators: &[(usize, Range<usize>)],
        gate: Option<Gate>,
        leader: Option<&Buffer>,
    ) -> Result<(Outcome, Option<Buffer>)> {
        let (columns, (keys, _)) = (&self.rows.columns, self.keys());
        let first_word =
            accumulators.first().map_or(0, |(index, _)| records.states[*index][0].word);
        let described = self.rows.describe(|describer| {
            let grouping = match table.layout.coding() {
                Some(coding) => Grouping::Code {
                    code: describer.node(&self.code(coding).expect("it was checked to fit"))?,
                    are_few: !table.layout.is_hashed() && table.records() <= abi::FEW_GROUPS,
                },
                None if keys.is_empty() => Grouping::None,
                None => Grouping::Keys(describer.nodes(keys)?),
            };
            let states = accumulators.iter().map(|(index, arguments)| {
                let (kind, word) = (
                    self.plan.accumulators[*index].kind,
                    records.states[*index][0].word - first_word,
                );
                describer.nodes(&columns[arguments.clone()]).map(|arguments| State {
                    kind,
                    word,
                    arguments,
                })
            });
            Ok(Sink::Aggregate(grouping, states.try_collect()?))
        })?;

        let mut launch = described.bind(stream, described.tier(stream), 0)?;
        let stored_keys = keys.iter().filter(|_| table.layout.coding().is_none());
        let kept = accumulators.iter().filter(|(index, _)| {
            self.plan.accumulators[*index].kind != AccumulatorKind::CountNulls
        });
        let stored = stored_keys.chain(kept.flat_map(|(_, arguments)| &columns[arguments.clone()]));
        merge_heaps(
            &mut records.heaps,
            &stored.flat_map(|value| launch.heaps_of(value)).collect_vec(),
        );
        launch.holds(&records.heaps);
        let max_groups = gate.map_or(u64::MAX, |gate| gate.max_groups as u64);
        let mut blocks = gate.map_or(usize::MAX, |gate| gate.blocks);
        let fewest =
            blocks.min(stream.busy_blocks().max(launch.tiles().div_ceil(abi::MAX_BLOCK_TILES)));
        let spare_bytes = table.spare_bytes(stream, self.rows.max_len() / fewest, fewest);
        let spare = (spare_bytes > 0).then(|| stream.allocate(fewest * spare_bytes)).transpose()?;
        if spare.is_some() {
            blocks = fewest;
        }
        let (spare, fields) = (spare.as_ref(), table.fields(first_word));
        launch.add(&AggregateFields { max_groups, leader, spare, spare_bytes, ..fields });

        table.note_old_groups(stream)?;
        let status = launch.status.clone();
        Ok((launch.enqueue_on(stream, blocks)?, status))
    }
}
