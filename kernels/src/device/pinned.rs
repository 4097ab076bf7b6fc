//! The host memory that a device uses, and the bound on how much of it is pinned.
//!
//! Pinned memory cannot be swapped out, and some systems, such as WSL, allow little of it. Copies
//! can do without it, at some cost in speed, but overflowed buffers cannot. So copies get only what
//! overflow leaves of the bound, and use pageable memory when that runs out or the driver refuses.

use std::any::Any;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Buffer;
use super::allocator::SlabAllocator;
use super::backend::{Backend, Space};
use super::system::SystemMemory;
use crate::error::{Error, Result};

/// The bound is the minimum of this size and of the fractions below of the system's and the
/// device's memory. Batches in flight never fill more of a device than that fraction.
const MAX_BOUND: usize = 2 << 30;
const SYSTEM_SHARE: usize = 8;
const DEVICE_SHARE: usize = 2;

/// Whatever its owners allow, parked data pins at most this fraction of the system's memory.
const PARKED_SHARE: usize = 2;

/// Trying to pin is slow, so after a refusal, copies do not ask for more for this long.
const PAUSE: Duration = Duration::from_secs(10);

pub(super) struct HostMemory {
    pub bound: usize,
    pinned: SlabAllocator,
    mapped: SlabAllocator,
    pageable: SlabAllocator,
    /// Spilled rows and cached columns. Their owners bound them, so they take no room from copies.
    parked: SlabAllocator,
    refused_at: Mutex<Option<Instant>>,
}

impl HostMemory {
    pub fn new(backend: &'static dyn Backend) -> Self {
        let bound = MAX_BOUND
            .min(SystemMemory::total_once() / SYSTEM_SHARE)
            .min(backend.description().memory / DEVICE_SHARE);
        Self {
            bound,
            pinned: SlabAllocator::new(backend, Space::Pinned, bound),
            mapped: SlabAllocator::new(backend, Space::Mapped, bound / 2),
            pageable: SlabAllocator::new(backend, Space::Pageable, bound / 2),
            parked: SlabAllocator::new(backend, Space::Pinned, bound / 2),
            refused_at: Mutex::default(),
        }
    }

    /// Returns memory to copy to or from, which is pinned if possible.
    ///
    /// The driver may finish a pageable copy during the call, and a pinned one as late as the next
    /// wait. A stream holds either kind until that wait, so callers need not tell them apart.
    pub fn staging(&'static self, bytes: usize) -> Result<Buffer> {
        if let Some(pinned) = self.unless_refused(&self.pinned, bytes, self.room_for_staging())? {
            return Ok(pinned);
        }
        self.pageable(bytes)
    }

    /// Returns pinned memory to keep data in, or `None` if no more can be had.
    pub fn parking(&'static self, bytes: usize) -> Result<Option<Buffer>> {
        self.unless_refused(&self.parked, bytes, SystemMemory::total_once() / PARKED_SHARE)
    }

    pub fn pageable(&'static self, bytes: usize) -> Result<Buffer> {
        self.pageable.allocate(bytes, usize::MAX)?.ok_or_else(|| {
            Error::TooLarge(format!(
                "the host has no {} left for a copy: free some memory, or lower gpu.batch_rows",
                crate::error::bytes(bytes)
            ))
        })
    }

    fn unless_refused(
        &self,
        pool: &'static SlabAllocator,
        bytes: usize,
        bound: usize,
    ) -> Result<Option<Buffer>> {
        if self.refused_at.lock().is_some_and(|time| time.elapsed() < PAUSE) {
            return Ok(pool.reuse(bytes));
        }
        let refusals = pool.refusals();
        let pinned = pool.allocate(bytes, bound)?;
        if pool.refusals() > refusals {
            *self.refused_at.lock() = Some(Instant::now());
        }
        Ok(pinned)
    }

    /// Returns the part of the bound that overflowed buffers leave free.
    fn room_for_staging(&self) -> usize {
        self.bound.saturating_sub(self.mapped.usage().held)
    }

    /// Returns pinned memory whatever the bound, or `None` if the driver refuses.
    pub fn pinned(&'static self, bytes: usize) -> Result<Option<Buffer>> {
        self.pinned.allocate_exclusive(bytes, usize::MAX)
    }

    /// Returns mapped memory that kernels can reach, or `None` if the driver refuses. It is limited
    /// by whoever issued `account`, and not by the bound.
    pub fn overflow(
        &'static self,
        bytes: usize,
        account: Box<dyn Any + Send + Sync>,
    ) -> Result<Option<Buffer>> {
        let mut buffer = self.mapped.allocate(bytes, usize::MAX)?;
        if buffer.is_none() {
            self.pinned.trim(0);
            buffer = self.mapped.allocate(bytes, usize::MAX)?;
        }
        self.pinned.trim(self.room_for_staging());
        Ok(buffer.map(|buffer| buffer.accounted_in(account)))
    }

    /// Frees idle overflow memory, for which no query accounts any more.
    pub fn trim_overflow(&'static self) {
        self.mapped.trim(0);
    }

    /// Frees all idle host memory.
    pub fn trim(&'static self) {
        [&self.pinned, &self.mapped, &self.pageable, &self.parked]
            .into_iter()
            .for_each(|pool| pool.trim(0));
    }
}
