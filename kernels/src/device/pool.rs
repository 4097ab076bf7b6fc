//! Reuse of allocations, so that a warm query never calls the driver's allocator.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::{Backend, Space};
use crate::{Error, Result};

/// Idle memory beyond this share of the device's goes back to the driver.
const IDLE_SHARE: usize = 4;

/// Pinned memory cannot be swapped out, so little of it is kept idle.
const MAX_IDLE_PINNED: usize = 2 << 30;

pub(super) struct Pool {
    backend: &'static dyn Backend,
    space: Space,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Addresses by size.
    idle: BTreeMap<usize, Vec<u64>>,
    idle_bytes: usize,
    used_bytes: usize,
    peak_bytes: usize,
}

impl State {
    /// Takes out idle addresses with their sizes, the largest first.
    fn evict_down_to(&mut self, idle_bytes: usize) -> Vec<(u64, usize)> {
        let mut evicted = Vec::new();
        for (&size, addresses) in self.idle.iter_mut().rev() {
            while self.idle_bytes > idle_bytes
                && let Some(address) = addresses.pop()
            {
                self.idle_bytes -= size;
                evicted.push((address, size));
            }
        }
        evicted
    }
}

/// Rounds up by at most a quarter, so that batches of similar sizes share allocations.
fn size_class(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 8).max(256);
    bytes.max(1).next_multiple_of(step)
}

impl Pool {
    pub fn new(backend: &'static dyn Backend, space: Space) -> Self {
        let state = Mutex::default();
        Self { backend, space, state }
    }

    /// Uninitialised memory, unless the pool would then hold more than `limit`.
    pub fn allocate(&'static self, bytes: usize, limit: usize) -> Result<Buffer> {
        let size = size_class(bytes);
        let mut state = self.state.lock();
        let used = state.used_bytes;
        if used + size > limit {
            return Err(Error::TooLarge(format!(
                "the device needs {size} more bytes with {used} in use, past its limit of {limit}: \
                 raise gpu.memory_limit or lower gpu.batch_rows"
            )));
        }
        let mut address = state.idle.get_mut(&size).and_then(Vec::pop);
        if address.is_some() {
            state.idle_bytes -= size;
        } else if used + size + state.idle_bytes <= limit {
            address = self.backend.allocate(self.space, size)?;
        }
        if address.is_none() {
            self.release(state.evict_down_to(0));
            address = self.backend.allocate(self.space, size)?;
        }
        let address = address.ok_or_else(|| self.full(size, used))?;
        state.used_bytes += size;
        state.peak_bytes = state.peak_bytes.max(state.used_bytes);
        let allocation = Arc::new(Allocation { pool: self, address, size });
        Ok(Buffer { allocation, offset: 0, len: bytes })
    }

    pub fn take_peak(&self) -> usize {
        let state = &mut *self.state.lock();
        std::mem::replace(&mut state.peak_bytes, state.used_bytes)
    }

    fn full(&self, size: usize, used: usize) -> Error {
        let memory = match self.space {
            Space::Device => "device memory",
            Space::Pinned => "pinned host memory",
        };
        Error::TooLarge(format!(
            "out of {memory}: {size} more bytes are needed with {used} in use. \
             Free some, lower gpu.batch_rows, or SET gpu.enabled = false for this query"
        ))
    }

    fn release(&self, evicted: Vec<(u64, usize)>) {
        for (address, size) in evicted {
            // SAFETY: an idle address came from `allocate` with this size and has no user.
            unsafe { self.backend.release(self.space, address, size) };
        }
    }

    fn take_back(&self, address: u64, size: usize) {
        let max_idle = match self.space {
            Space::Device => self.backend.description().memory / IDLE_SHARE,
            Space::Pinned => MAX_IDLE_PINNED,
        };
        let mut state = self.state.lock();
        state.used_bytes -= size;
        state.idle_bytes += size;
        state.idle.entry(size).or_default().push(address);
        let evicted = state.evict_down_to(max_idle);
        // Freeing waits for the whole device, which other threads need not.
        drop(state);
        self.release(evicted);
    }
}

struct Allocation {
    pool: &'static Pool,
    address: u64,
    size: usize,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.pool.take_back(self.address, self.size);
    }
}

/// A shared range of pooled memory. A stream holds a clone while it has work that uses it.
#[derive(Clone)]
pub(crate) struct Buffer {
    allocation: Arc<Allocation>,
    offset: usize,
    len: usize,
}

impl Buffer {
    pub fn address(&self) -> u64 {
        self.allocation.address + self.offset as u64
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// All but the first `bytes`.
    pub fn skip(&self, bytes: usize) -> Self {
        assert!(bytes <= self.len, "skipped past the end of a buffer");
        Self { offset: self.offset + bytes, len: self.len - bytes, ..self.clone() }
    }

    /// The first `bytes`.
    pub fn take(&self, bytes: usize) -> Self {
        assert!(bytes <= self.len, "took more than a buffer holds");
        Self { len: bytes, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::size_class;

    #[test]
    fn size_classes_are_aligned_and_waste_little() {
        for bytes in [0, 1, 256, 257, 5000, 1 << 20, (1 << 20) + 1, 3_000_000_000] {
            let size = size_class(bytes);
            assert!(size >= bytes.max(1) && size.is_multiple_of(256));
            assert!(size <= bytes + bytes / 4 + 256);
        }
    }
}
