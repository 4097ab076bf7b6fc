//! The capture of CUDA graphs, as far as other calls can invalidate one. No graph is built.

use std::cell::Cell;
use std::thread::{self, ThreadId};

use crate::device::Device;
use crate::error::{Result, fail};
use crate::handles::Handle;
use crate::stream::Work;

/// A `CUstreamCaptureMode`, which both a capture and a thread have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Global,
    ThreadLocal,
    Relaxed,
}

impl Mode {
    pub fn from_number(number: u32) -> Result<Self> {
        match [Self::Global, Self::ThreadLocal, Self::Relaxed].get(number as usize) {
            Some(&mode) => Ok(mode),
            None => fail!(InvalidValue, "{number} is not a capture mode"),
        }
    }
}

thread_local! {
    pub static THREAD_MODE: Cell<Mode> = const { Cell::new(Mode::Global) };
}

pub struct Capture {
    mode: Mode,
    thread: ThreadId,
    pub is_invalidated: bool,
}

impl Capture {
    /// Whether it forbids this thread the calls that `cuda.h` says are potentially unsafe.
    fn restricts_this_thread(&self) -> bool {
        match (THREAD_MODE.get(), self.mode) {
            (Mode::Relaxed, _) | (_, Mode::Relaxed) => false,
            (Mode::Global, Mode::Global) => true,
            _ => self.thread == thread::current().id(),
        }
    }
}

impl Device {
    pub(crate) fn begin_capture(&mut self, stream: Handle, mode: Mode) -> Result<()> {
        let capture = &mut self.streams.get_mut(stream)?.capture;
        if capture.is_some() {
            fail!(IllegalState, "the stream is capturing already");
        }
        *capture = Some(Capture { mode, thread: thread::current().id(), is_invalidated: false });
        Ok(())
    }

    pub(crate) fn end_capture(&mut self, stream: Handle) -> Result<()> {
        match self.streams.get_mut(stream)?.capture.take() {
            None => fail!(IllegalState, "the stream is not capturing"),
            Some(capture) if capture.is_invalidated => {
                fail!(CaptureInvalidated, "an earlier call invalidated the capture")
            }
            Some(_) => Ok(()),
        }
    }

    /// Checks an allocation, a free, a wait, a query, or the loading or unloading of a module.
    pub(crate) fn check_unsafe_call(&mut self) -> Result<()> {
        self.invalidate(Capture::restricts_this_thread)
    }

    /// Checks a wait for the whole context, which conflicts with a capture whatever the modes.
    pub(crate) fn check_context_wait(&mut self) -> Result<()> {
        self.invalidate(|_| true)
    }

    /// Checks work that is about to join a stream's queue.
    pub(crate) fn check_work(&mut self, stream: Handle, work: &Work) -> Result<()> {
        match (&mut self.streams.get_mut(stream)?.capture, work) {
            (None, _) => Ok(()),
            (Some(capture), Work::Wait(_)) => {
                capture.is_invalidated = true;
                fail!(CaptureIsolation, "a capturing stream cannot wait for work outside its graph")
            }
            _ => fail!(NotSupported, "work cannot be captured"),
        }
    }

    fn invalidate(&mut self, conflicts: impl Fn(&Capture) -> bool) -> Result<()> {
        let captures = self.streams.items.values_mut().filter_map(|stream| stream.capture.as_mut());
        let mut outcome = Ok(());
        for capture in captures.filter(|capture| conflicts(capture)) {
            capture.is_invalidated = true;
            outcome = Err(());
        }
        outcome.or_else(|()| fail!(CaptureUnsupported, "the call has invalidated a capture"))
    }
}
