//! Device memory that is lent to another library in the process, the *consumer*.
//!
//! The consumer queues work on streams of its own, which raises two hazards:
//!
//! | Hazard | Remedy |
//! |---|---|
//! | It reads before our kernels have written | A [`Loan`] has an event for its stream to wait for |
//! | It gives the memory back while its kernels are still queued | The reaper waits for the whole context before the memory returns to the pool |
//!
//! The driver's own wait for a context would invalidate any graph that the consumer is capturing
//! just then. A free waits for the context too and is allowed during a capture, so each loan has a
//! *fence*, a tiny allocation that exists only to be freed.

use std::sync::Arc;

use super::backend::{Space, Timestamp};
use super::{
    Buffer, Device, DeviceId, DeviceMemoryPool, DeviceReservation, MemoryLimit, Stream, Tiers,
    reaper,
};
use crate::error::{Error, Result};

const FENCE_BYTES: usize = 1;

/// The CUDA stream on which a consumer will read a tensor. The host device ignores it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConsumerStream(Option<usize>);

impl ConsumerStream {
    /// The legacy default stream, which the driver also knows as the null stream.
    pub const LEGACY_DEFAULT: Self = Self(Some(0));
    /// The default stream of the thread that asks for the tensor.
    pub const PER_THREAD_DEFAULT: Self = Self(Some(2));
    /// No stream is made to wait, and the consumer must synchronise in some other way.
    pub const NONE: Self = Self(None);

    /// Reads the `stream` argument of Python's `__dlpack__`. Returns `None` for a number that the
    /// protocol does not allow, which is 0 or any below -1.
    ///
    /// # Safety
    /// A number above 2 must be a `CUstream` that is alive whenever the result is used.
    pub unsafe fn from_dlpack(stream: Option<isize>) -> Option<Self> {
        match stream {
            None | Some(1) => Some(Self::LEGACY_DEFAULT),
            Some(-1) => Some(Self::NONE),
            Some(handle @ 2..) => Some(Self(Some(handle as usize))),
            Some(_) => None,
        }
    }
}

/// Allocates the buffers of a [`Loan`], and has the stream that fills them.
pub(crate) struct LoanBuilder {
    pub stream: Stream,
    buffers: Vec<Buffer>,
    reservation: DeviceReservation,
}

impl LoanBuilder {
    pub fn new(device: &'static Device, limit: MemoryLimit) -> Result<Self> {
        // The consumer is told that the memory is the device's, so none of it may overflow.
        let refuse = |_| Err(Error::TooLarge("an export stays on the device".into()));
        let stream =
            Stream::new(&DeviceMemoryPool::new(device, limit, Tiers::Auto, Box::new(refuse))?)?;
        let reservation = stream.memory_pool().new_reservation();
        Ok(Self { stream, buffers: Vec::new(), reservation })
    }

    /// Returns uninitialised memory, which is reserved until the consumer is done with it.
    pub fn allocate(&mut self, bytes: usize) -> Result<Buffer> {
        let held = self.reservation.size();
        self.reservation.resize_for_result(held.saturating_add(bytes))?;
        let buffer = self.stream.allocate(bytes)?;
        self.reservation.resize(held + buffer.footprint());
        self.buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// Does not wait for the stream, so a caller whose kernels can fail must do that first.
    pub fn finish(self) -> Result<Arc<Loan>> {
        let Self { stream, buffers, reservation } = self;
        let (device, written) = (stream.device(), stream.timestamp()?);
        // On the host, a consumer that has let go has no work left that could read the memory.
        let fence = (device.id() != DeviceId::Host).then(|| new_fence(device)).transpose()?;
        if !stream.is_idle() && fence.is_some() {
            // Dropping a stream waits for its work.
            reaper::defer(move || drop(stream));
        }
        Ok(Arc::new(Loan { device, written, fence, memory: Some((buffers, reservation)) }))
    }
}

/// Allocates a fence. That is done as a loan starts, so that nothing can fail as it ends.
fn new_fence(device: &Device) -> Result<u64> {
    let full = || Error::TooLarge("the GPU is full: stop other programs that use it".into());
    device.backend.allocate(Space::Device, FENCE_BYTES)?.ok_or_else(full)
}

/// Buffers that a consumer may read for as long as this lives. It depends on no query or session,
/// and may be dropped on any thread with no wait.
pub(crate) struct Loan {
    pub device: &'static Device,
    written: Box<dyn Timestamp>,
    fence: Option<u64>,
    /// Absent only while the loan is dropped.
    memory: Option<(Vec<Buffer>, DeviceReservation)>,
}

impl Loan {
    /// Returns the `CUevent` that is reached once the buffers are written. The host device has none.
    pub fn event(&self) -> Option<&usize> {
        self.written.handle()
    }

    /// Makes the later work of `consumer` wait until the buffers are written.
    pub fn order_before(&self, consumer: ConsumerStream) -> Result<()> {
        // SAFETY: whoever made the `ConsumerStream` has vouched for its handle.
        consumer.0.map_or(Ok(()), |stream| unsafe { self.written.order_before(stream) })
    }

    /// Blocks until the buffers are written.
    pub fn wait(&self) -> Result<()> {
        self.written.wait()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(fence) = self.fence else { return };
        let (device, memory) = (self.device, self.memory.take());
        reaper::defer(move || {
            // SAFETY: it came from `allocate` with this size, and nothing has ever used it.
            unsafe { device.backend.release(Space::Device, fence, FENCE_BYTES) };
            drop(memory);
        });
    }
}
