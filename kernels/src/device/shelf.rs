//! Tables that stay on a device between queries, until their memory is needed.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Claim, Device};
use crate::Rows;

/// The rows of a table, and the room that they take.
pub struct Table {
    /// As [`Uploader`](crate::Uploader) gave them.
    pub batches: Vec<Rows>,
    /// What they hold on the device.
    pub bytes: usize,
    /// For those bytes.
    pub claim: Claim,
}

/// Holds a table, which the device takes away if it needs the room and no query is reading it.
#[derive(Default)]
pub struct Shelf(Mutex<Option<(Arc<Table>, Instant)>>);

impl Shelf {
    /// The table, which now counts as recently used.
    pub fn get(&self) -> Option<Arc<Table>> {
        let mut slot = self.0.lock();
        let (table, used) = slot.as_mut()?;
        *used = Instant::now();
        Some(table.clone())
    }

    /// The size of the table, if there is one.
    pub fn bytes(&self) -> Option<usize> {
        self.0.lock().as_ref().map(|(table, _)| table.bytes)
    }

    /// Drops the table, once no query is reading it.
    pub fn clear(&self) {
        let table = self.0.lock().take();
        drop(table);
    }

    /// When it was last used and how large it is, unless it is in use.
    fn idle(&self) -> Option<(Instant, usize)> {
        let slot = self.0.lock();
        slot.as_ref()
            .filter(|(table, _)| Arc::strong_count(table) == 1)
            .map(|(table, used)| (*used, table.bytes))
    }
}

impl Device {
    /// A shelf with `table` on it.
    pub fn shelve(&self, table: Arc<Table>) -> Arc<Shelf> {
        let shelf = Arc::new(Shelf(Mutex::new(Some((table, Instant::now())))));
        let mut shelves = self.shelves.lock();
        shelves.retain(|shelf| shelf.strong_count() > 0);
        shelves.push(Arc::downgrade(&shelf));
        shelf
    }

    fn idle_shelves(&self) -> Vec<(Arc<Shelf>, Instant, usize)> {
        let shelves: Vec<_> =
            self.shelves.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        shelves
            .into_iter()
            .filter_map(|shelf| shelf.idle().map(|(used, bytes)| (shelf, used, bytes)))
            .collect()
    }

    pub(super) fn evictable_bytes(&self) -> usize {
        self.idle_shelves().iter().map(|(_, _, bytes)| bytes).sum()
    }

    /// Drops the table that was used longest ago. False if there is none to drop.
    pub(super) fn evict_table(&self) -> bool {
        let oldest = self.idle_shelves().into_iter().min_by_key(|(_, used, _)| *used);
        oldest.map(|(shelf, ..)| shelf.clear()).is_some()
    }
}
