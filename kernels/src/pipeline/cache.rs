//! Cached columns, which stay on a device or beside it between queries.

use std::ops::Range;
use std::sync::Arc;

use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::column::{Batch, Column, Dictionary, HeapRows, Parked, ZoneMap};
use crate::device::{Buffer, Device, DeviceReservation, Home, Stream};
use crate::error::Result;

/// Some rows of a column, in *segments* of one length. They all have the same form, so a query runs one
/// kernel on them.
pub struct CachedColumn {
    pub(super) data_type: DataType,
    pub(super) rows: usize,
    pub(super) segment_rows: usize,
    pub(super) leaves: Vec<CachedLeaf>,
    pub(super) bytes: usize,
    /// Absent if it is in host memory.
    pub(super) reservation: Option<DeviceReservation>,
}

#[derive(Clone)]
pub(super) struct CachedLeaf {
    /// The values of each segment, or their codes, and its zone map.
    pub segments: Vec<(Stored, Arc<ZoneMap>)>,
    pub dictionary: Option<CachedDictionary>,
    /// The least and the greatest of some integers.
    pub range: Option<[i128; 2]>,
}

/// The strings that a leaf's codes stand for.
#[derive(Clone)]
pub(super) struct CachedDictionary {
    /// The strings that `interner` had then. Later loads may share it and add more.
    pub strings: Stored,
    pub interner: Arc<Dictionary>,
}

/// The values of a segment or of a dictionary.
#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "most are on the device")]
pub(super) enum Stored {
    Device { column: Column, rows: usize, heap_rows: HeapRows },
    Host(Parked),
}

impl Stored {
    pub fn rows(&self) -> usize {
        match self {
            Self::Device { rows, .. } => *rows,
            Self::Host(parked) => parked.layout().rows(),
        }
    }

    /// Returns some rows on the device.
    pub fn read(&self, stream: &Stream, rows: Range<usize>) -> Result<Column> {
        match self {
            Self::Device { column, .. } => Ok(column.slice(rows)),
            Self::Host(parked) => Ok(parked.upload_rows(stream, rows)?.columns.remove(0)),
        }
    }
}

impl CachedColumn {
    /// Returns a column that is on the device, and for which `reservation` has yet to be resized.
    pub(super) fn on_device(
        data_type: DataType,
        segment_rows: usize,
        mut leaves: Vec<CachedLeaf>,
        reservation: DeviceReservation,
    ) -> Self {
        let buffers = stored_in(&mut leaves).flat_map(|stored| match stored {
            Stored::Device { column, .. } => column.buffers_mut(),
            Stored::Host(_) => unreachable!("it was just loaded"),
        });
        let sizes = buffers.map(|buffer: &mut Buffer| (buffer.allocation_address(), buffer.lend()));
        let bytes = sizes.unique().map(|(_, size)| size).sum();
        let rows = leaves[0].segments.iter().map(|(stored, _)| stored.rows()).sum();
        Self { data_type, rows, segment_rows, leaves, bytes, reservation: Some(reservation) }
    }

    /// Returns the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn home(&self) -> Home {
        if self.reservation.is_some() { Home::Device } else { Home::Host }
    }

    pub(super) fn has_overflowed(&mut self) -> bool {
        stored_in(&mut self.leaves).any(|stored| match stored {
            Stored::Device { column, .. } => {
                column.buffers_mut().any(|buffer| buffer.has_overflowed())
            }
            Stored::Host(_) => false,
        })
    }

    /// Returns a copy in pinned host memory, or `None` if no more can be pinned.
    pub(super) fn parked(&self, device: &'static Device) -> Result<Option<Self>> {
        let (mut leaves, mut bytes) = (self.leaves.clone(), 0);
        for stored in stored_in(&mut leaves) {
            let Stored::Device { column, rows, heap_rows } = stored else { continue };
            let batch = Batch { rows: *rows, columns: vec![column.clone()] };
            let Some(parked) = Parked::now(device, &batch, heap_rows)? else { return Ok(None) };
            bytes += parked.size();
            *stored = Stored::Host(parked);
        }
        Ok(Some(Self {
            data_type: self.data_type.clone(),
            leaves,
            bytes,
            reservation: None,
            ..*self
        }))
    }

    /// Returns a copy on the device, and waits for it.
    pub(super) fn uploaded(&self, stream: &Stream, reservation: DeviceReservation) -> Result<Self> {
        let mut leaves = self.leaves.clone();
        for stored in stored_in(&mut leaves) {
            let Stored::Host(parked) = stored else { continue };
            let Batch { rows, mut columns } = parked.upload(stream)?;
            *stored = Stored::Device {
                heap_rows: parked.heap_rows(&columns[0]),
                column: columns.remove(0),
                rows,
            };
        }
        stream.synchronize()?;
        Ok(Self::on_device(self.data_type.clone(), self.segment_rows, leaves, reservation))
    }
}

fn stored_in(leaves: &mut [CachedLeaf]) -> impl Iterator<Item = &mut Stored> {
    leaves.iter_mut().flat_map(|leaf| {
        let strings = leaf.dictionary.as_mut().map(|dictionary| &mut dictionary.strings);
        leaf.segments.iter_mut().map(|(stored, _)| stored).chain(strings)
    })
}
