//! The memory of a hash aggregate: a record per group, and slots that lead from keys to groups.

use crate::column::{Repr, Vector};
use crate::device::Buffer;
use crate::kernel::Kernel;
use crate::{Error, Result, Stream};

/// A slot's number comes from a 32-bit tag, and a group's must fit beside that.
const MAX_SLOT_BITS: u32 = 31;
const MIN_SLOT_BITS: u32 = 8;

/// The most that is set aside for groups that may never come, unless there are as many already.
const SPARE_BYTES: usize = 256 << 20;

/// Groups from earlier launches are the quickest to find, so a few rows go ahead to make the common ones.
const FIRST_ROWS: usize = 8192;

pub(super) struct GroupTable {
    records: Buffer,
    /// Absent when there are no keys, and so one group.
    slots: Option<(Buffer, u32)>,
    /// In words.
    stride: usize,
    pub groups: usize,
}

/// Linear probing slows down past three quarters full.
fn capacity(slot_bits: u32) -> usize {
    (1 << slot_bits) / 4 * 3
}

impl GroupTable {
    pub fn new(stream: &Stream, stride: usize, has_keys: bool) -> Result<Self> {
        let groups = usize::from(!has_keys);
        Ok(Self { records: stream.zeroed(groups * stride * 8)?, slots: None, stride, groups })
    }

    /// Makes room for some of `rows` more rows to start a group each, so that no kernel finds the
    /// table full, and gives how many.
    pub fn reserve(&mut self, stream: &Stream, rows: usize) -> Result<usize> {
        let spare_bytes = SPARE_BYTES.min(stream.memory_limit() / 8);
        let more = match self.groups {
            0 if rows > 8 * FIRST_ROWS => FIRST_ROWS,
            groups => rows.min(groups.max(spare_bytes / (self.stride * 8)).max(1)),
        };
        let needed = self.groups + more;
        let bits = (MIN_SLOT_BITS..=MAX_SLOT_BITS).find(|&bits| capacity(bits) >= needed).ok_or_else(|| {
            Error::TooLarge(format!(
                "an aggregate has {} groups, near the device's limit of {}: SET gpu.enabled = false for this query",
                self.groups,
                capacity(MAX_SLOT_BITS)
            ))
        })?;
        if self.slots.as_ref().is_some_and(|(_, old_bits)| *old_bits >= bits) {
            return Ok(more);
        }
        let records = stream.allocate(capacity(bits) * self.stride * 8)?;
        stream.copy(&records, &self.records.take(self.groups * self.stride * 8))?;
        self.records = records;

        let slots = stream.zeroed(8 << bits)?;
        if let Some((old_slots, old_bits)) = self.slots.replace((slots.clone(), bits)) {
            Kernel::new(stream, "rehash.cuh", "rehash")
                .pointer("const u64", "old_slots", &old_slots)
                .count("old_bits", old_bits as usize)
                .pointer("u64", "slots", &slots)
                .count("slot_bits", bits as usize)
                .for_each(1 << old_bits)?;
        }
        Ok(more)
    }

    /// Adds the fields that `aggregate.cuh` expects.
    pub fn pass_to(&self, kernel: &mut Kernel) {
        kernel.pointer("u64", "records", &self.records).count("stride", self.stride);
        if let Some((slots, bits)) = &self.slots {
            kernel
                .pointer("u64", "slots", slots)
                .count("slot_bits", *bits as usize)
                .count("settled", self.groups);
        }
    }

    /// What lies `offset` bytes into each record. There must be a group.
    pub fn field(&self, offset: usize, repr: Repr) -> Vector {
        Vector { buffer: self.records.skip(offset), repr, stride: Some(self.stride * 8) }
    }
}
