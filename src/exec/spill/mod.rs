//! Rows that an operator has moved off the device, to read them again later.

mod buffer;
mod row_buffer;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::error::{DataFusionError, Result};
use datafusion_cuda_kernels::{
    self as kernels, Expr, PendingDownload, Pipeline, SharedHeaps, Stream, Uploader, bytes,
    memory_size, partition,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use crate::error::to_device;
use crate::exec::output::in_batches;
use crate::exec::scan::upload::uploaded;
use crate::exec::{Execution, PipelineStream};
use crate::stock::Batches;
pub(super) use buffer::SpillBuffer;
pub(super) use row_buffer::RowBuffer;

/// An operator splits a state of unknown size into this many partitions. Each may become an open file.
pub(super) const MAX_SPILL_PARTITIONS: usize = 32;

/// Rows in order, which can be read any number of times.
pub(super) struct SpilledRows {
    execution: Execution,
    pub rows: usize,
    pub bytes: usize,
    buffer: SpillBuffer,
}

impl SpilledRows {
    fn new(execution: &Execution) -> Self {
        let (task, metrics) = (execution.task.clone(), execution.metrics.spills().1.clone());
        let buffer = SpillBuffer::new(task, execution.host_reservation(), metrics, usize::MAX);
        Self { execution: execution.clone(), rows: 0, bytes: 0, buffer }
    }

    /// Moves all of `input` off the device.
    pub async fn of(execution: &Execution, input: PipelineStream) -> Result<Arc<Self>> {
        Ok(SpillPartitions::new(execution, None, 1).fill(input).await?.remove(0))
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let size = memory_size(&batch);
        (self.rows, self.bytes) = (self.rows + batch.num_rows(), self.bytes + size);
        self.execution.metrics.spills().0.add(size);
        self.buffer.push(batch).map_err(|why| self.nowhere_to_go(why))
    }

    fn nowhere_to_go(&self, why: DataFusionError) -> DataFusionError {
        DataFusionError::ResourcesExhausted(format!(
            "rows that do not fit in the device's {} fit neither in host memory, of which {} is in use, nor on disk ({}): \
             raise gpu.memory_limit, datafusion.runtime.memory_limit or datafusion.runtime.max_temp_directory_size",
            bytes(self.execution.device_pool.limit()),
            bytes(self.execution.task.memory_pool().reserved()),
            why.message(),
        ))
    }

    fn finish(mut self) -> Result<Arc<Self>> {
        self.buffer.finish().map_err(|why| self.nowhere_to_go(why))?;
        Ok(Arc::new(self))
    }

    /// Uploads the rows again.
    pub fn read(&self) -> PipelineStream {
        self.upload(self.buffer.read())
    }

    /// Uploads about `count` evenly spaced rows, and at least one if there are any.
    pub fn sample(&self, count: usize) -> PipelineStream {
        let (spacing, mut next) = (self.rows.div_ceil(count).max(1), 0);
        let sampled = self.buffer.read().map_ok(move |batch| {
            let rows = (next..batch.num_rows())
                .step_by(spacing)
                .map(|row| Ok(batch.slice(row, 1)))
                .collect_vec();
            next = next + rows.len() * spacing - batch.num_rows();
            stream::iter(rows)
        });
        self.upload(sampled.try_flatten().boxed())
    }

    fn upload(&self, batches: Batches) -> PipelineStream {
        let execution = Execution::clone(&self.execution);
        uploaded(execution, Uploader::new(self.buffer.schema.clone()), vec![batches], self.rows)
            .map_ok(|(rows, _)| rows)
            .boxed()
    }
}

/// Splits rows among several [`SpilledRows`], by hash or by range.
pub(super) struct SpillPartitions {
    /// Which partition a row goes to, if there are several.
    part: Option<Expr>,
    partitions: Vec<SpilledRows>,
    heaps: SharedHeaps,
}

impl SpillPartitions {
    pub fn new(execution: &Execution, part: Option<Expr>, count: usize) -> Self {
        let partitions = (0..count).map(|_| SpilledRows::new(execution)).collect();
        Self { part, partitions, heaps: SharedHeaps::default() }
    }

    /// Sends equal keys to one partition. `round` seeds the hash, so that a partition that is still too
    /// large can be split again.
    pub fn by_hash(execution: &Execution, keys: &[Expr], round: u64, count: usize) -> Self {
        Self::new(execution, Some(Expr::hash_partition(keys, round, count)), count)
    }

    pub fn write(&mut self, stream: &Stream, rows: Pipeline) -> kernels::Result<()> {
        let fields = rows.types().into_iter().map(|data_type| Field::new("", data_type, true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let (batch, ranges) = match &self.part {
            Some(part) => partition(stream, rows, part, self.partitions.len())?,
            None => rows
                .collect(stream)
                .map(|batch| (0..batch.len(), batch))
                .map(|(all, batch)| (batch, vec![all]))?,
        };
        let download = Arc::new(PendingDownload::start(stream, &batch, &self.heaps)?.wait(stream)?);
        for (spilled, range) in self.partitions.iter_mut().zip(ranges) {
            let piece_rows = spilled.execution.task.session_config().batch_size();
            for piece in download.clone().pieces(schema.clone(), range, piece_rows) {
                spilled.push(piece?).map_err(to_device)?;
            }
        }
        Ok(())
    }

    /// Writes all of `input`, and finishes.
    pub async fn fill(mut self, input: PipelineStream) -> Result<Vec<Arc<SpilledRows>>> {
        let execution = self.partitions[0].execution.clone();
        let mut input = in_batches(input, execution.settings.batch_rows);
        while let Some(rows) = input.try_next().await? {
            (self, ()) =
                execution.advance(self, move |parts, stream| parts.write(stream, rows)).await?;
        }
        execution
            .on_device(move |_| {
                self.partitions
                    .into_iter()
                    .map(SpilledRows::finish)
                    .try_collect()
                    .map_err(to_device)
            })
            .await
    }
}
