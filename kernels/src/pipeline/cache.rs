//! Cached columns, which stay on a device between queries until their memory is needed.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::Pipeline;
use crate::column::{Column, ZoneMap, scalar_from_bits};
use crate::device::{Device, DeviceReservation, Evictable, Idle};
use crate::expr::Expr;

/// One column of a cached table, in *segments* of one length. They all have the same form, so a
/// query runs one kernel on them.
pub struct CachedColumn {
    pub(super) data_type: DataType,
    pub(super) leaves: Vec<CachedLeaf>,
}

pub(super) struct CachedLeaf {
    /// The values of each segment, or their codes, and its zone map.
    pub segments: Vec<(Column, Arc<ZoneMap>)>,
    /// The strings that the codes of all segments stand for, and how many they are.
    pub dictionary: Option<Column>,
    pub entries: Option<usize>,
    pub bytes: usize,
    pub reservation: DeviceReservation,
}

impl CachedColumn {
    /// Returns the device memory that it takes.
    pub fn bytes(&self) -> usize {
        self.leaves.iter().map(|leaf| leaf.bytes).sum()
    }

    /// Returns the minimum and maximum of an integer column that has any value.
    pub fn range(&self) -> Option<[ArrayRef; 2]> {
        let [least, greatest] =
            self.ends()?.map(|bits| scalar_from_bits(&self.data_type, bits).ok());
        Some([least?, greatest?])
    }

    /// Returns how many distinct strings it has, if it is stored as their codes.
    pub fn dictionary_len(&self) -> Option<usize> {
        self.leaves[0].entries.filter(|_| !self.data_type.is_nested())
    }

    fn ends(&self) -> Option<[i128; 2]> {
        let is_plain = self.leaves[0].dictionary.is_none() && !self.data_type.is_nested();
        self.leaves[0].segments.first().filter(|_| is_plain)?.0.range
    }

    /// Returns a pipeline over each segment of `columns`, which hold the same `rows` rows in
    /// segments of `segment_rows`.
    pub fn scan(columns: &[Arc<Self>], rows: usize, segment_rows: usize) -> Vec<Pipeline> {
        let segment = |(index, first): (usize, usize)| {
            let (position, mut maps) = (Expr::position(), Vec::new());
            let mut leaf = |leaf: &CachedLeaf| {
                let (values, zones) = &leaf.segments[index];
                let stored = [values].into_iter().chain(&leaf.dictionary).cloned();
                let value =
                    stored.fold(position.clone(), |index, column| Expr::load(column, &index));
                maps.push((value.clone(), zones.clone()));
                value
            };
            let columns = columns.iter().map(|column| {
                Expr::nested(column.leaves.iter().map(&mut leaf).collect(), &column.data_type)
            });
            let count = segment_rows.min(rows - first);
            Pipeline::new(0..count, columns.collect())
                .with_zones(maps)
                .followed_by(rows - first - count)
        };
        (0..rows).step_by(segment_rows).enumerate().map(segment).collect()
    }
}

/// Holds a column until the device evicts it, which happens only while no query is reading it.
#[derive(Default)]
pub struct CacheEntry(Mutex<Slot>);

#[derive(Default)]
struct Slot {
    column: Option<Arc<CachedColumn>>,
    wanted_at: Option<Instant>,
}

impl CacheEntry {
    /// Returns an empty entry, which `device` may empty again whenever it needs the room.
    pub fn new(device: &Device) -> Arc<Self> {
        let entry = Arc::new(Self::default());
        device.register_evictable(Arc::<Self>::downgrade(&entry));
        entry
    }

    /// Replaces its column. The old one's memory is freed once no query is reading it.
    pub fn set(&self, column: Option<Arc<CachedColumn>>) {
        let old = std::mem::replace(&mut self.0.lock().column, column);
        drop(old);
    }

    /// Returns the column, unless it was evicted.
    pub fn get(&self) -> Option<Arc<CachedColumn>> {
        self.0.lock().column.clone()
    }

    /// Records that a query wants the column, and returns when one last did.
    pub fn touch(&self) -> Option<Instant> {
        self.0.lock().wanted_at.replace(Instant::now())
    }
}

impl Evictable for CacheEntry {
    fn evict(&self) {
        self.set(None);
    }

    fn idle(&self) -> Option<Idle> {
        let slot = self.0.lock();
        let column = slot.column.as_ref().filter(|column| Arc::strong_count(column) == 1)?;
        let owner = column.leaves.first()?.reservation.owner();
        Some(Idle { read_at: slot.wanted_at, bytes: column.bytes(), owner })
    }
}
