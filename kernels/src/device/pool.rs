//! Reuse of allocations, so that a warm query never calls the driver's allocator.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::backend::{Backend, Space};
use crate::Result;

/// Idle memory beyond this share of the device's goes back to the driver.
const IDLE_SHARE: usize = 4;
/// Pinned memory cannot be swapped out, so little of it is kept idle.
const MAX_IDLE_PINNED: usize = 2 << 30;

/// Every allocation is then the driver's own and no larger than asked for, so that tools which
/// check bounds see every overrun.
static IS_UNPOOLED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("DATAFUSION_CUDA_UNPOOLED").is_some());

pub(super) struct Pool {
    backend: &'static dyn Backend,
    space: Space,
    state: Mutex<State>,
    /// Held across calls to the driver, which may be slow, so that `state` never is.
    driver: Mutex<()>,
}

/// A device's memory, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// All that has been taken from the driver.
    pub held: usize,
    /// The part of it that queries and cached tables are using.
    pub used: usize,
    /// The most that was held at once.
    pub most_held: usize,
    /// The most that was used at once.
    pub most_used: usize,
}

#[derive(Default)]
struct State {
    /// Addresses by size.
    idle: BTreeMap<usize, Vec<u64>>,
    usage: Usage,
}

/// Rounds up by at most a quarter, so that batches of similar sizes share allocations.
fn size_class(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 8).max(256);
    bytes.max(1).next_multiple_of(if *IS_UNPOOLED { 8 } else { step })
}

impl Pool {
    pub fn new(backend: &'static dyn Backend, space: Space) -> Self {
        Self { backend, space, state: Mutex::default(), driver: Mutex::default() }
    }

    /// Uninitialised memory, unless the pool would then hold more than `limit` or the driver has
    /// none. `account` is dropped with it.
    pub fn allocate(
        &'static self,
        bytes: usize,
        limit: usize,
        account: Option<Box<dyn Any + Send + Sync>>,
    ) -> Result<Option<Buffer>> {
        let size = size_class(bytes);
        let address = match self.reuse(size) {
            None => self.grow(size, limit)?,
            reused => reused,
        };
        Ok(address.map(|address| {
            let allocation = Arc::new(Allocation { pool: self, address, size, _account: account });
            Buffer { allocation, offset: 0, len: bytes }
        }))
    }

    fn reuse(&self, size: usize) -> Option<u64> {
        let mut state = self.state.lock();
        let address = state.idle.get_mut(&size)?.pop()?;
        state.usage.add(0, size);
        Some(address)
    }

    fn grow(&self, size: usize, limit: usize) -> Result<Option<u64>> {
        let _driver = self.driver.lock();
        if self.usage().used + size > limit || !self.release_down_to(limit - size) {
            return Ok(None);
        }
        let mut address = self.backend.allocate(self.space, size)?;
        if address.is_none() {
            self.release_down_to(0);
            address = self.backend.allocate(self.space, size)?;
        }
        Ok(address.inspect(|_| self.state.lock().usage.add(size, size)))
    }

    /// Gives idle memory back to the driver until at most `held` bytes are held.
    pub fn trim(&self, held: usize) {
        if self.usage().held > held {
            let _driver = self.driver.lock();
            self.release_down_to(held);
        }
    }

    /// The largest go first. False if too little was idle.
    fn release_down_to(&self, held: usize) -> bool {
        loop {
            let mut state = self.state.lock();
            if state.usage.held <= held {
                return true;
            }
            let mut sizes = state.idle.iter_mut().rev();
            let Some((address, size)) =
                sizes.find_map(|(&size, addresses)| Some((addresses.pop()?, size)))
            else {
                return false;
            };
            state.usage.held -= size;
            drop(state);
            // SAFETY: an idle address came from `allocate` with this size and has no user.
            unsafe { self.backend.release(self.space, address, size) };
        }
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    pub fn reset_peaks(&self) {
        let usage = &mut self.state.lock().usage;
        (usage.most_held, usage.most_used) = (usage.held, usage.used);
    }

    fn take_back(&self, address: u64, size: usize) {
        let max_idle = match self.space {
            _ if *IS_UNPOOLED => 0,
            Space::Device => self.backend.description().memory / IDLE_SHARE,
            Space::Pinned | Space::Mapped => MAX_IDLE_PINNED,
        };
        let mut state = self.state.lock();
        state.usage.used -= size;
        state.idle.entry(size).or_default().push(address);
        let most = state.usage.used + max_idle;
        drop(state);
        self.trim(most);
    }
}

impl Usage {
    fn add(&mut self, held: usize, used: usize) {
        (self.held, self.used) = (self.held + held, self.used + used);
        (self.most_held, self.most_used) =
            (self.most_held.max(self.held), self.most_used.max(self.used));
    }
}

struct Allocation {
    pool: &'static Pool,
    address: u64,
    size: usize,
    _account: Option<Box<dyn Any + Send + Sync>>,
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

    /// What its whole allocation takes.
    pub fn footprint(&self) -> usize {
        self.allocation.size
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
            assert!(
                size >= bytes.max(1)
                    && size.is_multiple_of(if *super::IS_UNPOOLED { 8 } else { 256 })
            );
            assert!(size <= bytes + bytes / 4 + 256);
        }
    }
}
