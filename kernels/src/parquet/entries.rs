//! The device's copy of the dictionary that all the chunks of a scan share for one column.
//!
//! Each chunk has a dictionary of its own. The host interns their entries, so that a code means one
//! string throughout the scan and an aggregate can group by it. The copy has a fixed size and address,
//! and only grows at its end, so whatever holds it sees the entries of later batches too.

use arrow::datatypes::DataType;

use crate::column::{Column, Dictionary, INLINE_BYTES, Repr, string_bits};
use crate::device::{Buffer, Stream};
use crate::error::Result;

/// Enough for countries or categories. An aggregate's direct table has a record for each, used or not.
pub(super) const MAX_ENTRIES: usize = 4096;
const MAX_BYTES: usize = 128 << 10;

pub(super) struct Entries {
    column: Column,
    /// The entries and the heap bytes that have been written.
    count: usize,
    heap_bytes: usize,
}

impl Entries {
    /// Returns a dictionary that stops at what a copy holds, and at strings longer than `bound`.
    pub fn dictionary(bound: u128) -> Dictionary {
        Dictionary::with_limits(MAX_ENTRIES, MAX_BYTES, bound as usize)
    }

    pub fn new(stream: &Stream, data_type: &DataType, bound: u128) -> Result<Self> {
        let strings = stream.zeroed(MAX_ENTRIES * Repr::String.width())?;
        let heap = (bound > INLINE_BYTES).then(|| stream.zeroed(MAX_BYTES)).transpose()?;
        let (column, heaps) = (
            Column::from_buffer(data_type.clone(), &strings),
            Vec::from_iter(heap.map(Buffer::growing)),
        );
        Ok(Self {
            column: Column { bound, heaps, is_entries: true, is_dictionary: true, ..column },
            count: 0,
            heap_bytes: 0,
        })
    }

    /// Appends what `dictionary` has gained, and returns the copy. Every call must be on the stream
    /// whose kernels read it.
    pub fn updated(&mut self, stream: &Stream, dictionary: &Dictionary) -> Result<Column> {
        let (new, mut bytes) = (dictionary.values_from(self.count), Vec::new());
        let heap = self.column.heaps.first().map(|heap| heap.skip(self.heap_bytes));
        let strings = new.iter().map(|string| {
            let address = heap.as_ref().map_or(0, |heap| heap.address() + bytes.len() as u64);
            if string.len() as u128 > INLINE_BYTES {
                bytes.extend_from_slice(string);
            }
            string_bits(string, address)
        });
        let strings: Vec<u128> = strings.collect();
        let end = self.column.values.buffer.skip(self.count * Repr::String.width());
        for (to, from) in [(Some(end), bytemuck::cast_slice(&strings)), (heap, bytes.as_slice())] {
            if let Some(to) = to.filter(|_| !from.is_empty()) {
                stream.copy(&to, &stream.upload(from)?)?;
            }
        }
        (self.count, self.heap_bytes) = (self.count + new.len(), self.heap_bytes + bytes.len());
        Ok(self.column.clone())
    }
}
