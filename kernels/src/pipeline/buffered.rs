//! The batches that an operator buffers, and the memory that they take.

use std::collections::HashSet;

use arrow::datatypes::DataType;

use super::Pipeline;
use super::collect::allocate;
use crate::codegen::Form;
use crate::column::{Batch, Column, MAX_ROWS};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::Expr;

/// A list of batches in order. A string heap that several of them share is counted once.
#[derive(Default)]
pub struct BufferedBatches {
    batches: Vec<Batch>,
    rows: usize,
    /// The source rows of the pipelines that were appended, before any filter.
    source_rows: usize,
    /// The memory that their values keep alive, and the part of it that they fill.
    value_footprint: usize,
    value_bytes: usize,
    heap_bytes: usize,
    heaps: HashSet<u64>,
    /// The unused end of the last batch's buffers.
    spare: Option<Batch>,
}

impl BufferedBatches {
    /// Collects a pipeline's rows at the end.
    ///
    /// A filter's rows are written right after the earlier ones where there is room. Otherwise each
    /// of its batches would be copied twice: to free its slack, and to be concatenated.
    pub fn append(&mut self, stream: &Stream, pipeline: &Pipeline) -> Result<()> {
        let (source_rows, is_one_of_many) =
            (pipeline.max_len(), pipeline.rows_to_come > 0 || self.spare.is_some());
        self.source_rows += source_rows + pipeline.dropped_rows;
        if !(is_one_of_many && source_rows > 0 && pipeline.drops_rows() && pipeline.is_one_write())
        {
            self.spare = None;
            return pipeline.collect(stream).map(|batch| self.push(batch));
        }
        let mut targets = |exprs: &[Expr], forms: &[Form]| {
            let fits = |(column, form): (&Column, &Form)| {
                column.values.repr == form.repr && column.validity.is_some() == form.is_nullable
            };
            let spare = self.spare.take().filter(|spare| {
                spare.rows >= source_rows && spare.columns.iter().zip(forms).all(fits)
            });
            let row_bytes: usize = forms.iter().map(|form| form.repr.width() + 1).sum();
            let more =
                source_rows.max(self.rows).min(stream.memory_pool().batch_bytes() / row_bytes);
            let rows = source_rows + more.min(pipeline.rows_to_come);
            let new =
                || allocate(stream, exprs, forms, rows).map(|columns| Batch { rows, columns });
            Ok(self.spare.insert(spare.map_or_else(new, Ok)?).columns.clone())
        };
        let pipeline = pipeline.clone().by_entry(stream)?;
        let mut batch = pipeline.write(stream, &pipeline.columns, &mut targets)?;
        pipeline.release_heaps_if_sparse(stream, &pipeline.columns, &mut batch)?;
        self.spare = self.spare.take().map(|spare| spare.slice(batch.rows..spare.rows));
        self.push(batch);
        Ok(())
    }

    /// Adds a batch at the end.
    pub(crate) fn push(&mut self, batch: Batch) {
        if batch.is_empty() {
            return;
        }
        (self.rows, self.value_bytes) =
            (self.rows + batch.rows, self.value_bytes + batch.value_bytes());
        let heaps = batch.columns.iter().flat_map(|column| &column.heaps);
        let unseen = heaps.filter(|heap| self.heaps.insert(heap.address()));
        self.heap_bytes += unseen.map(|heap| heap.footprint()).sum::<usize>();
        match self.batches.last_mut().and_then(|last| Some((last.joined(&batch)?, last))) {
            Some((both, last)) => *last = both,
            None => {
                self.value_footprint += batch.value_footprint();
                self.batches.push(batch);
            }
        }
    }

    /// Returns its last row, if it has any.
    pub(crate) fn last_row(&self) -> Option<Batch> {
        self.batches.last().map(|last| last.slice(last.rows - 1..last.rows))
    }

    /// Returns the total number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn source_rows(&self) -> usize {
        self.source_rows
    }

    /// Returns the device memory that the batches take.
    pub fn bytes(&self) -> usize {
        self.value_footprint + self.heap_bytes
    }

    /// Returns the peak memory for concatenating the batches, with `per_row` more bytes for each
    /// row. If they have too many rows for one batch, it returns more than any device has.
    pub(crate) fn bytes_to_concat(&self, per_row: usize) -> usize {
        if self.rows > MAX_ROWS {
            usize::MAX / 4
        } else {
            self.bytes() + self.value_bytes + self.rows * per_row
        }
    }

    /// Returns whether there are several batches, so that spilling could make it smaller.
    pub fn can_split(&self) -> bool {
        self.batches.len() > 1
    }

    /// Removes the last batch, and returns a pipeline over it. Its heaps still count in
    /// [`Self::bytes`].
    pub fn pop(&mut self) -> Pipeline {
        let last = self.batches.pop().expect("it can be split");
        self.rows -= last.rows;
        self.value_bytes -= last.value_bytes();
        self.value_footprint -= last.value_footprint();
        self.spare = None;
        Pipeline::from(&last)
    }

    /// Returns the same batches, to which nothing can be appended in place.
    pub fn share(&self) -> Self {
        Self { batches: self.batches.clone(), heaps: self.heaps.clone(), spare: None, ..*self }
    }

    /// Returns a pipeline over each batch.
    pub fn into_pipelines(self) -> Vec<Pipeline> {
        self.batches.iter().map(Pipeline::from).collect()
    }

    /// Like [`Self::into_pipelines`], but keeps the batches. Whatever buffers the pipelines again
    /// learns the size of their source, by which a join chooses its table.
    pub fn replayed(&self) -> Vec<Pipeline> {
        let mut all: Vec<Pipeline> = self.batches.iter().map(Pipeline::from).collect();
        if let Some(first) = all.first_mut() {
            first.dropped_rows = self.source_rows.saturating_sub(self.rows);
        }
        all
    }

    /// Returns the types of its columns, if it has any rows.
    pub(crate) fn types(&self) -> Vec<DataType> {
        self.batches.first().map(|first| Pipeline::from(first).types()).unwrap_or_default()
    }

    /// Returns all its rows as one batch of `types`.
    pub(crate) fn concat(self, stream: &Stream, types: &[DataType]) -> Result<Batch> {
        let all = Batch::concat(stream, types, self.batches)?;
        if self.spare.is_some() { all.shrunk(stream) } else { Ok(all) }
    }
}
