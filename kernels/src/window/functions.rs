//! Each window function as an expression over the rows of a sorted batch.

use std::collections::HashMap;
use std::rc::Rc;

use arrow::datatypes::DataType::{Float64, Int64, UInt64};

use super::fold::fold_frames;
use super::frame::{Bounds, Layout, moved};
use super::marks::Marks;
use super::plan::{Call, Edge, WindowFunction};
use crate::aggregate::{Fold, decimal_mean, halves, needs_halves, spread};
use crate::column::Column;
use crate::{Arithmetic, Comparison, Expr, Result, Rows};

pub(super) struct Evaluator<'a> {
    layout: &'a Layout<'a>,
    frames: &'a [Bounds],
    /// Each frame's start and end. One expression for all columns lets a kernel load them once.
    edges: Vec<[Expr; 2]>,
    /// By the address of a column's validity.
    values: HashMap<Option<u64>, Rc<Marks>>,
}

impl<'a> Evaluator<'a> {
    pub fn new(layout: &'a Layout<'a>, frames: &'a [Bounds]) -> Self {
        Self {
            layout,
            frames,
            edges: frames.iter().map(Bounds::exprs).collect(),
            values: HashMap::new(),
        }
    }

    /// `argument` holds the values of the function's argument, if it has one.
    pub fn evaluate(&mut self, call: &Call, argument: Option<&Column>) -> Result<Expr> {
        let value = match argument {
            Some(column) => self.of_values(call, column)?,
            None => self.ranking(&call.function)?,
        };
        Ok(value.retyped(&call.result))
    }

    fn ranking(&self, function: &WindowFunction) -> Result<Expr> {
        let (layout, one) = (self.layout, Expr::index(1));
        let in_partition = |row: Expr| row.minus(layout.start.clone());
        let size = in_partition(layout.end.clone());
        let peers_edge = |is_end: bool| layout.edge(&Edge::Groups(0), is_end).map(in_partition);
        let share = |part: Expr, whole: Expr| {
            part.converted(Float64).combine(Arithmetic::Divide, whole.converted(Float64))
        };
        Ok(match function {
            WindowFunction::Rank => peers_edge(false)?.plus(one).converted(UInt64),
            WindowFunction::DenseRank => {
                let peers = layout.peers()?;
                peers.current().minus(peers.before(&layout.start)).plus(one).converted(UInt64)
            }
            WindowFunction::PercentRank => {
                share(peers_edge(false)?, size.minus(one.clone()).greatest(one))
            }
            WindowFunction::CumeDist => share(peers_edge(true)?, size),
            WindowFunction::Ntile(tiles) => {
                let tiles = Expr::index((*tiles).min(u32::MAX.into()) as usize);
                Expr::call("tile_of", vec![in_partition(Expr::position()), size, tiles], UInt64)
            }
            _ => in_partition(Expr::position()).plus(one).converted(UInt64),
        })
    }

    /// The rows that count: all of them, or those that are not null.
    fn counted(&mut self, column: &Column, skips_nulls: bool) -> Result<Rc<Marks>> {
        let key = column
            .validity
            .as_ref()
            .filter(|_| skips_nulls)
            .map(|validity| validity.buffer.address());
        if let Some(marks) = self.values.get(&key) {
            return Ok(marks.clone());
        }
        let marks = if skips_nulls {
            Marks::of_values(self.layout.stream, self.layout.rows, column)?
        } else {
            Marks::All
        };
        Ok(self.values.entry(key).or_insert(Rc::new(marks)).clone())
    }

    /// The row of the `n`th of `marks` in a range, counting from -1 at its end, or null.
    fn nth(marks: &Marks, [start, end]: [Expr; 2], n: i64) -> Expr {
        let (first, last) = (marks.before(&start), marks.before(&end));
        let needed = Expr::index(n.unsigned_abs().min(u32::MAX.into()) as usize);
        let exists = last.clone().minus(first.clone()).is(Comparison::GreaterOrEqual, needed);
        let number = moved(
            if n > 0 { first.clone() } else { last.clone() },
            if n > 0 { n - 1 } else { n },
            first,
            last,
        );
        marks.place(&number).only_when(exists)
    }

    fn of_values(&mut self, call: &Call, column: &Column) -> Result<Expr> {
        let (layout, frame) = (self.layout, self.edges[call.frame].clone());
        let here = Expr::position();
        match call.function {
            WindowFunction::Shift { offset: 0, .. } => return Ok(Expr::stored(column.clone())),
            WindowFunction::Shift { offset, ref default, skips_nulls, .. } => {
                let range = if offset > 0 {
                    [here.plus(Expr::index(1)), layout.end.clone()]
                } else {
                    [layout.start.clone(), here]
                };
                let row = Self::nth(&*self.counted(column, skips_nulls)?, range, offset);
                return Ok(Expr::load(column.clone(), &row).when(!row.is_null(), default.clone()));
            }
            WindowFunction::Nth { n: 0, .. } => return Ok(Expr::null(&call.result)),
            WindowFunction::Nth { n, skips_nulls, .. } => {
                return Ok(Expr::load(
                    column.clone(),
                    &Self::nth(&*self.counted(column, skips_nulls)?, frame, n),
                ));
            }
            _ => {}
        }

        let marks = self.counted(column, true)?;
        let count = marks.before(&frame[1]).minus(marks.before(&frame[0]));
        let has_values = count.clone().is(Comparison::Greater, Expr::index(0));
        let fold = |fold: Fold, column: &Column| {
            fold_frames(fold, layout, &self.frames[call.frame], column)
        };
        let total = match call.function {
            WindowFunction::Count(_) => return Ok(count.converted(Int64)),
            WindowFunction::Spread { of_sample, root, .. } => {
                return Ok(spread(fold(Fold::Moments, column)?, count, of_sample, root));
            }
            WindowFunction::Average(_) if column.data_type == Float64 => {
                fold(Fold::Sum, column)?.combine(Arithmetic::Divide, count.converted(Float64))
            }
            WindowFunction::Average(_) => {
                let sum = |addend: Expr| {
                    fold(Fold::Sum, &Rows::compute(layout.stream, layout.rows, addend)?)
                };
                let value = Expr::stored(column.clone());
                let (high, low) = match needs_halves(&column.data_type).then(|| halves(&value)) {
                    Some([high, low]) => (Some(sum(high)?), sum(low)?),
                    None => (None, sum(value)?),
                };
                decimal_mean(high, low, count.converted(Int64), &call.result)
            }
            WindowFunction::Min(_) => fold(Fold::Least, column)?,
            WindowFunction::Max(_) => fold(Fold::Greatest, column)?,
            _ => fold(Fold::Sum, column)?,
        };
        let may_be_empty =
            column.validity.is_some() || self.frames[call.frame].sizes(layout)?[0] == 0;
        Ok(if may_be_empty { total.only_when(has_values) } else { total })
    }
}
