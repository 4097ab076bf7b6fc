//! Concatenates and compacts batches.

use std::ops::Range;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Batch, Column, Move, Repr, flat_types, gathered, merge_heaps, move_rows};
use crate::device::Stream;
use crate::error::{Error, Result};

/// The most rows in a batch. Row numbers have 32 bits, and loops need room to step past the end.
pub(crate) const MAX_ROWS: usize = i32::MAX as usize;

/// Columns are allocated before their rows are counted. If they turn out this many times too long,
/// they are copied to free the rest.
pub(crate) const SLACK: usize = 4;

/// Freeing less than this is not worth a launch.
const SMALL_SLACK_BYTES: usize = 16 << 10;

impl Batch {
    /// Returns one batch with the rows of all `batches`, in order.
    pub fn concat(stream: &Stream, types: &[DataType], mut batches: Vec<Batch>) -> Result<Batch> {
        batches.retain(|batch| !batch.is_empty());
        if batches.len() == 1 {
            return Ok(batches.remove(0));
        }
        let rows = batches.iter().map(Batch::len).sum();
        if rows > MAX_ROWS {
            return Err(Error::TooLarge(format!(
                "a window's frames reach {rows} rows, past the device's limit of {MAX_ROWS}: \
                 SET gpu.enabled = false for this query"
            )));
        }
        let types = flat_types(types);
        let columns = types.iter().enumerate().map(|(index, data_type)| {
            let parts = batches.iter().map(|batch| &batch.columns[index]).collect_vec();
            Column::allocate_for(stream, data_type, &parts, rows)
        });
        let all = Batch { rows, columns: columns.try_collect()? };

        let mut written = 0;
        let targets = batches.iter().map(|batch| {
            written += batch.rows;
            let place =
                |column: &Column| column.without_heaps().slice(written - batch.rows..written);
            all.columns.iter().map(place).collect_vec()
        });
        let targets = targets.collect_vec();
        let moves = batches.iter().zip(&targets).flat_map(|(batch, targets)| {
            let columns = batch.columns.iter().zip(targets);
            columns.map(|(from, to)| Move { from, index: None, first: 0, rows: batch.rows, to })
        });
        move_rows(stream, moves.collect())?;
        Ok(all)
    }

    fn copied(&self, stream: &Stream, rows: Range<usize>) -> Result<Batch> {
        let columns = self.columns.iter().map(|column| (column, None)).collect_vec();
        Ok(Batch { rows: rows.len(), columns: gathered(stream, &columns, rows)? })
    }

    /// Copies `rows` to a batch that keeps little more memory alive than they need.
    pub(crate) fn compact(&self, stream: &Stream, rows: Range<usize>) -> Result<Batch> {
        let mut copy = self.copied(stream, rows)?;
        copy.columns.iter_mut().try_for_each(|column| column.release_heaps(stream, copy.rows))?;
        Ok(copy)
    }

    /// Copies its values if they fill little of the memory that was allocated for them.
    pub(crate) fn shrunk(self, stream: &Stream) -> Result<Batch> {
        let is_loose = self.value_footprint() > SLACK * self.value_bytes() + SMALL_SLACK_BYTES;
        if is_loose { self.copied(stream, 0..self.rows) } else { Ok(self) }
    }

    /// Returns one batch over this one and `next`, if its rows follow these in the same buffers.
    /// Neither may have columns that are longer than it is.
    pub(crate) fn joined(&self, next: &Batch) -> Option<Batch> {
        let columns = self.columns.iter().zip(&next.columns).map(|(first, second)| {
            let mut both = first.clone();
            for (own, more) in
                [&mut both.values].into_iter().chain(&mut both.validity).zip(second.vectors())
            {
                own.buffer = own.buffer.joined(&more.buffer).filter(|_| own.repr == more.repr)?;
            }
            both.cover(second);
            Some(both).filter(|both| both.validity.is_some() == second.validity.is_some())
        });
        let columns = columns.collect::<Option<_>>()?;
        Some(Batch { rows: self.rows + next.rows, columns }).filter(|both| both.rows <= MAX_ROWS)
    }
}

impl Column {
    /// Returns an uninitialised column that can hold `rows` rows of any of `parts`.
    pub(crate) fn allocate_for(
        stream: &Stream,
        data_type: &DataType,
        parts: &[&Column],
        rows: usize,
    ) -> Result<Column> {
        let Some((first, rest)) = parts.split_first() else {
            return Ok(Column {
                bound: 0,
                ..Column::from_buffer(data_type.clone(), &stream.allocate(0)?)
            });
        };
        let widest = parts.iter().map(|part| part.values.repr).max_by_key(|repr| repr.width());
        let repr = widest.filter(|&repr| repr != Repr::Bits).unwrap_or(Repr::Bool);
        let has_nulls = parts.iter().any(|part| part.validity.is_some());
        let mut column = first.without_heaps().allocate_like(stream, repr, has_nulls, rows)?;
        rest.iter().for_each(|part| column.cover(&part.without_heaps()));
        merge_heaps(&mut column.heaps, parts.iter().flat_map(|part| &part.heaps));
        Ok(Column { data_type: data_type.clone(), ..column })
    }

    /// Widens what is known of the column's values, so that it holds for those of `other` too.
    pub(crate) fn cover(&mut self, other: &Column) {
        self.bound = self.bound.max(other.bound);
        self.range = self.range.zip(other.range).map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]);
        merge_heaps(&mut self.heaps, &other.heaps);
    }
}
