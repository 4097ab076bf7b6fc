//! Hash join.
//!
//! The left side is buffered and built into a table that maps each key to one row that has it, the
//! key's *leader*. The table is direct-addressed for one dense integer key, and otherwise uses open
//! addressing with linear probing. The right side then streams through in one of two ways:
//!
//! ```text
//!  unique keys:    probe rows ─▶ look up the leader ─▶ the same pipeline goes on
//!
//!  repeated keys:  probe rows ─▶ count matches ─▶ prefix sum ─▶ expand a range of pairs
//!                                                               └▶ a new pipeline
//! ```
//!
//! If no build key repeats, or the join only asks whether a key is present, a probe is one more
//! step of the probe side's kernel. Otherwise the probe rows are collected with their numbers of
//! matches, and the pairs become a new source, a bounded range at a time.
//!
//! A *partner* is the build row that a probe row is paired with. Joins that return build rows set a
//! flag for each partner, and emit those rows in [`Join::finish`]. `band` handles inequalities, and
//! `runtime_filter` lets the probe side drop rows early. The device side is `join.cuh`, `key.cuh`
//! and `pairs.cuh`.

mod band;
mod members;
mod plan;
mod runtime_filter;

use std::iter;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::key_table::{self, BuiltTable, KeyRange, row_numbers};
use super::pairs::Pairs;
use crate::column::{Batch, Column};
use crate::device::{Buffer, DeviceReservation, Stream};
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op, RowAt};
use crate::pipeline::{BufferedBatches, Pipeline};
use members::Members;
pub(crate) use members::{ListMembers, RankMembers};
pub use plan::{Band, BandEnd, JoinKind, JoinPlan, Nulls};
pub(crate) use runtime_filter::SetBits;
pub use runtime_filter::{RuntimeFilter, USUAL_GAPS};

/// The indices of the flags in `seen`, which record whether the list of a `NOT IN` had a value or a
/// null.
const SAW_VALUE: usize = 0;
const SAW_NULL: usize = 1;

/// A join whose build side is complete.
pub struct Join {
    plan: Arc<JoinPlan>,
    build: Batch,
    probe_keys: Vec<Expr>,
    built: BuiltTable,
    /// Present if probes must be expanded into pairs.
    members: Option<Members>,
    /// A byte per partner, set when it has a match.
    matched: Buffer,
    seen: Buffer,
    reservation: DeviceReservation,
}

/// A probe batch whose pairs are being made.
struct Expansion {
    probe: Batch,
    pairs: Pairs,
    /// A byte per probe row, set when one of its pairs meets the condition.
    matched: Buffer,
}

/// Tells an aggregate above the join that it may group by these rows, and which column is `unique` but for nulls.
fn mark_build_side(rows: &mut Batch, unique: Option<usize>) {
    let unique = unique.map(|column| rows.leaves().take(column).map(<[_]>::len).sum::<usize>());
    *rows = rows.slice(0..rows.rows);
    for (index, column) in rows.columns.iter_mut().enumerate() {
        column.is_build_side = true;
        // A group gives a float's zero no sign.
        column.is_dictionary =
            unique == Some(index) && column.validity.is_none() && !column.data_type.is_floating();
    }
}

impl Join {
    /// Estimates the peak memory of [`Self::build`].
    pub fn bytes_to_build(plan: &JoinPlan, left: &BufferedBatches) -> usize {
        const TABLE_BYTES_PER_ROW: usize = 32;
        const SORT_BYTES_PER_ROW: usize = 48;
        left.bytes_to_concat(
            TABLE_BYTES_PER_ROW + plan.band.as_ref().map_or(0, |_| SORT_BYTES_PER_ROW),
        )
    }

    /// Builds the table from all the left side's rows, and resizes `reservation` to what the join
    /// then holds.
    pub fn build(
        stream: &Stream,
        plan: Arc<JoinPlan>,
        left: BufferedBatches,
        mut reservation: DeviceReservation,
    ) -> Result<Self> {
        let (input_bytes, needed) = (left.bytes(), Self::bytes_to_build(&plan, &left));
        let source_rows = left.source_rows();
        let mut build = left.concat(stream, &plan.left_types)?;
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = match plan.keys.as_slice() {
            [] => (vec![Expr::index(0)], vec![Expr::index(0)]),
            keys => keys.iter().cloned().unzip(),
        };
        let keys = Pipeline::from(&build).project(&build_keys).collect(stream)?;
        let has_room = |slots: usize| reservation.try_resize(needed + slots);
        let built = key_table::build(
            stream,
            keys,
            source_rows,
            plan.nulls == Nulls::MatchEachOther,
            has_room,
        )?;
        let expands = built.has_repeats && (plan.kind.gives_pairs() || plan.condition.is_some());
        let table = built.table.slots.buffer.footprint() + built.leaders.footprint();
        reservation
            .resize(input_bytes + table + if expands { input_bytes + 12 * build.rows } else { 0 });
        let mut members =
            expands.then(|| Members::list(stream, &plan, &build, &built.leaders)).transpose()?;
        match &mut members {
            Some(members) => mark_build_side(&mut members.listed, None),
            None => {
                let only_key = plan.keys.iter().exactly_one().ok().filter(|_| !built.has_repeats);
                mark_build_side(&mut build, only_key.and_then(|(key, _)| key.as_input()));
            }
        }
        Ok(Self {
            reservation,
            members,
            matched: stream.zeroed(if plan.kind.marks_build_rows() { build.rows } else { 0 })?,
            seen: stream.zeroed(if plan.nulls == Nulls::MatchAnything { 2 } else { 0 })?,
            plan,
            build,
            probe_keys,
            built,
        })
    }

    /// Returns, for each key, the range outside which a probe row has no match, where that is
    /// known.
    pub fn key_ranges(&self) -> &[Option<KeyRange>] {
        &self.built.ranges[..self.plan.keys.len()]
    }

    /// Returns the values of each key, if there are so few that a scan could prune by them, and they
    /// say more than their ranges do.
    pub fn few_keys(&self, stream: &Stream) -> Result<Option<Vec<ArrayRef>>> {
        const MAX_ROWS: usize = 256;
        const MIN_GAP: u128 = 16;
        let rows = self.build.rows;
        let is_scattered = |range: &Option<KeyRange>| {
            range.is_some()
                && key_table::span_of(range).is_none_or(|(_, span)| span > MIN_GAP * rows as u128)
        };
        let is_useful =
            (2..=MAX_ROWS).contains(&rows) && self.key_ranges().iter().any(is_scattered);
        let keys = || Batch { rows, columns: self.built.table.keys.clone() }.to_arrays(stream);
        is_useful.then(keys).transpose()
    }

    /// Builds filters that may be applied to probe rows anywhere before the join. `share` is the
    /// fraction of its table's rows that the build side has.
    pub fn runtime_filters(&mut self, stream: &Stream, share: f64) -> Result<Vec<RuntimeFilter>> {
        if self.plan.nulls != Nulls::MatchNothing
            || self.plan.kind.keeps_unmatched_probe_rows()
            || self.build.is_empty()
        {
            return Ok(Vec::new());
        }
        let (columns, ranges) = (&self.built.table.keys, &self.built.ranges);
        let keys = runtime_filter::Keys { columns, ranges, rows: self.build.rows, share };
        let runtime_filters = (0..self.plan.keys.len())
            .map(|key| keys.runtime_filter(stream, key, |bytes| self.reservation.try_grow(bytes)));
        runtime_filters.flatten_ok().try_collect()
    }

    /// Returns false if the output is empty whatever the probe side holds.
    pub fn needs_probe_side(&self) -> bool {
        !self.build.is_empty() || self.plan.kind.keeps_unmatched_probe_rows()
    }

    /// Returns whether probe rows are collected and expanded into pairs.
    pub fn expands(&self) -> bool {
        self.members.is_some()
    }

    /// Returns whether [`Self::probe`] only adds to the pipeline, and so never uses the device.
    pub fn probes_lazily(&self) -> bool {
        let kind = self.plan.kind;
        self.members.is_none() && (kind.gives_pairs() || !kind.marks_build_rows())
    }

    /// Probes the table with a pipeline's rows. Each step of the iterator does bounded work. It may
    /// return a pipeline of length zero, which must be skipped.
    pub fn probe(
        self: &Arc<Self>,
        stream: &Arc<Stream>,
        mut pipeline: Pipeline,
        batch_rows: usize,
    ) -> Result<Box<dyn Iterator<Item = Result<Pipeline>> + Send>> {
        let keys = Expr::bind_all(&self.probe_keys, &pipeline.columns);
        if self.plan.nulls == Nulls::MatchAnything {
            pipeline.set_flag(
                &self.seen,
                Expr::index(SAW_NULL).when(keys[0].clone().is_null(), Expr::index(SAW_VALUE)),
            );
        }
        let leader = Expr::new(Op::Lookup(self.built.table.clone()), keys, DataType::UInt32);
        let Some(members) = &self.members else {
            let partner = self.if_condition_holds(leader, &pipeline.columns);
            return Ok(Box::new(iter::once(self.output(stream, pipeline, partner))));
        };

        // If only the number or the existence of matches is needed, no pairs are made.
        let kind = self.plan.kind;
        if self.condition().is_none()
            && (self.plan.only_counts || !(kind.gives_pairs() || kind.marks_build_rows()))
        {
            let [first, end] = members.range_of(&self.plan, &leader, &pipeline.columns);
            if self.plan.only_counts {
                pipeline = self.counted(pipeline, end.minus(first));
            } else {
                self.apply_verdict(&mut pipeline, first.is(Comparison::Less, end));
            }
            return Ok(Box::new(iter::once(Ok(pipeline))));
        }

        let expansion = Arc::new(self.count_pairs(stream, members, pipeline, leader)?);
        let pairs = expansion.pairs.count;
        let verdicts = self.probe_verdicts(&expansion);
        let (join, stream) = (self.clone(), stream.clone());
        let expand = move |start: usize| {
            join.expand(&stream, &expansion, start..pairs.min(start + batch_rows))
        };
        Ok(Box::new((0..pairs).step_by(batch_rows).map(expand).chain(verdicts.map(Ok))))
    }

    /// Returns the build rows, in the order that partners index. Without `members`, a leader stands
    /// for all rows with its key.
    fn partners(&self) -> &Batch {
        self.members.as_ref().map_or(&self.build, |members| &members.listed)
    }

    /// Returns the condition that candidates must still be tested for.
    fn condition(&self) -> Option<&Expr> {
        self.members
            .as_ref()
            .map_or(self.plan.condition.as_ref(), |members| members.condition(&self.plan))
    }

    /// Returns the output of a join that only counts. `matches` is each row's count, as a `UInt32`.
    fn counted(&self, mut pipeline: Pipeline, matches: Expr) -> Pipeline {
        let matches = pipeline.carry(matches, false);
        if !self.plan.kind.keeps_unmatched_probe_rows() {
            pipeline.push_filter(matches.clone().is(Comparison::Greater, Expr::index(0)));
        }
        pipeline.columns.splice(0..0, self.plan.left_types.iter().map(Expr::null));
        pipeline.columns.push(matches.converted(DataType::Int64));
        pipeline
    }

    /// Returns `candidate`, a build row or null, where the join's condition holds for it, and null
    /// elsewhere.
    fn if_condition_holds(&self, candidate: Expr, probe_columns: &[Expr]) -> Expr {
        let Some(condition) = self.condition() else {
            return candidate;
        };
        let condition =
            condition.bind(&[self.partners().at(&candidate).as_slice(), probe_columns].concat());
        candidate.clone().only_when((!candidate.is_null()).and(condition))
    }

    /// Returns the output for probe rows that each have one match, `partner`, or none where that is
    /// null.
    fn output(&self, stream: &Stream, mut pipeline: Pipeline, partner: Expr) -> Result<Pipeline> {
        let kind = self.plan.kind;
        if self.plan.only_counts {
            return Ok(self.counted(pipeline, (!partner.is_null()).converted(DataType::UInt32)));
        }
        if kind.marks_build_rows() {
            pipeline.set_flag(&self.matched, partner.clone());
        }
        if kind.gives_pairs() {
            let pads = kind.keeps_unmatched_probe_rows();
            if !pads {
                pipeline.push_filter(!partner.clone().is_null());
            }
            let build_columns = self.partners().at(&pipeline.carry(partner, pads));
            pipeline.columns.splice(0..0, build_columns);
        } else if kind.marks_build_rows() {
            return pipeline.run(stream).map(|()| Pipeline::nothing());
        } else {
            self.apply_verdict(&mut pipeline, !partner.is_null());
        }
        Ok(pipeline)
    }

    /// Keeps the rows that have a match for a semi join, appends `has_match` for a mark join, and
    /// otherwise keeps the rows that have none.
    fn apply_verdict(&self, pipeline: &mut Pipeline, has_match: Expr) {
        match self.plan.kind {
            JoinKind::LeftSemi | JoinKind::RightSemi => pipeline.push_filter(has_match),
            JoinKind::LeftMark | JoinKind::RightMark => pipeline.columns.push(has_match),
            _ => pipeline.push_filter(!has_match),
        }
    }

    fn count_pairs(
        &self,
        stream: &Stream,
        members: &Members,
        mut pipeline: Pipeline,
        leader: Expr,
    ) -> Result<Expansion> {
        let kind = self.plan.kind;
        if !kind.keeps_unmatched_probe_rows() {
            pipeline.push_filter(!leader.clone().is_null());
        }
        let leader = pipeline.carry(leader, kind.keeps_unmatched_probe_rows());
        let [first, end] = members.range_of(&self.plan, &leader, &pipeline.columns);
        // A row that may need null padding gets one extra pair, after its others.
        let (mut size, one) = (end.clone().minus(first.clone()), Expr::index(1));
        if kind.gives_pairs() && kind.keeps_unmatched_probe_rows() {
            size = match self.condition() {
                Some(_) => size.plus(one),
                None => size.greatest(one),
            };
        }
        pipeline.columns.extend([first, end, size].map(|count| count.converted(DataType::UInt32)));
        let mut probe = pipeline.collect(stream)?;
        let extra = probe.columns.split_off(probe.columns.len() - 3);
        Ok(Expansion {
            pairs: Pairs::number(
                stream,
                probe.rows,
                [0, 1, 2].map(|index| extra[index].values.buffer.clone()),
            )?,
            matched: stream.zeroed(probe.rows)?,
            probe,
        })
    }

    fn expand(
        &self,
        stream: &Stream,
        expansion: &Expansion,
        range: Range<usize>,
    ) -> Result<Pipeline> {
        let kind = self.plan.kind;
        let (probe_of, build_of) = expansion.pairs.expand(stream, range.clone())?;
        let probe_row = Expr::stored(Column::from_buffer(DataType::UInt32, &probe_of));
        let candidate = row_numbers(&build_of, &Expr::position());
        let mut pipeline = Pipeline::new(0..range.len(), expansion.probe.at(&probe_row));
        let partner = self.if_condition_holds(candidate.clone(), &pipeline.columns);

        let judges_probe_rows = kind.keeps_unmatched_probe_rows() || kind == JoinKind::RightSemi;
        if judges_probe_rows && self.condition().is_some() {
            let mut marking = pipeline.clone();
            marking.set_flag(
                &expansion.matched,
                probe_row.clone().only_when(!partner.clone().is_null()),
            );
            marking.run(stream)?;
            if !kind.gives_pairs() {
                return Ok(Pipeline::nothing());
            }
            let padding = candidate.is_null().and(!Expr::is_set(&expansion.matched, &probe_row));
            pipeline.push_filter((!partner.clone().is_null()).or(padding));
        }
        self.output(stream, pipeline, partner)
    }

    /// Returns the probe rows of a right semi, anti or mark join, once all their pairs have been
    /// tested.
    fn probe_verdicts(&self, expansion: &Expansion) -> Option<Pipeline> {
        if self.plan.kind.gives_pairs() || self.plan.kind.marks_build_rows() {
            return None;
        }
        let mut pipeline = Pipeline::from(&expansion.probe);
        self.apply_verdict(&mut pipeline, Expr::is_set(&expansion.matched, &Expr::position()));
        Some(pipeline)
    }

    /// Returns the build rows that the join emits at its end. Every probe pipeline must have been
    /// consumed first.
    pub fn finish(&self, batch_rows: usize) -> Vec<Pipeline> {
        if !self.plan.kind.marks_build_rows() {
            return Vec::new();
        }
        let position = Expr::position();
        let partner_of =
            self.members.as_ref().map_or(&self.built.leaders, |members| &members.places);
        let mut has_match = Expr::is_set(&self.matched, &row_numbers(partner_of, &position));
        if self.plan.nulls == Nulls::MatchAnything {
            let saw = |flag: usize| Expr::is_set(&self.seen, &Expr::index(flag));
            let key_is_null = Expr::stored(self.built.table.keys[0].clone()).is_null();
            has_match = has_match.or(saw(SAW_NULL)).or(key_is_null.and(saw(SAW_VALUE)));
        }
        let mut pipelines =
            Pipeline::new(0..self.build.rows, self.build.at(&position)).split(batch_rows);
        for pipeline in &mut pipelines {
            self.apply_verdict(pipeline, has_match.clone());
            if self.plan.kind.gives_pairs() {
                pipeline.columns.extend(self.plan.right_types.iter().map(Expr::null));
            }
        }
        pipelines
    }
}
