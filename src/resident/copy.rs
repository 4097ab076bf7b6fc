//! Where the resident rows of one version of a file are.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::common::ScalarValue;
use datafusion::datasource::listing::PartitionedFile;
use datafusion_cuda_kernels::{Extent, ResidentColumn};
use itertools::Itertools;
use parking_lot::Mutex;

use super::{ColumnKey, Reading, StoreId, Version};

/// Queries that prune pages leave different selections of one part. The oldest of more than this is dropped.
const MAX_SELECTIONS: usize = 8;

/// The unit in which a file is read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    RowGroup(usize),
    /// The rows that DataFusion's reader gives for a range of bytes.
    Bytes(u64, u64),
}

/// Ascending ranges of a part's rows, or `None` for all of them.
pub(crate) type Selection = Option<Vec<Range<usize>>>;

pub(crate) struct FileCopy {
    pub store: StoreId,
    pub reading: Arc<Reading>,
    pub version: Version,
    partition_values: Vec<ScalarValue>,
    /// The parts that make up the whole file, once a scan has learned them.
    pub parts: OnceLock<Vec<Part>>,
    columns: Mutex<HashMap<ColumnKey, BTreeMap<Part, Vec<Placed>>>>,
}

/// Some rows of a part, which lie one after another in an extent.
struct Placed {
    selection: Selection,
    extent: Extent,
}

impl Placed {
    /// Returns where the `wanted` rows are, if it has them all.
    fn find(&self, wanted: &Selection) -> Option<Vec<Extent>> {
        let Some(wanted) = wanted else {
            return self.selection.is_none().then(|| vec![self.extent.clone()]);
        };
        let whole = 0..self.extent.rows.len();
        let held = self.selection.as_deref().unwrap_or(std::slice::from_ref(&whole));
        let (mut held, mut offset) = (held.iter().peekable(), self.extent.rows.start);
        let find = |rows: &Range<usize>| {
            offset += held
                .peeking_take_while(|held| held.end <= rows.start)
                .map(Range::len)
                .sum::<usize>();
            let around =
                held.peek().filter(|held| held.start <= rows.start && rows.end <= held.end)?;
            let first = offset + rows.start - around.start;
            Some(Extent { entry: self.extent.entry.clone(), rows: first..first + rows.len() })
        };
        wanted.iter().map(find).collect()
    }

    fn is_alive(&self) -> bool {
        self.extent.entry.get().is_some()
    }
}

impl FileCopy {
    pub(super) fn new(
        file: &PartitionedFile,
        store: StoreId,
        reading: Arc<Reading>,
        version: Version,
    ) -> Self {
        let (parts, columns) = Default::default();
        Self {
            store,
            reading,
            version,
            partition_values: file.partition_values.clone(),
            parts,
            columns,
        }
    }

    pub(super) fn is_read_as(&self, file: &PartitionedFile, reading: &Arc<Reading>) -> bool {
        self.reading == *reading && self.partition_values == file.partition_values
    }

    /// Returns the `wanted` rows of a column in each of some parts, if they are all resident.
    pub fn find(
        &self,
        column: &ColumnKey,
        parts: &[Part],
        wanted: &Selection,
    ) -> Option<ResidentColumn> {
        let (columns, mut all) = (self.columns.lock(), ResidentColumn::default());
        for part in parts {
            let mut placed = columns.get(column)?.get(part)?.iter().rev();
            all.extend(&placed.find_map(|placed| ResidentColumn::of(placed.find(wanted)?))?);
        }
        Some(all)
    }

    /// Records where some rows have been loaded to. They replace those that they include.
    pub fn insert(&self, column: &ColumnKey, part: Part, selection: Selection, extent: Extent) {
        let (mut columns, new) = (self.columns.lock(), Placed { selection, extent });
        let placed = columns.entry(column.clone()).or_default().entry(part).or_default();
        placed.retain(|old| old.is_alive() && new.find(&old.selection).is_none());
        placed.drain(..(placed.len() + 1).saturating_sub(MAX_SELECTIONS));
        placed.push(new);
    }

    /// Returns whether any rows of a column are resident, whichever of its leaves they have.
    pub fn has_column(&self, (expr, _): &ColumnKey) -> bool {
        let columns = self.columns.lock();
        let mut alike = columns.iter().filter(|((other, _), _)| other == expr);
        alike.any(|(_, parts)| parts.values().flatten().any(Placed::is_alive))
    }

    pub(super) fn has_rows(&self) -> bool {
        !self.columns().is_empty()
    }

    /// Returns all the resident rows of each column that has any.
    pub fn columns(&self) -> Vec<(ColumnKey, ResidentColumn)> {
        let rows_of = |parts: &BTreeMap<Part, Vec<Placed>>| {
            let mut all = ResidentColumn::default();
            let alive = parts
                .values()
                .flatten()
                .filter_map(|placed| ResidentColumn::of([placed.extent.clone()]));
            alive.for_each(|rows| all.extend(&rows));
            Some(all).filter(|all| all.rows() > 0)
        };
        self.columns
            .lock()
            .iter()
            .filter_map(|(key, parts)| Some((key.clone(), rows_of(parts)?)))
            .collect()
    }
}
