//! Binary search in sorted rows that stay on the device.

use arrow::array::Array;
use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use itertools::izip;

use crate::column::{Batch, scalar_bits};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Comparison, Expr, RowAt};
use crate::pipeline::{Pipeline, min_max};

/// Rows to search, in the order that [`Sorter`](super::Sorter) produces.
pub struct Haystack {
    keys: Batch,
    options: Vec<SortOptions>,
}

impl Haystack {
    /// Wraps sorted rows. `options` has an item for each column of `keys`.
    pub fn new(keys: Batch, options: Vec<SortOptions>) -> Self {
        Self { keys, options }
    }

    /// Returns the first row that sorts before its predecessor. If there is one, searches give
    /// meaningless results.
    pub fn first_out_of_order(&self, stream: &Stream) -> Result<Option<usize>> {
        let (above, row) = (Expr::position(), Expr::position().plus(Expr::index(1)));
        let culprit =
            row.clone().only_when(self.precedes(self.keys.at(&row), self.keys.at(&above)));
        let [first, _] = min_max(stream, self.keys.rows.saturating_sub(1), culprit)?;
        Ok(first.is_valid(0).then(|| scalar_bits(&first) as usize))
    }

    /// Returns, for each needle, how many rows sort before it, as a `UInt32`.
    pub fn lower_bound(&self, mut needles: Pipeline) -> Pipeline {
        needles.columns = vec![self.rows_before(&needles.columns)];
        needles
    }

    /// Returns, for each needle, how many rows do not sort after it, as a `UInt32`.
    pub fn upper_bound(&self, mut needles: Pipeline) -> Pipeline {
        needles.columns =
            vec![self.search(|row| self.precedes(needles.columns.clone(), self.keys.at(row)))];
        needles
    }

    /// Returns, for each needle, whether a row equals it.
    pub fn contains(&self, mut needles: Pipeline) -> Pipeline {
        needles.columns = vec![self.ties_at(self.rows_before(&needles.columns), &needles.columns)];
        needles
    }

    /// Returns a needle's partition with these rows as splitters, as a `UInt32` that never
    /// decreases along the order. It is `2 * row + 1` for a needle that equals a row, and even for
    /// one that lies between rows.
    pub fn range_partition(&self, needle: &[Expr]) -> Expr {
        let place = self.rows_before(needle);
        let ties = self.ties_at(place.clone(), needle).converted(DataType::UInt32);
        place.clone().plus(place).plus(ties)
    }

    fn ties_at(&self, place: Expr, needle: &[Expr]) -> Expr {
        let row = place.clone().only_when(place.is(Comparison::Less, Expr::index(self.keys.rows)));
        (!row.clone().is_null()).and(!self.precedes(needle.to_vec(), self.keys.at(&row)))
    }

    /// Returns how many rows sort before a needle, as a `UInt32`.
    pub(crate) fn rows_before(&self, needle: &[Expr]) -> Expr {
        self.search(|row| !self.precedes(self.keys.at(row), needle.to_vec()))
    }

    fn search(&self, reached: impl FnOnce(&Expr) -> Expr) -> Expr {
        Expr::binary_search(Expr::index(0), Expr::index(self.keys.rows), reached)
    }

    fn precedes(&self, own: Vec<Expr>, other: Vec<Expr>) -> Expr {
        Expr::precedes(izip!(own, other, self.options.iter().copied()))
    }
}
