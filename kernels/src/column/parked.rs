//! Rows that are *parked* in host memory, as narrow as they were on the device.
//!
//! Both ways are plain copies, so the CPU does nothing for each row. Long strings keep the addresses that their
//! heaps had, and a kernel points them to the new copies.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Batch, Column, Repr, Vector};
use crate::device::{Buffer, Device, LibraryKernel, List, Stream, fields, library_kernel};
use crate::error::Result;

/// A heap may hold the elements of lists, so its copies are aligned as it was, up to the widest of those.
const ALIGNMENT: usize = 16;

fields! {
    pub(crate) struct MovedHeap {
        old_address: u64 = "u64",
        copy: &'a Buffer = "const u8*",
    }
}

library_kernel! {
    pub(crate) struct RebaseStrings for rebase_strings in "heap.cuh" {
        rows: usize = "u32",
        strings: &'a Buffer = "String*",
        heaps: List<MovedHeap<'a>> = "MovedHeap",
    }
}

/// For some heaps, by their addresses, the only rows that point into them.
pub(crate) type HeapRows = Vec<(u64, Range<usize>)>;

/// A batch in one buffer of host memory.
#[derive(Clone)]
pub struct Parked {
    layout: ParkedLayout,
    bytes: Buffer,
}

/// What a [`Parked`] batch is, but for its bytes.
#[derive(Clone)]
pub struct ParkedLayout {
    rows: usize,
    columns: Arc<[ColumnLayout]>,
}

struct ColumnLayout {
    data_type: DataType,
    repr: Repr,
    bound: u128,
    range: Option<[i128; 2]>,
    /// These are offsets in the buffer.
    values: usize,
    validity: Option<usize>,
    heaps: Vec<HeapLayout>,
}

struct HeapLayout {
    bytes: Range<usize>,
    old_address: u64,
    rows: Range<usize>,
}

/// The copies that park a batch, each with its offset in the buffer.
#[derive(Default)]
struct Copies {
    parts: Vec<(usize, Buffer)>,
    bytes: usize,
}

impl Copies {
    fn add(&mut self, part: Buffer) -> usize {
        let offset = self.bytes.next_multiple_of(ALIGNMENT);
        self.bytes = offset + part.len();
        self.parts.push((offset, part));
        offset
    }

    fn lay_out(&mut self, batch: &Batch, heap_rows: &HeapRows) -> ParkedLayout {
        let exact = batch.slice(0..batch.rows);
        let columns = exact.columns.into_iter().map(|column| {
            let heaps = column.heaps.iter().filter(|_| column.has_long_strings());
            let heaps = heaps.sorted_by_key(|heap| heap.address()).map(|heap| {
                let uses = heap_rows.iter().filter(|(address, _)| *address == heap.address());
                let rows = uses.map(|(_, rows)| rows.clone()).reduce(|a, b| a.start..b.end);
                let start = self.add(heap.clone());
                let (bytes, old_address) = (start..start + heap.len(), heap.address());
                HeapLayout { bytes, old_address, rows: rows.unwrap_or(0..batch.rows) }
            });
            ColumnLayout {
                heaps: heaps.collect(),
                repr: column.values.repr,
                values: self.add(column.values.buffer),
                validity: column.validity.map(|validity| self.add(validity.buffer)),
                data_type: column.data_type,
                bound: column.bound,
                range: column.range,
            }
        });
        ParkedLayout { rows: batch.rows, columns: columns.collect() }
    }
}

impl Parked {
    /// Starts to copy each of some `ranges` of `batch` to the host, with only the strings that it has. They
    /// may be read once `stream` has been waited for.
    pub fn start(stream: &Stream, batch: &Batch, ranges: &[Range<usize>]) -> Result<Vec<Self>> {
        let slices = ranges.iter().map(|range| batch.slice(range.clone())).collect_vec();
        let park = |slice: Batch| {
            let mut copies = Copies::default();
            let layout = copies.lay_out(&slice, &HeapRows::new());
            let bytes = stream.device().parking_or_pageable(copies.bytes)?;
            for (offset, part) in &copies.parts {
                stream.copy_to_host(&bytes.skip(*offset), part)?;
            }
            Ok(Self { layout, bytes })
        };
        Batch::with_own_heaps(stream, slices)?.into_iter().map(park).collect()
    }

    /// Copies a batch that no kernel is writing to pinned memory, and waits for that. It needs no stream, and
    /// so no device memory. Returns `None` if no more can be pinned.
    pub(crate) fn now(
        device: &'static Device,
        batch: &Batch,
        heap_rows: &HeapRows,
    ) -> Result<Option<Self>> {
        let mut copies = Copies::default();
        let layout = copies.lay_out(batch, heap_rows);
        let Some(bytes) = device.parking(copies.bytes)? else { return Ok(None) };
        device.copy_to_host(
            copies.parts.into_iter().map(|(offset, part)| (bytes.skip(offset), part)),
        )?;
        Ok(Some(Self { layout, bytes }))
    }

    /// Returns the batch that had this layout and these [bytes](Self::bytes).
    pub fn restored(stream: &Stream, layout: ParkedLayout, bytes: &[u8]) -> Result<Self> {
        Ok(Self { layout, bytes: stream.device().parking_with(bytes)? })
    }

    /// Returns what [`Self::restored`] needs besides the bytes.
    pub fn layout(&self) -> &ParkedLayout {
        &self.layout
    }

    /// Returns the host memory that it takes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Waits for `stream`, which must be the one that parked it, and returns its bytes.
    pub fn bytes(&self, stream: &Stream) -> Result<&[u8]> {
        stream.host_bytes(&self.bytes)
    }

    /// Starts to copy it to the device.
    pub fn upload(&self, stream: &Stream) -> Result<Batch> {
        self.upload_rows(stream, 0..self.layout.rows)
    }

    /// Starts to copy some rows to the device, with the heaps that they may point into.
    pub(crate) fn upload_rows(&self, stream: &Stream, rows: Range<usize>) -> Result<Batch> {
        let vector = |offset: usize, repr: Repr| {
            let vector = Vector::allocate(stream, repr, rows.len())?;
            let from =
                self.bytes.skip(offset + rows.start * repr.width()).take(vector.buffer.len());
            stream.copy_to_device(&vector.buffer, &from).map(|()| vector)
        };
        let heap = |heap: &HeapLayout| {
            let skew = heap.old_address as usize % ALIGNMENT;
            let copy = stream.allocate(skew + heap.bytes.len())?.skip(skew);
            let from = self.bytes.skip(heap.bytes.start).take(heap.bytes.len());
            stream.copy_to_device(&copy, &from).map(|()| (heap.old_address, copy))
        };
        let column = |layout: &ColumnLayout| {
            let values = vector(layout.values, layout.repr)?;
            let is_used =
                |heap: &&HeapLayout| heap.rows.start < rows.end && rows.start < heap.rows.end;
            let heaps: Vec<_> = layout.heaps.iter().filter(is_used).map(heap).try_collect()?;
            if !heaps.is_empty() {
                let moved = heaps
                    .iter()
                    .map(|(old_address, copy)| MovedHeap { old_address: *old_address, copy });
                RebaseStrings {
                    rows: rows.len(),
                    strings: &values.buffer,
                    heaps: List::new(stream, moved)?,
                }
                .for_each(stream, rows.len())?;
            }
            Ok(Column {
                validity: layout.validity.map(|offset| vector(offset, Repr::Bool)).transpose()?,
                bound: layout.bound,
                range: layout.range,
                heaps: heaps.into_iter().map(|(_, copy)| copy).collect(),
                values: values.clone(),
                ..Column::from_buffer(layout.data_type.clone(), &values.buffer)
            })
        };
        Ok(Batch {
            rows: rows.len(),
            columns: self.layout.columns.iter().map(column).collect::<Result<_>>()?,
        })
    }

    /// Returns the heaps of the only column of an [upload](Self::upload), by their new addresses.
    pub(crate) fn heap_rows(&self, uploaded: &Column) -> HeapRows {
        let heaps = uploaded.heaps.iter().zip(&self.layout.columns[0].heaps);
        heaps.map(|(copy, heap)| (copy.address(), heap.rows.clone())).collect()
    }
}

impl ParkedLayout {
    /// Returns the number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }
}
