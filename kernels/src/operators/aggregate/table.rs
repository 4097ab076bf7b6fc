//! The memory of a hash aggregate: a record for each group, and the way from keys to records.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::coding::KeyCoding;
use crate::codegen::AggregateFields;
use crate::column::{Repr, Vector};
use crate::device::{Atomic, Buffer, DeviceReservation, LibraryKernel, Stream, library_kernel};
use crate::error::Result;

/// A slot's index comes from a 32-bit hash, and the records must be few enough for one pipeline.
const MAX_SLOT_BITS: u32 = 30;
const MIN_SLOT_BITS: u32 = 2;

/// The least size, unless the records are so wide that a low memory limit has no room for it.
const FIRST_SLOT_BITS: u32 = 8;

/// A table with fewer groups than this spills only if it is full.
const MIN_SPILLED_GROUPS: usize = 64;

library_kernel! {
    pub(crate) struct RehashSlots for rehash_slots in "rehash.cuh" {
        old_slots: &'a Buffer = "const u64*",
        old_bits: usize = "u32",
        slots: Atomic<'a> = "u64*",
        slot_bits: usize = "u32",
    }
}

library_kernel! {
    pub(crate) struct RehashRecords for rehash_records in "rehash.cuh" {
        old_records: &'a Buffer = "const u64*",
        old_bits: usize = "u32",
        records: Atomic<'a> = "u64*",
        slot_bits: usize = "u32",
        stride: usize = "u32",
        factor: u64 = "u64",
    }
}

/// How a row's keys lead to its group's record.
pub(super) enum Layout {
    /// There are no keys, and one record.
    Single,
    /// The keys' code is the number of the record.
    Direct(KeyCoding),
    /// The records are a hash table, and each starts with its code.
    Packed(KeyCoding),
    /// A hash table of slots points to dense records, which start with their keys in this many words.
    Slotted(usize),
}

pub(super) struct GroupTable {
    pub layout: Layout,
    /// The size of a record, in words.
    stride: usize,
    records: Buffer,
    slots: Option<Buffer>,
    /// The logarithm of a hash table's size, which is zero until it first grows.
    slot_bits: u32,
    factor: u64,
    /// The `GroupCounts` of a hash table.
    counts: Option<Buffer>,
    /// The groups in a hash table, as far as the host has been told.
    pub groups: usize,
    reservation: DeviceReservation,
}

/// Returns the most groups for a table size. A warp waits for the longest of its lanes' probes, and those
/// grow quickly past half full.
fn capacity(slot_bits: u32) -> usize {
    (1 << slot_bits) / 2
}

impl GroupTable {
    /// Returns an empty table whose accumulators take `state_words`.
    pub fn new(stream: &Stream, layout: Layout, state_words: usize) -> Result<Self> {
        static TABLES: AtomicU64 = AtomicU64::new(1);
        let stride = layout.key_words() + state_words;
        let is_single = matches!(layout, Layout::Single);
        Ok(Self {
            records: stream.zeroed(if is_single { stride * 8 } else { 0 })?,
            counts: layout.is_hashed().then(|| stream.zeroed(16)).transpose()?,
            factor: TABLES.fetch_add(1, Relaxed).wrapping_mul(0xD6E8_FEB8_6659_FD93) | 1,
            reservation: stream.memory_pool().new_reservation(),
            layout,
            stride,
            slots: None,
            slot_bits: 0,
            groups: 0,
        })
    }

    /// Returns an empty direct table, if the device has room for it.
    pub fn direct(stream: &Stream, coding: KeyCoding, state_words: usize) -> Result<Option<Self>> {
        let records = coding.span() as usize;
        let mut table = Self::new(stream, Layout::Direct(coding), state_words)?;
        let bytes = records * state_words * 8;
        let has_room = records <= 1 << MAX_SLOT_BITS && table.reservation.try_resize(bytes);
        let Some(mut buffers) =
            has_room.then(|| stream.try_allocate_atomic(&[bytes])).transpose()?.flatten()
        else {
            return Ok(None);
        };
        (table.records, table.slot_bits) = (buffers.remove(0), records.ilog2());
        stream.fill(&table.records, 0)?;
        Ok(Some(table))
    }

    /// Returns it as the table of a part. Those are so many that each cannot be promised some memory.
    pub fn for_part(mut self) -> Self {
        self.reservation.give_up_floor();
        self
    }

    /// Returns how many groups a hash table of this layout has room for within `bytes`.
    pub fn groups_within(&self, bytes: usize) -> usize {
        capacity((bytes / (self.stride * 8)).max(1).ilog2())
    }

    /// Returns the memory for each of some blocks to accumulate its `rows` in, or zero if its shared memory
    /// will do. `BlockMemory` in `aggregate.cuh` says why a CPU gains by more.
    pub fn spare_bytes(&self, stream: &Stream, rows: usize, blocks: usize) -> usize {
        /// A block's shared memory has places for these few.
        const MIN_GROUPS: usize = 2048;
        /// Each block clears and publishes all its groups, which takes this many rows for each to repay.
        const ROWS_PER_GROUP: usize = 4;
        // A launch may meet several times as many groups as are known, and a block probes only a few places.
        let (groups, places) = match self.layout {
            Layout::Single => return 0,
            Layout::Direct(_) => (self.records(), self.records()),
            Layout::Packed(_) => (self.groups, self.records().min(8 * self.groups)),
            Layout::Slotted(_) => (self.groups, self.capacity().min(2 * self.groups)),
        };
        let place_bytes = 8 * (1 + (self.stride - self.layout.key_words()).max(2));
        let room = (stream.cache_bytes() / 2).min(stream.memory_pool().batch_bytes() / blocks);
        let pays =
            (MIN_GROUPS..=rows / ROWS_PER_GROUP).contains(&groups) && groups * place_bytes <= room;
        if stream.is_on_host() && blocks > 1 && pays {
            places.min(room / place_bytes) * place_bytes
        } else {
            0
        }
    }

    /// Returns the number of records that may hold a group.
    pub fn records(&self) -> usize {
        match self.layout {
            Layout::Single => 1,
            Layout::Slotted(_) => self.groups,
            _ => self.records.len() / (self.stride * 8),
        }
    }

    /// Returns how many groups it may hold.
    pub fn capacity(&self) -> usize {
        if self.layout.is_hashed() { capacity(self.slot_bits) } else { usize::MAX }
    }

    /// Returns the bytes of the records, and of any slots, for a table size.
    fn parts(&self, bits: u32) -> Vec<usize> {
        match self.layout {
            Layout::Slotted(_) => vec![capacity(bits) * self.stride * 8, 8 << bits],
            _ => vec![((1 << bits) + 1) * self.stride * 8],
        }
    }

    /// Grows a hash table towards room for `more` groups, as far as memory allows. No launch may be
    /// pending. Returns false if the table should spill, whatever room it has left.
    pub fn grow(&mut self, stream: &Stream, more: usize, heap_bytes: usize) -> Result<bool> {
        let old_bits = self.slot_bits;
        let bytes = |table: &Self, bits: u32| table.parts(bits).iter().sum::<usize>();
        let least = (MIN_SLOT_BITS..=FIRST_SLOT_BITS)
            .rfind(|&bits| stream.memory_pool().can_bounce(bytes(self, bits)));
        let least = least.unwrap_or(MIN_SLOT_BITS).max(old_bits);
        let wanted = (least..MAX_SLOT_BITS).find(|&bits| capacity(bits) >= self.groups + more);
        let (mut granted, mut buffers) = (None, None);
        for bits in (least..=wanted.unwrap_or(MAX_SLOT_BITS)).rev() {
            // While it grows, both the old and the new table are held.
            let needed = heap_bytes
                + bytes(self, old_bits)
                + if bits > old_bits { bytes(self, bits) } else { 0 };
            if !self.reservation.try_resize(needed) {
                continue;
            } else if bits > old_bits {
                buffers = stream.try_allocate_atomic(&self.parts(bits))?;
            }
            if bits == old_bits || buffers.is_some() {
                granted = Some(bits);
                break;
            }
        }
        // The smallest table is always granted, so that every spill has made progress.
        let Some(bits) = granted.or((self.groups < MIN_SPILLED_GROUPS).then_some(least)) else {
            return Ok(false);
        };
        self.reservation.resize(heap_bytes + bytes(self, bits));
        if bits > old_bits {
            let anywhere =
                || self.parts(bits).into_iter().map(|bytes| stream.allocate(bytes)).collect();
            self.move_to(stream, buffers.map_or_else(anywhere, Ok)?, bits)?;
        }
        Ok(true)
    }

    /// Reserves room for the heaps that its strings keep alive. Returns false if it should spill.
    pub fn reserve_heaps(&mut self, heap_bytes: usize) -> bool {
        let own = self.records.len() + self.slots.as_ref().map_or(0, Buffer::len);
        // Spilling splits a table by its keys, so it cannot help a few groups with long strings.
        let groups = if self.layout.is_hashed() { self.groups } else { self.records() };
        self.reservation.try_resize(own + heap_bytes) || groups < MIN_SPILLED_GROUPS
    }

    fn move_to(&mut self, stream: &Stream, mut buffers: Vec<Buffer>, bits: u32) -> Result<()> {
        let old_records = &std::mem::replace(&mut self.records, buffers.remove(0));
        let old_slots = std::mem::replace(&mut self.slots, buffers.pop());
        let (old_bits, slot_bits) =
            (std::mem::replace(&mut self.slot_bits, bits) as usize, bits as usize);
        stream.fill(self.slots.as_ref().unwrap_or(&self.records), 0)?;
        if self.groups == 0 {
            return Ok(());
        }
        let Self { records, stride, factor, .. } = &*self;
        match old_slots.as_ref().zip(self.slots.as_ref()) {
            Some((old_slots, slots)) => {
                stream.copy(records, &old_records.take(self.groups * stride * 8))?;
                RehashSlots { old_slots, old_bits, slots: Atomic(slots), slot_bits }
                    .for_each(stream, 1 << old_bits)
            }
            None => RehashRecords {
                old_records,
                old_bits,
                records: Atomic(records),
                slot_bits,
                stride: *stride,
                factor: *factor,
            }
            .for_each(stream, (1 << old_bits) + 1),
        }
    }

    /// Tells the next launch which groups earlier ones have finished making.
    pub fn note_old_groups(&self, stream: &Stream) -> Result<()> {
        let counts = self.counts.as_ref().filter(|_| self.slots.is_some());
        counts.map_or(Ok(()), |counts| stream.copy(&counts.skip(8), &counts.take(8)))
    }

    /// Returns the fields for a kernel whose accumulators start at `state_word` among them all.
    pub fn fields(&self, state_word: usize) -> AggregateFields<'_> {
        AggregateFields {
            first_state: self.layout.key_words() + state_word,
            slots: self.slots.as_ref().map(Atomic),
            slot_bits: self.slot_bits as usize,
            factor: self.factor,
            counts: self.counts.as_ref().map(Atomic),
            max_groups: u64::MAX,
            ..AggregateFields::of_records(Atomic(&self.records), self.stride)
        }
    }

    /// Returns the field at `offset` bytes into each record, as a strided vector. There must be at
    /// least one record.
    pub fn field(&self, offset: usize, repr: Repr) -> Vector {
        Vector { buffer: self.records.skip(offset), repr, stride: Some(self.stride * 8) }
    }
}

impl Layout {
    /// Returns the words of a record that come before its accumulators.
    pub fn key_words(&self) -> usize {
        match self {
            Self::Single | Self::Direct(_) => 0,
            Self::Packed(_) => 1,
            Self::Slotted(words) => *words,
        }
    }

    pub fn coding(&self) -> Option<&KeyCoding> {
        match self {
            Self::Direct(coding) | Self::Packed(coding) => Some(coding),
            _ => None,
        }
    }

    /// Returns whether the table may fill up.
    pub fn is_hashed(&self) -> bool {
        matches!(self, Self::Packed(_) | Self::Slotted(_))
    }
}
