//! Rows that have left the device: in host memory while DataFusion's pool has room, then on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SpillFile;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_plan::SpillManager;
use datafusion_cuda_kernels::{self as kernels, Download, Expr, Rows, Stream, Uploader, bytes};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::upload::uploaded;
use super::{Batches, Execution, RowStream};
use crate::error::to_device;

/// Into how many parts an operator splits a state of unknown size. Each may become an open file.
pub(super) const MOST_PARTS: usize = 32;

/// Appends a batch to a file, or given none finishes it. DataFusion's type for this has no public name.
type FileWriter = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// Rows in order, which can be read any number of times.
pub(super) struct Spool {
    execution: Execution,
    schema: SchemaRef,
    pub rows: usize,
    pub bytes: usize,
    /// Empty once there is a file.
    batches: Vec<RecordBatch>,
    reservation: MemoryReservation,
    /// Never locked: this only lets a finished spool be shared.
    writer: Mutex<Option<FileWriter>>,
    file: Option<Arc<dyn SpillFile>>,
}

impl Spool {
    fn new(execution: &Execution) -> Self {
        Self {
            execution: execution.clone(),
            schema: Arc::new(Schema::empty()),
            rows: 0,
            bytes: 0,
            batches: Vec::new(),
            reservation: execution.host_reservation(),
            writer: Mutex::default(),
            file: None,
        }
    }

    /// All of `input`.
    pub async fn of(execution: &Execution, input: RowStream) -> Result<Arc<Self>> {
        Ok(Parts::new(execution, None, 1).fill(input).await?.remove(0))
    }

    fn manager(&self) -> SpillManager {
        let Execution { task, metrics, .. } = &self.execution;
        SpillManager::new(task.runtime_env(), metrics.spills().1.clone(), self.schema.clone())
            .with_compression_type(task.session_config().spill_compression())
    }

    fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let size = batch.get_array_memory_size();
        (self.schema, self.rows, self.bytes) =
            (batch.schema(), self.rows + batch.num_rows(), self.bytes + size);
        self.execution.metrics.spills().0.add(size);
        self.batches.push(batch);
        // Spilled rows can wait on disk, so half the pool is left for what cannot.
        let task = &self.execution.task;
        let has_room = task.memory_pool().reserved() + size <= self.execution.host_limit() / 2
            || !task.runtime_env().disk_manager.tmp_files_enabled();
        if self.writer.get_mut().is_some() || !has_room || self.reservation.try_grow(size).is_err()
        {
            self.write_batches().map_err(|why| self.nowhere_to_go(why))?;
        }
        Ok(())
    }

    fn write_batches(&mut self) -> Result<()> {
        let mut write = self.writer.get_mut().take().map_or_else(|| self.create_file(), Ok)?;
        self.batches.drain(..).try_for_each(|batch| write(Some(&batch)).map(drop))?;
        self.reservation.free();
        *self.writer.get_mut() = Some(write);
        Ok(())
    }

    fn create_file(&self) -> Result<FileWriter> {
        let mut file = self.manager().create_in_progress_file("spilling from the GPU")?;
        Ok(Box::new(move |batch| match batch {
            Some(batch) => file.append_batch(batch).map(|_| None),
            None => file.finish(),
        }))
    }

    fn nowhere_to_go(&self, why: DataFusionError) -> DataFusionError {
        DataFusionError::ResourcesExhausted(format!(
            "rows that do not fit in the device's {} fit neither in host memory, of which {} is in use, nor on disk ({}): \
             raise gpu.memory_limit, datafusion.runtime.memory_limit or datafusion.runtime.max_temp_directory_size",
            bytes(self.execution.budget.limit()),
            bytes(self.execution.task.memory_pool().reserved()),
            why.message(),
        ))
    }

    fn finish(mut self) -> Result<Arc<Self>> {
        if let Some(mut write) = self.writer.get_mut().take() {
            self.file = write(None).map_err(|why| self.nowhere_to_go(why))?;
        }
        Ok(Arc::new(self))
    }

    fn batches(self: Arc<Self>) -> Batches {
        match self.file.clone() {
            Some(file) => {
                stream::iter([self.manager().read_spill_as_stream_unbuffered(file, None)])
                    .try_flatten()
                    .boxed()
            }
            None => stream::iter(0..self.batches.len())
                .map(move |index| Ok(self.batches[index].clone()))
                .boxed(),
        }
    }

    /// The rows, on the device again.
    pub fn read(self: &Arc<Self>) -> RowStream {
        self.upload(self.clone().batches())
    }

    /// About `count` evenly spaced rows, and at least one of any.
    pub fn sample(self: &Arc<Self>, count: usize) -> RowStream {
        let (spacing, mut next) = (self.rows.div_ceil(count).max(1), 0);
        let sampled = self.clone().batches().map_ok(move |batch| {
            let rows = (next..batch.num_rows())
                .step_by(spacing)
                .map(|row| Ok(batch.slice(row, 1)))
                .collect_vec();
            next = next + rows.len() * spacing - batch.num_rows();
            stream::iter(rows)
        });
        self.upload(sampled.try_flatten().boxed())
    }

    fn upload(&self, batches: Batches) -> RowStream {
        let execution = Execution::clone(&self.execution);
        uploaded(execution, Uploader::new(self.schema.clone()), vec![batches])
            .map_ok(|(rows, _)| rows)
            .boxed()
    }
}

/// Spools that rows are being split among.
pub(super) struct Parts {
    /// Which spool a row goes to, if there are several.
    part: Option<Expr>,
    spools: Vec<Spool>,
}

impl Parts {
    pub fn new(execution: &Execution, part: Option<Expr>, count: usize) -> Self {
        Self { part, spools: (0..count).map(|_| Spool::new(execution)).collect() }
    }

    /// Equal keys meet in one part. Each `round` splits them anew.
    pub fn by_hash(execution: &Execution, keys: &[Expr], round: u64, count: usize) -> Self {
        Self::new(execution, Some(Expr::part_by_hash(keys, round, count)), count)
    }

    pub fn write(&mut self, stream: &Stream, rows: Rows) -> kernels::Result<()> {
        let fields = rows.types().into_iter().map(|data_type| Field::new("", data_type, true));
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let (batch, ranges) = match &self.part {
            Some(part) => rows.partition(stream, part, self.spools.len())?,
            None => rows
                .collect(stream)
                .map(|batch| (0..batch.len(), batch))
                .map(|(all, batch)| (batch, vec![all]))?,
        };
        let download = Arc::new(Download::new(stream, &batch)?);
        for (spool, range) in self.spools.iter_mut().zip(ranges) {
            let piece_rows = spool.execution.task.session_config().batch_size();
            for piece in download.clone().pieces(schema.clone(), range, piece_rows) {
                spool.push(piece?).map_err(to_device)?;
            }
        }
        Ok(())
    }

    /// Writes all of `input`, and finishes.
    pub async fn fill(mut self, mut input: RowStream) -> Result<Vec<Arc<Spool>>> {
        let execution = self.spools[0].execution.clone();
        while let Some(rows) = input.try_next().await? {
            (self, ()) =
                execution.advance(self, move |parts, stream| parts.write(stream, rows)).await?;
        }
        execution
            .on_device(move |_| {
                self.spools.into_iter().map(Spool::finish).try_collect().map_err(to_device)
            })
            .await
    }
}
