//! Each row's frame bounds, and the rows that must be retained for them.

use std::cell::OnceCell;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::aggregator::FrameAggregator;
use super::frame::Layout;
use super::plan::Frame;
use crate::codegen::AccumulatorKind;
use crate::column::Column;
use crate::device::{Atomic, Buffer, LibraryKernel, library_kernel};
use crate::error::Result;
use crate::expr::{Comparison, Expr};
use crate::pipeline::Pipeline;

library_kernel! {
    pub(crate) struct MeasureFrames for measure_frames in "window.cuh" {
        rows: usize = "u32",
        starts: &'a Buffer = "const u32*",
        ends: &'a Buffer = "const u32*",
        measures: Atomic<'a> = "u32*",
    }
}

/// The extremes among a batch's frames, in rows.
#[derive(Clone, Copy)]
pub(super) struct Measures {
    pub narrowest: usize,
    pub widest: usize,
    /// How far any frame reaches before its own row, and after it.
    pub before: usize,
    pub after: usize,
}

/// The start and the end of each row's frame, as `UInt32` columns. A frame is empty unless it
/// starts before it ends.
pub(super) struct Bounds {
    /// For a running frame, this is after the rows that the carried state already covers.
    pub starts: Column,
    pub ends: Column,
    pub is_running: bool,
    /// The edges that were replaced by their running maximum, so that they never move back.
    settled: Vec<Column>,
    measures: OnceCell<Measures>,
}

impl Bounds {
    pub fn new(layout: &Layout, frame: &Frame) -> Result<Self> {
        let sides = [(&frame.start, false), (&frame.end, true)];
        let edges = sides.map(|(edge, is_end)| layout.edge(edge, is_end));
        let mut edges = computed(layout, edges.into_iter().try_collect()?)?;
        let mut settled = Vec::new();
        for (column, (edge, is_end)) in edges.iter_mut().zip(sides) {
            if layout.may_move_back(edge, is_end) {
                *column = greatest_so_far(layout, column)?;
                settled.push(column.clone());
            }
        }
        if frame.is_running() && layout.done > 0 {
            let counted = Expr::load(edges[1].clone(), &Expr::index(layout.done - 1));
            let start = counted.greatest(layout.start.clone()).converted(DataType::UInt32);
            edges[0] = Pipeline::compute(layout.stream, layout.rows, start)?;
        }
        Ok(Self { is_running: frame.is_running(), settled, ..Self::between(edges) })
    }

    fn between(mut edges: Vec<Column>) -> Self {
        let (ends, starts) = (edges.remove(1), edges.remove(0));
        Self { starts, ends, is_running: false, settled: Vec::new(), measures: OnceCell::new() }
    }

    pub fn exprs(&self) -> [Expr; 2] {
        let [start, end] = [&self.starts, &self.ends].map(|column| Expr::stored(column.clone()));
        [start.clone(), end.greatest(start)]
    }

    pub fn measures(&self, layout: &Layout) -> Result<Measures> {
        if let Some(measures) = self.measures.get() {
            return Ok(*measures);
        }
        let (&Layout { stream, rows, .. }, found) = (layout, layout.stream.zeroed(16)?);
        let (starts, ends) = (&self.starts.values.buffer, &self.ends.values.buffer);
        MeasureFrames { rows, starts, ends, measures: Atomic(&found) }.for_each(stream, rows)?;
        let [complement, widest, before, after] = stream.fetch::<[u32; 4]>(&found)?;
        let [narrowest, widest, before, after] =
            [!complement, widest, before, after].map(|rows| rows as usize);
        Ok(*self.measures.get_or_init(|| Measures { narrowest, widest, before, after }))
    }

    /// Returns the first row that must be retained if the rows before the current one have been
    /// emitted.
    pub fn first_needed(&self, layout: &Layout) -> Expr {
        let (start, one) = (&layout.start, Expr::index(1));
        let previous = Expr::position().greatest(start.clone().plus(one.clone())).minus(one);
        let first = match self.is_running {
            true => Expr::load(self.ends.clone(), &previous).least(previous.clone()),
            false => Expr::stored(self.starts.clone()),
        };
        // A running maximum can be recomputed only from the row that set it, so that row is
        // retained too.
        let mover = |edge: &Column| {
            Expr::binary_search(start.clone(), previous.clone(), |row| {
                let [own, reached] = [row, &previous].map(|row| Expr::load(edge.clone(), row));
                own.is(Comparison::GreaterOrEqual, reached)
            })
        };
        self.settled.iter().map(mover).fold(first, Expr::least)
    }
}

fn computed(layout: &Layout, edges: Vec<Expr>) -> Result<Vec<Column>> {
    let edges = edges.into_iter().map(|edge| edge.converted(DataType::UInt32)).collect();
    Ok(Pipeline::new(0..layout.rows, edges).collect(layout.stream)?.columns)
}

/// Returns the running maximum of `edge`. It can ignore partitions, because no edge of an earlier
/// partition lies past a later one's start.
fn greatest_so_far(layout: &Layout, edge: &Column) -> Result<Column> {
    let so_far = computed(layout, vec![Expr::index(0), Expr::position().plus(Expr::index(1))])?;
    let so_far = Bounds::between(so_far);
    let mut aggregator = FrameAggregator::new(layout, &so_far);
    let greatest = aggregator.add(AccumulatorKind::Max, edge, None)?.0.remove(0);
    aggregator.run(0)?;
    Pipeline::compute(layout.stream, layout.rows, greatest.converted(DataType::UInt32))
}
