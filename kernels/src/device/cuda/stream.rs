//! CUDA's streams and events.

use std::any::Any;
use std::ffi::c_uint;
use std::ptr::null_mut;
use std::time::Duration;

use super::BLOCK;
use super::context::{Context, warn_of};
use super::driver::{Handle, NOT_READY, STREAM_CAPTURE_IMPLICIT, call};
use crate::device::backend::{Direction, Function, Queue, Timestamp};
use crate::error::Result;

const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_BLOCKING_SYNC: c_uint = 1;

pub struct CudaStream {
    context: &'static Context,
    handle: Handle,
    /// The event that `record_event` and `synchronize` record, again at each call.
    event: Event,
}

impl CudaStream {
    pub fn new(context: &'static Context) -> Result<Self> {
        let (event, mut handle) = (Event::new(context)?, 0);
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuStreamCreate(&mut handle, STREAM_NON_BLOCKING))? };
        Ok(Self { context, handle, event })
    }

    fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: the event and the stream are ours.
        unsafe { call!(self.context, cuEventRecord(event.handle, self.handle)) }
    }
}

impl Queue for CudaStream {
    unsafe fn copy(&self, direction: Direction, to: u64, from: u64, bytes: usize) -> Result<()> {
        let Self { context, handle, .. } = *self;
        // SAFETY: the caller keeps both ranges valid.
        unsafe {
            match direction {
                Direction::ToDevice => {
                    call!(context, cuMemcpyHtoDAsync_v2(to, from as _, bytes, handle))
                }
                Direction::ToHost => {
                    call!(context, cuMemcpyDtoHAsync_v2(to as _, from, bytes, handle))
                }
                Direction::WithinDevice => {
                    call!(context, cuMemcpyDtoDAsync_v2(to, from, bytes, handle))
                }
            }
        }
    }

    unsafe fn fill(&self, address: u64, bytes: usize, byte: u8) -> Result<()> {
        // SAFETY: the caller keeps the range valid.
        unsafe { call!(self.context, cuMemsetD8Async(address, byte, bytes, self.handle)) }
    }

    unsafe fn launch(&self, function: &Function, blocks: u32, argument: &[u64]) -> Result<()> {
        let (entry, stream) = (function.entry, self.handle);
        let mut arguments = [argument.as_ptr().cast_mut().cast()];
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the kernel takes one argument of this size, which the driver copies now.
        unsafe {
            call!(
                self.context,
                cuLaunchKernel(entry, blocks, 1, 1, BLOCK, 1, 1, 0, stream, arguments, null_mut())
            )
        }
    }

    fn record_event(&self) -> Result<usize> {
        self.record(&self.event).map(|()| self.event.handle)
    }

    fn wait_event(&self, event: usize) -> Result<()> {
        // SAFETY: the event is a live queue's. Recording it again does not move this wait.
        unsafe { call!(self.context, cuStreamWaitEvent(self.handle, event, 0)) }
    }

    fn timestamp(&self) -> Result<Box<dyn Timestamp>> {
        let event = Event::new(self.context)?;
        self.record(&event)?;
        Ok(Box::new(event))
    }

    fn synchronize(&self) -> Result<()> {
        self.record(&self.event)?;
        self.event.wait()
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours and is not used again.
        warn_of(unsafe { call!(self.context, cuStreamDestroy_v2(self.handle)) });
    }
}

/// An event on which a waiting thread sleeps. By default it would spin, and so take a core from the
/// threads that read and decompress.
struct Event {
    context: &'static Context,
    handle: Handle,
}

impl Event {
    fn new(context: &'static Context) -> Result<Self> {
        if let Some(handle) = context.idle_events.lock().pop() {
            return Ok(Self { context, handle });
        }
        let mut handle = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(context, cuEventCreate(&mut handle, EVENT_BLOCKING_SYNC))? };
        Ok(Self { context, handle })
    }
}

impl Timestamp for Event {
    fn is_reached(&self) -> Result<bool> {
        // SAFETY: the event is ours.
        self.context.attempt("cuEventQuery", &[NOT_READY], |driver| unsafe {
            (driver.cuEventQuery)(self.handle)
        })
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the event is ours.
        unsafe { call!(self.context, cuEventSynchronize(self.handle)) }
    }

    fn since(&self, earlier: &dyn Any) -> Result<Duration> {
        let earlier: &Self = earlier.downcast_ref().expect("both are of one device");
        let mut milliseconds = 0.0;
        // SAFETY: the events are ours, and the pointer is to a local.
        unsafe {
            call!(self.context, cuEventElapsedTime(&mut milliseconds, earlier.handle, self.handle))?
        };
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1000.0).unwrap_or_default())
    }

    fn handle(&self) -> Option<&Handle> {
        Some(&self.handle)
    }

    unsafe fn order_before(&self, stream: Handle) -> Result<()> {
        let (refusals, mut status) = ([STREAM_CAPTURE_IMPLICIT], 0);
        // SAFETY: the caller vouches for the stream, and the pointer is to a local.
        let is_usable =
            self.context.attempt("cuStreamIsCapturing", &refusals, |driver| unsafe {
                (driver.cuStreamIsCapturing)(stream, &mut status)
            })?;
        // A graph that is being captured cannot depend on work outside it, so the host waits.
        if !is_usable || status != 0 {
            return self.wait();
        }
        // SAFETY: the event is ours, and the caller vouches for the stream.
        unsafe { call!(self.context, cuStreamWaitEvent(stream, self.handle, 0)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Recording it again does not move a wait that has been queued for it.
        self.context.idle_events.lock().push(self.handle);
    }
}
