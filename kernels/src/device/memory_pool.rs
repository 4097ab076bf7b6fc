//! Shares a memory limit among queries, without making any of them wait.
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

use super::{Buffer, Device, Operation, Tiering, Tiers, Victims, reaper, slab};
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
/// pools of a device share its allocator and its total of reservations.
pub struct DeviceMemoryPool {
    pub(super) device: &'static Device,
    limit: usize,
    host: Box<HostAccount>,
    is_cancelled: AtomicBool,
    overflow: AtomicUsize,
    /// How the island's pipelines run.
    pub tiering: Tiering,
}

impl DeviceMemoryPool {
    /// The lowest limit. Under it, not even the smallest batches and states fit.
    const MIN_LIMIT: usize = 128 << 10;

    /// Returns a pool for one island. The process may hold no more on the device than `limit`, nor
    /// more than other processes leave free. `host` accounts for what overflows.
    pub fn new(
        device: &'static Device,
        limit: Option<usize>,
        tiers: Tiers,
        host: Box<HostAccount>,
    ) -> Result<Arc<Self>> {
        let limit = device.enforce(limit)?;
        device.islands.fetch_add(1, Relaxed);
        Ok(Arc::new(Self {
            device,
            limit,
            host,
            is_cancelled: false.into(),
            overflow: 0.into(),
            tiering: Tiering::new(tiers),
        }))
    }

    /// Returns a pool with no limit of its own and no accounting of host memory.
    pub fn unlimited(device: &'static Device) -> Result<Arc<Self>> {
        Self::new(device, None, Tiers::Auto, Box::new(|_| Ok(Box::new(()))))
    }

    /// Returns the most bytes that the process may hold on the device.
    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Returns the target size of a batch, given how many islands are running now.
    pub fn batch_bytes(&self) -> usize {
        let batches = self.device.islands.load(Relaxed).max(1) * BATCHES_PER_ISLAND;
        (working_bytes(self.limit) / batches).max(MIN_BATCH_BYTES)
    }

    /// Returns an empty reservation.
    pub fn new_reservation(&self) -> DeviceReservation {
        DeviceReservation { device: self.device, limit: self.limit, bytes: 0 }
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
        self.device.memory.allocate(size, self.limit - self.bounce_reserve())
    }

    /// Allocates on the device, outside the bounce reserve. It evicts cached tables until there is
    /// room.
    pub(super) fn allocate_on_device(&self, size: usize) -> Result<Option<Buffer>> {
        loop {
            let buffer = self.allocate_if_free(size)?;
            if buffer.is_some() || !self.device.evict_one(Victims::Any) {
                return Ok(buffer);
            }
        }
    }

    fn bounce_reserve(&self) -> usize {
        self.device.bounce_reserve_bytes(self.limit)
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
        let limit = if size <= self.bounce_reserve() { usize::MAX } else { self.limit };
        self.device.memory.allocate_exclusive(size, limit)?.ok_or_else(|| {
            self.shortage(
                size,
                format_args!("a kernel's atomics cannot use host memory: raise gpu.memory_limit, or stop other programs that use the GPU"),
            )
        })
    }

    fn shortage(&self, size: usize, problem: impl Display) -> Error {
        let (size, used, limit) = (bytes(size), bytes(self.device.usage().used), bytes(self.limit));
        Error::TooLarge(format!(
            "the device needs {size} more with {used} in use, past the {limit} that it may hold, and {problem}"
        ))
    }
}

impl Drop for DeviceMemoryPool {
    fn drop(&mut self) {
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
    pub fn room_for_cache(&'static self, limit: Option<usize>, victims: Victims) -> Result<usize> {
        let capacity = reservable_bytes(self.enforce(limit)?) + self.evictable_bytes(victims);
        Ok(capacity.saturating_sub(*self.reserved.lock()))
    }

    /// Returns the part of `limit` that is kept for bounce buffers. The host device needs none,
    /// because all its memory is equally near.
    fn bounce_reserve_bytes(&self, limit: usize) -> usize {
        let bounce_reserve = (limit / RESERVE_SHARE).clamp(MIN_RESERVE, MAX_RESERVE).min(limit);
        if self.backend.description().addressable { 0 } else { slab::size_within(bounce_reserve) }
    }

    /// Evicts and frees whatever does not fit under `limit`, and returns the limit that applies.
    fn enforce(&'static self, limit: Option<usize>) -> Result<usize> {
        if let Some(limit) = limit.filter(|&limit| limit < DeviceMemoryPool::MIN_LIMIT) {
            return Err(Error::TooLarge(format!(
                "a query needs {} on the device, and may have {}: raise gpu.memory_limit",
                bytes(DeviceMemoryPool::MIN_LIMIT),
                bytes(limit)
            )));
        }
        // Leave a sixteenth to the driver, for kernels and their stacks.
        let reachable = self.memory.bytes_at_driver() + self.backend.free_memory()?;
        let available = reachable.min(self.backend.description().memory) / 16 * 15;
        let limit = limit.unwrap_or(usize::MAX).min(available);
        while *self.reserved.lock() > reservable_bytes(limit) && self.evict_one(Victims::Any) {}
        // Even a small table may keep a slab that is too large for this limit.
        let most = limit - self.bounce_reserve_bytes(limit);
        loop {
            self.memory.trim(most);
            if self.usage().held <= most || !self.evict_one(Victims::Any) {
                return Ok(limit);
            }
        }
    }
}

/// Device memory that is set aside for an operator's state or a cached table, like DataFusion's
/// `MemoryReservation`. It is released when this is dropped.
pub struct DeviceReservation {
    device: &'static Device,
    limit: usize,
    bytes: usize,
}

impl DeviceReservation {
    /// Resizes the reservation, and returns false if there is no room. It evicts cached tables if
    /// that makes room, and requires a third more to be free for the operators downstream.
    pub fn try_resize(&mut self, bytes: usize) -> bool {
        if bytes <= self.bytes.max(self.limit / FLOOR_SHARE).max(MIN_FLOOR) {
            self.resize(bytes);
            return true;
        }
        self.take(bytes, bytes + bytes / 3, Victims::Any)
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
        let others = *self.device.reserved.lock() - self.bytes;
        Err(Error::TooLarge(format!(
            "the result needs at least {} on the device, where {} of the {} that may be reserved is taken: \
             raise gpu.memory_limit, drop earlier results, or select fewer rows or columns",
            bytes(size),
            bytes(others),
            bytes(self.capacity())
        )))
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes
    }

    /// Resizes the reservation even past the limit, for a state that cannot spill.
    pub(crate) fn resize(&mut self, bytes: usize) {
        let mut reserved = self.device.reserved.lock();
        *reserved = *reserved - std::mem::replace(&mut self.bytes, bytes) + bytes;
    }

    /// Returns the most bytes that all reservations may add up to.
    pub fn capacity(&self) -> usize {
        reservable_bytes(self.limit)
    }

    fn take(&mut self, bytes: usize, needed: usize, victims: Victims) -> bool {
        loop {
            let mut reserved = self.device.reserved.lock();
            let missing = (*reserved - self.bytes + needed).saturating_sub(self.capacity());
            if missing == 0 {
                *reserved = *reserved - std::mem::replace(&mut self.bytes, bytes) + bytes;
                return true;
            }
            drop(reserved);
            if self.device.evictable_bytes(victims) < missing || !self.device.evict_one(victims) {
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
