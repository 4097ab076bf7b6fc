//! Bounds the blocking threads that one query keeps busy.
//!
//! Every scan and every island of a query starts at once, and Tokio gives each blocking call a thread.
//! An allocator keeps a heap for each thread, so dozens of threads that share a few cores cost memory
//! and page faults, and gain nothing. The bound is for each query, so that one which waits for a
//! compiler holds up no other.

use std::sync::{Arc, Weak};

use datafusion::common::runtime::SpawnedTask;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion_cuda_kernels as kernels;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{blocking, joined};

/// The turns of one query. Work that has a turn must not wait for work that needs one.
#[derive(Clone)]
pub(super) struct Turns(Arc<Semaphore>);

impl Turns {
    /// Returns the turns that all the islands which run under `task` share.
    pub fn of(task: &Arc<TaskContext>) -> Self {
        /// Some threads wait for the device or the disk, so there are more turns than cores. An
        /// island's sink and its download overlap with even one partition's scan.
        const PER_PARTITION: usize = 2;
        const SPARE: usize = 2;
        static QUERIES: Mutex<Vec<(Weak<TaskContext>, Turns)>> = Mutex::new(Vec::new());

        let (mut queries, key) = (QUERIES.lock(), Arc::downgrade(task));
        queries.retain(|(query, _)| query.strong_count() > 0);
        if let Some((_, turns)) = queries.iter().find(|(query, _)| query.ptr_eq(&key)) {
            return turns.clone();
        }
        let count = PER_PARTITION * task.session_config().target_partitions() + SPARE;
        let turns = Self(Arc::new(Semaphore::new(count)));
        queries.push((key, turns.clone()));
        turns
    }

    /// Waits for a turn. The caller must be a task of its own: a future within a stream whose reader
    /// has paused would be given a turn, and keep it from the work that this reader waits for.
    pub async fn wait(self) -> OwnedSemaphorePermit {
        self.0.acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Runs `work` off the async threads, in a turn.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> kernels::Result<T> + Send + 'static,
    ) -> Result<T> {
        let start = |turn: OwnedSemaphorePermit| {
            blocking(move || {
                let _turn = turn;
                work()
            })
        };
        if let Ok(turn) = self.0.clone().try_acquire_owned() {
            return start(turn).await;
        }
        let turn = self.clone().wait();
        joined(SpawnedTask::spawn(async move { start(turn.await).await })).await?
    }
}
