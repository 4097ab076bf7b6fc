//! Keeps a cached column until its memory is needed, and moves it between the device and the host.
//!
//! ```text
//!  loaded ─▶ on the device ─ evicted ─▶ parked on the host ─ evicted ─▶ gone
//!                  ▲                            │
//!                  └── read, and there is room ─┘
//! ```

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::CachedColumn;
use crate::device::{CacheBounds, DeviceReservation, Evictable, Held, Home, Stream, Victims};
use crate::error::Result;

/// Holds a column. A copy of it is evicted only while no query is reading that.
pub struct CacheEntry {
    /// Those of the session that last brought it to the device.
    bounds: Mutex<CacheBounds>,
    slot: Mutex<Slot>,
}

#[derive(Default)]
struct Slot {
    /// By [`Home`]. A column that has been on the host stays there too, so that it can leave the device for free.
    copies: [Option<Arc<CachedColumn>>; 2],
    /// The last two times at which a query wanted it, with the latest first.
    wanted_at: [Option<Instant>; 2],
    favours: usize,
}

/// Makes an entry favoured. The entry is emptied when its last one is dropped.
pub struct Favour(Arc<CacheEntry>);

impl Drop for Favour {
    fn drop(&mut self) {
        let mut slot = self.0.slot.lock();
        slot.favours -= 1;
        let copies = (slot.favours == 0).then(|| std::mem::take(&mut slot.copies));
        drop((slot, copies));
    }
}

impl CacheEntry {
    /// Returns an empty entry, which the device may empty again whenever it needs the room.
    pub fn new(bounds: CacheBounds) -> Arc<Self> {
        let entry = Arc::new(Self { bounds: Mutex::new(bounds), slot: Mutex::default() });
        bounds.device.register_evictable(Arc::<Self>::downgrade(&entry));
        entry
    }

    fn bounds(&self) -> CacheBounds {
        *self.bounds.lock()
    }

    /// Makes it outlast the spare entries, and frees it from their bound on the device.
    pub fn favour(self: &Arc<Self>) -> Favour {
        self.slot.lock().favours += 1;
        Favour(self.clone())
    }

    /// Returns whether it has a [`Favour`].
    pub fn is_favoured(&self) -> bool {
        self.slot.lock().favours > 0
    }

    /// Keeps a column that has just been loaded, if evicting `victims` makes room for it in either home. It returns
    /// the column either way.
    pub fn keep(&self, mut column: CachedColumn, victims: Victims) -> Arc<CachedColumn> {
        // A GPU would read overflowed memory over the link, in small pieces, for as long as it is kept.
        if column.has_overflowed() && self.park(&column, victims) {
            return Arc::new(column);
        }
        let reservation = column.reservation.as_mut().expect("it is on the device");
        let is_reserved = self.reserve(self.bounds(), reservation, column.bytes, victims);
        let column = Arc::new(column);
        if is_reserved {
            self.set(Home::Device, Some(column.clone()));
        } else {
            self.park(&column, victims);
        }
        column
    }

    fn reserve(
        &self,
        bounds: CacheBounds,
        reservation: &mut DeviceReservation,
        bytes: usize,
        victims: Victims,
    ) -> bool {
        (self.is_favoured() || bounds.make_room(Home::Device, victims, bytes))
            && reservation.try_resize_for_cache(bytes, victims)
    }

    /// Returns whether there is a copy on the host now. One that fails is only a lost chance.
    fn park(&self, column: &CachedColumn, victims: Victims) -> bool {
        let has_copy = || self.slot.lock().copies[Home::Host as usize].is_some();
        if !has_copy() && self.bounds().make_room(Home::Host, victims, column.bytes.max(1)) {
            self.set(Home::Host, column.parked(self.bounds().device).ok().flatten().map(Arc::new));
        }
        has_copy()
    }

    /// Evicting only what is older than its own last use keeps columns that do not fit together from chasing each other.
    fn victims(&self, read_at: Option<Instant>) -> Victims {
        if self.is_favoured() {
            Victims::UnreadSince(read_at)
        } else {
            Victims::SpareUnreadSince(read_at)
        }
    }

    /// Copies a column that is only on the host to the device, if there is room. Returns the best copy.
    pub fn promote(
        &self,
        stream: &Stream,
        bounds: CacheBounds,
        parked: &Arc<CachedColumn>,
    ) -> Result<Arc<CachedColumn>> {
        let wanted_before = self.slot.lock().wanted_at[1];
        let (victims, mut reservation) =
            (self.victims(wanted_before), stream.memory_pool().new_reservation());
        if let Some(column) = self.get().filter(|column| column.home() == Home::Device) {
            return Ok(column);
        } else if !self.reserve(bounds, &mut reservation, parked.bytes, victims) {
            return Ok(parked.clone());
        }
        *self.bounds.lock() = bounds;
        Ok(self.keep(parked.uploaded(stream, reservation)?, victims))
    }

    /// The old copy's memory is freed once no query is reading it.
    fn set(&self, home: Home, column: Option<Arc<CachedColumn>>) {
        let old = std::mem::replace(&mut self.slot.lock().copies[home as usize], column);
        drop(old);
    }

    /// Returns the column, from the device if it is there, unless it was evicted.
    pub fn get(&self) -> Option<Arc<CachedColumn>> {
        self.slot.lock().copies.iter().flatten().next().cloned()
    }

    /// Records that a query wants the column.
    pub fn touch(&self) {
        let mut slot = self.slot.lock();
        slot.wanted_at = [Some(Instant::now()), slot.wanted_at[0]];
    }
}

impl Evictable for CacheEntry {
    fn held(&self, home: Home) -> Option<Held> {
        let slot = self.slot.lock();
        let column = slot.copies[home as usize].as_ref()?;
        Some(Held {
            read_at: slot.wanted_at[0],
            bytes: column.bytes,
            owner: self.bounds().owner,
            is_favoured: slot.favours > 0,
            is_idle: Arc::strong_count(column) == 1,
        })
    }

    fn evict(&self, home: Home) {
        let mut slot = self.slot.lock();
        let (column, read_at) = (slot.copies[home as usize].take(), slot.wanted_at[0]);
        drop(slot);
        if let Some(column) = column.filter(|_| home == Home::Device) {
            self.park(&column, self.victims(read_at));
        }
    }

    fn clear(&self) {
        [Home::Device, Home::Host].into_iter().for_each(|home| self.set(home, None));
    }
}
