//! Eviction of cached data. The device knows only each entry's size, age and owner, and whether it is *favoured*.
//!
//! A favoured entry is one that a user asked for. The others are *spare*: they are kept within a bound, and go first.
//! Within each kind, the least recently read goes first.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::system::SystemMemory;
use super::{Device, MemoryLimit, Owner};

/// Where a copy of cached data is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// In the device's memory.
    Device,
    /// In pinned host memory, from which a GPU streams it.
    Host,
}

/// Holds memory between queries, and gives it up when that is needed.
pub(crate) trait Evictable: Send + Sync {
    /// Describes its copy in `home`, if it has one.
    fn held(&self, home: Home) -> Option<Held>;

    /// Drops that copy. One on the device may move to the host.
    fn evict(&self, home: Home);

    /// Drops both copies.
    fn clear(&self);
}

pub(crate) struct Held {
    /// When a query last read it, if one has.
    pub read_at: Option<Instant>,
    pub bytes: usize,
    pub owner: Owner,
    pub is_favoured: bool,
    /// Whether no query is reading it.
    pub is_idle: bool,
}

/// Which idle entries may be evicted. With no time, an entry is unread only if no query has ever read it.
#[derive(Debug, Clone, Copy)]
pub enum Victims {
    /// All of them.
    Any,
    /// The spare ones, and those that no query has read since this time.
    UnreadSince(Option<Instant>),
    /// Only the spare ones that no query has read since this time.
    SpareUnreadSince(Option<Instant>),
}

impl Victims {
    fn include(self, held: &Held) -> bool {
        let is_unread = |time| held.read_at.is_none() || held.read_at < time;
        held.is_idle
            && match self {
                Self::Any => true,
                Self::UnreadSince(time) => !held.is_favoured || is_unread(time),
                Self::SpareUnreadSince(time) => !held.is_favoured && is_unread(time),
            }
    }
}

/// The most bytes that some entries may take together: those of one owner, or else all.
#[derive(Debug, Clone, Copy)]
struct Bound {
    bytes: usize,
    owner: Option<Owner>,
}

/// The bounds on the spare entries on a device, and on all the entries in host memory.
#[derive(Debug, Clone, Copy)]
pub struct CacheBounds {
    pub(crate) device: &'static Device,
    pub(crate) owner: Owner,
    on_device: Bound,
    on_host: Bound,
}

impl CacheBounds {
    /// Returns the bounds for an owner with this `limit`, who may have chosen one for either [`Home`]. A default
    /// that follows from the machine is shared by all owners.
    pub fn new(
        device: &'static Device,
        limit: MemoryLimit,
        on_device: Option<usize>,
        on_host: Option<usize>,
    ) -> Self {
        /// A query cannot evict the columns that it scans, so under a limit they leave it most of the room.
        const LIMIT_SHARE: usize = 4;
        const GPU_SHARE: usize = 2;
        const HOST_DEVICE_SHARE: usize = 8;
        const PINNED_SHARE: usize = 4;
        let description = device.backend.description();
        let bound = |chosen: Option<usize>, default: usize| match chosen {
            Some(bytes) => Bound { bytes, owner: Some(limit.owner) },
            None => Bound { bytes: default, owner: None },
        };
        let (default, on_host) = match description.addressable {
            true => (description.memory / HOST_DEVICE_SHARE, bound(None, 0)),
            false => (
                description.memory / GPU_SHARE,
                bound(on_host, SystemMemory::total_once() / PINNED_SHARE),
            ),
        };
        let of_limit =
            limit.bytes.map(|bytes| bytes / LIMIT_SHARE).filter(|&bytes| bytes < default);
        Self {
            device,
            owner: limit.owner,
            on_device: bound(on_device.or(of_limit), default),
            on_host,
        }
    }

    /// Returns the bound of `home`.
    pub fn bytes(&self, home: Home) -> usize {
        self.of(home).bytes
    }

    fn of(&self, home: Home) -> Bound {
        if home == Home::Device { self.on_device } else { self.on_host }
    }

    /// Returns the bytes that the bound of `home` leaves free, and those that evicting `victims` would add.
    fn free_and_evictable(&self, home: Home, victims: Victims) -> (usize, usize) {
        let bound = self.of(home);
        let counted = self
            .device
            .entries(home, bound.owner)
            .filter(|(_, held)| home == Home::Host || !held.is_favoured);
        let (mut kept, mut all) = (0, 0);
        for (_, held) in counted {
            all += held.bytes;
            kept += if victims.include(&held) { 0 } else { held.bytes };
        }
        let free = bound.bytes.saturating_sub(all);
        (free, bound.bytes.saturating_sub(kept) - free)
    }

    /// Returns the most bytes that [`Self::make_room`] would find.
    pub(crate) fn room(&self, home: Home, victims: Victims) -> usize {
        let (free, evictable) = self.free_and_evictable(home, victims);
        free + evictable
    }

    /// Evicts `victims` until the bound of `home` has room for `bytes`. If it cannot, it evicts none.
    pub(crate) fn make_room(&self, home: Home, victims: Victims, bytes: usize) -> bool {
        loop {
            let (free, evictable) = self.free_and_evictable(home, victims);
            if free >= bytes {
                return true;
            } else if free + evictable < bytes
                || !self.device.evict_from(home, victims, self.of(home).owner)
            {
                return false;
            }
        }
    }
}

impl Device {
    /// Makes `entry` a candidate for eviction, for as long as the caller keeps it alive.
    pub(crate) fn register_evictable(&self, entry: Weak<dyn Evictable>) {
        let mut entries = self.evictables.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|entry| entry.strong_count() > 0);
        }
        entries.push(entry);
    }

    /// Returns the entries of `owner`, or those of all owners if there is none, that have a copy in `home`.
    fn entries(
        &self,
        home: Home,
        owner: Option<Owner>,
    ) -> impl Iterator<Item = (Arc<dyn Evictable>, Held)> + use<> {
        let entries: Vec<_> = self.evictables.lock().iter().filter_map(Weak::upgrade).collect();
        let held =
            entries.into_iter().filter_map(move |entry| entry.held(home).map(|held| (entry, held)));
        held.filter(move |(_, held)| owner.is_none_or(|owner| owner == held.owner))
    }

    pub(super) fn evictable_bytes(&self, victims: Victims, owner: Option<Owner>) -> usize {
        let entries = self.entries(Home::Device, owner).map(|(_, held)| held);
        entries.filter(|held| victims.include(held)).map(|held| held.bytes).sum()
    }

    /// Evicts one entry, which is the largest if none was ever read. With an `owner`, it spares all others' entries.
    /// Returns false if there is none.
    pub(super) fn evict_from(&self, home: Home, victims: Victims, owner: Option<Owner>) -> bool {
        let entries = self.entries(home, owner).filter(|(_, held)| victims.include(held));
        let first =
            entries.min_by_key(|(_, held)| (held.is_favoured, held.read_at, Reverse(held.bytes)));
        first.map(|(entry, _)| entry.evict(home)).is_some()
    }

    /// Drops every entry that no query is reading.
    pub(super) fn clear_idle_entries(&self) {
        let entries =
            [Home::Device, Home::Host].into_iter().flat_map(|home| self.entries(home, None));
        entries.filter(|(_, held)| held.is_idle).for_each(|(entry, _)| entry.clear());
    }
}
