//! Columns in device memory, and their transfer to and from Arrow.
//!
//! A [`Column`] is a vector of values, an optional validity vector, and the heaps that its long
//! strings point into. Values are stored in the narrowest [`Repr`] that their bound allows.

mod any;
mod concat;
mod dictionary;
mod download;
mod encoding;
mod gather;
mod heap;
mod nested;
mod parked;
mod repr;
mod scalar;
mod scan;
mod shared_heaps;
mod shred;
mod upload;
mod upload_string;
mod zone_map;

use std::ops::Range;

use arrow::datatypes::DataType;

use crate::device::{Buffer, Stream};
use crate::error::Result;
pub(crate) use concat::{MAX_ROWS, SLACK};
pub(crate) use dictionary::Dictionary;
pub use download::{Download, PendingDownload, download};
pub(crate) use encoding::{encoded, is_in_row_format};
pub use encoding::{max_values, value_type, values_of, with_layout};
pub(crate) use gather::{Gather, Move, gathered, move_rows};
pub(crate) use heap::{
    CopyHugeStrings, MeasureStrings, Measuring, MoveStrings, Repacking, heap_bytes,
};
pub(crate) use nested::{Leaf, PART_TYPE, Part, flat_types, head_type, is_nested, leaves, parts};
pub use nested::{item_of, leaf_count, narrowed};
pub(crate) use parked::{HeapRows, RebaseStrings};
pub use parked::{Parked, ParkedLayout};
pub(crate) use repr::{INLINE_BYTES, Repr};
pub use repr::{check_key, check_type};
pub(crate) use scalar::{scalar_bits, scalar_from_bits, scalar_from_bytes};
pub(crate) use scan::{Scan, exclusive_scan, scan_total};
pub use shared_heaps::{SharedHeaps, memory_size};
pub(crate) use shred::{assembled, shredded, shredded_all, view_bytes};
pub(crate) use upload::{bound_of, sample_bound, upload_bits, upload_column};
pub(crate) use upload_string::{string_bits, strings};
pub(crate) use zone_map::{MapZones, PendingZoneMap, Zone, ZoneMap, zone_key, zone_rows};

/// A buffer with one value per row.
#[derive(Clone)]
pub(crate) struct Vector {
    pub buffer: Buffer,
    pub repr: Repr,
    /// The bytes from one row to the next, if the values are a field of larger records.
    pub stride: Option<usize>,
}

impl Vector {
    pub fn dense(buffer: Buffer, repr: Repr) -> Self {
        Self { buffer, repr, stride: None }
    }

    pub fn allocate(stream: &Stream, repr: Repr, rows: usize) -> Result<Self> {
        Ok(Self::dense(stream.allocate(rows * repr.width())?, repr))
    }

    /// Returns whether the values are contiguous whole bytes, so that rows can be sliced and
    /// copied.
    fn is_plain(&self) -> bool {
        self.stride.is_none() && self.repr != Repr::Bits
    }

    /// Returns the bytes from one row to the next.
    fn step(&self) -> usize {
        self.stride.unwrap_or(self.repr.width())
    }

    /// Returns some rows of a plain vector.
    fn slice(&self, rows: Range<usize>) -> Self {
        let width = self.repr.width();
        Self::dense(self.buffer.skip(rows.start * width).take(rows.len() * width), self.repr)
    }
}

/// A column in device memory. A null row holds an arbitrary value, but always one that is safe to
/// read and within `bound`.
#[derive(Clone)]
pub(crate) struct Column {
    pub data_type: DataType,
    pub values: Vector,
    /// Absent if no row is null.
    pub validity: Option<Vector>,
    pub bound: u128,
    /// For integers that come from a cached table, two values between which all of them lie.
    pub range: Option<[i128; 2]>,
    /// Whether it is the entries of a dictionary, all of which may be read.
    pub is_entries: bool,
    /// Whether no two of its rows are equal, so that row numbers can stand for its values.
    pub is_dictionary: bool,
    /// Whether it has exactly the rows of a join's build side.
    pub is_build_side: bool,
    /// The buffers that its long strings point into.
    pub heaps: Vec<Buffer>,
}

impl Column {
    /// Wraps a buffer of values at the type's full width as a column with no nulls.
    pub fn from_buffer(data_type: DataType, buffer: &Buffer) -> Self {
        let repr = Repr::of(&data_type);
        let values = Vector::dense(buffer.clone(), repr);
        Self {
            data_type,
            values,
            validity: None,
            bound: repr.loosest(),
            range: None,
            is_entries: false,
            is_dictionary: false,
            is_build_side: false,
            heaps: Vec::new(),
        }
    }

    /// Returns an uninitialised plain column that is to hold some of this one's values.
    pub fn allocate_like(
        &self,
        stream: &Stream,
        repr: Repr,
        has_nulls: bool,
        rows: usize,
    ) -> Result<Self> {
        Ok(Self {
            values: Vector::allocate(stream, repr, rows)?,
            validity: has_nulls.then(|| Vector::allocate(stream, Repr::Bool, rows)).transpose()?,
            is_entries: false,
            is_dictionary: false,
            is_build_side: false,
            ..self.clone()
        })
    }

    /// Returns some rows of a plain column, with no copy.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let validity = self.validity.as_ref().map(|validity| validity.slice(rows.clone()));
        Self { values: self.values.slice(rows), validity, ..self.clone() }
    }

    /// Returns the column for a use that reads no string's bytes. It may have many heaps to hold.
    pub fn without_heaps(&self) -> Self {
        let Self { data_type, values, validity, .. } = self;
        Self {
            data_type: data_type.clone(),
            values: values.clone(),
            validity: validity.clone(),
            heaps: Vec::new(),
            ..*self
        }
    }

    /// Gives a column of `rows` rows a validity bitmap if it has none, so that it has the form of one with nulls.
    pub fn allow_nulls(&mut self, stream: &Stream, rows: usize) -> Result<()> {
        if self.validity.is_none() {
            self.validity = Some(Vector::dense(stream.filled(rows.div_ceil(8), 0xFF)?, Repr::Bits));
        }
        Ok(())
    }

    /// Returns the bytes of its vectors and its heaps.
    pub fn bytes(&self) -> usize {
        self.vectors().map(|vector| &vector.buffer).chain(&self.heaps).map(Buffer::len).sum()
    }

    pub fn vectors(&self) -> impl Iterator<Item = &Vector> {
        [&self.values].into_iter().chain(&self.validity)
    }

    pub fn buffers_mut(&mut self) -> impl Iterator<Item = &mut Buffer> {
        let vectors = [&mut self.values].into_iter().chain(&mut self.validity);
        vectors.map(|vector| &mut vector.buffer).chain(&mut self.heaps)
    }

    /// Returns an upper bound on its number of distinct values, not counting null.
    pub fn max_distinct(&self) -> usize {
        let Vector { buffer, repr, .. } = &self.values;
        let rows = self.values.is_plain().then(|| buffer.len() / repr.width());
        let span = self.range.and_then(|[least, greatest]| {
            usize::try_from(greatest.checked_sub(least)?).ok()?.checked_add(1)
        });
        rows.into_iter().chain(span).min().unwrap_or(usize::MAX)
    }

    pub fn has_long_strings(&self) -> bool {
        self.values.repr == Repr::String && self.bound > INLINE_BYTES
    }

    pub fn is_plain(&self) -> bool {
        self.vectors().all(Vector::is_plain)
    }
}

/// The values of a column of numbers that is still in its Parquet pages. `decode_row` in `parquet.cuh`
/// reads one.
#[derive(Clone)]
pub(crate) struct PagedColumn {
    /// The end of its table of runs.
    pub hints: Buffer,
    /// The pages.
    pub buffers: Vec<Buffer>,
    /// These are as for a [`Column`].
    pub bound: u128,
    pub range: Option<[i128; 2]>,
}

/// Adds to `heaps` those of `more` that it lacks, and sorts them by address.
pub(crate) fn merge_heaps<'a>(heaps: &mut Vec<Buffer>, more: impl IntoIterator<Item = &'a Buffer>) {
    heaps.extend(more.into_iter().cloned());
    heaps.sort_unstable_by_key(Buffer::address);
    heaps.dedup_by_key(|heap| heap.address());
}

/// Rows that have been computed and lie in device memory.
#[derive(Clone)]
pub struct Batch {
    pub(crate) rows: usize,
    /// Each column is plain (see `Vector::is_plain`), and may be longer than `rows`. A nested column is
    /// here as its [leaves], of which the first has the type of the whole.
    pub(crate) columns: Vec<Column>,
}

impl Batch {
    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Returns some of its rows, with no copy.
    pub fn slice(&self, rows: Range<usize>) -> Self {
        let columns = self.columns.iter().map(|column| column.slice(rows.clone()));
        Self { rows: rows.len(), columns: columns.collect() }
    }

    /// Returns the leaves of each column.
    pub(crate) fn leaves(&self) -> impl Iterator<Item = &[Column]> {
        let mut rest = self.columns.as_slice();
        std::iter::from_fn(move || rest.split_off(..leaf_count(&rest.first()?.data_type)))
    }

    fn types(&self) -> Vec<DataType> {
        self.leaves().map(|leaves| leaves[0].data_type.clone()).collect()
    }

    fn vectors(&self) -> impl Iterator<Item = &Vector> {
        self.columns.iter().flat_map(Column::vectors)
    }

    /// Returns the bytes that its rows fill, not counting heaps.
    pub(crate) fn value_bytes(&self) -> usize {
        self.rows * self.vectors().map(|vector| vector.repr.width()).sum::<usize>()
    }

    /// Returns the memory that it keeps alive, not counting heaps.
    pub(crate) fn value_footprint(&self) -> usize {
        self.vectors().map(|vector| vector.buffer.footprint()).sum()
    }
}
