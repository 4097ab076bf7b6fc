//! Copies rows between columns, many columns in one launch. The device side is `gather.cuh`.

use std::ops::Range;

use itertools::Itertools;

use super::{Column, Repr, Vector};
use crate::device::{LibraryKernel, List, Stream, abi, fields, library_kernel};
use crate::error::Result;

/// From this size on, the driver's own copy is worth a call of its own.
const LARGE_COPY_BYTES: usize = 1 << 20;

fields! {
    /// Copies `rows` rows, from number `first` on, to the start of `to`.
    pub(crate) struct Move {
        from: &'a Column = "AnyColumn",
        /// If it is present, its rows are taken, and each gives a row of `from` or null.
        index: Option<&'a Column> = "AnyColumn",
        first: usize = "u32",
        rows: usize = "u32",
        /// A plain column, which has a validity vector if any row may be null.
        to: &'a Column = "AnyColumn",
    }
}

library_kernel! {
    pub(crate) struct Gather for gather in "gather.cuh" {
        /// The tiles of the longest move.
        tiles: usize = "u32",
        moves: List<Move<'a>> = "Move",
    }
}

impl Move<'_> {
    /// Returns each vector to copy and its target, if the move needs nothing but that.
    fn copies(&self) -> Option<Vec<(&Vector, &Vector)>> {
        let is_alike = self.index.is_none()
            && self.from.is_plain()
            && self.from.vectors().map(|from| from.repr).eq(self.to.vectors().map(|to| to.repr));
        is_alike.then(|| self.from.vectors().zip(self.to.vectors()).collect())
    }
}

pub(crate) fn move_rows(stream: &Stream, moves: Vec<Move>) -> Result<()> {
    let (is_alone, mut gathered) = (moves.len() == 1, Vec::new());
    for each in moves.into_iter().filter(|each| each.rows > 0) {
        let is_large = each.rows * each.to.values.repr.width() >= LARGE_COPY_BYTES;
        let Some(copies) = each.copies().filter(|_| is_alone || is_large) else {
            gathered.push(each);
            continue;
        };
        for (from, to) in copies {
            stream.copy(&to.buffer, &from.slice(each.first..each.first + each.rows).buffer)?;
        }
    }
    let tiles = gathered.iter().map(|each| each.rows.div_ceil(abi::GATHER_TILE));
    let Some(tiles) = tiles.max() else { return Ok(()) };
    let items = tiles * gathered.len();
    Gather { tiles, moves: List::new(stream, gathered)? }.launch(stream, items)
}

/// Returns `rows` of each column, in new plain columns. A column may come with an index, whose
/// `rows` then say which of its own to take.
pub(crate) fn gathered(
    stream: &Stream,
    columns: &[(&Column, Option<&Column>)],
    rows: Range<usize>,
) -> Result<Vec<Column>> {
    let allocate = |&(from, index): &(&Column, Option<&Column>)| {
        let has_nulls = [from].into_iter().chain(index).any(|column| column.validity.is_some());
        let repr = match from.values.repr {
            Repr::Bits => Repr::Bool,
            _ if from.values.stride.is_some() => Repr::narrowest(&from.data_type, from.bound),
            repr => repr,
        };
        from.allocate_like(stream, repr, has_nulls, rows.len())
    };
    let targets: Vec<Column> = columns.iter().map(allocate).try_collect()?;
    let moves = columns.iter().zip(&targets);
    let moves = moves.map(|(&(from, index), to)| Move {
        from,
        index,
        first: rows.start,
        rows: rows.len(),
        to,
    });
    move_rows(stream, moves.collect())?;
    Ok(targets)
}
