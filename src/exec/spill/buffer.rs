//! Batches that wait: in host memory while DataFusion's pool has room, and then on disk.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::execution::{SpillFile, TaskContext};
use datafusion::physical_plan::SpillManager;
use datafusion::physical_plan::metrics::SpillMetrics;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Either;
use parking_lot::Mutex;

use crate::settings::pool_size;

/// Appends a batch to a file, or given none finishes it. DataFusion's type for this has no public name.
type FileWriter = Box<dyn FnMut(Option<&RecordBatch>) -> Result<Option<Arc<dyn SpillFile>>> + Send>;

/// Batches in order, which go to disk in Arrow's form. Once it is finished, it can be read any number of times.
pub(in crate::exec) struct SpillBuffer<Batch> {
    task: Arc<TaskContext>,
    metrics: SpillMetrics,
    /// That of the file.
    schema: SchemaRef,
    /// Empty once there is a file.
    batches: Vec<Batch>,
    /// Shared with the readers, which keep the batches alive.
    reservation: Arc<MemoryReservation>,
    /// Batches go to disk past this, however much room the pool has.
    most_in_memory: usize,
    /// Never locked: this only lets a finished buffer be shared.
    writer: Mutex<Option<FileWriter>>,
    file: Option<Arc<dyn SpillFile>>,
}

impl<Batch: Clone + Send + 'static> SpillBuffer<Batch> {
    pub fn new(
        task: Arc<TaskContext>,
        reservation: MemoryReservation,
        metrics: SpillMetrics,
        most_in_memory: usize,
    ) -> Self {
        Self {
            task,
            metrics,
            schema: Arc::new(Schema::empty()),
            batches: Vec::new(),
            reservation: Arc::new(reservation),
            most_in_memory,
            writer: Mutex::default(),
            file: None,
        }
    }

    /// Adds a batch that takes `size` bytes of memory.
    pub fn push(
        &mut self,
        batch: Batch,
        size: usize,
        to_arrow: impl Fn(Batch) -> Result<RecordBatch>,
    ) -> Result<()> {
        self.batches.push(batch);
        // These batches can wait on disk, so half the pool is left for what cannot.
        let half_pool =
            pool_size(self.task.memory_pool().as_ref()).map_or(usize::MAX, |bytes| bytes / 2);
        let has_room = self.task.memory_pool().reserved() + size <= half_pool
            && self.reservation.size() + size <= self.most_in_memory;
        let stays = has_room || !self.task.runtime_env().disk_manager.tmp_files_enabled();
        if self.writer.get_mut().is_some() || !stays || self.reservation.try_grow(size).is_err() {
            self.write_batches(to_arrow)?;
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<()> {
        if let Some(mut write) = self.writer.get_mut().take() {
            self.file = write(None)?;
        }
        Ok(())
    }

    /// Gives the batches as they were pushed, or else as they were written.
    pub fn read(&self) -> BoxStream<'static, Result<Either<Batch, RecordBatch>>> {
        match self.file.clone() {
            Some(file) => {
                stream::iter([self.manager().read_spill_as_stream_unbuffered(file, None)])
                    .try_flatten()
                    .map_ok(Either::Right)
                    .boxed()
            }
            None => {
                let held = (self.batches.clone(), self.reservation.clone());
                stream::iter(0..held.0.len())
                    .map(move |index| {
                        let (batches, _reservation) = &held;
                        Ok(Either::Left(batches[index].clone()))
                    })
                    .boxed()
            }
        }
    }

    fn manager(&self) -> SpillManager {
        SpillManager::new(self.task.runtime_env(), self.metrics.clone(), self.schema.clone())
            .with_compression_type(self.task.session_config().spill_compression())
    }

    fn write_batches(&mut self, to_arrow: impl Fn(Batch) -> Result<RecordBatch>) -> Result<()> {
        for batch in std::mem::take(&mut self.batches) {
            let batch = to_arrow(batch)?;
            self.schema = batch.schema();
            let write = self.writer.get_mut().take().map_or_else(|| self.create_file(), Ok)?;
            self.writer.get_mut().insert(write)(Some(&batch))?;
        }
        self.reservation.free();
        Ok(())
    }

    fn create_file(&self) -> Result<FileWriter> {
        let mut file = self.manager().create_in_progress_file("spilling from the GPU")?;
        Ok(Box::new(move |batch| match batch {
            Some(batch) => file.append_batch(batch).map(|_| None),
            None => file.finish(),
        }))
    }
}
