//! Rewrites a window whose frames end at `UNBOUNDED FOLLOWING` as two passes, neither of which
//! buffers a partition.
//!
//! Over the rows in reverse, such a frame is a running frame. A frame over the whole partition runs
//! forwards first, and the backward pass then hands the last row's result to the other rows.

use std::sync::Arc;

use arrow::datatypes::DataType::UInt64;
use arrow::datatypes::UInt64Type;

use super::functions::{percent_rank, ratio, tile};
use super::plan::{Call, Edge, Frame, WindowFunction, WindowPlan};
use crate::expr::Expr;
use crate::operators::sort::SortKey;

const SO_FAR: Frame = Frame { start: Edge::Unbounded, end: Edge::Rows(0) };

/// The plans that replace a [`WindowPlan`] when a partition is too large to buffer.
pub struct Passes {
    /// The first pass, over the window's input.
    pub forwards: Arc<WindowPlan>,
    /// The second pass, over the output of the first in reverse.
    pub backwards: Arc<WindowPlan>,
    /// The window's output columns, as expressions over the output of `backwards`.
    pub columns: Vec<Expr>,
}

/// Adds a call's second half to the backward plan, and returns the call's result.
type Finish = Box<dyn FnOnce(&mut WindowPlan) -> Expr>;

impl WindowPlan {
    /// Returns the two passes, or `None` if no frame reaches its partition's end or if one that
    /// does cannot be reversed.
    pub fn passes(&self) -> Option<Passes> {
        self.frames.iter().find(|frame| frame.end == Edge::Unbounded)?;
        let partition_by = || self.partition_by.clone();
        let mut forwards = Self::new(partition_by(), self.order_by.clone(), self.types.clone());
        let finishes = self.calls.iter().map(|call| forwards.begin(call, &self.frames[call.frame]));
        let finishes: Vec<Finish> = finishes.collect::<Option<_>>()?;

        let results = forwards.calls.iter().map(|call| &call.result);
        let types = self.types.iter().chain(results).cloned().collect();
        let reversed = |key: &SortKey| SortKey { value: key.value.clone(), options: !key.options };
        let mut backwards =
            Self::new(partition_by(), self.order_by.iter().map(reversed).collect(), types);
        let inputs = self.types.iter().enumerate().map(|(index, kind)| Expr::column(index, kind));
        let columns = inputs.chain(finishes.into_iter().map(|finish| finish(&mut backwards)));
        let columns = columns.collect();
        Some(Passes { forwards: Arc::new(forwards), backwards: Arc::new(backwards), columns })
    }

    /// Adds the part of `call` that runs forwards.
    fn begin(&mut self, call: &Call, frame: &Frame) -> Option<Finish> {
        use WindowFunction::*;
        let (function, result) = (call.function.clone(), call.result.clone());
        let one = || Expr::number::<UInt64Type>(1);
        let ranking = |plan: &mut Self, function| plan.push(function, SO_FAR, UInt64);
        let size = move |backwards: &mut Self, row_number: Expr| {
            row_number.plus(ranking(backwards, RowNumber)).minus(one())
        };
        Some(match (function, &frame.start) {
            (function, _) if frame.end != Edge::Unbounded => {
                let value = self.push(function, frame.clone(), result);
                Box::new(|_| value)
            }
            (function, _) if function.is_holistic() => return None,
            (PercentRank, _) => {
                let (rank, number) = (ranking(self, Rank), ranking(self, RowNumber));
                Box::new(move |backwards| percent_rank(rank, size(backwards, number)))
            }
            (CumeDist, _) => {
                let number = ranking(self, RowNumber);
                Box::new(move |backwards| {
                    let size = size(backwards, number);
                    ratio(size.clone().plus(one()).minus(ranking(backwards, Rank)), size)
                })
            }
            (Ntile(tiles), _) => {
                let number = ranking(self, RowNumber);
                Box::new(move |backwards| {
                    let tiles = Expr::number::<UInt64Type>(tiles);
                    tile(number.clone().minus(one()), size(backwards, number), tiles)
                })
            }
            (function, Edge::Unbounded) => {
                let value = self.push(function, SO_FAR, result.clone());
                self.calls.last_mut()?.is_for_last_row = true;
                let first = Nth { value, n: 1, skips_nulls: false };
                Box::new(|backwards| backwards.push(first, SO_FAR, result))
            }
            (function, start) => {
                let frame = Frame { start: Edge::Unbounded, end: start.reversed()? };
                Box::new(|backwards| backwards.push(function.reversed(), frame, result))
            }
        })
    }
}

impl Edge {
    fn reversed(&self) -> Option<Self> {
        match self {
            Self::Unbounded => Some(Self::Unbounded),
            Self::Rows(offset) => Some(Self::Rows(offset.saturating_neg())),
            Self::Groups(offset) => Some(Self::Groups(offset.saturating_neg())),
            // A `RANGE` edge never moves back, so it depends on the earlier rows and cannot be
            // reversed.
            Self::Range { .. } => None,
        }
    }
}

impl WindowFunction {
    fn reversed(mut self) -> Self {
        if let Self::Shift { offset: n, .. } | Self::Nth { n, .. } = &mut self {
            *n = n.saturating_neg();
        }
        self
    }
}
