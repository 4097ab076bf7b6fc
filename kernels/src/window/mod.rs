//! Window functions over sorted rows.
//!
//! Rows are taken in batches. Those whose frames end inside the rows so far go out, and only what
//! the others' frames reach back to is kept, so bounded frames need bounded memory.

mod fold;
mod frame;
mod functions;
mod marks;
mod plan;

use std::mem::take;
use std::sync::Arc;

use itertools::Itertools;

use crate::aggregate::extremes;
use crate::column::{Batch, scalar_bits};
use crate::{Comparison, Expr, Result, Rows, Stream};
use frame::{Bounds, Layout};
use functions::Evaluator;
pub use plan::{Edge, Frame, WindowFunction, WindowPlan};

/// A window in progress.
pub struct Windower {
    plan: Arc<WindowPlan>,
    batch_rows: usize,
    held: Vec<Batch>,
    /// How many of the held rows have gone out, and how many were held over from last time.
    done: usize,
    carried: usize,
}

impl Windower {
    /// With no rows yet.
    pub fn new(plan: Arc<WindowPlan>, batch_rows: usize) -> Self {
        Self { plan, batch_rows, held: Vec::new(), done: 0, carried: 0 }
    }

    /// Takes the next rows, and gives any that are now complete.
    pub fn push(&mut self, stream: &Stream, rows: &Rows) -> Result<Vec<Rows>> {
        // Waiting for as many new rows as old keeps the work linear however much is held over.
        let fresh = self.held.iter().map(Batch::len).sum::<usize>() - self.carried;
        let ready = fresh >= self.carried.max(self.batch_rows / 2).max(1);
        let complete = if ready { self.advance(stream, false)? } else { Vec::new() };
        self.held.push(rows.collect(stream)?);
        Ok(complete)
    }

    /// The remaining rows.
    pub fn finish(&mut self, stream: &Stream) -> Result<Vec<Rows>> {
        self.advance(stream, true)
    }

    fn advance(&mut self, stream: &Stream, is_last: bool) -> Result<Vec<Rows>> {
        let plan = self.plan.clone();
        let batch = Batch::concat(stream, &plan.types, take(&mut self.held))?;
        if batch.is_empty() {
            return Ok(Vec::new());
        }
        let layout = Layout::new(stream, &plan, &batch)?;
        let frames: Vec<Bounds> =
            plan.frames.iter().map(|frame| layout.bounds(frame)).try_collect()?;
        let (complete, needed) =
            if is_last { (batch.rows, batch.rows) } else { cut(&layout, &frames, self.done)? };

        let mut output = Vec::new();
        if complete > self.done {
            output = Rows::new(self.done..complete, columns(&plan, &batch, &layout, &frames)?)
                .split(self.batch_rows);
        }
        let mut rest = Rows::slice(&batch, needed, usize::MAX).collect(stream)?;
        for column in rest.columns.iter_mut().filter(|_| needed > 0) {
            column.release_heaps(stream, rest.rows)?;
        }
        (self.done, self.carried, self.held) = (complete - needed, rest.rows, vec![rest]);
        Ok(output)
    }
}

/// The first row from `done` on whose frame may go on in rows to come, and the first row that it
/// or any later one needs.
fn cut(layout: &Layout, frames: &[Bounds], done: usize) -> Result<(usize, usize)> {
    let (row, rows) = (Expr::position(), Expr::index(layout.rows));
    let first = |value: Expr, from: usize| {
        let value =
            value.when(row.clone().is(Comparison::GreaterOrEqual, Expr::index(from)), rows.clone());
        extremes(layout.stream, layout.rows, value).map(|[least, _]| scalar_bits(&least) as usize)
    };
    let ends = frames.iter().map(|frame| Expr::stored(frame.ends.clone()));
    let reach = ends.fold(row.clone().plus(Expr::index(1)), Expr::greatest);
    let complete =
        first(row.clone().when(reach.is(Comparison::Equal, rows.clone()), rows.clone()), done)?;
    let starts = frames.iter().map(|frame| Expr::stored(frame.starts.clone()));
    Ok((complete, first(starts.fold(row.clone(), Expr::least), complete)?))
}

fn columns(
    plan: &WindowPlan,
    batch: &Batch,
    layout: &Layout,
    frames: &[Bounds],
) -> Result<Vec<Expr>> {
    let arguments =
        plan.calls.iter().filter_map(|call| call.function.argument()).cloned().collect_vec();
    let arguments = Rows::from(batch).project(&arguments).collect(layout.stream)?;
    let (mut arguments, mut evaluator) = (arguments.columns.iter(), Evaluator::new(layout, frames));
    let mut columns = batch.at(&Expr::position());
    for call in &plan.calls {
        columns.push(
            evaluator.evaluate(call, call.function.argument().and_then(|_| arguments.next()))?,
        );
    }
    Ok(columns)
}
