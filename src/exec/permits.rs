//! Bounds the blocking threads that one query keeps busy.
//!
//! Every scan and every island of a query starts at once, and Tokio gives each blocking call a thread.
//! An allocator keeps a heap for each thread, so dozens of threads that share a few cores cost memory
//! and page faults, and gain nothing. The bound is for each query, so that one which waits for a
//! compiler holds up no other.

use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion_cuda_kernels as kernels;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::error::from_device;

/// Runs `work` off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> kernels::Result<T> + Send + 'static,
) -> Result<T> {
    joined(SpawnedTask::spawn_blocking(work)).await?.map_err(from_device)
}

/// Waits for a task, and passes its panic on. It fails if the runtime has cancelled the task.
pub(super) async fn joined<T: 'static>(task: SpawnedTask<T>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
}

/// The permits of one query. Work that has one must not wait for work that needs one.
#[derive(Clone)]
pub(super) struct Permits(Arc<Semaphore>);

impl Permits {
    /// Some threads wait for the device or the disk, so there are more permits than cores. An
    /// island's sink and its download overlap with even one partition's scan.
    pub fn new(partitions: usize) -> Self {
        Self(Arc::new(Semaphore::new(2 * partitions + 2)))
    }

    /// Waits for a permit. The caller must be a task of its own: a future within a stream whose reader
    /// has paused would be given a permit, and keep it from the work that this reader waits for.
    pub async fn wait(self) -> OwnedSemaphorePermit {
        self.0.acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Runs `work` off the async threads, with a permit.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> kernels::Result<T> + Send + 'static,
    ) -> Result<T> {
        let start = |permit: OwnedSemaphorePermit| {
            blocking(move || {
                let _permit = permit;
                work()
            })
        };
        if let Ok(permit) = self.0.clone().try_acquire_owned() {
            return start(permit).await;
        }
        let permit = self.clone().wait();
        joined(SpawnedTask::spawn(async move { start(permit.await).await })).await?
    }
}
