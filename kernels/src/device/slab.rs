//! A slab: one allocation from the driver, divided by best fit. Free neighbours are coalesced.

use std::collections::{BTreeMap, BTreeSet};

/// The driver takes whole pages of this size for a large allocation.
pub const PAGE_BYTES: usize = 2 << 20;

/// Allocations of up to half a page are packed into pages, in units of this size.
const SMALL_UNIT: usize = 512;

/// Rounds up to what the driver really takes for an allocation of `bytes`.
pub fn size_for(bytes: usize) -> usize {
    bytes.next_multiple_of(if bytes > PAGE_BYTES / 2 { PAGE_BYTES } else { SMALL_UNIT })
}

/// Returns the largest allocation for which the driver takes no more than `bytes`.
pub fn size_within(bytes: usize) -> usize {
    match bytes / PAGE_BYTES {
        0 => bytes.min(PAGE_BYTES / 2) / SMALL_UNIT * SMALL_UNIT,
        pages => pages * PAGE_BYTES,
    }
}

pub struct Slab {
    pub address: u64,
    pub size: usize,
    /// Whether it may be in use only because owners share slabs. That ends when it falls idle.
    pub is_shared: bool,
    /// Each free range's length, by its offset.
    by_offset: BTreeMap<usize, usize>,
    /// The same ranges, as a length and an offset.
    by_length: BTreeSet<(usize, usize)>,
}

impl Slab {
    pub fn new(address: u64, size: usize) -> Self {
        Self {
            address,
            size,
            is_shared: false,
            by_offset: [(0, size)].into(),
            by_length: [(size, 0)].into(),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.by_offset.get(&0) == Some(&self.size)
    }

    /// Takes `length` bytes from the smallest free range that has them, and returns their address.
    pub fn take(&mut self, length: usize) -> Option<u64> {
        let &(free, offset) = self.by_length.range((length, 0)..).next()?;
        self.remove(offset, free);
        if free > length {
            self.insert(offset + length, free - length);
        }
        Some(self.address + offset as u64)
    }

    /// Frees a range that [`Self::take`] returned.
    pub fn give_back(&mut self, address: u64, length: usize) {
        let mut start = (address - self.address) as usize;
        let mut end = start + length;
        if let Some((&offset, &before)) = self.by_offset.range(..start).next_back()
            && offset + before == start
        {
            self.remove(offset, before);
            start = offset;
        }
        if let Some(&after) = self.by_offset.get(&end) {
            self.remove(end, after);
            end += after;
        }
        self.insert(start, end - start);
    }

    fn insert(&mut self, offset: usize, length: usize) {
        self.by_offset.insert(offset, length);
        self.by_length.insert((length, offset));
    }

    fn remove(&mut self, offset: usize, length: usize) {
        self.by_offset.remove(&offset);
        self.by_length.remove(&(length, offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_those_that_the_driver_takes() {
        const MIB: usize = 1 << 20;
        assert_eq!([1, MIB, MIB + 1, 5 * MIB].map(size_for), [512, MIB, 2 * MIB, 6 * MIB]);
        assert_eq!([511, 1000, 2 * MIB - 1, 5 * MIB].map(size_within), [0, 512, MIB, 4 * MIB]);
    }

    #[test]
    fn ranges_never_overlap_and_are_refused_only_if_no_gap_is_long_enough() {
        const SIZE: usize = 500;
        let (mut slab, mut rng) = (Slab::new(0, SIZE), fastrand::Rng::with_seed(1));
        let (mut is_taken, mut ranges) = ([false; SIZE], Vec::new());
        for _ in 0..5000 {
            let length = rng.usize(1..60);
            if let Some(address) = slab.take(length) {
                let bytes = &mut is_taken[address as usize..][..length];
                assert!(!bytes.contains(&true));
                bytes.fill(true);
                ranges.push((address, length));
            } else {
                assert!(is_taken.split(|&taken| taken).all(|gap| gap.len() < length));
                let (address, length) = ranges.swap_remove(rng.usize(..ranges.len()));
                is_taken[address as usize..][..length].fill(false);
                slab.give_back(address, length);
            }
        }
        for (address, length) in ranges {
            assert!(!slab.is_idle());
            slab.give_back(address, length);
        }
        assert!(slab.is_idle());
    }
}
