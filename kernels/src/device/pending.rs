//! The work that a stream has queued and the device has not been seen to finish.
//!
//! Events cut that work into runs. When an event is reached, its run's buffers are released and
//! its checks are made, with no wait.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::Arc;

use super::Stream;
use super::backend::{Queue, Timestamp};
use crate::error::{Error, Result};

/// Makes the error of a kernel that failed. It may read the device to do so.
pub(crate) type Failure = Box<dyn FnOnce(&Stream) -> Error + Send>;

/// Looks at what finished work has reported. It must not use the stream.
pub(super) type Check = Box<dyn FnOnce() -> Option<Failure> + Send>;

#[derive(Default)]
pub(super) struct Run {
    /// What the work uses, and so must stay alive.
    pub held: Vec<Box<dyn Any + Send>>,
    pub checks: Vec<Check>,
    /// The device memory that was allocated meanwhile.
    pub bytes: usize,
    pub launches: usize,
}

impl Run {
    fn is_empty(&self) -> bool {
        self.held.is_empty() && self.checks.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Pending {
    /// The runs that end with an event, oldest first.
    marked: VecDeque<(Arc<dyn Timestamp>, Run)>,
    /// The work since the last event.
    pub latest: Run,
    /// The first failure that a check has found, until it is returned.
    pub failure: Option<Failure>,
    /// Whether a timer has been started since the last event, which then cannot serve as its end.
    has_new_timer: bool,
}

impl Pending {
    pub fn is_idle(&self) -> bool {
        self.marked.is_empty() && self.latest.is_empty()
    }

    /// Returns the start of a time that a later [mark](Self::mark_with) ends.
    pub fn start_timer(&mut self, queue: &dyn Queue) -> Result<Box<dyn Timestamp>> {
        self.has_new_timer = true;
        queue.timestamp()
    }

    /// Ends the latest run with an event, and retires the runs that have finished.
    pub fn mark(&mut self, queue: &dyn Queue) -> Result<()> {
        self.mark_with(queue, |_| None)
    }

    /// Like [`Self::mark`], with one more check for that run, which is made from its event.
    pub fn mark_with(
        &mut self,
        queue: &dyn Queue,
        check: impl FnOnce(Arc<dyn Timestamp>) -> Option<Check>,
    ) -> Result<()> {
        // If nothing was queued after the last event, that one marks the same moment.
        let is_same = !std::mem::take(&mut self.has_new_timer) && self.latest.is_empty();
        if let Some((event, run)) = self.marked.back_mut().filter(|_| is_same) {
            run.checks.extend(check(event.clone()));
            return Ok(());
        }
        let event: Arc<dyn Timestamp> = queue.timestamp()?.into();
        self.latest.checks.extend(check(event.clone()));
        self.marked.push_back((event, std::mem::take(&mut self.latest)));
        while let Some((event, _)) = self.marked.front()
            && event.is_reached()?
        {
            self.retire(1);
        }
        Ok(())
    }

    /// Retires everything. The queue must have been synchronised.
    pub fn clear(&mut self) {
        self.retire(self.marked.len());
        let latest = std::mem::take(&mut self.latest);
        self.finish(latest);
    }

    /// If more than `launches` or `bytes` are pending, waits until a third of each is left. One
    /// wait then serves several batches, and the device still has work while the host goes on.
    pub fn limit_to(&mut self, launches: usize, bytes: usize) -> Result<()> {
        let newest_within = |share: usize| {
            let (mut launches, mut bytes) = (launches / share, bytes / share);
            let fits = |(_, run): &&(_, Run)| {
                let left = launches.checked_sub(run.launches).zip(bytes.checked_sub(run.bytes));
                left.inspect(|&left| (launches, bytes) = left).is_some()
            };
            self.marked.iter().rev().take_while(fits).count()
        };
        if newest_within(1) < self.marked.len() {
            let count = self.marked.len() - newest_within(3);
            self.marked[count - 1].0.wait()?;
            self.retire(count);
        }
        Ok(())
    }

    /// Takes over all of `other`, whose queue this one has been made to wait for.
    pub fn adopt(&mut self, other: Self) {
        self.failure = self.failure.take().or(other.failure);
        for run in other.marked.into_iter().map(|(_, run)| run).chain([other.latest]) {
            self.latest.held.extend(run.held);
            self.latest.checks.extend(run.checks);
            self.latest.bytes += run.bytes;
            self.latest.launches += run.launches;
        }
    }

    fn retire(&mut self, runs: usize) {
        for _ in 0..runs {
            let (_, run) = self.marked.pop_front().expect("it was counted");
            self.finish(run);
        }
    }

    fn finish(&mut self, run: Run) {
        for check in run.checks {
            let failure = check();
            self.failure = self.failure.take().or(failure);
        }
    }
}
