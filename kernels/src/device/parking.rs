//! Host memory that keeps data for the device, and the copies to and from it.

use std::slice;

use super::backend::Direction;
use super::{Buffer, Device, Operation, Stream};
use crate::error::Result;

impl Device {
    /// Returns pinned memory, or `None` if no more can be had.
    pub(crate) fn parking(&'static self, bytes: usize) -> Result<Option<Buffer>> {
        self.host_memory.parking(bytes)
    }

    /// Like [`Self::parking`], but falls back on memory that is slower to copy.
    pub(crate) fn parking_or_pageable(&'static self, bytes: usize) -> Result<Buffer> {
        self.faults.check(Operation::Allocation)?;
        self.parking(bytes)?.map_or_else(|| self.host_memory.pageable(bytes), Ok)
    }

    /// Like [`Self::parking_or_pageable`], filled with `bytes`.
    pub(crate) fn parking_with(&'static self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.parking_or_pageable(bytes.len())?;
        // SAFETY: this is new host memory of that size, with no other owner.
        unsafe { slice::from_raw_parts_mut(buffer.address() as *mut u8, bytes.len()) }
            .copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Copies the second of each pair to the start of the first, which is host memory, and waits for that.
    pub(crate) fn copy_to_host(&self, pairs: impl Iterator<Item = (Buffer, Buffer)>) -> Result<()> {
        let (queue, pairs) = (self.take_queue()?, Vec::from_iter(pairs));
        let copied = pairs.iter().filter(|(_, from)| from.len() > 0).try_for_each(|(to, from)| {
            assert!(from.len() <= to.len(), "copied past the end of a buffer");
            // SAFETY: the ranges were just checked, and `pairs` holds them until the queue is done.
            unsafe { queue.copy(Direction::ToHost, to.address(), from.address(), from.len()) }
        });
        queue.synchronize()?;
        self.idle_queues.lock().push(queue);
        copied
    }
}

impl Stream {
    /// Copies all of `from` to the start of `to`, which is host memory.
    pub(crate) fn copy_to_host(&self, to: &Buffer, from: &Buffer) -> Result<()> {
        self.transfer(Direction::ToHost, to, from)
    }

    /// Copies all of `from`, which is host memory, to the start of `to`.
    pub(crate) fn copy_to_device(&self, to: &Buffer, from: &Buffer) -> Result<()> {
        self.transfer(Direction::ToDevice, to, from)
    }

    /// Waits for all queued work, and returns the contents of some host memory that only this stream wrote.
    pub(crate) fn host_bytes<'a>(&self, buffer: &'a Buffer) -> Result<&'a [u8]> {
        self.synchronize()?;
        // SAFETY: this is host memory that the buffer keeps alive, and the work that wrote it has finished.
        Ok(unsafe { slice::from_raw_parts(buffer.address() as *const u8, buffer.len()) })
    }
}
