//! Repeats each row once for each element of its lists. The repeats are numbered as a join's pairs are,
//! so the work is even however the lengths vary.

use std::slice;

use arrow::datatypes::DataType::{self, UInt32};
use itertools::Itertools;

use super::pairs::Pairs;
use crate::column::{Batch, Column, leaf_count};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, RowAt};
use crate::pipeline::Pipeline;

/// The repeats of one batch that are still to be given.
pub struct Repeats {
    /// The leaves that were collected, and then each row's position.
    rows: Batch,
    types: Vec<DataType>,
    /// For each leaf, its expression if that needs no collecting.
    uncollected: Vec<Option<Expr>>,
    pairs: Pairs,
    given: usize,
}

impl Repeats {
    /// Returns how often a row is repeated for `lists`: by the longest, where a null list counts as
    /// `of_null` elements and an empty one as `of_empty`.
    pub fn count(lists: &[Expr], of_null: usize, of_empty: usize) -> Expr {
        let counts = lists.iter().map(|list| {
            list.head().greatest(Expr::index(of_empty)).or_if_null(Expr::index(of_null))
        });
        counts.fold(Expr::index(0), Expr::greatest)
    }

    /// Runs `pipeline`, each of whose rows is to be repeated as often as [`Self::count`] says.
    pub fn new(stream: &Stream, mut pipeline: Pipeline, count: &Expr) -> Result<Self> {
        let (types, count) = (pipeline.types(), count.bind(&pipeline.columns).converted(UInt32));
        let leaves = pipeline.columns.iter().flat_map(Expr::leaves).collect_vec();
        let stays = |leaf: &Expr| leaf.is_deferred() || leaf.as_constant().is_some();
        let uncollected = leaves.iter().map(|leaf| stays(leaf).then(|| leaf.clone())).collect();
        pipeline.columns = leaves
            .into_iter()
            .filter(|leaf| !stays(leaf))
            .chain([Expr::position(), count])
            .collect();

        let mut rows = pipeline.collect(stream)?;
        let counts = rows.columns.pop().expect("it was added").values.buffer;
        let firsts = stream.zeroed(4 * rows.len())?;
        let pairs = Pairs::number(stream, rows.len(), [firsts, counts.clone(), counts])?;
        Ok(Self { rows, types, uncollected, pairs, given: 0 })
    }

    /// Returns whether all the repeats have been given.
    pub fn is_done(&self) -> bool {
        self.given == self.pairs.count
    }

    /// Returns up to `most` more repeats, with a last `UInt32` column that counts those of each row.
    pub fn next(&mut self, stream: &Stream, most: usize) -> Result<Pipeline> {
        let range = self.given..self.pairs.count.min(self.given + most);
        self.given = range.end;
        let (rows, indices) = self.pairs.expand(stream, range.clone())?;
        let [row, index] =
            [rows, indices].map(|own| Expr::stored(Column::from_buffer(UInt32, &own)));
        let mut collected = self.rows.at(&row).into_iter();
        let (old, new) = ([Expr::position()], [collected.next_back().expect("it was added")]);
        let mut leaves = self.uncollected.iter().flat_map(|own| {
            own.as_ref()
                .map(|leaf| Expr::at_positions(slice::from_ref(leaf), &old, &new).remove(0))
                .or_else(|| collected.next())
        });
        let whole =
            |own: &DataType| Expr::nested(leaves.by_ref().take(leaf_count(own)).collect(), own);
        let columns = self.types.iter().map(whole).chain([index]).collect();
        Ok(Pipeline::new(0..range.len(), columns).followed_by(self.pairs.count - range.end))
    }
}
