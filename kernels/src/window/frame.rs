//! Where each row's partition, peers and frames start and end.

use std::cell::OnceCell;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;

use super::marks::Marks;
use super::plan::{Edge, Frame, WindowPlan};
use crate::aggregate::extremes;
use crate::column::{Batch, Column, Repr, scalar_bits};
use crate::expr::build::refuse;
use crate::expr::{Failure, Function, time};
use crate::{Arithmetic, Expr, Result, Rows, Stream, Unsupported};

/// `at + by`, kept from `low` to `high`.
pub(super) fn moved(at: Expr, by: i64, low: Expr, high: Expr) -> Expr {
    const PAST_ANY_BATCH: i64 = 1 << 40;
    let by = Expr::number::<Int64Type>(by.clamp(-PAST_ANY_BATCH, PAST_ANY_BATCH));
    Expr::call("moved_within", vec![at, by, low, high], DataType::UInt32)
}

/// `key` plus or minus `offset`, or null if that is out of its range.
pub(super) fn offset_key(key: Expr, offset: &ArrayRef, adds: bool) -> Result<Expr, Unsupported> {
    let (op, data_type) =
        (if adds { Arithmetic::Add } else { Arithmetic::Subtract }, key.data_type().clone());
    let offset = Expr::constant(offset.clone());
    if let Some(moved) = time::arithmetic(&key, op, &offset, &data_type, Failure::Null) {
        return Ok(moved);
    }
    let is_alike = *offset.data_type() == data_type && data_type.is_numeric();
    match Repr::of(&data_type) {
        Repr::Float(_) if is_alike => Ok(key.combine(op, offset)),
        Repr::Int(_) | Repr::UInt(_) if is_alike => {
            let function = Function::common(format!("offset_key<{}>", if adds { 1 } else { -1 }));
            Ok(function.failing(Failure::Null).of(vec![key, offset], data_type))
        }
        _ => refuse(format_args!("a RANGE offset of {} for {data_type}", offset.data_type())),
    }
}

/// A frame for each row, as `UInt32` columns. It is empty unless it starts before it ends.
pub(super) struct Bounds {
    pub starts: Column,
    pub ends: Column,
    sizes: OnceCell<[usize; 2]>,
}

impl Bounds {
    pub fn exprs(&self) -> [Expr; 2] {
        let [start, end] = [&self.starts, &self.ends].map(|column| Expr::stored(column.clone()));
        [start.clone(), end.greatest(start)]
    }

    /// The fewest and the most rows in a frame.
    pub fn sizes(&self, layout: &Layout) -> Result<[usize; 2]> {
        if let Some(sizes) = self.sizes.get() {
            return Ok(*sizes);
        }
        let [start, end] = self.exprs();
        let sizes = extremes(layout.stream, layout.rows, end.minus(start))?;
        Ok(*self.sizes.get_or_init(|| sizes.map(|size| scalar_bits(&size) as usize)))
    }
}

/// The partitions and peers of a sorted batch.
pub(super) struct Layout<'a> {
    pub stream: &'a Stream,
    pub rows: usize,
    /// The current row's partition.
    pub start: Expr,
    pub end: Expr,
    plan: &'a WindowPlan,
    /// The partition's keys, then the order's.
    keys: Vec<Column>,
    peers: OnceCell<Marks>,
}

impl<'a> Layout<'a> {
    pub fn new(stream: &'a Stream, plan: &'a WindowPlan, batch: &Batch) -> Result<Self> {
        let keys = plan.partition_by.iter().chain(plan.order_by.iter().map(|key| &key.value));
        let keys = Rows::from(batch).project(&keys.cloned().collect_vec()).collect(stream)?.columns;
        let (mut start, mut end) = (Expr::index(0), Expr::index(batch.rows));
        if !plan.partition_by.is_empty() {
            let partitions = Marks::of_runs(stream, batch.rows, &keys[..plan.partition_by.len()])?;
            let own = partitions.current();
            (start, end) = (partitions.place(&own), partitions.place(&own.plus(Expr::index(1))));
        }
        Ok(Self { stream, rows: batch.rows, start, end, plan, keys, peers: OnceCell::new() })
    }

    /// The first row of each group of peers.
    pub fn peers(&self) -> Result<&Marks> {
        if let Some(peers) = self.peers.get() {
            return Ok(peers);
        }
        let peers = Marks::of_runs(self.stream, self.rows, &self.keys)?;
        Ok(self.peers.get_or_init(|| peers))
    }

    pub fn bounds(&self, frame: &Frame) -> Result<Bounds> {
        let edges = [self.edge(&frame.start, false)?, self.edge(&frame.end, true)?];
        let edges = edges.map(|edge| edge.converted(DataType::UInt32)).to_vec();
        let mut columns = Rows::new(0..self.rows, edges).collect(self.stream)?.columns;
        Ok(Bounds { ends: columns.remove(1), starts: columns.remove(0), sizes: OnceCell::new() })
    }

    /// The frame's first row, or with `is_end` the row after its last.
    pub fn edge(&self, edge: &Edge, is_end: bool) -> Result<Expr> {
        let (start, end) = (self.start.clone(), self.end.clone());
        Ok(match edge {
            Edge::Unbounded if is_end => end,
            Edge::Unbounded => start,
            Edge::Rows(offset) => {
                moved(Expr::position(), offset.saturating_add(is_end.into()), start, end)
            }
            Edge::Groups(offset) => {
                let peers = self.peers()?;
                peers.place(&moved(
                    peers.current(),
                    offset.saturating_add(is_end.into()),
                    peers.before(&start),
                    peers.before(&end),
                ))
            }
            Edge::Range { offset, following } => {
                let (column, options) =
                    (&self.keys[self.plan.partition_by.len()], self.plan.order_by[0].options);
                let key = Expr::stored(column.clone());
                let target = offset_key(key.clone(), offset, *following != options.descending)
                    .expect("checked by the plan");
                let found = Expr::first_reached(start.clone(), end.clone(), |row| {
                    let other = Expr::load(column.clone(), row);
                    match is_end {
                        true => Expr::precedes([(target.clone(), other, options)]),
                        false => !Expr::precedes([(other, target.clone(), options)]),
                    }
                });
                // As in DataFusion, an end that overflows backwards still takes in leading nulls.
                if is_end && !following && options.nulls_first {
                    return Ok(found);
                }
                let overflows = target.is_null().and(!key.is_null());
                if *following { end } else { start }.when(overflows, found)
            }
        })
    }
}
