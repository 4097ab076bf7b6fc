//! Builds the table that maps a key to one row that has it, the key's *leader*. Joins probe it, and the leaders
//! alone are the distinct keys.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use itertools::Itertools;

use crate::column::{
    Batch, Column, PendingZoneMap, Repr, Vector, ZoneMap, scalar_bits, scalar_from_bits,
};
use crate::device::{Atomic, Buffer, LibraryKernel, List, Stream, fields, library_kernel};
use crate::error::Result;
use crate::expr::{Comparison, Expr, JoinTable, SlotLayout};
use crate::pipeline::{Pipeline, min_max};

/// An integer key is direct-addressed if its range has at most this many slots for each build row,
/// or for each row that was read to find those. Clearing them is then cheap next to hashing or to
/// that scan, and a probe reads one slot and no key. Only memory limits their number.
const DIRECT_SLOTS_PER_ROW: usize = 64;
const DIRECT_SLOTS_PER_SOURCE_ROW: usize = 8;
const MIN_DIRECT_SLOTS: usize = 1 << 16;

/// If the build rows fill this share of the range of their table's column, they are not measured.
const DENSE_SHARE: u128 = 8;

/// The minimum and maximum of a key, each as an array of one. Both are null if it has no values.
pub type KeyRange = [ArrayRef; 2];

fields! {
    pub(crate) struct Key {
        column: &'a Column = "AnyColumn",
    }
}

library_kernel! {
    pub(crate) struct InsertDirect for insert_direct in "join.cuh" {
        rows: usize = "u32",
        keys: &'a Column = "AnyColumn",
        slots: Atomic<'a> = "u32*",
        lowest: u64 = "u64",
        leaders: &'a Buffer = "u32*",
        has_repeats: Atomic<'a> = "u64*",
    }
}

library_kernel! {
    pub(crate) struct InsertHashed for insert_hashed in "join.cuh" {
        rows: usize = "u32",
        keys: List<Key<'a>> = "KeyColumn",
        nulls_match: bool = "bool",
        slots: Atomic<'a> = "u64*",
        slot_bits: usize = "u32",
        leaders: &'a Buffer = "u32*",
        has_repeats: Atomic<'a> = "u64*",
    }
}

/// A table into which every build row has been inserted.
pub(super) struct BuiltTable {
    pub table: Arc<JoinTable>,
    /// Each build row's leader, or `NONE` if its key matches nothing.
    pub leaders: Buffer,
    pub has_repeats: bool,
    /// Each key's range. Floats have none if one is a NaN.
    pub ranges: Vec<Option<KeyRange>>,
}

/// Builds the table of `keys`, which were found among `source_rows` rows. `has_room` is asked if
/// direct slots may take more memory than hashed ones.
pub(super) fn build(
    stream: &Stream,
    keys: Batch,
    source_rows: usize,
    nulls_match: bool,
    has_room: impl FnOnce(usize) -> bool,
) -> Result<BuiltTable> {
    let rows = keys.rows;
    let mut ranges: Vec<Range> =
        keys.columns.iter().map(|key| Range::start(stream, key, rows)).try_collect()?;
    let most = (rows * DIRECT_SLOTS_PER_ROW)
        .max(source_rows * DIRECT_SLOTS_PER_SOURCE_ROW)
        .max(MIN_DIRECT_SLOTS);
    let fits = |&(_, span): &(i64, u128)| span <= most as u128;
    // The range of a cached column spares a wait here. The keys' own is read after the insertion.
    let direct = match (keys.columns.as_slice(), ranges.as_mut_slice()) {
        ([key], [range]) if is_addressable(&key.data_type) && !nulls_match => {
            match key.range.map(span).filter(fits) {
                Some(wider) => Some(wider),
                None => span_of(range.wait(stream, key)?).filter(fits),
            }
        }
        _ => None,
    };
    let wanted =
        match direct.filter(|&(_, span)| span <= 4 * rows as u128 || has_room(4 * span as usize)) {
            Some((lowest, span)) => SlotLayout::Direct { lowest, span: span as usize },
            // Keep the table at most half full, since most probes of a selective join end at an empty slot.
            None => SlotLayout::hashed(rows * 2),
        };
    let (layout, slots) = allocate_slots(stream, wanted, rows)?;
    let table = JoinTable { slots, layout, keys: keys.columns, nulls_match };
    let (leaders, repeats) = (stream.allocate(rows * 4)?, stream.zeroed(8)?);
    insert(stream, &table, rows, &leaders, &repeats)?;

    let has_repeats = stream.fetch::<u64>(&repeats)? != 0;
    let ranges =
        ranges.iter_mut().zip(&table.keys).map(|(range, key)| range.wait(stream, key).cloned());
    Ok(BuiltTable { ranges: ranges.try_collect()?, table: Arc::new(table), leaders, has_repeats })
}

/// Returns for each row one that equals it, which is the same for all equal rows, and so is its own leader.
pub(crate) fn leaders_of(stream: &Stream, rows: &Batch) -> Result<Expr> {
    let (layout, slots) = allocate_slots(stream, SlotLayout::hashed(rows.rows * 2), rows.rows)?;
    let table = JoinTable { slots, layout, keys: rows.columns.clone(), nulls_match: true };
    let leaders = stream.allocate(rows.rows * 4)?;
    insert(stream, &table, rows.rows, &leaders, &stream.zeroed(8)?)?;
    Ok(Expr::stored(Column::from_buffer(DataType::UInt32, &leaders)))
}

/// Returns the numbers of the rows that are their own `leader`.
pub(crate) fn distinct_rows(stream: &Stream, rows: usize, leader: Expr) -> Result<Batch> {
    let mut numbers = Pipeline::new(0..rows, vec![Expr::position()]);
    numbers.push_filter(leader.is(Comparison::Equal, Expr::position()));
    numbers.collect(stream)
}

pub(crate) fn count_distinct(stream: &Stream, rows: &Batch) -> Result<usize> {
    Ok(distinct_rows(stream, rows.rows, leaders_of(stream, rows)?)?.rows)
}

fn insert(
    stream: &Stream,
    table: &JoinTable,
    rows: usize,
    leaders: &Buffer,
    repeats: &Buffer,
) -> Result<()> {
    let (slots, has_repeats) = (Atomic(&table.slots.buffer), Atomic(repeats));
    match table.layout {
        SlotLayout::Direct { lowest, .. } => InsertDirect {
            rows,
            keys: &table.keys[0],
            slots,
            lowest: lowest as u64,
            leaders,
            has_repeats,
        }
        .for_each(stream, rows),
        SlotLayout::Hashed { bits } => {
            let keys = List::new(stream, table.keys.iter().map(|column| Key { column }))?;
            let (nulls_match, slot_bits) = (table.nulls_match, bits as usize);
            InsertHashed { rows, keys, nulls_match, slots, slot_bits, leaders, has_repeats }
                .for_each(stream, rows)
        }
    }
}

/// A key's range, which may still be on its way from the device.
struct Range {
    pending: Option<PendingZoneMap>,
    known: Option<KeyRange>,
}

impl Range {
    fn start(stream: &Stream, key: &Column, rows: usize) -> Result<Self> {
        let dense = key.range.filter(|&range| span(range).1 <= DENSE_SHARE * rows as u128);
        let (pending, known) = match Repr::of(&key.data_type) {
            _ if key.data_type.is_null() => (None, None),
            Repr::Float(_) => {
                (None, float_range(min_max(stream, rows, Expr::stored(key.clone()))?))
            }
            Repr::String => (None, Some(min_max(stream, rows, Expr::stored(key.clone()))?)),
            _ if dense.is_some() => (None, Some(key_range(&key.data_type, dense)?)),
            _ => (Some(ZoneMap::start(stream, key, None, rows)?), None),
        };
        Ok(Self { pending, known })
    }

    fn wait(&mut self, stream: &Stream, key: &Column) -> Result<&Option<KeyRange>> {
        if let Some(pending) = self.pending.take() {
            self.known = Some(key_range(&key.data_type, pending.wait(stream)?.range())?);
        }
        Ok(&self.known)
    }
}

/// Returns the range with both zeros if it ends at one, as a join may take them to be equal. A NaN is beyond all
/// numbers in either direction, and leaves no range.
fn float_range(ends: KeyRange) -> Option<KeyRange> {
    let widened = |end: &ArrayRef, zero: f64| {
        let number =
            cast(end, &DataType::Float64).ok()?.as_primitive::<Float64Type>().iter().next()?;
        let number = number.filter(|number| !number.is_nan())?;
        cast(&Float64Array::from(vec![if number == 0.0 { zero } else { number }]), end.data_type())
            .ok()
    };
    Some([widened(&ends[0], -0.0)?, widened(&ends[1], 0.0)?])
}

fn key_range(data_type: &DataType, range: Option<[i128; 2]>) -> Result<KeyRange> {
    Ok(match range {
        Some([least, greatest]) => {
            [scalar_from_bits(data_type, least)?, scalar_from_bits(data_type, greatest)?]
        }
        None => [0, 1].map(|_| new_null_array(data_type, 1)),
    })
}

fn is_addressable(data_type: &DataType) -> bool {
    matches!(Repr::of(data_type), Repr::Int(..=8) | Repr::UInt(_))
}

fn span([least, greatest]: [i128; 2]) -> (i64, u128) {
    (least as i64, greatest.abs_diff(least).saturating_add(1))
}

/// For integers of up to 8 bytes, returns the minimum and the number of integers in the range.
pub(super) fn span_of(range: &Option<KeyRange>) -> Option<(i64, u128)> {
    let range = range
        .as_ref()
        .filter(|[lowest, _]| lowest.is_valid(0) && is_addressable(lowest.data_type()))?;
    Some(span(range.each_ref().map(|end| scalar_bits(end))))
}

/// Allocates empty slots. If the device has no room for this layout, they are hashed and up to
/// seven eighths full, which is slower to probe but takes the least memory.
fn allocate_slots(
    stream: &Stream,
    wanted: SlotLayout,
    rows: usize,
) -> Result<(SlotLayout, Vector)> {
    let (layout, slots) = match stream.try_allocate_atomic(&[wanted.bytes()])? {
        Some(mut slots) => (wanted, slots.remove(0)),
        None => {
            let dense = SlotLayout::hashed(rows + rows / 7 + 1);
            let layout = if dense.bytes() < wanted.bytes() { dense } else { wanted };
            (layout, stream.allocate(layout.bytes())?)
        }
    };
    stream.fill(&slots, 0)?;
    Ok((layout, Vector::dense(slots, layout.repr())))
}

/// Reads the row number at `index` of `buffer`, with `NONE` as null.
pub(super) fn row_numbers(buffer: &Buffer, index: &Expr) -> Expr {
    let number = Expr::load(Column::from_buffer(DataType::UInt32, buffer), index);
    number.clone().only_when(number.is(Comparison::NotEqual, Expr::index(u32::MAX as usize)))
}
