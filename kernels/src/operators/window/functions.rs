//! Each window function as an expression over the rows of a sorted batch.

use std::collections::HashMap;
use std::rc::Rc;

use arrow::datatypes::DataType::{Float64, Int64, UInt64};
use arrow::datatypes::UInt64Type;

use super::aggregator::FrameAggregator;
use super::bounds::Bounds;
use super::carry::Carry;
use super::concatenation::concatenate;
use super::frame::{Layout, distance, moved};
use super::marks::Marks;
use super::median::middles;
use super::plan::{Call, Edge, WindowFunction};
use crate::codegen::AccumulatorKind;
use crate::column::{Column, Repr};
use crate::error::Result;
use crate::expr::{
    Arithmetic, Comparison, Expr, bivariate, decimal_mean, halves, midpoint, needs_halves, variance,
};
use crate::pipeline::Pipeline;

pub(super) fn ratio(part: Expr, total: Expr) -> Expr {
    part.converted(Float64).combine(Arithmetic::Divide, total.converted(Float64))
}

pub(super) fn percent_rank(rank: Expr, size: Expr) -> Expr {
    let one = Expr::number::<UInt64Type>(1);
    let [before, others] = [rank, size].map(|count| count.converted(UInt64).minus(one.clone()));
    ratio(
        before,
        one.when(others.clone().is(Comparison::Equal, Expr::number::<UInt64Type>(0)), others),
    )
}

/// Returns `ntile` for a row that is counted from 0. All three arguments have one type.
pub(super) fn tile(row: Expr, size: Expr, tiles: Expr) -> Expr {
    Expr::call(format!("tile_of<{}>", Repr::of(row.data_type())), vec![row, size, tiles], UInt64)
}

pub(super) struct Evaluator<'a> {
    layout: &'a Layout<'a>,
    frames: &'a [Bounds],
    /// Each frame's start and end. One expression for all columns lets a kernel load them once.
    edges: Vec<[Expr; 2]>,
    /// The marks of non-null rows, keyed by the address of a column's validity.
    values: HashMap<Option<u64>, Rc<Marks>>,
    aggregators: Vec<FrameAggregator<'a>>,
    carry: Carry<'a>,
}

impl<'a> Evaluator<'a> {
    pub fn new(layout: &'a Layout<'a>, frames: &'a [Bounds], carry: Carry<'a>) -> Self {
        Self {
            layout,
            frames,
            edges: frames.iter().map(Bounds::exprs).collect(),
            values: HashMap::new(),
            aggregators: frames.iter().map(|bounds| FrameAggregator::new(layout, bounds)).collect(),
            carry,
        }
    }

    /// Computes the aggregates that the calls' results read, and returns what they carry on.
    pub fn finish(self) -> Result<Carry<'a>> {
        self.aggregators.into_iter().try_for_each(|aggregator| aggregator.run(self.carry.last))?;
        Ok(self.carry)
    }

    /// Returns a call's result, which may be read after [`Self::finish`]. `argument` holds the leaves of the function's argument, if it has
    /// one.
    pub fn evaluate(&mut self, call: &Call, argument: Option<&[Column]>) -> Result<Expr> {
        let value = match argument {
            Some(leaves) => self.of_values(call, leaves)?,
            None => self.ranking(&call.function)?,
        };
        let is_last =
            Expr::position().plus(Expr::index(1)).is(Comparison::Equal, self.layout.end.clone());
        Ok(if call.is_for_last_row { value.only_when(is_last) } else { value }
            .retyped(&call.result))
    }

    fn ranking(&mut self, function: &WindowFunction) -> Result<Expr> {
        let (layout, here, one) = (self.layout, Expr::position(), Expr::index(1));
        let in_partition = |row: Expr| row.minus(layout.start.clone());
        let (size, next) = (in_partition(layout.end.clone()), here.clone().plus(one.clone()));
        let peers_edge = |is_end: bool| layout.edge(&Edge::Groups(0), is_end);
        let (uncounted, none) = (
            layout.start.clone().greatest(Expr::index(layout.done)),
            Expr::number::<UInt64Type>(0),
        );
        let mut count_on = |more: Expr| {
            self.carry.value(none.clone(), |earlier| earlier.plus(more.converted(UInt64)))
        };
        Ok(match function {
            WindowFunction::Rank => {
                let (number, first_peer) =
                    (count_on(next.minus(uncounted.clone())), peers_edge(false)?);
                let rank = number.minus(here.minus(first_peer.clone()).converted(UInt64));
                self.carry.value(none, |earlier| {
                    earlier.when(first_peer.is(Comparison::Less, uncounted), rank)
                })
            }
            WindowFunction::DenseRank => {
                let peers = layout.peers()?;
                count_on(peers.before(&next).minus(peers.before(&uncounted)))
            }
            WindowFunction::PercentRank => {
                percent_rank(in_partition(peers_edge(false)?).plus(one), size)
            }
            WindowFunction::CumeDist => ratio(in_partition(peers_edge(true)?), size),
            WindowFunction::Ntile(tiles) => {
                tile(in_partition(here), size, Expr::index((*tiles).min(u32::MAX.into()) as usize))
            }
            _ => count_on(next.minus(uncounted)),
        })
    }

    /// Returns the rows that count: all of them, or with `skips_nulls` those that are not null.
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

    /// Returns how many of `marks` are in a call's frame, as an `Int64`.
    fn count(&mut self, call: &Call, marks: &Marks) -> Expr {
        let [start, end] = &self.edges[call.frame];
        let count = marks.before(end).minus(marks.before(start)).converted(Int64);
        match self.frames[call.frame].is_running {
            true => self.carry.value(distance(0), |earlier| earlier.plus(count)),
            false => count,
        }
    }

    /// Returns an aggregate of `column` over a call's frame.
    fn reduce(&mut self, call: &Call, kind: AccumulatorKind, column: &Column) -> Result<Vec<Expr>> {
        let aggregator = &mut self.aggregators[call.frame];
        match self.frames[call.frame].is_running {
            true => self.carry.state(|earlier| aggregator.add(kind, column, earlier)),
            false => Ok(aggregator.add(kind, column, None)?.0),
        }
    }

    /// Returns how many values in a call's frame are not null, as an `Int64`.
    fn count_values(&mut self, call: &Call, column: &Column) -> Result<Expr> {
        let (frame, is_running) = (call.frame, self.frames[call.frame].is_running);
        let Some(validity) = column.validity.clone() else {
            return Ok(self.count(call, &Marks::All));
        };
        let ones = Column {
            values: validity.clone(),
            bound: 1,
            ..Column::from_buffer(Int64, &validity.buffer)
        };
        let count = self.aggregators[frame].add(AccumulatorKind::Sum, &ones, None)?.0.remove(0);
        Ok(if is_running {
            self.carry.value(distance(0), |earlier| earlier.plus(count))
        } else {
            count
        })
    }

    /// Returns the `n`th value in a call's frame, and whether it exists. A negative `n` counts from
    /// the end.
    fn nth(
        &mut self,
        call: &Call,
        leaves: &[Column],
        n: i64,
        skips_nulls: bool,
    ) -> Result<[Expr; 2]> {
        let marks = self.counted(&leaves[0], skips_nulls)?;
        let count = self.count(call, &marks);
        let from_end = if n > 0 { distance(n - 1).minus(count.clone()) } else { distance(n) };
        let exists = count.is(Comparison::GreaterOrEqual, distance(n.saturating_abs()));

        let [first, end] = self.edges[call.frame].each_ref().map(|edge| marks.before(edge));
        let in_batch = end.clone().minus(first.clone()).converted(Int64).plus(from_end.clone());
        let is_here = exists.clone().and(in_batch.is(Comparison::GreaterOrEqual, distance(0)));
        let row = marks.place(&moved(end.clone(), from_end, first, end)).only_when(is_here.clone());
        let mut value = Expr::load_leaves(leaves, &row);
        if self.frames[call.frame].is_running {
            value = self
                .carry
                .value(Expr::null(&leaves[0].data_type), |earlier| value.when(is_here, earlier));
        }
        Ok([value, exists])
    }

    fn of_values(&mut self, call: &Call, leaves: &[Column]) -> Result<Expr> {
        let (layout, bounds, column) = (self.layout, &self.frames[call.frame], &leaves[0]);
        match call.function {
            WindowFunction::Shift { offset: 0, .. } => {
                return Ok(Expr::load_leaves(leaves, &Expr::position()));
            }
            WindowFunction::Shift { offset, ref default, skips_nulls, .. } => {
                // The frame holds the current row too, unless nulls are skipped.
                let n = if skips_nulls { offset } else { offset.saturating_add(offset.signum()) };
                let [value, exists] = self.nth(call, leaves, n, skips_nulls)?;
                return Ok(value.when(exists, default.clone()));
            }
            WindowFunction::Nth { n: 0, .. } => return Ok(Expr::null(&call.result)),
            WindowFunction::Nth { n, skips_nulls, .. } => {
                return self.nth(call, leaves, n, skips_nulls).map(|[value, _]| value);
            }
            WindowFunction::Concatenation { ref separator, .. } => {
                return concatenate(layout, bounds, column, separator).map(Expr::stored);
            }
            WindowFunction::Bivariate { which, .. } => {
                return Ok(bivariate(
                    which,
                    self.reduce(call, AccumulatorKind::PairMoments, column)?,
                ));
            }
            WindowFunction::Median(_) => {
                let values = self.counted(column, true)?;
                let ([low, high], count) =
                    (middles(layout, bounds, column, &values)?, self.count(call, &values));
                let has_values = count.clone().is(Comparison::Greater, distance(0));
                return Ok(midpoint(vec![low, high, count], &call.result).only_when(has_values));
            }
            _ => {}
        }

        let count = self.count_values(call, column)?;
        let has_values = count.clone().is(Comparison::Greater, distance(0));
        let mut reduce = |kind: AccumulatorKind, column: &Column| {
            self.reduce(call, kind, column).map(|mut only| only.remove(0))
        };
        let total = match call.function {
            WindowFunction::Count(_) => return Ok(count),
            WindowFunction::Variance { is_sample, is_stddev, .. } => {
                return Ok(variance(
                    reduce(AccumulatorKind::Moments, column)?,
                    count,
                    is_sample,
                    is_stddev,
                ));
            }
            WindowFunction::Average(_) if column.data_type == Float64 => {
                reduce(AccumulatorKind::Sum, column)?
                    .combine(Arithmetic::Divide, count.converted(Float64))
            }
            WindowFunction::Average(_) => {
                let mut sum = |addend: Expr| {
                    reduce(
                        AccumulatorKind::Sum,
                        &Pipeline::compute(layout.stream, layout.rows, addend)?,
                    )
                };
                let value = Expr::stored(column.clone());
                let (high, low) = match needs_halves(&column.data_type).then(|| halves(&value)) {
                    Some([high, low]) => (Some(sum(high)?), sum(low)?),
                    None => (None, sum(value)?),
                };
                decimal_mean(high, low, count, &call.result)
            }
            WindowFunction::Min(_) => reduce(AccumulatorKind::Min, column)?,
            WindowFunction::Max(_) => reduce(AccumulatorKind::Max, column)?,
            _ => reduce(AccumulatorKind::Sum, column)?,
        };
        let may_be_empty = column.validity.is_some()
            || bounds.is_running
            || bounds.measures(layout)?.narrowest == 0;
        Ok(if may_be_empty { total.only_when(has_values) } else { total })
    }
}
