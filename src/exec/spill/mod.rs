//! Rows that an operator has moved off the device, to read them again later. They are [parked](Parked), so
//! the CPU touches them only if they go on to disk.

mod buffer;
mod row_buffer;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch};
use datafusion::arrow::datatypes::DataType;
use datafusion::error::{DataFusionError, Result};
use datafusion_cuda_kernels::{
    self as kernels, Batch, Expr, Parked, ParkedLayout, Pipeline, Stream, Unpartitioned, bytes,
    partition,
};
use futures::{StreamExt, TryStreamExt};
use itertools::{Either, Itertools};

use crate::error::{from_device, to_device};
use crate::exec::output::{generate, in_batches};
use crate::exec::{Execution, PipelineStream};
pub(super) use buffer::SpillBuffer;
pub(super) use row_buffer::RowBuffer;

/// An operator splits a state of unknown size into this many partitions. Each may become an open file.
pub(super) const MAX_SPILL_PARTITIONS: usize = 32;

/// Rows in order, which can be read any number of times.
pub(super) struct SpilledRows {
    execution: Execution,
    pub rows: usize,
    pub bytes: usize,
    buffer: SpillBuffer<Parked>,
    /// The layout and the size of each batch. On disk, a batch is one value that has its bytes.
    layouts: Vec<(ParkedLayout, usize)>,
    types: Vec<DataType>,
}

impl SpilledRows {
    fn new(execution: &Execution) -> Self {
        let (task, metrics) = (execution.task.clone(), execution.metrics.spills().1.clone());
        let buffer = SpillBuffer::new(task, execution.host_reservation(), metrics, usize::MAX);
        Self {
            execution: execution.clone(),
            rows: 0,
            bytes: 0,
            buffer,
            layouts: Vec::new(),
            types: Vec::new(),
        }
    }

    /// Moves all of `input` off the device.
    pub async fn of(execution: &Execution, input: PipelineStream) -> Result<Arc<Self>> {
        Ok(SpillPartitions::new(execution, None, 1).fill(input).await?.remove(0))
    }

    fn push(&mut self, stream: &Stream, batch: Parked) -> Result<()> {
        let size = batch.size();
        (self.rows, self.bytes) = (self.rows + batch.layout().rows(), self.bytes + size);
        self.layouts.push((batch.layout().clone(), size));
        self.execution.metrics.spills().0.add(size);
        let has_failed = std::cell::Cell::new(false);
        let to_arrow = |batch: Parked| {
            let bytes =
                batch.bytes(stream).inspect_err(|_| has_failed.set(true)).map_err(from_device)?;
            let bytes = LargeBinaryArray::from_iter_values([bytes]);
            Ok(RecordBatch::try_from_iter([("", Arc::new(bytes) as ArrayRef)])?)
        };
        // An error of a kernel must not pass for a lack of room.
        self.buffer
            .push(batch, size, to_arrow)
            .map_err(|why| if has_failed.get() { why } else { self.nowhere_to_go(why) })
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

    /// Uploads the rows again, with as many pieces in a batch as fit.
    pub fn read(&self) -> PipelineStream {
        let (execution, mut pieces) = (self.execution.clone(), self.buffer.read());
        let (types, mut left) = (Arc::<[DataType]>::from(self.types.as_slice()), self.rows);
        let mut layouts = self.layouts.clone().into_iter().peekable();
        generate(move |mut output| async move {
            while layouts.peek().is_some() {
                let (mut rows, mut bytes, mut taken) = (0, 0, Vec::new());
                let (most_rows, most_bytes) =
                    (execution.settings.batch_rows, execution.batch_bytes() / 2);
                while let Some((layout, size)) = layouts.next_if(|(next, size)| {
                    rows == 0 || (rows + next.rows() <= most_rows && bytes + size <= most_bytes)
                }) && let Some(piece) = pieces.try_next().await?
                {
                    (rows, bytes) = (rows + layout.rows(), bytes + size);
                    taken.push((layout, piece));
                }
                let types = types.clone();
                let batch =
                    execution.on_device(move |stream| uploaded(stream, &types, taken)).await?;
                left -= rows;
                output.one(Pipeline::from(&batch).followed_by(left)).await;
            }
            Ok(())
        })
    }

    /// Gives about `count` evenly spaced rows, and at least one if there are any.
    pub fn sample(&self, count: usize) -> PipelineStream {
        let (spacing, mut next) = (self.rows.div_ceil(count).max(1), 0);
        let sampled = self.read().map_ok(move |rows| {
            let (skip, count) = (next, rows.max_len());
            next = skip + count.saturating_sub(skip).next_multiple_of(spacing) - count;
            rows.followed_by(0).every(spacing, skip)
        });
        generate(move |mut output| async move { output.stream(sampled.boxed()).await })
    }
}

fn uploaded(
    stream: &Stream,
    types: &[DataType],
    pieces: Vec<(ParkedLayout, Either<Parked, RecordBatch>)>,
) -> kernels::Result<Batch> {
    let batches = pieces.into_iter().map(|(layout, piece)| match piece {
        Either::Left(parked) => parked.upload(stream),
        Either::Right(read) => {
            Parked::restored(stream, layout, read.column(0).as_binary::<i64>().value(0))?
                .upload(stream)
        }
    });
    Batch::concat(stream, types, batches.try_collect()?)
}

/// Splits rows among several [`SpilledRows`], by hash or by range.
pub(super) struct SpillPartitions {
    /// Which partition a row goes to, if there are several.
    part: Option<Expr>,
    partitions: Vec<SpilledRows>,
}

impl SpillPartitions {
    pub fn new(execution: &Execution, part: Option<Expr>, count: usize) -> Self {
        let partitions = (0..count).map(|_| SpilledRows::new(execution)).collect();
        Self { part, partitions }
    }

    /// Sends equal keys to one partition. `round` seeds the hash, so that a partition that is still too
    /// large can be split again.
    pub fn by_hash(execution: &Execution, keys: &[Expr], round: u64, count: usize) -> Self {
        Self::new(execution, Some(Expr::hash_partition(keys, round, count)), count)
    }

    pub fn write(&mut self, stream: &Stream, rows: Pipeline) -> kernels::Result<()> {
        let types = rows.types();
        let (batch, ranges) = match &self.part {
            Some(part) => partition(
                stream,
                &[&Unpartitioned::collect(stream, rows, part)?],
                self.partitions.len(),
            )?,
            None => rows
                .collect(stream)
                .map(|batch| (batch.clone(), std::iter::once(0..batch.len()).collect()))?,
        };
        let filled = self.partitions.iter_mut().zip(ranges).filter(|(_, range)| !range.is_empty());
        let (partitions, ranges): (Vec<_>, Vec<_>) = filled.unzip();
        for (spilled, parked) in partitions.into_iter().zip(Parked::start(stream, &batch, &ranges)?)
        {
            spilled.types.clone_from(&types);
            spilled.push(stream, parked).map_err(to_device)?;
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
            .on_device(move |stream| {
                // The copies must have arrived, and their kernels have passed, before any stream reads them.
                stream.synchronize()?;
                self.partitions
                    .into_iter()
                    .map(SpilledRows::finish)
                    .try_collect()
                    .map_err(to_device)
            })
            .await
    }
}
