//! The columns of some row groups that are read together, and the size of their next batch.

use std::collections::VecDeque;

use arrow::array::{Array, ArrayRef};

use super::Chunk;
use super::cursor::PageCursor;
use crate::error::{Error, Result};
use crate::pipeline::Uploader;

/// Where the rows of one column come from.
pub enum ColumnSource {
    /// Chunks with no [objection](Chunk::objection), for the device to decode. There is a list of them for
    /// each Parquet column that it has.
    Chunks(Vec<Vec<Chunk>>),
    /// Arrays that the CPU decodes as they are asked for.
    Arrays(Vec<Box<dyn Iterator<Item = Result<ArrayRef>> + Send>>),
}

impl ColumnSource {
    /// Returns whether the device decodes it.
    pub fn is_chunks(&self) -> bool {
        matches!(self, Self::Chunks(_))
    }

    /// Adds the rows of `next`, which must be of the same kind.
    pub fn append(&mut self, next: Self) {
        match (self, next) {
            (Self::Chunks(own), Self::Chunks(more)) => {
                own.iter_mut().zip(more).for_each(|(own, more)| own.extend(more))
            }
            (Self::Arrays(own), Self::Arrays(more)) => own.extend(more),
            _ => panic!("only sources of one kind can be joined"),
        }
    }
}

pub(super) enum Cursor {
    Pages(Vec<PageCursor>),
    Arrays(ArrayCursor),
}

/// Some row groups that have been fetched, for a [`ParquetDecoder`](super::ParquetDecoder). All its
/// batches must be decoded on one stream.
pub struct RowGroupReader {
    pub(super) columns: Vec<Cursor>,
    pub(super) rows: usize,
}

impl RowGroupReader {
    /// Each column must give exactly `rows` rows, or an error.
    pub fn new(columns: Vec<ColumnSource>, rows: usize) -> Self {
        let cursor = |source| match source {
            ColumnSource::Chunks(chunks) => {
                Cursor::Pages(chunks.into_iter().map(PageCursor::new).collect())
            }
            ColumnSource::Arrays(arrays) => Cursor::Arrays(ArrayCursor {
                arrays: Box::new(arrays.into_iter().flatten()),
                ready: VecDeque::new(),
            }),
        };
        Self { columns: columns.into_iter().map(cursor).collect(), rows }
    }

    /// Returns the rows that are left.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Returns the rows of the next batch: at least one, and no more than fit in `max_bytes` if each
    /// takes `row_bytes` once it is decoded. The batches that are left get equal shares.
    pub(super) fn batch_rows(
        &mut self,
        max_rows: usize,
        max_bytes: usize,
        row_bytes: usize,
    ) -> Result<usize> {
        let most = max_rows.min(max_bytes / row_bytes.max(1)).max(1);
        let mut rows = self.rows.div_ceil(self.rows.div_ceil(most));
        let share = max_bytes / self.columns.len().max(1);
        for column in &mut self.columns {
            if let Cursor::Arrays(cursor) = column {
                rows = cursor.fill(rows, share)?;
            }
        }
        let bytes_for = |rows: usize| {
            let staged = self.columns.iter().map(|column| match column {
                Cursor::Pages(cursors) => cursors.iter().map(|cursor| cursor.bytes_for(rows)).sum(),
                Cursor::Arrays(_) => 0,
            });
            rows * row_bytes + staged.sum::<usize>()
        };
        while rows > 1 && bytes_for(rows) > max_bytes {
            rows = rows.div_ceil(2);
        }
        Ok(rows)
    }
}

pub(super) struct ArrayCursor {
    arrays: Box<dyn Iterator<Item = Result<ArrayRef>> + Send>,
    /// The arrays that are decoded and not yet taken, each with the bytes of one of its rows.
    ready: VecDeque<(ArrayRef, usize)>,
}

impl ArrayCursor {
    /// Decodes up to `rows` rows, and returns how many of them fit in `bytes`. That is at least one.
    fn fill(&mut self, rows: usize, mut bytes: usize) -> Result<usize> {
        let (mut fitting, mut index) = (0, 0);
        while fitting < rows {
            if index == self.ready.len() {
                let missing = || Error::External("a Parquet column has too few rows".into());
                let array = self.arrays.next().ok_or_else(missing)??;
                let row_bytes = (Uploader::size_of_array(&array) / array.len().max(1)).max(1);
                self.ready.push_back((array, row_bytes));
            }
            let (array, row_bytes) = &self.ready[index];
            let count = array.len().min(bytes / row_bytes);
            (fitting, bytes, index) = (fitting + count, bytes - count * row_bytes, index + 1);
            if count < array.len() {
                break;
            }
        }
        Ok(fitting.clamp(1, rows))
    }

    /// Removes the next `rows` rows, which have been decoded.
    pub fn take(&mut self, mut rows: usize) -> Vec<ArrayRef> {
        let mut taken = Vec::new();
        while let Some((array, _)) = self.ready.front_mut().filter(|_| rows > 0) {
            let count = array.len().min(rows);
            taken.push(array.slice(0, count));
            *array = array.slice(count, array.len() - count);
            self.ready.pop_front_if(|(array, _)| array.is_empty());
            rows -= count;
        }
        taken
    }
}
