//! Pinned host memory, which copies read and write after their call has returned.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::collections::BTreeMap;

use crate::error::{Result, fail};
use crate::memory::Garbage;

const PAGE_BYTES: usize = 4096;

/// A range that lies within one pinned allocation.
pub struct Pinned {
    address: usize,
    size: usize,
}

/// The allocations, by address.
#[derive(Default)]
pub struct PinnedMemory(BTreeMap<usize, Layout>);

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
        let address = start.expose_provenance();
        self.0.insert(address, layout);
        garbage.fill(self.bytes(Pinned { address, size }));
        Ok(start)
    }

    pub fn free(&mut self, address: usize) -> Result<()> {
        let Some(layout) = self.0.remove(&address) else {
            fail!(InvalidValue, "{address:#x} is not a pinned allocation");
        };
        // SAFETY: `allocate` made this with this layout, and it has just left the map.
        unsafe { dealloc(address as *mut u8, layout) };
        Ok(())
    }

    /// `None` if the range is pageable.
    pub fn find(&self, address: usize, size: usize) -> Result<Option<Pinned>> {
        let nearest = self.0.range(..=address).next_back();
        match nearest.map(|(start, layout)| (start + layout.size()).saturating_sub(address)) {
            None | Some(0) => Ok(None),
            Some(room) if size <= room => Ok(Some(Pinned { address, size })),
            Some(room) => fail!(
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
        while let Some(&address) = self.0.keys().next() {
            _ = self.free(address);
        }
    }
}
