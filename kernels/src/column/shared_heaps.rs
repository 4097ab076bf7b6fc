//! String heaps on the host that the Arrow views of many rows and batches point into.
//!
//! In `SELECT doc FROM facts JOIN docs USING (id)`, every batch points into the heap of `docs`. A download
//! copies only the strings that its batch uses, until those copies have shown that the heap is shared and
//! that most of it is needed. Then the heap comes down whole, and serves all later batches. So a few rows
//! move few bytes, and any number of rows at most about twice the heap.

use std::any::Any;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayData, BinaryViewArray, RecordBatch};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::datatypes::DataType;
use foldhash::HashMap;
use itertools::{Either, Itertools};
use parking_lot::Mutex;

use super::{INLINE_BYTES, Repacking};
use crate::device::{self, Stream};
use crate::error::Result;

/// A view's offset has 31 bits, so the views into a larger heap count from every multiple of this.
const MAX_OFFSET: usize = 1 << 30;

/// A copy of a heap, and the device address of the original.
pub(super) type HostHeap = (u64, Buffer);

/// What the downloads of one result have copied from each heap, by its address and its length.
#[derive(Default)]
pub struct SharedHeaps(Mutex<HashMap<(u64, usize), Copies>>);

struct Copies {
    /// Once the heap has been freed, another may take its address.
    original: Weak<dyn Any + Send + Sync>,
    /// The bytes that have been copied string by string.
    repacked_bytes: usize,
    whole: Option<Buffer>,
}

pub(super) fn total_len(heaps: &[device::Buffer]) -> usize {
    heaps.iter().map(device::Buffer::len).sum()
}

impl SharedHeaps {
    /// Applies `visit` to the record of `heap`, unless its contents may still change.
    fn with<T>(&self, heap: &device::Buffer, visit: impl FnOnce(&mut Copies) -> T) -> Option<T> {
        let new = Copies { original: heap.downgrade()?, repacked_bytes: 0, whole: None };
        Some(visit(self.0.lock().entry((heap.address(), heap.len())).or_insert(new)))
    }

    /// Forgets the heaps that the device has freed. A download must start with this.
    pub(super) fn forget_freed(&self) {
        self.0.lock().retain(|_, copies| copies.original.strong_count() > 0);
    }

    /// Returns the copies that it has of `heaps`, and the heaps that it has none of.
    pub(super) fn find(&self, heaps: &[device::Buffer]) -> (Vec<HostHeap>, Vec<device::Buffer>) {
        heaps.iter().partition_map(|heap| {
            match self.with(heap, |copies| copies.whole.clone()).flatten() {
                Some(copy) => Either::Left((heap.address(), copy)),
                None => Either::Right(heap.clone()),
            }
        })
    }

    /// Returns whether `repacking` should be carried out in place of copying the `missing` heaps whole. If
    /// so, it counts against them.
    pub(super) fn allows(&self, repacking: &Repacking, missing: &[device::Buffer]) -> bool {
        let earlier = missing.iter().flat_map(|heap| self.with(heap, |own| own.repacked_bytes));
        let (earlier, size) = (earlier.sum::<usize>(), total_len(missing));
        let is_shared = earlier + repacking.total_bytes > size;
        if is_shared && 2 * (earlier + repacking.packed_bytes) > size {
            return false;
        }
        // Padding does not count, so that strings which nothing shares never add up to their heaps.
        let share = repacking.packed_bytes.min(repacking.total_bytes) as f64 / size as f64;
        for heap in missing {
            self.with(heap, |own| own.repacked_bytes += (share * heap.len() as f64) as usize);
        }
        true
    }

    /// Copies `heaps` whole, and waits for that, as later downloads are on other streams.
    pub(super) fn fetch(&self, stream: &Stream, heaps: &[device::Buffer]) -> Result<Vec<HostHeap>> {
        let reads: Vec<_> = heaps.iter().map(|heap| stream.read(heap)).try_collect()?;
        let copies = heaps.iter().zip(reads).map(|(heap, read)| {
            let copy = Buffer::from(read.wait(stream)?.as_slice::<u8>());
            self.with(heap, |own| own.whole = Some(copy.clone()));
            Ok((heap.address(), copy))
        });
        copies.collect()
    }
}

/// Returns `heaps` in the form that [`shared_views`] takes.
pub(super) fn addressable(heaps: impl IntoIterator<Item = HostHeap>) -> Vec<HostHeap> {
    let parts = heaps.into_iter().flat_map(|(address, heap)| {
        (0..heap.len()).step_by(MAX_OFFSET).map(move |at| (address + at as u64, heap.slice(at)))
    });
    parts.sorted_unstable_by_key(|(address, _)| *address).collect()
}

/// Turns device `String`s into views of `heaps`, with no copy of their bytes.
///
/// The array has only the span of each heap that its rows use, because DataFusion charges an operator
/// for all the buffers of each batch, and an Arrow file stores them all.
pub(super) fn shared_views(
    heaps: &[HostHeap],
    strings: &[[u64; 2]],
    nulls: Option<NullBuffer>,
) -> BinaryViewArray {
    let strings = strings.iter().enumerate().map(|(row, &[head, tail])| {
        let [head, tail] = if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            [0, 0]
        } else {
            [head, tail]
        };
        let heap = (u128::from(head as u32) > INLINE_BYTES)
            .then(|| heaps.partition_point(|(start, _)| *start <= tail) - 1);
        (head, tail, heap)
    });
    let mut spans: Vec<Option<Range<u64>>> = vec![None; heaps.len()];
    for (head, start, heap) in strings.clone() {
        if let Some(heap) = heap {
            let end = start + u64::from(head as u32);
            let span = spans[heap].get_or_insert(start..end);
            *span = span.start.min(start)..span.end.max(end);
        }
    }
    let (mut buffers, mut origins) = (Vec::new(), Vec::new());
    for ((address, heap), span) in heaps.iter().zip(spans) {
        origins.push((buffers.len() as u64, span.as_ref().map_or(0, |span| span.start)));
        buffers.extend(span.map(|span| {
            let bytes = &heap[(span.start - address) as usize..(span.end - address) as usize];
            let (start, owner) = (NonNull::from(bytes).cast(), Arc::new(heap.clone()));
            // SAFETY: the owner keeps those bytes alive. A plain slice would claim all of its memory.
            unsafe { Buffer::from_custom_allocation(start, bytes.len(), owner) }
        }));
    }
    let views = strings.map(|(head, tail, heap)| {
        let place = heap.map(|heap| origins[heap]);
        let tail = place.map_or(tail, |(buffer, start)| buffer | (tail - start) << 32);
        u128::from(head) | u128::from(tail) << 64
    });
    let views = views.collect();
    // SAFETY: a `String` has a view's length, prefix and padding, and each lies within its heap's span.
    unsafe { BinaryViewArray::new_unchecked(views, buffers, nulls) }
}

/// Returns the memory to charge for a downloaded batch. Of the heaps that it shares with other batches,
/// that is no more than its strings would take if they were its own.
pub fn memory_size(batch: &RecordBatch) -> usize {
    fn unused_bytes(data: &ArrayData) -> usize {
        if !matches!(data.data_type(), DataType::Utf8View | DataType::BinaryView) {
            return data.child_data().iter().map(unused_bytes).sum();
        }
        let held: usize = data.buffers()[1..].iter().map(Buffer::len).sum();
        let lengths = data.buffer::<u128>(0)[..data.len()].iter().map(|&view| view as u32 as usize);
        held.saturating_sub(lengths.filter(|&length| length as u128 > INLINE_BYTES).sum())
    }
    let unused: usize = batch.columns().iter().map(|array| unused_bytes(&array.to_data())).sum();
    batch.get_array_memory_size().saturating_sub(unused)
}
