//! Least-recently-used eviction of cached data. The device knows only each entry's size and age.

use std::cmp::Reverse;
use std::sync::{Arc, Weak};
use std::time::Instant;

use super::Device;

/// Holds device memory between queries, and gives it up when the device needs the room.
pub(crate) trait Evictable: Send + Sync {
    /// Returns when a query last read it, if one has, and its size in bytes. Returns `None` if it
    /// is empty or in use.
    fn idle(&self) -> Option<(Option<Instant>, usize)>;

    /// Drops what it holds.
    fn evict(&self);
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
    /// Makes `entry` a candidate for eviction, for as long as its owner keeps it alive.
    pub(crate) fn register_evictable(&self, entry: Weak<dyn Evictable>) {
        let mut entries = self.evictables.lock();
        if entries.len() == entries.capacity() {
            entries.retain(|entry| entry.strong_count() > 0);
        }
        entries.push(entry);
    }

    fn idle_entries(&self, victims: Victims) -> Vec<(Arc<dyn Evictable>, Option<Instant>, usize)> {
        let entries: Vec<_> = self.evictables.lock().iter().filter_map(Weak::upgrade).collect();
        let idle = entries.into_iter().filter_map(|entry| {
            let (read, bytes) = entry.idle()?;
            Some((entry, read, bytes))
        });
        idle.filter(|(_, read, _)| match victims {
            Victims::Any => true,
            Victims::UnreadSince(time) => read.is_none() || *read < time,
        })
        .collect()
    }

    pub(super) fn evictable_bytes(&self, victims: Victims) -> usize {
        self.idle_entries(victims).iter().map(|(_, _, bytes)| bytes).sum()
    }

    /// Evicts the least recently read entry, or the largest of those that were never read. Returns
    /// false if there is none.
    pub(super) fn evict_one(&self, victims: Victims) -> bool {
        let entries = self.idle_entries(victims).into_iter();
        let oldest = entries.min_by_key(|&(_, read, bytes)| (read, Reverse(bytes)));
        oldest.map(|(entry, ..)| entry.evict()).is_some()
    }
}
