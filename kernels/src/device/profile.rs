//! Times the kernels and copies on all of a device's streams, on request.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;

use super::backend::{Queue, Timestamp};
use super::{Buffer, Device};
use crate::error::Result;

/// What a device did between [`Device::start_profile`] and [`Device::finish_profile`].
///
/// A GPU is timed by events on either side of each launch and copy, so a time includes the latency
/// of starting that work. The host device is timed by the wall clock.
#[derive(Debug, Clone, Default)]
pub struct Profile {
    /// The time during which at least one kernel was running.
    pub busy: Duration,
    /// The time during which at least one fill or copy was running, in any direction.
    pub copying: Duration,
    /// Each kernel that ran, starting with the one that took longest in all.
    pub kernels: Vec<KernelProfile>,
}

/// The totals of all launches of one compiled kernel.
#[derive(Debug, Clone, Default)]
pub struct KernelProfile {
    /// Its entry point and a short hash. This is a prefix of its file's name in
    /// `DATAFUSION_CUDA_DUMP`.
    pub name: String,
    /// How often it ran.
    pub launches: usize,
    /// How long it ran.
    pub time: Duration,
    /// The bytes of the buffers that it was given, each counted once a launch. A kernel may touch
    /// only some of them, or some many times.
    pub bytes: usize,
}

pub(super) enum Activity {
    Copy,
    Kernel { name: Arc<str>, bytes: usize },
}

impl Activity {
    pub fn kernel(name: &Arc<str>, buffers: &[Buffer]) -> Self {
        let bytes = covered(buffers.iter().map(Buffer::addresses)) as usize;
        Self::Kernel { name: name.clone(), bytes }
    }
}

struct Span {
    activity: Activity,
    start: Box<dyn Timestamp>,
    end: Box<dyn Timestamp>,
}

#[derive(Default)]
struct Recording {
    /// A timestamp before every span. The first stream that has work records it.
    origin: Option<Box<dyn Timestamp>>,
    spans: Vec<Span>,
}

#[derive(Default)]
pub(super) struct Profiler {
    is_on: AtomicBool,
    recording: Mutex<Recording>,
}

impl Profiler {
    /// Returns the activity to pass to [`Self::time`], or `None` if no profile is being taken.
    pub fn describe(&self, activity: impl FnOnce() -> Activity) -> Option<Activity> {
        self.is_on.load(Relaxed).then(activity)
    }

    /// Calls `enqueue`. If there is an `activity`, it times the work that this puts on `queue`.
    pub fn time(
        &self,
        queue: &dyn Queue,
        activity: Option<Activity>,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(activity) = activity else { return enqueue() };
        if let origin @ None = &mut self.recording.lock().origin {
            origin.insert(queue.timestamp()?).wait()?;
        }
        let start = queue.timestamp()?;
        enqueue()?;
        let end = queue.timestamp()?;
        self.recording.lock().spans.push(Span { activity, start, end });
        Ok(())
    }
}

impl Device {
    /// Starts to time every kernel and copy on this device, and forgets any unfinished profile.
    pub fn start_profile(&self) {
        *self.profiler.recording.lock() = Recording::default();
        self.profiler.is_on.store(true, Relaxed);
    }

    /// Stops timing, and waits for the work that was timed.
    pub fn finish_profile(&self) -> Result<Profile> {
        self.profiler.is_on.store(false, Relaxed);
        let Recording { origin, spans } = std::mem::take(&mut *self.profiler.recording.lock());
        let Some(origin) = origin else { return Ok(Profile::default()) };
        let (mut busy, mut copying) = (Vec::new(), Vec::new());
        let mut kernels = BTreeMap::<_, KernelProfile>::new();
        for Span { activity, start, end } in spans {
            end.wait()?;
            // The driver returns times as 32-bit floats. So a duration is measured directly, and
            // not as the difference of two long offsets.
            let (offset, time) = (start.since(origin.as_ref())?, end.since(start.as_ref())?);
            let nanoseconds = offset.as_nanos() as u64..(offset + time).as_nanos() as u64;
            match activity {
                Activity::Copy => copying.push(nanoseconds),
                Activity::Kernel { name, bytes } => {
                    busy.push(nanoseconds);
                    let kernel = kernels.entry(name).or_default();
                    kernel.launches += 1;
                    kernel.time += time;
                    kernel.bytes += bytes;
                }
            }
        }
        let kernels = kernels
            .into_iter()
            .map(|(name, totals)| KernelProfile { name: name.to_string(), ..totals });
        Ok(Profile {
            busy: Duration::from_nanos(covered(busy)),
            copying: Duration::from_nanos(covered(copying)),
            kernels: kernels.sorted_by(|a, b| b.time.cmp(&a.time)).collect(),
        })
    }
}

/// Returns the length of the union of `ranges`.
fn covered(ranges: impl IntoIterator<Item = Range<u64>>) -> u64 {
    let (mut length, mut reached) = (0, 0);
    for range in ranges.into_iter().sorted_by_key(|range| range.start) {
        length += range.end.saturating_sub(range.start.max(reached));
        reached = range.end.max(reached);
    }
    length
}

#[cfg(test)]
mod tests {
    use super::covered;

    #[test]
    fn overlapping_ranges_count_once() {
        assert_eq!(covered([]), 0);
        assert_eq!(covered([20..25, 0..10, 2..4, 8..12, 20..25, 30..30]), 17);
    }
}
