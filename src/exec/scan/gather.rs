//! Cuts a stream of Arrow batches into groups of the size that the device wants.

use std::ops::RangeInclusive;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_cuda_kernels::Uploader;
use futures::stream::Fuse;
use futures::{StreamExt, TryStreamExt};

use crate::stock::Batches;

pub(super) struct Source {
    batches: Fuse<Batches>,
    /// What did not fit last time, and the bytes of one of its rows.
    rest: Option<(RecordBatch, usize)>,
}

pub(super) struct Gathered {
    pub batches: Vec<RecordBatch>,
    pub rows: usize,
    pub is_last: bool,
    /// For the batches, and their copy in staging memory.
    reservation: MemoryReservation,
}

impl Gathered {
    /// A method, so that a closure takes the reservation along with the batches.
    pub fn batches(&self) -> &[RecordBatch] {
        &self.batches
    }
}

impl Source {
    pub fn new(batches: Batches) -> Self {
        Self { batches: batches.fuse(), rest: None }
    }

    /// Fewer than `rows` if the stream, the bytes or DataFusion's pool run out, but at least one.
    pub async fn take(
        &mut self,
        rows: RangeInclusive<usize>,
        mut bytes: usize,
        reservation: MemoryReservation,
    ) -> Result<Gathered> {
        let mut gathered = Gathered { batches: Vec::new(), rows: 0, is_last: false, reservation };
        while gathered.rows < *rows.start() {
            let Some((batch, row_bytes)) = self.next().await? else {
                gathered.is_last = true;
                break;
            };
            let fitting = (bytes / row_bytes).max(usize::from(gathered.rows == 0));
            let count = batch.num_rows().min(rows.end() - gathered.rows).min(fitting);
            if gathered.rows == 0 {
                gathered.reservation.grow(2 * count * row_bytes);
            } else if count == 0 || gathered.reservation.try_grow(2 * count * row_bytes).is_err() {
                self.rest = Some((batch, row_bytes));
                break;
            }
            self.rest = (count < batch.num_rows())
                .then(|| (batch.slice(count, batch.num_rows() - count), row_bytes));
            gathered.batches.push(if self.rest.is_some() { batch.slice(0, count) } else { batch });
            gathered.rows += count;
            bytes = bytes.saturating_sub(count * row_bytes);
        }
        Ok(gathered)
    }

    async fn next(&mut self) -> Result<Option<(RecordBatch, usize)>> {
        while self.rest.is_none() {
            let Some(batch) = self.batches.try_next().await? else { break };
            self.rest = Uploader::size_of(&batch)
                .checked_div(batch.num_rows())
                .map(|row_bytes| (batch, row_bytes.max(1)));
        }
        Ok(self.rest.take())
    }
}
