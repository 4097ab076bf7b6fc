//! Events: places in streams that can be waited for and timed.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::device::Device;
use crate::error::{Result, fail};
use crate::handles::Handle;
use crate::stream::{Mark, Work};

/// Values of `CUevent_flags`.
const BLOCKING_SYNC: u32 = 1;
const DISABLE_TIMING: u32 = 2;

pub(crate) struct Event {
    /// Where it was last recorded.
    mark: Option<Mark>,
    /// When its stream got there. Absent if timing is disabled.
    time: Option<Arc<OnceLock<Instant>>>,
    /// Whether a thread that waits for it sleeps, where it would otherwise spin.
    is_blocking: bool,
}

impl Device {
    /// Creates an event with timing disabled.
    pub fn create_event(&mut self) -> Handle {
        self.create_event_with(DISABLE_TIMING)
    }

    pub fn create_event_with(&mut self, flags: u32) -> Handle {
        let time = (flags & DISABLE_TIMING == 0).then(Arc::default);
        self.events.insert(Event { mark: None, time, is_blocking: flags & BLOCKING_SYNC != 0 })
    }

    pub fn destroy_event(&mut self, event: Handle) -> Result<()> {
        self.events.remove(event).map(drop)
    }

    pub fn record_event(&mut self, event: Handle, stream: Handle) -> Result<()> {
        if let Some(time) = &mut self.events.get_mut(event)?.time {
            *time = Arc::default();
            let stamp = Work::Stamp(time.clone());
            self.enqueue(stream, stamp)?;
        }
        self.events.get_mut(event)?.mark = Some(self.end_of(stream)?);
        Ok(())
    }

    pub fn wait_for_event(&mut self, stream: Handle, event: Handle) -> Result<()> {
        let Some(mark) = self.events.get_mut(event)?.mark else {
            return Ok(());
        };
        self.enqueue(stream, Work::Wait(mark))?;
        let follower = self.end_of(stream)?;
        self.open_jobs.stream_waits(follower, mark);
        Ok(())
    }

    pub fn synchronize_event(&mut self, event: Handle) -> Result<()> {
        self.counters.synchronisations += 1;
        let Event { mark, is_blocking, .. } = *self.events.get_mut(event)?;
        self.counters.spinning_waits += u64::from(!is_blocking);
        mark.map_or(Ok(()), |mark| self.wait_for(mark))
    }

    /// Whether the event has happened. Asking sometimes makes it so, or polling would never end.
    /// A slow device gets nowhere until it is waited for.
    pub fn query_event(&mut self, event: Handle) -> Result<bool> {
        let Some(mark) = self.events.get_mut(event)?.mark else {
            return Ok(true);
        };
        let happened = (self.settings.wait_ms == 0 && self.rng.bool()) || self.reached(mark);
        if happened {
            self.wait_for(mark)?;
        }
        Ok(happened)
    }

    /// The host's time between two events that have happened, which is never a GPU's time.
    pub fn elapsed_milliseconds(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let (start, end) = (self.time_of(start)?, self.time_of(end)?);
        // Each difference stops at zero, so this is negative if the end came first.
        Ok(1000.0 * ((end - start).as_secs_f32() - (start - end).as_secs_f32()))
    }

    fn time_of(&mut self, event: Handle) -> Result<Instant> {
        let Event { mark: Some(_), time: Some(time), .. } = self.events.get_mut(event)? else {
            fail!(InvalidHandle, "the event was never recorded, or has timing disabled");
        };
        match time.get() {
            Some(&time) => Ok(time),
            None => fail!(NotReady, "the event has not happened yet"),
        }
    }
}
