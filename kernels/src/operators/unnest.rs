//! Repeats each row once for each element of its lists. The repeats are numbered as a join's pairs are,
//! so the work is even however the lengths vary.

use arrow::datatypes::DataType::UInt32;

use super::pairs::Pairs;
use crate::column::{Batch, Column};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, RowAt};
use crate::pipeline::Pipeline;

/// The repeats of one batch that are still to be given.
pub struct Repeats {
    rows: Batch,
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
    pub fn new(stream: &Stream, pipeline: Pipeline, count: &Expr) -> Result<Self> {
        let mut rows = pipeline.with_column(&count.clone().converted(UInt32)).collect(stream)?;
        let counts = rows.columns.pop().expect("it was added").values.buffer;
        let firsts = stream.zeroed(4 * rows.len())?;
        Ok(Self {
            pairs: Pairs::number(stream, rows.len(), [firsts, counts.clone(), counts])?,
            rows,
            given: 0,
        })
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
        let columns = self.rows.at(&row).into_iter().chain([index]).collect();
        Ok(Pipeline::new(0..range.len(), columns).followed_by(self.pairs.count - range.end))
    }
}
