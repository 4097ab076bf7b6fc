//! Events: places in streams that can be waited for and timed.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::device::Device;
use crate::error::{Result, fail};
use crate::handles::Handle;
use crate::stream::{Mark, Work};

pub(crate) struct Event {
    /// Where it was last recorded.
    mark: Option<Mark>,
    /// When its stream got there. Absent if timing is disabled.
    time: Option<Arc<OnceLock<Instant>>>,
}

impl Device {
    /// Creates an event with timing disabled.
    pub fn create_event(&mut self) -> Handle {
        self.events.insert(Event { mark: None, time: None })
    }

    pub fn create_timed_event(&mut self) -> Handle {
        self.events.insert(Event { mark: None, time: Some(Arc::default()) })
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
        let mark = self.events.get_mut(event)?.mark;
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
        let Event { mark: Some(_), time: Some(time) } = self.events.get_mut(event)? else {
            fail!(InvalidHandle, "the event was never recorded, or has timing disabled");
        };
        match time.get() {
            Some(&time) => Ok(time),
            None => fail!(NotReady, "the event has not happened yet"),
        }
    }
}
