//! Builds a [`CachedColumn`] from batches that arrive in any order, on any number of threads.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;
use parking_lot::Mutex;

use super::cache::{CachedColumn, CachedLeaf};
use crate::column::{
    Column, Dictionary, Move, Repr, ZoneMap, encoded, gathered, leaves, move_rows, shredded_all,
    upload_column, value_type,
};
use crate::device::{Buffer, DeviceMemoryPool, DeviceReservation, Stream, Victims};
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
}

impl ColumnLoader {
    /// Returns a loader whose column may take the memory of `victims`.
    pub fn new(data_type: &DataType, pool: &DeviceMemoryPool, victims: Victims) -> Self {
        let leaves = leaves(data_type).into_iter();
        let leaves =
            leaves.map(|leaf| LeafLoader::new(leaf.data_type, pool.new_reservation(), victims));
        Self { data_type: value_type(data_type).clone(), leaves: leaves.collect() }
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

    /// Reserves that memory, and returns false if there is no room.
    pub fn try_reserve(&self) -> bool {
        self.leaves.iter().all(|leaf| {
            let reserve = |uploaded: &mut Uploaded| {
                uploaded.reservation.try_resize_for_cache(uploaded.bytes, leaf.victims)
            };
            leaf.uploaded.lock().as_mut().is_none_or(reserve)
        })
    }

    /// Frees what it has uploaded, and ignores all later rows.
    pub fn give_up(&self) {
        for leaf in &self.leaves {
            let uploaded = leaf.uploaded.lock().take();
            drop(uploaded);
        }
    }

    /// Puts the rows in the order of their places, in segments of `segment_rows`, and waits for that.
    /// `stream` must have waited for every upload. Returns `None` if the column does not fit.
    pub fn finish(&self, stream: &Stream, segment_rows: usize) -> Result<Option<CachedColumn>> {
        let leaves = self.leaves.iter().map(|leaf| leaf.finish(stream, segment_rows));
        let leaves: Option<Vec<CachedLeaf>> = leaves.try_collect()?;
        self.give_up();
        Ok(leaves.map(|leaves| CachedColumn { data_type: self.data_type.clone(), leaves }))
    }
}

pub(crate) struct LeafLoader {
    pub(crate) data_type: DataType,
    victims: Victims,
    /// Present for a column of strings.
    pub(crate) dictionary: Option<Arc<Dictionary>>,
    /// Absent once the column has been given up.
    uploaded: Mutex<Option<Uploaded>>,
}

struct Uploaded {
    parts: BTreeMap<Place, Part>,
    bytes: usize,
    reservation: DeviceReservation,
}

fn buffers(column: &mut Column) -> impl Iterator<Item = &mut Buffer> {
    let vectors = [&mut column.values].into_iter().chain(&mut column.validity);
    vectors.map(|vector| &mut vector.buffer).chain(&mut column.heaps)
}

impl LeafLoader {
    fn new(data_type: DataType, reservation: DeviceReservation, victims: Victims) -> Self {
        let uploaded = Mutex::new(Some(Uploaded { parts: BTreeMap::new(), bytes: 0, reservation }));
        let dictionary = (Repr::of(&data_type) == Repr::String).then(Arc::default);
        Self { data_type, victims, dictionary, uploaded }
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
            uploaded.bytes += buffers(&mut column).map(|buffer| buffer.footprint()).sum::<usize>();
            uploaded.parts.insert(place, Part { column, is_coded, rows });
        }
    }

    fn finish(&self, stream: &Stream, segment_rows: usize) -> Result<Option<CachedLeaf>> {
        let Some(Uploaded { parts, mut reservation, .. }) = self.uploaded.lock().take() else {
            return Ok(None);
        };
        let mut parts: VecDeque<Part> = parts.into_values().collect();
        let mut dictionary = self.settle_dictionary(stream, &mut parts)?;
        let mut segments = cut_into_segments(stream, parts, segment_rows)?;

        let maps = segments.iter().map(|(values, rows)| match &dictionary {
            Some(strings) => ZoneMap::start(stream, strings, Some(values), *rows),
            None => ZoneMap::start(stream, values, None, *rows),
        });
        let maps: Vec<_> = maps.try_collect()?;
        let maps: Vec<_> =
            maps.into_iter().map(|map| map.wait(stream).map(Arc::new)).try_collect()?;
        let is_integer = matches!(Repr::of(&self.data_type), Repr::Int(_) | Repr::UInt(_));
        let ends = maps.iter().filter_map(|map| map.range()).flatten().filter(|_| is_integer);
        let range = ends.minmax().into_option().map(<[i128; 2]>::from);
        segments.iter_mut().for_each(|(values, _)| values.range = range);

        let all =
            segments.iter_mut().map(|(values, _)| values).chain(&mut dictionary).flat_map(buffers);
        let sizes = all.map(|buffer| (buffer.address(), buffer.lend())).collect::<BTreeMap<_, _>>();
        let bytes = sizes.values().sum();
        let segments = segments.into_iter().map(|(values, _)| values).zip(maps).collect();
        let has_room = reservation.try_resize_for_cache(bytes, self.victims);
        Ok(has_room.then_some(CachedLeaf {
            segments,
            entries: dictionary
                .as_ref()
                .and(self.dictionary.as_ref())
                .map(|own| own.values().len()),
            dictionary,
            bytes,
            reservation,
        }))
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
        let is_kept = parts.iter().all(|part| part.is_coded)
            && (1..=rows / MIN_REPEATS).contains(&values.len());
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

/// Copies the parts into segments, and returns each with its rows. A part is freed once it is copied.
fn cut_into_segments(
    stream: &Stream,
    mut parts: VecDeque<Part>,
    segment_rows: usize,
) -> Result<Vec<(Column, usize)>> {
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
        let mut written = 0;
        while written < rows {
            let (part, to) = (&parts[0], &segment.without_heaps().slice(written..rows));
            let count = (part.rows - copied).min(rows - written);
            move_rows(
                stream,
                vec![Move { from: &part.column, index: None, first: copied, rows: count, to }],
            )?;
            segment.cover(&part.column);
            (written, copied) = (written + count, copied + count);
            if copied == part.rows {
                parts.pop_front();
                copied = 0;
            }
            stream.pace()?;
        }
        segments.push((segment, rows));
        left -= rows;
    }
    Ok(segments)
}
