//! Builds a [`CachedColumn`] from batches that arrive in any order, on any number of threads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use parking_lot::Mutex;

use super::cache::{CachedColumn, CachedDictionary, CachedLeaf, Stored};
use crate::column::{
    Column, Dictionary, HeapRows, Move, Repr, ZoneMap, encoded, gathered, leaves, move_rows,
    shredded_all, upload_column, value_type,
};
use crate::device::{DeviceMemoryPool, DeviceReservation, Stream, Victims};
use crate::error::Result;

/// Strings stay encoded only if each distinct value occurs this many times on average.
const MIN_REPEATS: usize = 4;

/// Where some rows belong in their table: the number of their partition, and their place in it.
pub type Place = (usize, usize);

struct Part {
    /// The values, or their codes in the dictionary.
    column: Column,
    is_coded: bool,
    rows: usize,
}

/// A column that is being uploaded.
pub struct ColumnLoader {
    pub(crate) data_type: DataType,
    pub(crate) leaves: Vec<LeafLoader>,
    /// Absent once the column has been finished or given up.
    reservation: Mutex<Option<DeviceReservation>>,
}

impl ColumnLoader {
    /// Returns a loader with no rows.
    pub fn new(data_type: &DataType, pool: &DeviceMemoryPool) -> Self {
        let leaves =
            leaves(data_type).into_iter().map(|leaf| LeafLoader::new(leaf.data_type)).collect();
        let reservation = Mutex::new(Some(pool.new_reservation()));
        Self { data_type: value_type(data_type).clone(), leaves, reservation }
    }

    /// Uploads some rows, unless the column has been given up. It reserves no memory for them.
    pub fn add(&self, stream: &Stream, place: Place, arrays: &[ArrayRef]) -> Result<()> {
        if self.bytes().is_none() {
            return Ok(());
        }
        let mut leaves = self.leaves.iter().zip(shredded_all(arrays, &self.data_type)?);
        leaves.try_for_each(|(leaf, arrays)| leaf.add(stream, place, &arrays))
    }

    /// Returns the memory that its rows so far take, unless it has been given up.
    pub fn bytes(&self) -> Option<usize> {
        self.leaves
            .iter()
            .map(|leaf| leaf.uploaded.lock().as_ref().map(|uploaded| uploaded.bytes))
            .sum()
    }

    /// Reserves that memory, which it may take from `victims`. Returns false if there is no room.
    pub fn try_reserve(&self, victims: Victims) -> bool {
        let mut reservation = self.reservation.lock();
        let wanted = reservation.as_mut().zip(self.bytes());
        wanted.is_none_or(|(reservation, bytes)| reservation.try_resize_for_cache(bytes, victims))
    }

    /// Frees what it has uploaded, and ignores all later rows.
    pub fn give_up(&self) {
        let uploaded = self.leaves.iter().map(|leaf| leaf.uploaded.lock().take()).collect_vec();
        drop((uploaded, self.reservation.lock().take()));
    }

    /// Puts the rows in the order of their places, in segments of `segment_rows`, and waits for that.
    /// `stream` must have waited for every upload. Returns `None` if the column has been given up.
    pub fn finish(&self, stream: &Stream, segment_rows: usize) -> Result<Option<CachedColumn>> {
        let leaves = self.leaves.iter().map(|leaf| leaf.finish(stream, segment_rows));
        let leaves: Option<Vec<CachedLeaf>> = leaves.try_collect()?;
        Ok(leaves.zip(self.reservation.lock().take()).map(|(leaves, reservation)| {
            CachedColumn::on_device(self.data_type.clone(), segment_rows, leaves, reservation)
        }))
    }
}

pub(crate) struct LeafLoader {
    pub(crate) data_type: DataType,
    /// Present for a column of strings.
    pub(crate) dictionary: Option<Arc<Dictionary>>,
    /// Whether other rows of the column have shown that its codes are worth keeping.
    is_inherited: bool,
    /// Absent once the column has been given up.
    uploaded: Mutex<Option<Uploaded>>,
}

#[derive(Default)]
struct Uploaded {
    parts: BTreeMap<Place, Part>,
    bytes: usize,
}

impl LeafLoader {
    fn new(data_type: DataType) -> Self {
        let dictionary = (Repr::of(&data_type) == Repr::String).then(Arc::default);
        Self {
            data_type,
            dictionary,
            is_inherited: false,
            uploaded: Mutex::new(Some(Uploaded::default())),
        }
    }

    pub(super) fn inherit(&mut self, dictionary: Arc<Dictionary>) {
        (self.dictionary, self.is_inherited) = (Some(dictionary), true);
    }

    fn add(&self, stream: &Stream, place: Place, arrays: &[ArrayRef]) -> Result<()> {
        let dictionary = self.dictionary.as_ref().filter(|dictionary| !dictionary.is_full());
        let strings: Vec<_> =
            arrays.iter().filter(|_| dictionary.is_some()).map(encoded).try_collect()?;
        let codes = dictionary.and_then(|dictionary| dictionary.encode(&strings));
        let column = match &codes {
            Some(codes) => upload_column(stream, &DataType::Int16, std::slice::from_ref(codes), 0)?,
            None => upload_column(stream, &self.data_type, arrays, 0)?,
        };
        self.keep(place, column, codes.is_some(), arrays.iter().map(|array| array.len()).sum());
        Ok(())
    }

    /// Like [`Self::add`], for values or codes that are on the device already.
    pub(crate) fn keep(&self, place: Place, mut column: Column, is_coded: bool, rows: usize) {
        if let Some(uploaded) = &mut *self.uploaded.lock() {
            uploaded.bytes += column.buffers_mut().map(|buffer| buffer.footprint()).sum::<usize>();
            uploaded.parts.insert(place, Part { column, is_coded, rows });
        }
    }

    fn finish(&self, stream: &Stream, segment_rows: usize) -> Result<Option<CachedLeaf>> {
        let Some(Uploaded { parts, .. }) = self.uploaded.lock().take() else {
            return Ok(None);
        };
        let mut parts: VecDeque<Part> = parts.into_values().collect();
        let dictionary = self.settle_dictionary(stream, &mut parts)?;
        let segments = cut_into_segments(stream, parts, segment_rows)?;

        let maps = segments.iter().map(|(values, rows, _)| match &dictionary {
            Some(strings) => ZoneMap::start(stream, strings, Some(values), *rows),
            None => ZoneMap::start(stream, values, None, *rows),
        });
        let maps: Vec<_> = maps.try_collect()?;
        let maps: Vec<_> =
            maps.into_iter().map(|map| map.wait(stream).map(Arc::new)).try_collect()?;
        let is_integer = matches!(Repr::of(&self.data_type), Repr::Int(_) | Repr::UInt(_));
        let ends = maps.iter().filter_map(|map| map.range()).flatten().filter(|_| is_integer);
        let range = ends.minmax().into_option().map(<[i128; 2]>::from);
        let segments = segments.into_iter().map(|(column, rows, heap_rows)| Stored::Device {
            column,
            rows,
            heap_rows,
        });
        let dictionary = dictionary.zip(self.dictionary.clone()).map(|(column, interner)| {
            let rows = column.max_distinct();
            CachedDictionary {
                strings: Stored::Device { column, rows, heap_rows: Vec::new() },
                interner,
            }
        });
        Ok(Some(CachedLeaf { segments: segments.zip(maps).collect(), dictionary, range }))
    }

    /// Returns the dictionary if all the strings are codes and worth keeping so, and else decodes those
    /// that are codes. Some may be values though it has room: the lists that the device decodes always are.
    fn settle_dictionary(
        &self,
        stream: &Stream,
        parts: &mut VecDeque<Part>,
    ) -> Result<Option<Column>> {
        let is_used = parts.iter().any(|part| part.is_coded);
        let Some(dictionary) = self.dictionary.as_ref().filter(|_| is_used) else {
            return Ok(None);
        };
        let (values, rows) =
            (dictionary.values(), parts.iter().map(|part| part.rows).sum::<usize>());
        let repeats = self.is_inherited || values.len() <= rows / MIN_REPEATS;
        let is_kept = parts.iter().all(|part| part.is_coded) && !values.is_empty() && repeats;
        let strings = upload_column(stream, &DataType::BinaryView, &[values], 0)?;
        let strings = Column {
            data_type: self.data_type.clone(),
            is_entries: true,
            is_dictionary: true,
            ..strings
        };
        for part in parts.iter_mut().filter(|part| part.is_coded && !is_kept) {
            part.column =
                gathered(stream, &[(&strings, Some(&part.column))], 0..part.rows)?.remove(0);
        }
        Ok(is_kept.then_some(strings))
    }
}

/// Copies the parts into segments, and returns each with its rows and its heaps'. A part is freed once it is copied.
fn cut_into_segments(
    stream: &Stream,
    mut parts: VecDeque<Part>,
    segment_rows: usize,
) -> Result<Vec<(Column, usize, HeapRows)>> {
    let Some(data_type) = parts.front().map(|part| part.column.data_type.clone()) else {
        return Ok(Vec::new());
    };
    let all = parts.iter().map(|part| &part.column).collect_vec();
    let form = Column::allocate_for(stream, &data_type, &all, 0)?.without_heaps();
    let (mut left, mut copied) = (parts.iter().map(|part| part.rows).sum::<usize>(), 0);
    let mut segments = Vec::new();
    while left > 0 {
        let rows = left.min(segment_rows);
        let mut segment =
            form.allocate_like(stream, form.values.repr, form.validity.is_some(), rows)?;
        let (mut written, mut heap_rows) = (0, HeapRows::new());
        while written < rows {
            let (part, to) = (&parts[0], &segment.without_heaps().slice(written..rows));
            let count = (part.rows - copied).min(rows - written);
            move_rows(
                stream,
                vec![Move { from: &part.column, index: None, first: copied, rows: count, to }],
            )?;
            segment.cover(&part.column);
            heap_rows.extend(
                part.column.heaps.iter().map(|heap| (heap.address(), written..written + count)),
            );
            (written, copied) = (written + count, copied + count);
            if copied == part.rows {
                parts.pop_front();
                copied = 0;
            }
            stream.pace()?;
        }
        segments.push((segment, rows, heap_rows));
        left -= rows;
    }
    Ok(segments)
}
