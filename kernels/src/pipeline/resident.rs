//! Scans columns that are put together from parts of cached ones.
//!
//! Each load of some files' rows makes one [`CachedColumn`] for each column. A later scan may want only some of
//! those rows, or the rows of several loads, and its columns may have been loaded at different times.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use itertools::Itertools;

use super::cache::{CachedDictionary, CachedLeaf, Stored};
use super::{CacheEntry, CachedColumn, ColumnLoader, Pipeline};
use crate::column::{Column, Dictionary, scalar_from_bits};
use crate::device::{CacheBounds, Home, Stream};
use crate::error::Result;
use crate::expr::Expr;

/// Some rows of the column in an entry.
#[derive(Clone)]
pub struct Extent {
    /// It may have been emptied since.
    pub entry: Arc<CacheEntry>,
    /// The rows.
    pub rows: Range<usize>,
}

/// Extents one after another, which are not evicted while this lives.
#[derive(Clone, Default)]
pub struct ResidentColumn(VecDeque<(Extent, Arc<CachedColumn>)>);

impl ResidentColumn {
    /// Returns the rows of `extents`, unless one of them has been evicted.
    pub fn of(extents: impl IntoIterator<Item = Extent>) -> Option<Self> {
        let mut all = Self::default();
        for extent in extents {
            let column = extent.entry.get()?;
            all.push(extent, column);
        }
        Some(all)
    }

    /// Appends an extent of `column`, which its entry has or once had.
    pub fn push(&mut self, extent: Extent, column: Arc<CachedColumn>) {
        match self.0.back_mut() {
            _ if extent.rows.is_empty() => {}
            Some((last, _))
                if Arc::ptr_eq(&last.entry, &extent.entry)
                    && last.rows.end == extent.rows.start =>
            {
                last.rows.end = extent.rows.end;
            }
            _ => self.0.push_back((extent, column)),
        }
    }

    /// Appends all of `other`.
    pub fn extend(&mut self, other: &Self) {
        other.0.iter().cloned().for_each(|(extent, column)| self.push(extent, column));
    }

    /// Returns its extents, in order.
    pub fn extents(&self) -> impl Iterator<Item = &Extent> {
        self.0.iter().map(|(extent, _)| extent)
    }

    /// Returns each entry that it has rows of, once.
    pub fn entries(&self) -> impl Iterator<Item = &Arc<CacheEntry>> {
        self.extents().map(|extent| &extent.entry).unique_by(|entry| Arc::as_ptr(entry))
    }

    /// Returns the number of its rows.
    pub fn rows(&self) -> usize {
        self.extents().map(|extent| extent.rows.len()).sum()
    }

    /// Returns its rows' share of the memory that their columns take in `home`.
    pub fn bytes_in(&self, home: Home) -> usize {
        let there = self.0.iter().filter(|(_, column)| column.home() == home);
        let share = |(extent, column): &(Extent, Arc<CachedColumn>)| {
            (column.bytes as u128 * extent.rows.len() as u128 / column.rows as u128) as usize
        };
        there.map(share).sum()
    }

    fn leaves(&self, leaf: usize) -> impl Iterator<Item = &CachedLeaf> {
        self.0.iter().map(move |(_, column)| &column.leaves[leaf])
    }

    fn range_of(&self, leaf: usize) -> Option<[i128; 2]> {
        let ends = self.leaves(leaf).filter_map(|leaf| leaf.range).flatten();
        ends.minmax().into_option().map(<[i128; 2]>::from)
    }

    /// Returns the longest copy of each dictionary of a leaf. It serves all the extents that share its codes.
    fn dictionaries_of(&self, leaf: usize) -> Vec<CachedDictionary> {
        let all = self.leaves(leaf).filter_map(|leaf| leaf.dictionary.as_ref());
        let best_first = all.sorted_by_key(|each| {
            (usize::MAX - each.strings.rows(), matches!(each.strings, Stored::Host(_)))
        });
        best_first.unique_by(|each| Arc::as_ptr(&each.interner)).cloned().collect()
    }

    fn flat(&self) -> Option<&CachedColumn> {
        self.0.front().map(|(_, column)| &**column).filter(|column| !column.data_type.is_nested())
    }

    /// Returns two values between which all of an integer column's lie, if it has any.
    pub fn range(&self) -> Option<[ArrayRef; 2]> {
        let data_type = &self.flat()?.data_type;
        let [least, greatest] =
            self.range_of(0)?.map(|bits| scalar_from_bits(data_type, bits).ok());
        Some([least?, greatest?])
    }

    /// Returns about how many distinct strings it has, if it is stored as their codes.
    pub fn dictionary_len(&self) -> Option<usize> {
        self.flat()?;
        self.dictionaries_of(0).first().map(|longest| longest.strings.rows())
    }

    /// Moves to the device what there is room for, of the columns on the host that it has most rows of.
    pub fn promote(&mut self, stream: &Stream, bounds: CacheBounds) -> Result<()> {
        for (extent, column) in &mut self.0 {
            if column.home() == Home::Host && 2 * extent.rows.len() > column.rows {
                *column = extent.entry.promote(stream, bounds, column)?;
            }
        }
        Ok(())
    }
}

/// A dictionary for each leaf of a column that has one. Rows that are loaded with the codes of earlier ones can
/// be grouped with those by their codes.
#[derive(Clone, Default)]
pub struct Codes(Vec<Option<Arc<Dictionary>>>);

impl Codes {
    /// Takes the dictionaries of `column` for the leaves that have none with room.
    pub fn adopt(&mut self, column: &ResidentColumn) {
        let Some((_, first)) = column.0.front() else { return };
        self.0.resize(first.leaves.len(), None);
        for (codes, leaf) in self.0.iter_mut().zip(&first.leaves) {
            let offered = leaf.dictionary.as_ref().map(|each| each.interner.clone());
            *codes = codes.take().into_iter().chain(offered).find(|each| !each.is_full());
        }
    }
}

impl ColumnLoader {
    /// Makes it go on with `codes`.
    pub fn with_codes(mut self, codes: &Codes) -> Self {
        for (leaf, dictionary) in self.leaves.iter_mut().zip(&codes.0) {
            dictionary.iter().for_each(|dictionary| leaf.inherit(dictionary.clone()));
        }
        self
    }
}

/// Gives the rows of some columns of one length, a pipeline at a time. It lets go of each extent that it has passed.
pub struct ResidentScan {
    columns: Vec<(ResidentColumn, Vec<LeafFacts>)>,
    rows: usize,
}

/// What holds for a leaf in all its extents. A query's tables and kernels then suit every pipeline.
struct LeafFacts {
    range: Option<[i128; 2]>,
    dictionaries: Vec<CachedDictionary>,
}

impl ResidentScan {
    /// Returns a scan of `rows` rows, which is what each of `columns` has.
    pub fn new(columns: Vec<ResidentColumn>, rows: usize) -> Self {
        let with_facts = |column: ResidentColumn| {
            let leaves = 0..column.0.front().map_or(0, |(_, first)| first.leaves.len());
            let facts = leaves.map(|leaf| LeafFacts {
                range: column.range_of(leaf),
                dictionaries: column.dictionaries_of(leaf),
            });
            let facts = facts.collect();
            (column, facts)
        };
        Self { columns: columns.into_iter().map(with_facts).collect(), rows }
    }

    /// Returns the rows that are left.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// Returns the bytes that [`Self::next`] would copy from the host for each row.
    pub fn copied_row_bytes(&self) -> usize {
        let parked = self.columns.iter().filter_map(|(column, _)| column.0.front());
        let parked = parked.map(|(_, column)| column).filter(|column| column.home() == Home::Host);
        parked.map(|column| column.bytes.div_ceil(column.rows)).sum()
    }

    /// Returns the next rows, up to `most` or to the end of any column's segment. Some must be left.
    pub fn next(&mut self, stream: &Stream, most: usize) -> Result<Pipeline> {
        let in_segment = self.columns.iter().map(|(column, _)| {
            let (Extent { rows, .. }, column) = &column.0[0];
            rows.len().min(column.segment_rows - rows.start % column.segment_rows)
        });
        let count = in_segment.fold(most.min(self.rows), usize::min);
        let (position, mut maps, mut columns) = (Expr::position(), Vec::new(), Vec::new());
        for (extents, facts) in &mut self.columns {
            let (Extent { rows, .. }, column) = &mut extents.0[0];
            let (segment, first) =
                (rows.start / column.segment_rows, rows.start % column.segment_rows);
            let mut leaves = Vec::new();
            for (leaf, facts) in column.leaves.iter().zip(facts) {
                let (stored, zones) = &leaf.segments[segment];
                let values =
                    Column { range: facts.range, ..stored.read(stream, first..first + count)? };
                let mut value = Expr::load(values, &position);
                if let Some(dictionary) = &leaf.dictionary {
                    value = Expr::load(facts.strings_of(stream, dictionary)?, &value);
                }
                maps.push((value.clone(), zones.of_rows(stored.rows(), first..first + count)));
                leaves.push(value);
            }
            columns.push(Expr::nested(leaves, &column.data_type));
            rows.start += count;
            extents.0.pop_front_if(|(extent, _)| extent.rows.is_empty());
        }
        self.rows -= count;
        Ok(Pipeline::new(0..count, columns).with_zones(maps).followed_by(self.rows))
    }
}

impl LeafFacts {
    /// Returns the strings of a dictionary on the device. Those from the host are copied once for the scan.
    fn strings_of(&mut self, stream: &Stream, dictionary: &CachedDictionary) -> Result<Column> {
        let is_it =
            |each: &&mut CachedDictionary| Arc::ptr_eq(&each.interner, &dictionary.interner);
        let strings =
            &mut self.dictionaries.iter_mut().find(is_it).expect("all are listed").strings;
        let (rows, column) = (strings.rows(), strings.read(stream, 0..strings.rows())?);
        *strings = Stored::Device { column: column.clone(), rows, heap_rows: Vec::new() };
        Ok(Column { is_entries: true, is_dictionary: true, ..column })
    }
}
