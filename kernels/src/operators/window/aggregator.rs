//! Aggregates columns over each row's frame, many columns in one launch. `window.cuh` is the device
//! side, and explains the method.

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::bounds::Bounds;
use super::frame::Layout;
use crate::codegen::AccumulatorKind;
use crate::column::{Column, Repr, Vector, merge_heaps};
use crate::device::abi::{FOR_EACH_TILE, NARROW_REACH, NARROW_TILE, PAIR_MOMENTS_FIELDS, SPAN};
use crate::device::{Buffer, LibraryKernel, List, Source, WithHeaps, fields, library_kernel};
use crate::error::Result;
use crate::expr::Expr;

/// The columns of one launch have about this much in their tables, which then stay in a cache.
const SCRATCH_BYTES: usize = 24 << 20;

const PAIR_MOMENTS_BYTES: usize = 8 * PAIR_MOMENTS_FIELDS;

/// The kernels have a variant for each type of state.
const STATES: [&str; 10] = [
    "typedef Sum<0, u64> State; static constexpr u32 STATE_BYTES = 8;",
    "typedef FloatSum<0> State; static constexpr u32 STATE_BYTES = 8;",
    "typedef Max<0> State; static constexpr u32 STATE_BYTES = 8;",
    "typedef WideSum<0> State; static constexpr u32 STATE_BYTES = 16;",
    "typedef Moments<0> State; static constexpr u32 STATE_BYTES = 24;",
    "typedef WideExtreme<0, i128, false> State; static constexpr u32 STATE_BYTES = 24;",
    "typedef WideExtreme<0, i128, true> State; static constexpr u32 STATE_BYTES = 24;",
    "typedef WideExtreme<0, String, false> State; static constexpr u32 STATE_BYTES = 24;",
    "typedef WideExtreme<0, String, true> State; static constexpr u32 STATE_BYTES = 24;",
    "typedef PairMoments<0> State; static constexpr u32 STATE_BYTES = 48;",
];

/// Returns the index in [`STATES`] of an accumulator's state, and its size in bytes.
fn state_of(kind: AccumulatorKind, repr: Repr) -> (usize, usize) {
    let is_min = usize::from(kind == AccumulatorKind::Min);
    match (kind, repr) {
        (AccumulatorKind::Moments, _) => (4, 24),
        (AccumulatorKind::PairMoments, _) => (9, PAIR_MOMENTS_BYTES),
        (AccumulatorKind::Sum, Repr::Float(_)) => (1, 8),
        (AccumulatorKind::Sum, Repr::Int(16)) => (3, 16),
        (AccumulatorKind::Sum, _) => (0, 8),
        (_, Repr::Int(16)) => (5 + is_min, 24),
        (_, Repr::String) => (7 + is_min, 24),
        _ => (2, 8),
    }
}

fields! {
    struct JobFields {
        column: &'a Column = "AnyColumn",
        is_min: bool = "bool",
        results: &'a Buffer = "void*",
        earlier: Option<WithHeaps<'a>> = "const void*",
        next: Option<&'a Buffer> = "void*",
        scratch: Option<&'a Buffer> = "void*",
    }
}

/// The four kernels take the same fields.
macro_rules! frame_kernels {
    ($($name:ident for $entry:ident $(, is_wide = $is_wide:literal)?;)+) => {$(
        library_kernel! {
            struct $name for $entry in "window.cuh" with STATES $(, is_wide = $is_wide)? {
                rows: usize = "u32",
                starts: &'a Buffer = "const u32*",
                ends: &'a Buffer = "const u32*",
                before: usize = "u32",
                after: usize = "u32",
                /// The rows that continue the partition of the `earlier` states.
                continued: usize = "u32",
                /// The row whose states are the `next` ones.
                last: usize = "u32",
                level: usize = "u32",
                jobs: &'a List<JobFields<'a>> = "Job",
            }
        }
    )+};
}
frame_kernels! {
    // `is_wide` is about registers and not frames. With only 64, a variance spills on sm_70.
    Narrow for aggregate_narrow_frames, is_wide = true;
    // So does a covariance here, on any GPU.
    ScanSpans for scan_spans, is_wide = true;
    BuildLevel for build_level;
    Wide for aggregate_frames;
}

/// Returns the kernels for each type of state, with the most used first.
pub(crate) fn frame_sources() -> impl Iterator<Item = &'static Source> {
    let all = [Narrow::sources(), ScanSpans::sources(), BuildLevel::sources(), Wide::sources()];
    (0..STATES.len()).flat_map(move |variant| all.map(|sources| &sources[variant]))
}

struct Job {
    kind: AccumulatorKind,
    column: Column,
    results: Buffer,
    earlier: Option<Column>,
    next: Option<Buffer>,
}

impl Job {
    fn state(&self) -> (usize, usize) {
        state_of(self.kind, Repr::of(&self.column.data_type))
    }

    fn fields<'a>(&'a self, scratch: Option<&'a Buffer>) -> JobFields<'a> {
        JobFields {
            column: &self.column,
            is_min: self.kind == AccumulatorKind::Min,
            results: &self.results,
            earlier: self
                .earlier
                .as_ref()
                .map(|state| WithHeaps(&state.values.buffer, &state.heaps)),
            next: self.next.as_ref(),
            scratch,
        }
    }
}

/// Reads the fields of each row's `PairMoments`.
fn pair_moments(states: &Buffer) -> Vec<Expr> {
    let field = |index: usize| {
        let column = Column::from_buffer(DataType::Float64, &states.skip(8 * index));
        let values = Vector { stride: Some(PAIR_MOMENTS_BYTES), ..column.values };
        Expr::stored(Column { values, ..column })
    };
    (0..PAIR_MOMENTS_FIELDS).map(field).collect()
}

/// Gathers the aggregates over one set of frames, and computes them all in [`Self::run`].
pub(super) struct FrameAggregator<'a> {
    layout: &'a Layout<'a>,
    bounds: &'a Bounds,
    jobs: Vec<Job>,
}

impl<'a> FrameAggregator<'a> {
    pub fn new(layout: &'a Layout<'a>, bounds: &'a Bounds) -> Self {
        Self { layout, bounds, jobs: Vec::new() }
    }

    /// Adds an aggregate of `column`, and returns the expressions that will read it. `PairMoments` has
    /// one for each field, and any other kind has one, which for `Moments` is the sum of squared
    /// deviations. A minimum or a maximum is arbitrary where a frame has no value.
    ///
    /// Running frames in the first partition continue from the state `earlier`. For those, this also
    /// returns the state to carry on.
    pub fn add(
        &mut self,
        kind: AccumulatorKind,
        column: &Column,
        earlier: Option<Column>,
    ) -> Result<(Vec<Expr>, Option<Column>)> {
        let (&Layout { stream, rows, .. }, repr) = (self.layout, Repr::of(&column.data_type));
        let is_pair = kind == AccumulatorKind::PairMoments;
        let results = stream
            .allocate(rows * if is_pair { PAIR_MOMENTS_BYTES } else { repr.width().max(8) })?;
        let next =
            self.bounds.is_running.then(|| stream.allocate(state_of(kind, repr).1)).transpose()?;
        let mut heaps = column.heaps.clone();
        merge_heaps(&mut heaps, earlier.iter().flat_map(|state| &state.heaps));
        let (so_far, widest) = (
            earlier.as_ref().map_or(0, |state| state.bound),
            self.bounds.measures(self.layout)?.widest,
        );
        let bound = kind.grown_bound(so_far, column.bound, widest).min(repr.loosest());

        // A state that holds a string has it as its first field, so it can be treated as a column
        // of one row.
        let as_column = |buffer| Column {
            bound,
            heaps: heaps.clone(),
            ..Column::from_buffer(column.data_type.clone(), buffer)
        };
        let read =
            if is_pair { pair_moments(&results) } else { vec![kind.read(as_column(&results))] };
        let outcome = (read, next.as_ref().map(as_column));
        self.jobs.push(Job { kind, column: column.clone(), results, earlier, next });
        Ok(outcome)
    }

    /// Computes the aggregates. The states that are carried on are those of row `last`.
    pub fn run(mut self, last: usize) -> Result<()> {
        self.jobs.sort_by_key(Job::state);
        self.jobs
            .chunk_by(|a, b| a.state() == b.state())
            .try_for_each(|jobs| self.run_alike(jobs, last))
    }

    fn run_alike(&self, jobs: &[Job], last: usize) -> Result<()> {
        let (&Layout { stream, rows, .. }, (variant, state_bytes)) = (self.layout, jobs[0].state());
        let measures = self.bounds.measures(self.layout)?;
        let (starts, ends) = (&self.bounds.starts.values.buffer, &self.bounds.ends.values.buffer);
        let (before, after) = (measures.before, measures.after);
        let continued = if jobs.iter().any(|job| job.earlier.is_some()) {
            self.layout.continued_rows()?
        } else {
            0
        };
        macro_rules! launch {
            ($kernel:ident, $jobs:expr, $level:expr, $tiles:expr) => {
                $kernel {
                    rows,
                    starts,
                    ends,
                    before,
                    after,
                    continued,
                    last,
                    level: $level,
                    jobs: &$jobs,
                }
                .launch_variant(stream, variant, $tiles)
            };
        }
        if before + after <= NARROW_REACH {
            let list = List::new(stream, jobs.iter().map(|job| job.fields(None)))?;
            return launch!(Narrow, list, 0, jobs.len() * rows.div_ceil(NARROW_TILE));
        }

        let (spans, top_level) =
            (rows.div_ceil(SPAN), (measures.widest / SPAN).next_power_of_two().ilog2() as usize);
        let bytes = spans * (2 * SPAN + 2 * top_level + 1) * state_bytes;
        let at_once =
            (SCRATCH_BYTES.min(stream.memory_pool().batch_bytes()) / bytes).clamp(1, jobs.len());
        let scratch: Vec<Buffer> = (0..at_once).map(|_| stream.allocate(bytes)).try_collect()?;
        for jobs in jobs.chunks(at_once) {
            let list = List::new(
                stream,
                jobs.iter().zip(&scratch).map(|(job, scratch)| job.fields(Some(scratch))),
            )?;
            let tiles = |items: usize| jobs.len() * items.div_ceil(FOR_EACH_TILE);
            launch!(ScanSpans, list, 0, tiles(rows))?;
            (1..=top_level).try_for_each(|level| launch!(BuildLevel, list, level, tiles(spans)))?;
            launch!(Wide, list, top_level, tiles(rows))?;
        }
        Ok(())
    }
}
