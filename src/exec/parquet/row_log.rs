//! Numbers the rows that a scan gives, so that more columns of a few of them can be read afterwards.
//!
//! A row's number has its [bundle](super::reading) in its high bits, and its place there in the others.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::common::exec_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    ParquetAccessPlan, ParquetRowSelection, RowGroupAccess,
};
use datafusion::error::Result;
use datafusion::object_store::ObjectStoreExt;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_plan::collect;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Files;
use super::file::RowGroup;
use crate::exec::{Execution, joined};
use crate::files::{Versions, has_own_reader};
use crate::lower::scan_of_file;

/// A row group has fewer than 2³² rows, and only small ones share a bundle.
const PLACE_BITS: u32 = 32;

pub(in crate::exec) struct RowLog {
    pub(super) files: Files,
    /// The scan's columns that it leaves to be read by number, in order.
    pub late: Vec<usize>,
    bundles: Mutex<HashMap<usize, Bundle>>,
}

#[derive(Default)]
struct Bundle {
    origins: Vec<Arc<Origin>>,
    numbered_rows: usize,
}

/// The rows that were read from one row group. It holds no footer, as a scan may open very many.
struct Origin {
    file: PartitionedFile,
    /// The row group's number, and how many its file has.
    index: usize,
    row_groups: usize,
    /// The row group's rows among those of its file, and how many that has.
    rows: Range<usize>,
    file_rows: usize,
    read: Vec<Range<usize>>,
}

impl RowLog {
    pub fn new(files: Files, late: Vec<usize>) -> Self {
        Self { files, late, bundles: Mutex::default() }
    }

    /// Notes the next row group of a bundle.
    pub(super) fn add(&self, bundle: usize, group: &RowGroup) {
        let footer = group.file.metadata.metadata();
        let sizes = || footer.row_groups().iter().map(|own| own.num_rows() as usize);
        let first = sizes().take(group.index).sum();
        let origin = Origin {
            file: group.file.readers.file.clone(),
            index: group.index,
            row_groups: footer.num_row_groups(),
            rows: first..first + footer.row_group(group.index).num_rows() as usize,
            file_rows: sizes().sum(),
            read: group.wanted.clone(),
        };
        self.bundles.lock().entry(bundle).or_default().origins.push(Arc::new(origin));
    }

    /// Returns the first number of a bundle's next `rows` rows.
    pub(super) fn number(&self, bundle: usize, rows: usize) -> u64 {
        let mut bundles = self.bundles.lock();
        let numbered = &mut bundles.entry(bundle).or_default().numbered_rows;
        *numbered += rows;
        // Counting bundles from one gives all numbers the same width, and so the same kernels.
        ((bundle as u64 + 1) << PLACE_BITS) + (*numbered - rows) as u64
    }

    /// Returns a numbered row's row group, and its place in that.
    fn find(&self, number: u64) -> (Arc<Origin>, usize) {
        let (bundles, mut place) = (self.bundles.lock(), number as u32 as usize);
        for origin in &bundles[&((number >> PLACE_BITS) as usize - 1)].origins {
            for range in &origin.read {
                if place < range.len() {
                    return (origin.clone(), range.start + place);
                }
                place -= range.len();
            }
        }
        unreachable!("the log gave this number")
    }

    /// Returns the late columns of some rows, which must be distinct. They are so few that DataFusion's own
    /// scan reads them, on the CPU.
    pub async fn read(&self, numbers: &[u64], execution: &Execution) -> Result<RecordBatch> {
        let in_order = numbers.iter().copied().sorted().collect_vec();
        let found = in_order.iter().map(|&number| self.find(number)).collect_vec();
        let mut scans = Vec::new();
        for rows in found.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
            let file = rows[0].0.only(rows.iter().map(|(_, row)| *row));
            scans.push(scan_of_file(&self.files.0, &self.late, file)?);
        }
        let runs = scans.clone().into_iter().map(|scan| {
            let task = execution.task.clone();
            async move { joined(SpawnedTask::spawn(collect(scan, task))).await? }
        });
        let at_once = execution.task.session_config().target_partitions();
        let batches: Vec<RecordBatch> =
            stream::iter(runs).boxed().buffered(at_once).try_concat().await?;
        self.check_versions(found.iter().map(|(origin, _)| &origin.file), execution).await?;

        let scanned = scans.iter().filter_map(|scan| scan.metrics()?.sum_by_name("bytes_scanned"));
        execution.metrics.counter("fetched_bytes").add(scanned.map(|own| own.as_usize()).sum());
        execution.metrics.counter("fetched_rows").add(numbers.len());
        let places = batches.iter().enumerate();
        let places = places.flat_map(|(at, own)| (0..own.num_rows()).map(move |row| (at, row)));
        let places = places.collect_vec();
        if places.len() != numbers.len() {
            return exec_err!("a Parquet file changed while it was read: run the query again");
        }
        let place = |number: &u64| places[in_order.partition_point(|other| other < number)];
        let wanted = numbers.iter().map(place).collect_vec();
        Ok(interleave_record_batch(&batches.iter().collect_vec(), &wanted)?)
    }

    /// A provider's own reader does not check each read, so its files are looked at once all are done.
    fn check_versions<'a>(
        &self,
        files: impl Iterator<Item = &'a PartitionedFile>,
        execution: &Execution,
    ) -> impl Future<Output = Result<()>> + 'static {
        let (scan, runtime) = (self.files.config(), execution.task.runtime_env());
        let files = files
            .filter(|file| has_own_reader(self.files.source()) && file.object_meta.e_tag.is_some());
        let paths = files.map(PartitionedFile::path).unique().cloned().collect_vec();
        let (store, versions) =
            (runtime.object_store(&scan.object_store_url), Versions::of(scan, runtime));
        async move {
            let store = store?;
            for path in paths {
                store.head(&path).await.iter().try_for_each(|found| versions.check(found))?;
            }
            Ok(())
        }
    }
}

impl Origin {
    /// Returns its file, with a plan that reads only these rows of its row group. They ascend.
    fn only(&self, rows: impl Iterator<Item = usize>) -> PartitionedFile {
        let selection = |first: usize, total: usize| {
            RowSelection::from_consecutive_ranges(
                rows.map(|row| first + row..first + row + 1),
                total,
            )
        };
        // A file may have only one choice of rows, and a provider's can be replaced but not removed.
        if self.file.extensions.contains::<ParquetRowSelection>() {
            let rows = ParquetRowSelection::new(selection(self.rows.start, self.file_rows));
            return self.file.clone().with_extension(rows);
        }
        let mut plan = ParquetAccessPlan::new_none(self.row_groups);
        plan.set(self.index, RowGroupAccess::Selection(selection(0, self.rows.len())));
        self.file.clone().with_extension(plan)
    }
}
