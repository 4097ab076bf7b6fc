//! Least-recently-used eviction of cached data. The device knows only each entry's size, age and owner.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::{Device, Owner};

/// Holds device memory between queries, and gives it up when the device needs the room.
pub(crate) trait Evictable: Send + Sync {
    /// Describes what it holds, or returns `None` if it is empty or in use.
    fn idle(&self) -> Option<Idle>;

    /// Drops what it holds.
    fn evict(&self);
}

/// The contents of an entry that no query is reading.
pub(crate) struct Idle {
    /// When a query last read it, if one has.
    pub read_at: Option<Instant>,
    pub bytes: usize,
    pub owner: Owner,
}

/// Which idle entries may be evicted.
#[derive(Debug, Clone, Copy)]
pub enum Victims {
    /// All of them.
    Any,
    /// Those that no query has read since this time. With no time, those that none has ever read.
    UnreadSince(Option<Instant>),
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

    /// Returns the `victims` of `owner`, or those of all owners if there is none.
    fn idle_entries(
        &self,
        victims: Victims,
        owner: Option<Owner>,
    ) -> Vec<(Arc<dyn Evictable>, Idle)> {
        let entries: Vec<_> = self.evictables.lock().iter().filter_map(Weak::upgrade).collect();
        let idle = entries.into_iter().filter_map(|entry| entry.idle().map(|idle| (entry, idle)));
        idle.filter(|(_, idle)| owner.is_none_or(|owner| owner == idle.owner))
            .filter(|(_, Idle { read_at, .. })| match victims {
                Victims::Any => true,
                Victims::UnreadSince(time) => read_at.is_none() || *read_at < time,
            })
            .collect()
    }

    pub(super) fn evictable_bytes(&self, victims: Victims, owner: Option<Owner>) -> usize {
        self.idle_entries(victims, owner).iter().map(|(_, idle)| idle.bytes).sum()
    }

    /// Evicts the least recently read entry, or the largest of those that were never read. With an
    /// `owner`, it spares all others' entries. Returns false if there is none.
    pub(super) fn evict_one(&self, victims: Victims, owner: Option<Owner>) -> bool {
        let entries = self.idle_entries(victims, owner).into_iter();
        let oldest = entries.min_by_key(|(_, idle)| (idle.read_at, Reverse(idle.bytes)));
        oldest.map(|(entry, _)| entry.evict()).is_some()
    }
}
