//! Whose memory a limit bounds, and what each owner has on a device.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// Identifies those who share a memory limit, such as the queries and cached tables of a session.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Owner(u64);

impl Owner {
    /// Returns an owner that is unlike any other in the process.
    #[expect(clippy::new_without_default, reason = "no two are equal")]
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A bound on what one owner has on a device. The device's capacity bounds all owners together.
#[derive(Debug, Clone, Copy)]
pub struct MemoryLimit {
    /// Whose pools, cached columns and results count against it.
    pub owner: Owner,
    /// The most that they may take. With `None`, only the device's capacity bounds them.
    pub bytes: Option<usize>,
}

impl MemoryLimit {
    /// Returns a limit with a new owner.
    pub fn new(bytes: Option<usize>) -> Self {
        Self { owner: Owner::new(), bytes }
    }
}

/// What one owner has on one device. Its pools, reservations and allocations keep this alive.
pub(super) struct Ledger {
    pub owner: Owner,
    /// The number of its live pools.
    pub islands: AtomicUsize,
    /// The bytes of its reservations, which change only while the device's total is locked.
    pub reserved: AtomicUsize,
    /// The bytes of its allocations, which change only while the allocator is locked.
    pub used: AtomicUsize,
    ledgers: &'static Ledgers,
}

/// The ledger of each owner that has anything on a device.
#[derive(Default)]
pub(super) struct Ledgers(Mutex<BTreeMap<Owner, Weak<Ledger>>>);

impl Ledgers {
    pub fn of(&'static self, owner: Owner) -> Arc<Ledger> {
        let mut ledgers = self.0.lock();
        ledgers.get(&owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let [islands, reserved, used] = [0; 3].map(AtomicUsize::new);
            let ledger = Arc::new(Ledger { owner, islands, reserved, used, ledgers: self });
            ledgers.insert(owner, Arc::downgrade(&ledger));
            ledger
        })
    }
}

impl Drop for Ledger {
    fn drop(&mut self) {
        let mut ledgers = self.ledgers.0.lock();
        // Another thread may have given the owner a new ledger already.
        if ledgers.get(&self.owner).is_some_and(|ledger| ledger.strong_count() == 0) {
            ledgers.remove(&self.owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Device, DeviceId, DeviceMemoryPool, Tiers};
    use super::*;

    #[test]
    fn a_ledger_lasts_as_long_as_its_owner_has_anything() {
        let (device, limit) = (Device::open(DeviceId::Host).unwrap(), MemoryLimit::new(None));
        let has_ledger = || device.ledgers.0.lock().contains_key(&limit.owner);
        let host = Box::new(|_| Ok(Box::new(()) as _));
        let pool = DeviceMemoryPool::new(device, limit, Tiers::Auto, host).unwrap();
        let (buffer, reservation) = (pool.allocate(100).unwrap(), pool.new_reservation());
        drop((pool, reservation));
        assert!(has_ledger());
        drop(buffer);
        assert!(!has_ledger());
    }
}
