//! Copies between the host and a device.

use std::slice;

use bytemuck::Pod;

use super::backend::Direction;
use super::{Buffer, Operation, Stream};
use crate::error::Result;

impl Stream {
    /// Returns host memory through which to copy `buffer`, or `None` if the host can address it
    /// directly.
    fn staging_for(&self, buffer: &Buffer) -> Result<Option<Buffer>> {
        if self.device().backend.description().addressable {
            return Ok(None);
        }
        self.device().faults.check(Operation::Allocation)?;
        self.device().host_memory.staging(buffer.len()).map(Some)
    }

    /// Returns host memory to fill and then send to the device.
    pub(crate) fn stage(&self, bytes: usize) -> Result<Staging<'_>> {
        let target = self.allocate(bytes)?;
        Ok(Staging { stream: self, host: self.staging_for(&target)?, target })
    }

    pub(crate) fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut staging = self.stage(bytes.len())?;
        staging.as_mut().copy_from_slice(bytes);
        staging.send()
    }

    /// Starts to copy `buffer` to the host. No later work may write to it.
    pub(crate) fn read(&self, buffer: &Buffer) -> Result<Readback> {
        let host = self.staging_for(buffer)?;
        if let Some(host) = &host {
            self.transfer(Direction::ToHost, host, buffer)?;
        }
        Ok(Readback(host.unwrap_or_else(|| buffer.clone())))
    }

    /// Waits for all queued work, and returns the value at the start of `buffer`.
    pub(crate) fn fetch<T: Pod>(&self, buffer: &Buffer) -> Result<T> {
        Ok(self.read(&buffer.take(size_of::<T>()))?.wait(self)?.as_slice()[0])
    }
}

/// A device buffer whose contents the host is still writing.
pub(crate) struct Staging<'a> {
    stream: &'a Stream,
    host: Option<Buffer>,
    target: Buffer,
}

impl Staging<'_> {
    pub fn device_address(&self) -> u64 {
        self.target.address()
    }

    /// Returns the memory to write. It is not cleared, and holds leftovers of earlier use.
    pub fn as_mut<T: Pod>(&mut self) -> &mut [T] {
        let host = self.host.as_ref().unwrap_or(&self.target);
        // SAFETY: this is host memory with no other owner and no pending work.
        let bytes = unsafe { slice::from_raw_parts_mut(host.address() as *mut u8, host.len()) };
        bytemuck::cast_slice_mut(bytes)
    }

    pub fn send(self) -> Result<Buffer> {
        if let Some(host) = &self.host {
            self.stream.transfer(Direction::ToDevice, &self.target, host)?;
        }
        Ok(self.target)
    }
}

/// A device buffer on its way to the host.
pub(crate) struct Readback(Buffer);

impl Readback {
    /// Waits for `stream`, which must be the one that makes the copy.
    pub fn wait(self, stream: &Stream) -> Result<Received> {
        stream.synchronize()?;
        Ok(self.arrived())
    }

    /// Its stream must have got past the copy.
    pub(super) fn arrived(self) -> Received {
        Received(self.0)
    }
}

/// A device buffer's contents, on the host.
pub(crate) struct Received(Buffer);

impl Received {
    pub fn as_slice<T: Pod>(&self) -> &[T] {
        // SAFETY: this is host memory, and the work that wrote it has finished.
        let bytes = unsafe { slice::from_raw_parts(self.0.address() as *const u8, self.0.len()) };
        bytemuck::cast_slice(bytes)
    }
}
