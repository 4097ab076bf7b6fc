//! Window functions, over rows that arrive sorted by partition and order.
//!
//! For each batch, prefix sums number the partitions and the peer groups. A frame's edges are
//! arithmetic on those numbers, or a binary search for `RANGE`. Ranking functions, `lag` and
//! `nth_value` are then plain expressions, and aggregates query a sparse table, or for `median` a
//! wavelet matrix. So a row's cost does not grow with its frame.
//!
//! A [`Windower`] emits the rows whose frames end inside the input so far, and retains only what
//! the other rows' frames reach back to:
//!
//! ```text
//!  buffered rows:  0 ─────── needed ─────── complete ─────── end
//!                  ├────────── emitted ────────┤ frames still open
//!                  ├─ dropped ─┼──── retained for the next batch ──┤
//! ```
//!
//! So bounded frames need bounded memory. A frame from `UNBOUNDED PRECEDING` does too, because
//! `carry` keeps its state in place of its rows. For a frame to `UNBOUNDED FOLLOWING` whose
//! partition does not fit, `passes` reverses the rows so that it becomes such a running frame. Neither
//! works for a *holistic* function such as `median`, which has no small state and retains the rows.

mod aggregator;
mod bounds;
mod carry;
mod concatenation;
mod frame;
mod functions;
mod marks;
mod median;
mod passes;
mod plan;

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::column::{Batch, scalar_bits};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Comparison, Expr, RowAt};
use crate::pipeline::{BufferedBatches, Pipeline, min_max};
pub(crate) use aggregator::frame_sources;
use bounds::Bounds;
pub(crate) use bounds::MeasureFrames;
use carry::{CarriedState, Carry};
use frame::Layout;
use functions::Evaluator;
pub(crate) use marks::ListMarked;
pub use passes::Passes;
pub use plan::{Edge, Frame, WindowFunction, WindowPlan};

/// The estimated working memory per row: a fixed part for the keys and one aggregate, and a part
/// for each frame and each call.
const ROW_BYTES: usize = 80;
const ITEM_BYTES: usize = 16;

/// A window in progress.
pub struct Windower {
    plan: Arc<WindowPlan>,
    batch_rows: usize,
    buffered: BufferedBatches,
    /// How many of the buffered rows have been emitted, and then how many were retained from the
    /// last step.
    done: usize,
    retained: usize,
    carried: CarriedState,
}

impl Windower {
    /// Returns a windower that has seen no rows.
    pub fn new(plan: Arc<WindowPlan>, batch_rows: usize) -> Self {
        let (buffered, carried) = Default::default();
        Self { plan, batch_rows, buffered, done: 0, retained: 0, carried }
    }

    /// Adds the next rows, and returns any earlier rows whose frames are now complete.
    pub fn push(&mut self, stream: &Stream, pipeline: &Pipeline) -> Result<Vec<Pipeline>> {
        // Wait for as many new rows as retained ones. That keeps the total work linear, however
        // many are retained.
        let fresh = self.buffered.rows() - self.retained;
        let ready = fresh >= self.retained.max(self.batch_rows / 2).max(1);
        let complete = if ready { self.advance(stream, false)? } else { Vec::new() };
        self.buffered.append(stream, pipeline)?;
        Ok(complete)
    }

    /// Returns the memory that its next step needs if it retains more than a batch, and else zero.
    pub fn bytes_to_advance(&self) -> usize {
        let per_row = ROW_BYTES + ITEM_BYTES * (self.plan.frames.len() + self.plan.calls.len());
        if self.retained > self.batch_rows { self.buffered.bytes_to_concat(per_row) } else { 0 }
    }

    /// Returns the buffered input. If the plan has [`Passes`], none of it has been emitted, and it
    /// starts a partition.
    pub fn into_pipelines(self) -> Vec<Pipeline> {
        self.buffered.into_pipelines()
    }

    /// Ends the input, and returns the remaining rows.
    pub fn finish(&mut self, stream: &Stream) -> Result<Vec<Pipeline>> {
        self.advance(stream, true)
    }

    fn advance(&mut self, stream: &Stream, is_last: bool) -> Result<Vec<Pipeline>> {
        let plan = self.plan.clone();
        let batch = take(&mut self.buffered).concat(stream, &plan.types)?;
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let layout = Layout::new(stream, &plan, &batch, self.done)?;
        let frames: Vec<Bounds> =
            plan.frames.iter().map(|frame| Bounds::new(&layout, frame)).try_collect()?;
        let (complete, needed) =
            if is_last { (batch.rows, batch.rows) } else { cut(&layout, &frames)? };

        let mut output = Vec::new();
        if complete > self.done {
            let carry = Carry::new(&layout, take(&mut self.carried), complete - 1);
            let mut evaluator = Evaluator::new(&layout, &frames, carry);
            output =
                Pipeline::new(self.done..complete, columns(stream, &plan, &batch, &mut evaluator)?)
                    .split(self.batch_rows);
            let carry = evaluator.finish()?;
            if needed < complete {
                self.carried = carry.finish()?;
            }
        }
        let rest = if needed > 0 { batch.compact(stream, needed..batch.rows)? } else { batch };
        (self.done, self.retained) = (complete - needed, rest.rows);
        self.buffered.push(rest);
        Ok(output)
    }
}

/// Returns the first row that is not yet emitted and whose frame may continue into later input, and
/// the first row that it or any later row needs.
fn cut(layout: &Layout, frames: &[Bounds]) -> Result<(usize, usize)> {
    let (row, rows) = (Expr::position(), Expr::index(layout.rows));
    let first = |value: Expr, from: usize| {
        let value =
            value.when(row.clone().is(Comparison::GreaterOrEqual, Expr::index(from)), rows.clone());
        min_max(layout.stream, layout.rows, value).map(|[least, _]| scalar_bits(&least) as usize)
    };
    let ends = frames.iter().map(|frame| Expr::stored(frame.ends.clone()));
    let reach = ends.fold(row.clone().plus(Expr::index(1)), Expr::greatest);
    let complete = first(
        row.clone().when(reach.is(Comparison::Equal, rows.clone()), rows.clone()),
        layout.done,
    )?;
    let starts = frames.iter().map(|frame| frame.first_needed(layout));
    Ok((complete, first(starts.fold(row.clone(), Expr::least), complete)?))
}

fn columns(
    stream: &Stream,
    plan: &WindowPlan,
    batch: &Batch,
    evaluator: &mut Evaluator,
) -> Result<Vec<Expr>> {
    let arguments =
        plan.calls.iter().filter_map(|call| call.function.argument()).cloned().collect_vec();
    let arguments = Pipeline::from(batch).project(&arguments).collect(stream)?;
    let mut arguments = arguments.leaves();
    let mut columns = batch.at(&Expr::position());
    for call in &plan.calls {
        columns.push(
            evaluator.evaluate(call, call.function.argument().and_then(|_| arguments.next()))?,
        );
    }
    Ok(columns)
}
