//! Shares a memory limit among an owner's queries, without making any of them wait.
//!
//! The device's *capacity* bounds all owners together, and is divided as a limit is.
//!
//! Part of the limit is *working memory* for batches, whose size depends on how many islands are
//! running. The rest is *reserved* by operators' states and by cached tables. An operator whose
//! reservation is refused spills.
//!
//! Both parts rest on estimates, so an allocation may still find no room. It then *overflows* to
//! host memory that kernels can reach. On a GPU, that happens while the *bounce reserve* is still
//! free, which `bounce.rs` uses to keep atomics on the device.

use std::any::Any;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::allocator::{Quota, Shortfall};
use super::owner::Ledger;
use super::{
    Buffer, CacheBounds, Device, Home, MemoryLimit, Operation, Owner, Tiering, Tiers, Victims,
    reaper, slab,
};
use crate::error::{Error, Result, bytes};

/// The cap on working memory, which is enough for the largest batches of one island.
const MAX_WORKING_BYTES: usize = 8 << 30;

/// The batches that an island has at once: those being uploaded, and the few copies that an
/// operator makes.
const BATCHES_PER_ISLAND: usize = 8;
const MIN_BATCH_BYTES: usize = 32 << 10;

/// Every reservation is granted 1/n of the limit, so that spilling always makes progress.
const FLOOR_SHARE: usize = 64;
const MIN_FLOOR: usize = 48 << 10;

/// The bounce reserve is 1/n of the limit, which holds the slots of the largest join that a
/// reservation allows. Its minimum holds the slots for the smallest batch. It has a maximum because
/// little overflows under a high limit.
const RESERVE_SHARE: usize = 4;
const MIN_RESERVE: usize = 80 << 10;
const MAX_RESERVE: usize = 256 << 20;

/// A callback that accounts for some bytes of host memory, until the guard that it returns is
/// dropped.
pub type HostAccount = dyn Fn(usize) -> Result<Box<dyn Any + Send + Sync>> + Send + Sync;

/// One running island's handle to a device's memory, with its limit, its tiers and its cancellation flag. All
/// pools of a device share its allocator, and those of an owner count against its limit together.
pub struct DeviceMemoryPool {
    pub(super) device: &'static Device,
    budget: Budget,
    host: Box<HostAccount>,
    is_cancelled: AtomicBool,
    overflow: AtomicUsize,
    /// How the island's pipelines run.
    pub tiering: Tiering,
}

impl DeviceMemoryPool {
    /// The lowest limit. Under it, not even the smallest batches and states fit.
    const MIN_LIMIT: usize = 128 << 10;

    /// Returns a pool for one island. Its owner may have no more on the device than `limit`, nor
    /// more than other owners and processes leave. `host` accounts for what overflows.
    pub fn new(
        device: &'static Device,
        limit: MemoryLimit,
        tiers: Tiers,
        host: Box<HostAccount>,
    ) -> Result<Arc<Self>> {
        let budget = Budget::enforce(device, limit)?;
        budget.ledger.islands.fetch_add(1, Relaxed);
        device.islands.fetch_add(1, Relaxed);
        Ok(Arc::new(Self {
            device,
            budget,
            host,
            is_cancelled: false.into(),
            overflow: 0.into(),
            tiering: Tiering::new(tiers),
        }))
    }

    /// Returns a pool with a new owner, no limit and no accounting of host memory.
    pub fn unlimited(device: &'static Device) -> Result<Arc<Self>> {
        Self::new(device, MemoryLimit::new(None), Tiers::Auto, Box::new(|_| Ok(Box::new(()))))
    }

    /// Returns the most bytes that its owner may have on the device.
    pub fn limit(&self) -> usize {
        self.budget.limit
    }

    /// Returns the target size of a batch, given how many islands are running now.
    pub fn batch_bytes(&self) -> usize {
        let share = |bound, islands: &AtomicUsize| {
            working_bytes(bound) / (islands.load(Relaxed).max(1) * BATCHES_PER_ISLAND)
        };
        let Budget { ledger, limit, capacity, .. } = &self.budget;
        share(*limit, &ledger.islands)
            .min(share(*capacity, &self.device.islands))
            .max(MIN_BATCH_BYTES)
    }

    /// Returns the most bytes that its island should have on their way to the device, which is what can be pinned.
    pub fn max_upload_bytes(&self) -> usize {
        let is_copied = !self.device.backend.description().addressable;
        if is_copied { self.device.host_memory.bound } else { usize::MAX }
    }

    /// Returns the bytes of spare columns that could be added in both homes, by evicting `victims`.
    pub fn room_for_spare(&self, bounds: &CacheBounds, victims: Victims) -> usize {
        bounds.room(Home::Device, victims).min(self.budget.room(victims))
            + bounds.room(Home::Host, victims)
    }

    /// Returns an empty reservation.
    pub fn new_reservation(&self) -> DeviceReservation {
        let floor = (self.limit() / FLOOR_SHARE).max(MIN_FLOOR);
        DeviceReservation { budget: self.budget.clone(), bytes: 0, floor }
    }

    /// Makes the next launch on each of this pool's streams fail with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }

    /// Returns the bytes that have overflowed to host memory since the last call.
    pub fn take_overflow(&self) -> usize {
        self.overflow.swap(0, Relaxed)
    }

    pub(super) fn check_cancelled(&self) -> Result<()> {
        if self.is_cancelled.load(Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Allocates on the device if there is room, and in host memory otherwise.
    pub(super) fn allocate(&self, size: usize) -> Result<Buffer> {
        if let Some(buffer) = self.allocate_on_device(size)? {
            return Ok(buffer);
        }
        let refused = |why: &dyn Display| {
            self.shortage(
                size,
                format_args!("host memory cannot stand in ({why}): raise gpu.memory_limit, or datafusion.runtime.memory_limit"),
            )
        };
        let account = (self.host)(size).map_err(|why| refused(&why))?;
        self.overflow.fetch_add(size, Relaxed);
        let buffer = self.device.host_memory.overflow(size, account)?;
        buffer.ok_or_else(|| refused(&"there is no more to pin"))
    }

    /// Allocates on the device, outside the bounce reserve, if that needs no eviction.
    pub(super) fn allocate_if_free(&self, size: usize) -> Result<Option<Buffer>> {
        self.device.faults.check(Operation::Allocation)?;
        self.device.memory.allocate(size, self.budget.quota())
    }

    /// Allocates on the device, outside the bounce reserve. It evicts cached tables until there is
    /// room.
    pub(super) fn allocate_on_device(&self, size: usize) -> Result<Option<Buffer>> {
        loop {
            let refusals = self.device.memory.refusals();
            if let Some(buffer) = self.allocate_if_free(size)? {
                return Ok(Some(buffer));
            }
            let shortfall = self.device.memory.shortfall(size, self.budget.quota(), refusals);
            if !self.budget.evict_for(shortfall, Victims::Any) {
                return Ok(None);
            }
        }
    }

    fn bounce_reserve(&self) -> usize {
        self.device.bounce_reserve_bytes(self.limit())
    }

    /// Returns whether a kernel can use atomics on this many bytes even if they have overflowed. An
    /// eighth of the bounce reserve is left for the kernel's status words and flags.
    pub(crate) fn can_bounce(&self, size: usize) -> bool {
        self.device.backend.description().addressable || size <= self.bounce_reserve() / 8 * 7
    }

    /// Allocates on the device, from the bounce reserve if need be. The caller holds the reserve's
    /// lock.
    pub(super) fn allocate_for_bounce(&self, size: usize) -> Result<Buffer> {
        if let Some(buffer) = self.allocate_on_device(size)? {
            return Ok(buffer);
        }
        // Queries with a higher limit may hold more than this one's, but cannot take its reserve.
        let (limit, capacity) = match size <= self.bounce_reserve() {
            true => (usize::MAX, usize::MAX),
            false => (self.budget.limit, self.budget.capacity),
        };
        let quota = Quota { ledger: Some(&self.budget.ledger), limit, capacity };
        self.device.memory.allocate_exclusive(size, quota)?.ok_or_else(|| {
            self.shortage(
                size,
                format_args!("a kernel's atomics cannot use host memory: raise gpu.memory_limit, or stop other programs that use the GPU"),
            )
        })
    }

    fn shortage(&self, size: usize, problem: impl Display) -> Error {
        let Budget { ledger, limit, capacity, .. } = &self.budget;
        let (used, all_used) = (ledger.used.load(Relaxed), self.device.usage().used);
        // Name the bound that has less room left.
        let (used, limit) = match limit.saturating_sub(used) <= capacity.saturating_sub(all_used) {
            true => (used, *limit),
            false => (all_used, *capacity),
        };
        let [size, used, limit] = [size, used, limit].map(bytes);
        Error::TooLarge(format!(
            "the device needs {size} more with {used} in use, past the {limit} that it may hold, and {problem}"
        ))
    }
}

impl Drop for DeviceMemoryPool {
    fn drop(&mut self) {
        self.budget.ledger.islands.fetch_sub(1, Relaxed);
        // When the last island ends, nothing accounts for overflowed memory any more, so free it.
        if self.device.islands.fetch_sub(1, Relaxed) == 1 {
            self.device.host_memory.trim_overflow();
        }
    }
}

fn working_bytes(limit: usize) -> usize {
    (limit / 8 * 3).min(MAX_WORKING_BYTES)
}

fn reservable_bytes(limit: usize) -> usize {
    limit - working_bytes(limit)
}

impl Device {
    /// Returns the bytes that more cached columns could reserve under `limit`, by evicting `victims`.
    pub fn room_for_cache(&'static self, limit: MemoryLimit, victims: Victims) -> Result<usize> {
        Ok(Budget::enforce(self, limit)?.room(victims))
    }

    /// Returns the part of `limit` that is kept for bounce buffers. The host device needs none,
    /// because all its memory is equally near.
    fn bounce_reserve_bytes(&self, limit: usize) -> usize {
        let bounce_reserve = (limit / RESERVE_SHARE).clamp(MIN_RESERVE, MAX_RESERVE).min(limit);
        if self.backend.description().addressable { 0 } else { slab::size_within(bounce_reserve) }
    }
}

/// A [`MemoryLimit`] as it applies to one device.
#[derive(Clone)]
struct Budget {
    device: &'static Device,
    ledger: Arc<Ledger>,
    /// The most that the owner may have, which is never more than `capacity`.
    limit: usize,
    /// The most that all owners may have together.
    capacity: usize,
}

impl Budget {
    /// Evicts and frees whatever does not fit under `limit` or on the device, and returns the bounds
    /// that apply.
    fn enforce(device: &'static Device, limit: MemoryLimit) -> Result<Self> {
        if let Some(limit) = limit.bytes.filter(|&limit| limit < DeviceMemoryPool::MIN_LIMIT) {
            return Err(Error::TooLarge(format!(
                "a query needs {} on the device, and may have {}: raise gpu.memory_limit",
                bytes(DeviceMemoryPool::MIN_LIMIT),
                bytes(limit)
            )));
        }
        // Leave a sixteenth to the driver, for kernels and their stacks.
        let reachable = device.memory.bytes_at_driver() + device.backend.free_memory()?;
        let capacity = reachable.min(device.backend.description().memory) / 16 * 15;
        let ledger = device.ledgers.of(limit.owner);
        let limit = limit.bytes.unwrap_or(usize::MAX).min(capacity);
        let budget = Self { device, ledger, limit, capacity };
        let evict = |shortfall| budget.evict_for(shortfall, Victims::Any);
        while budget.reserved() > reservable_bytes(limit) && evict(Shortfall::Limit) {}
        while *device.reserved.lock() > reservable_bytes(capacity) && evict(Shortfall::Capacity) {}
        // Even a small table may keep a slab that is too large for this limit.
        while device.memory.trim_to_quota(budget.quota()).is_some_and(evict) {}
        Ok(budget)
    }

    /// Returns the bytes of the owner's reservations.
    fn reserved(&self) -> usize {
        self.ledger.reserved.load(Relaxed)
    }

    /// Returns the bytes that more could be reserved, by evicting `victims`.
    fn room(&self, victims: Victims) -> usize {
        let room = |bound, owner, reserved| {
            (reservable_bytes(bound) + self.device.evictable_bytes(victims, owner))
                .saturating_sub(reserved)
        };
        let all_reserved = *self.device.reserved.lock();
        room(self.limit, Some(self.ledger.owner), self.reserved()).min(room(
            self.capacity,
            None,
            all_reserved,
        ))
    }

    /// Returns the bounds on allocations outside the bounce reserve.
    fn quota(&self) -> Quota<'_> {
        let [limit, capacity] = [self.limit, self.capacity]
            .map(|bound| bound - self.device.bounce_reserve_bytes(bound));
        Quota { ledger: Some(&self.ledger), limit, capacity }
    }

    /// Evicts a cached column, and returns false if there is none that would help. Only the owner's
    /// columns make room under its limit.
    fn evict_for(&self, shortfall: Shortfall, victims: Victims) -> bool {
        let owner = (shortfall == Shortfall::Limit).then_some(self.ledger.owner);
        self.device.evict_from(Home::Device, victims, owner)
    }
}

/// Device memory that is set aside for an operator's state or a cached table, like DataFusion's
/// `MemoryReservation`. It is released when this is dropped.
pub struct DeviceReservation {
    budget: Budget,
    bytes: usize,
    /// What it is granted even if there is no room.
    floor: usize,
}

impl DeviceReservation {
    /// Resizes the reservation, and returns false if there is no room. It evicts cached tables if
    /// that makes room, and requires a third more to be free for the operators downstream.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes.max(self.floor) {
            self.resize(bytes);
            return true;
        }
        self.take(bytes, bytes + bytes / 3, Victims::Any)
    }

    pub(crate) fn give_up_floor(&mut self) {
        self.floor = 0;
    }

    /// Like [`Self::try_resize`], but adds `bytes` to the present size.
    pub(crate) fn try_grow(&mut self, bytes: usize) -> bool {
        self.try_resize(self.bytes + bytes)
    }

    /// Resizes the reservation of a cached column, which may take all the room there is and that of
    /// `victims`. Returns false if that is not enough.
    pub(crate) fn try_resize_for_cache(&mut self, bytes: usize, victims: Victims) -> bool {
        self.take(bytes, bytes, victims)
    }

    /// Resizes the reservation of a result that stays on the device, which may take all the room there
    /// is. It cannot spill, so it waits for the loans that have ended before it gives up.
    pub(crate) fn resize_for_result(&mut self, size: usize) -> Result<()> {
        // No sum of reservations overflows if the size is capped just past what could fit.
        let capped = size.min(self.capacity() + 1);
        if self.take(capped, capped, Victims::Any) {
            return Ok(());
        }
        reaper::drain();
        if self.take(capped, capped, Victims::Any) {
            return Ok(());
        }
        // What other owners have reserved matters only if it leaves less room than the limit does.
        let all_others = *self.budget.device.reserved.lock() - self.bytes;
        let room = reservable_bytes(self.budget.capacity).saturating_sub(all_others);
        let others =
            (self.budget.reserved() - self.bytes).max(self.capacity().saturating_sub(room));
        Err(Error::TooLarge(format!(
            "the result needs at least {} on the device, where {} of the {} that may be reserved is taken: \
             raise gpu.memory_limit, drop earlier results, or select fewer rows or columns",
            bytes(size),
            bytes(others),
            bytes(self.capacity())
        )))
    }

    pub(crate) fn owner(&self) -> Owner {
        self.budget.ledger.owner
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes
    }

    /// Resizes the reservation even past the limit, for a state that cannot spill.
    pub(crate) fn resize(&mut self, bytes: usize) {
        self.record(&mut self.budget.device.reserved.lock(), bytes);
    }

    /// Changes its size, along with its owner's total and the device's, which the caller has locked.
    fn record(&mut self, all_reserved: &mut usize, bytes: usize) {
        let old = std::mem::replace(&mut self.bytes, bytes);
        *all_reserved = *all_reserved - old + bytes;
        self.budget.ledger.reserved.store(self.budget.reserved() - old + bytes, Relaxed);
    }

    /// Returns the most bytes that its owner's reservations may add up to.
    pub fn capacity(&self) -> usize {
        reservable_bytes(self.budget.limit)
    }

    fn take(&mut self, bytes: usize, needed: usize, victims: Victims) -> bool {
        let device = self.budget.device;
        loop {
            let mut all_reserved = device.reserved.lock();
            let excess = |reserved: usize, bound| {
                (reserved - self.bytes + needed).saturating_sub(reservable_bytes(bound))
            };
            let past_limit = excess(self.budget.reserved(), self.budget.limit);
            let past_capacity = excess(*all_reserved, self.budget.capacity);
            if past_limit == 0 && past_capacity == 0 {
                self.record(&mut all_reserved, bytes);
                return true;
            }
            drop(all_reserved);
            let shortfall = if past_limit > 0 { Shortfall::Limit } else { Shortfall::Capacity };
            if device.evictable_bytes(victims, Some(self.owner())) < past_limit
                || device.evictable_bytes(victims, None) < past_capacity
                || !self.budget.evict_for(shortfall, victims)
            {
                return false;
            }
        }
    }
}

impl Drop for DeviceReservation {
    fn drop(&mut self) {
        self.resize(0);
    }
}
