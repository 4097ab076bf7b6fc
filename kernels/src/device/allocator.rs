//! Allocation from slabs, so that a warm query never calls the driver's allocator.
//!
//! A buffer goes in the oldest slab that has room for it. So a query that runs again finds room
//! wherever it did the first time, and the newest slabs are the first to fall idle.
//!
//! All owners share the slabs. An owner's limit always bounds the bytes that it uses. It bounds the
//! slabs too while they are that owner's alone, and otherwise the device's capacity does.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::backend::{Backend, Space};
use super::owner::Ledger;
use super::pageable::STAGGER_BYTES;
use super::slab::{self, PAGE_BYTES, Slab};
use super::{Buffer, reaper};
use crate::error::Result;

/// A single live buffer keeps its whole slab from being freed. So a slab that buffers of any size
/// share is limited to 1/n of the memory limit, and to the size below.
const COMMON_SLAB_SHARE: usize = 16;
const MAX_COMMON_SLAB_BYTES: usize = 256 << 20;

/// A slab larger than that only takes buffers that fill at least 1/n of it.
const LARGE_SLAB_SHARE: usize = 8;

/// Smaller buffers are not staggered, because [`STAGGER_BYTES`] each would waste too much.
const MIN_STAGGERED_BYTES: usize = 256 << 10;

/// When set, each buffer is a separate driver allocation of the requested size, so that tools which
/// check bounds see every overrun.
static IS_UNPOOLED: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("DATAFUSION_CUDA_UNPOOLED").is_some());

pub(super) struct SlabAllocator {
    backend: &'static dyn Backend,
    space: Space,
    /// A slab that falls idle is returned to the driver if more than this many bytes are unused.
    max_unused: usize,
    state: Mutex<State>,
    /// Locked while a slab is added. That may be slow, so it is not done under the lock of `state`.
    growth: Mutex<()>,
}

/// A device's memory, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Usage {
    /// The bytes allocated from the driver.
    pub held: usize,
    /// The part of `held` that queries and cached tables are using.
    pub used: usize,
    /// The highest value of `held`.
    pub peak_held: usize,
    /// The highest value of `used`.
    pub peak_used: usize,
}

#[derive(Default)]
struct State {
    /// The slabs, keyed by the order in which they were added.
    slabs: BTreeMap<u64, Slab>,
    next_slab: u64,
    usage: Usage,
    /// The bytes of the slabs that the reaper has yet to free.
    retiring: usize,
    /// How often the driver was out of memory, even after every idle slab was returned.
    refusals: usize,
}

/// The bounds on an allocation.
#[derive(Clone, Copy)]
pub(super) struct Quota<'a> {
    /// Who is charged for it. Without one, `limit` bounds everything in the allocator.
    pub ledger: Option<&'a Arc<Ledger>>,
    /// The most bytes that the owner may have.
    pub limit: usize,
    /// The most bytes that may be held for all owners together.
    pub capacity: usize,
}

impl From<usize> for Quota<'_> {
    fn from(limit: usize) -> Self {
        Self { ledger: None, limit, capacity: limit }
    }
}

/// Which bound of a [`Quota`] leaves too little room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shortfall {
    Limit,
    Capacity,
}

impl State {
    fn used_by(&self, quota: Quota) -> usize {
        quota.ledger.map_or(self.usage.used, |ledger| ledger.used.load(Relaxed))
    }

    fn is_within_limit(&self, size: usize, quota: Quota) -> bool {
        self.used_by(quota) + size <= quota.limit
    }

    fn has_other_owners(&self, quota: Quota) -> bool {
        self.used_by(quota) < self.usage.used
    }

    /// Returns whether other owners have had a part in which slabs are in use. Those slabs do not
    /// count against a limit even once the others have left, or their leaving could make a query
    /// overflow.
    fn is_shared(&self, quota: Quota) -> bool {
        self.has_other_owners(quota) || self.slabs.values().any(|slab| slab.is_shared)
    }

    fn max_held(&self, quota: Quota) -> usize {
        if self.is_shared(quota) { quota.capacity } else { quota.limit.min(quota.capacity) }
    }

    /// Returns the bytes of the slabs that are in use.
    fn busy_bytes(&self) -> usize {
        self.slabs.values().filter(|slab| !slab.is_idle()).map(|slab| slab.size).sum()
    }
}

/// Rounds up by at most a quarter, so that batches of similar sizes fit in each other's gaps.
fn size_class(bytes: usize) -> usize {
    let step = (bytes.next_power_of_two() / 8).max(256);
    bytes.max(1).next_multiple_of(if *IS_UNPOOLED { 8 } else { step })
}

fn common_slab_bytes(limit: usize) -> usize {
    1 << (limit / COMMON_SLAB_SHARE).clamp(PAGE_BYTES, MAX_COMMON_SLAB_BYTES).ilog2()
}

impl SlabAllocator {
    pub fn new(backend: &'static dyn Backend, space: Space, max_unused: usize) -> Self {
        Self { backend, space, max_unused, state: Mutex::default(), growth: Mutex::default() }
    }

    /// Returns uninitialised memory, or `None` if that would exceed `quota` or the driver is out of
    /// memory.
    pub fn allocate<'a>(
        &'static self,
        bytes: usize,
        quota: impl Into<Quota<'a>>,
    ) -> Result<Option<Buffer>> {
        Ok(self.place(bytes, quota.into())?.map(|allocation| Buffer::new(allocation, bytes)))
    }

    /// Like [`Self::allocate`], but never adds a slab.
    pub fn reuse(&'static self, bytes: usize) -> Option<Buffer> {
        let allocation = self.carve(self.size_of(bytes), usize::MAX.into(), usize::MAX);
        allocation.map(|allocation| Buffer::new(allocation, bytes))
    }

    /// Like [`Self::allocate`], but in a slab of its own, which is freed with the buffer.
    pub fn allocate_exclusive<'a>(
        &'static self,
        bytes: usize,
        quota: impl Into<Quota<'a>>,
    ) -> Result<Option<Buffer>> {
        let _growth = self.growth.lock();
        let allocation = self.grow_exclusive(slab::size_for(bytes), quota.into())?;
        Ok(allocation.map(|allocation| Buffer::new(allocation, bytes)))
    }

    /// Returns which bound refused an allocation of `bytes`, given what [`Self::refusals`] was
    /// before it.
    pub fn shortfall(&self, bytes: usize, quota: Quota, refusals: usize) -> Shortfall {
        let (size, state) = (self.size_of(bytes), self.state.lock());
        let is_full =
            state.refusals > refusals || state.busy_bytes() + slab::size_for(size) > quota.capacity;
        match is_full && state.is_within_limit(size, quota) {
            true => Shortfall::Capacity,
            false => Shortfall::Limit,
        }
    }

    /// Retires the idle slabs that `quota` has no room for, and returns which bound is still
    /// exceeded, if any.
    pub fn trim_to_quota(&'static self, quota: Quota) -> Option<Shortfall> {
        let state = &mut *self.state.lock();
        self.trim_locked(
            state,
            if state.has_other_owners(quota) { quota.capacity } else { quota.limit },
        );
        let counted = if state.is_shared(quota) { state.used_by(quota) } else { state.usage.held };
        if counted > quota.limit {
            return Some(Shortfall::Limit);
        }
        (state.usage.held > quota.capacity).then_some(Shortfall::Capacity)
    }

    fn size_of(&self, bytes: usize) -> usize {
        let is_staggered =
            bytes >= MIN_STAGGERED_BYTES && self.backend.description().addressable && !*IS_UNPOOLED;
        size_class(bytes) + if is_staggered { STAGGER_BYTES } else { 0 }
    }

    fn place(&'static self, bytes: usize, quota: Quota) -> Result<Option<Allocation>> {
        let (size, common) = (self.size_of(bytes), common_slab_bytes(quota.limit));
        let carve = || self.carve(size, quota, common.max(size.saturating_mul(LARGE_SLAB_SHARE)));
        if let Some(allocation) = carve() {
            return Ok(Some(allocation));
        }
        let _growth = self.growth.lock();
        if *IS_UNPOOLED {
            return self.grow_exclusive(size, quota);
        } else if let Some(allocation) = carve() {
            // Another thread has added a slab meanwhile.
            return Ok(Some(allocation));
        }
        // The total doubles with each slab while it is small, so that few slabs are needed.
        let ample = slab::size_for(self.usage().held.clamp(PAGE_BYTES, common));
        let grown = self.grow(size, slab::size_for(size), ample, quota)?;
        Ok(grown.or_else(|| self.carve(size, quota, usize::MAX)))
    }

    /// Takes `size` bytes from a slab of at most `largest` bytes.
    fn carve(&'static self, size: usize, quota: Quota, largest: usize) -> Option<Allocation> {
        let state = &mut *self.state.lock();
        if !state.is_within_limit(size, quota) {
            return None;
        }
        if state.usage.held > quota.limit {
            // Another owner may have left idle slabs that this limit has no room for.
            self.trim_locked(state, state.max_held(quota));
        }
        let is_shared = state.has_other_owners(quota);
        let mut slabs = state.slabs.iter_mut().filter(|(_, slab)| slab.size <= largest);
        let (slab, address) = slabs.find_map(|(&number, slab)| {
            let address = slab.take(size)?;
            slab.is_shared |= is_shared;
            Some((number, address))
        })?;
        Some(self.charge(state, quota, slab, address, size))
    }

    /// Counts a range that was taken from a slab as used.
    fn charge(
        &'static self,
        state: &mut State,
        quota: Quota,
        slab: u64,
        address: u64,
        size: usize,
    ) -> Allocation {
        state.usage.add(0, size);
        let ledger = quota.ledger.cloned();
        if let Some(ledger) = &ledger {
            ledger.used.fetch_add(size, Relaxed);
        }
        Allocation { allocator: self, ledger, slab, address, size, is_exclusive: false }
    }

    fn grow_exclusive(&'static self, size: usize, quota: Quota) -> Result<Option<Allocation>> {
        Ok(self.grow(size, size, size, quota)?.map(|mut allocation| {
            allocation.is_exclusive = true;
            allocation
        }))
    }

    /// Takes `size` bytes from a new slab, which has at least `least` bytes, and `ample` if there is
    /// room. The caller holds `growth`.
    fn grow(
        &'static self,
        size: usize,
        least: usize,
        ample: usize,
        quota: Quota,
    ) -> Result<Option<Allocation>> {
        let mut state = self.state.lock();
        let (max_held, is_shared) = (state.max_held(quota), state.is_shared(quota));
        if !state.is_within_limit(size, quota) || state.busy_bytes() + least > max_held {
            return Ok(None);
        }
        self.trim_locked(&mut state, max_held - least);
        let room = max_held - state.usage.held;
        drop(state);
        let mut slab = self.new_slab(slab::size_within(ample.min(room)).max(least))?;
        if slab.is_none() {
            self.trim(0);
            slab = self.new_slab(least)?;
            self.state.lock().refusals += usize::from(slab.is_none());
        }
        let Some(mut slab) = slab else { return Ok(None) };
        let state = &mut *self.state.lock();
        let number = state.next_slab;
        state.next_slab += 1;
        state.usage.add(slab.size, 0);
        // Another of the owner's threads may have used up its limit meanwhile.
        let address = state.is_within_limit(size, quota).then(|| {
            slab.is_shared = is_shared && state.usage.held > quota.limit;
            slab.take(size).expect("the slab was sized for it")
        });
        state.slabs.insert(number, slab);
        if address.is_none() {
            self.retire(state, number);
        }
        Ok(address.map(|address| self.charge(state, quota, number, address, size)))
    }

    fn new_slab(&self, size: usize) -> Result<Option<Slab>> {
        // Retired slabs no longer count against the limit, so wait until they are really freed.
        reaper::drain();
        Ok(self.backend.allocate(self.space, size)?.map(|address| Slab::new(address, size)))
    }

    /// Retires idle slabs, newest first, until at most `held` bytes are held or none is idle.
    pub fn trim(&'static self, held: usize) {
        self.trim_locked(&mut self.state.lock(), held);
    }

    fn trim_locked(&'static self, state: &mut State, held: usize) {
        while state.usage.held > held
            && let Some((&number, _)) = state.slabs.iter().rfind(|(_, slab)| slab.is_idle())
        {
            self.retire(state, number);
        }
    }

    /// Hands an idle slab to the reaper.
    fn retire(&'static self, state: &mut State, number: u64) {
        let Slab { address, size, .. } = state.slabs.remove(&number).expect("it is in the pool");
        state.usage.held -= size;
        state.retiring += size;
        reaper::defer(move || {
            // SAFETY: the slab came from `allocate` with this size, and has no user.
            unsafe { self.backend.release(self.space, address, size) };
            self.state.lock().retiring -= size;
        });
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage
    }

    /// Returns the bytes that the driver counts as allocated, including slabs that wait to be
    /// freed.
    pub fn bytes_at_driver(&self) -> usize {
        let state = self.state.lock();
        state.usage.held + state.retiring
    }

    pub fn refusals(&self) -> usize {
        self.state.lock().refusals
    }

    pub fn reset_peaks(&self) {
        let usage = &mut self.state.lock().usage;
        (usage.peak_held, usage.peak_used) = (usage.held, usage.used);
    }
}

impl Usage {
    fn add(&mut self, held: usize, used: usize) {
        (self.held, self.used) = (self.held + held, self.used + used);
        (self.peak_held, self.peak_used) =
            (self.peak_held.max(self.held), self.peak_used.max(self.used));
    }
}

/// A range of a slab, which is returned to its allocator when this is dropped.
pub(super) struct Allocation {
    allocator: &'static SlabAllocator,
    ledger: Option<Arc<Ledger>>,
    slab: u64,
    pub address: u64,
    pub size: usize,
    /// Whether it has its slab to itself, in which case the slab is freed with it.
    is_exclusive: bool,
}

impl Allocation {
    pub fn space(&self) -> Space {
        self.allocator.space
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let state = &mut *self.allocator.state.lock();
        state.usage.used -= self.size;
        if let Some(ledger) = &self.ledger {
            ledger.used.fetch_sub(self.size, Relaxed);
        }
        let slab = state.slabs.get_mut(&self.slab).expect("a slab in use stays in the pool");
        slab.give_back(self.address, self.size);
        slab.is_shared &= !slab.is_idle();
        let unused = state.usage.held - state.usage.used;
        if slab.is_idle() && (self.is_exclusive || unused > self.allocator.max_unused) {
            self.allocator.retire(state, self.slab);
        }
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
