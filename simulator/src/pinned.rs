//! Pinned host memory, which copies read and write after their call has returned.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::{BTreeMap, VecDeque};

use crate::error::{Result, fail};
use crate::memory::Garbage;

const PAGE_BYTES: usize = 4096;
/// Freed memory that is kept from the host's allocator, so that a stale pointer is known as one.
const QUARANTINE_BYTES: usize = 64 << 20;

/// A range that lies within one pinned allocation.
pub struct Pinned {
    address: usize,
    pub size: usize,
}

struct Allocation {
    layout: Layout,
    freed: bool,
}

#[derive(Default)]
pub struct PinnedMemory {
    /// By address.
    allocations: BTreeMap<usize, Allocation>,
    /// The addresses of the freed ones, oldest first.
    quarantine: VecDeque<usize>,
    quarantined_bytes: usize,
    /// The bytes of the live allocations.
    pub used: usize,
}

impl PinnedMemory {
    pub fn allocate(&mut self, size: usize, garbage: &mut Garbage) -> Result<*mut u8> {
        let (Ok(layout), 1..) = (Layout::from_size_align(size, PAGE_BYTES), size) else {
            fail!(InvalidValue, "cannot pin {size} bytes");
        };
        // SAFETY: the size is not zero.
        let start = unsafe { alloc_zeroed(layout) };
        if start.is_null() {
            fail!(OutOfMemory, "the host cannot spare {size} bytes");
        }
        self.used += size;
        let address = start.expose_provenance();
        self.allocations.insert(address, Allocation { layout, freed: false });
        garbage.fill(self.bytes(Pinned { address, size }));
        Ok(start)
    }

    pub fn free(&mut self, address: usize, garbage: &mut Garbage) -> Result<()> {
        let Some(&Allocation { layout, freed: false }) = self.allocations.get(&address) else {
            fail!(InvalidValue, "{address:#x} is not a pinned allocation");
        };
        garbage.fill(self.bytes(Pinned { address, size: layout.size() }));
        self.allocations.insert(address, Allocation { layout, freed: true });
        self.used -= layout.size();
        while self.quarantined_bytes > QUARANTINE_BYTES {
            let oldest = self.quarantine.pop_front().expect("it holds those bytes");
            self.quarantined_bytes -= self.give_back(oldest);
        }
        self.quarantine.push_back(address);
        self.quarantined_bytes += layout.pad_to_align().size();
        Ok(())
    }

    /// Returns an allocation to the host, and says how many bytes its pages had.
    fn give_back(&mut self, address: usize) -> usize {
        let Allocation { layout, .. } = self.allocations.remove(&address).expect("it is ours");
        // SAFETY: `allocate` made this with this layout, and it has just left the map.
        unsafe { dealloc(address as *mut u8, layout) };
        layout.pad_to_align().size()
    }

    /// `None` if the range is pageable.
    pub fn find(&self, address: usize, size: usize) -> Result<Option<Pinned>> {
        let Some((start, nearest)) = self.allocations.range(..=address).next_back() else {
            return Ok(None);
        };
        match (start + nearest.layout.size()).saturating_sub(address) {
            0 => Ok(None),
            _ if nearest.freed => fail!(InvalidValue, "use after free of pinned {address:#x}"),
            room if size <= room => Ok(Some(Pinned { address, size })),
            room => fail!(
                InvalidValue,
                "out of bounds: {size} bytes where pinned memory has {room} left"
            ),
        }
    }

    pub fn bytes(&mut self, Pinned { address, size }: Pinned) -> &mut [u8] {
        assert!(
            matches!(self.find(address, size), Ok(Some(_))),
            "pinned memory outlives its copies"
        );
        // SAFETY: the range lies in a live allocation, and the driver API forbids its owner to
        // touch it while a copy runs.
        unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) }
    }
}

impl Drop for PinnedMemory {
    fn drop(&mut self) {
        while let Some(&address) = self.allocations.keys().next() {
            self.give_back(address);
        }
    }
}
