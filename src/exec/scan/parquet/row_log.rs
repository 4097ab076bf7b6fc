//! Numbers the rows that a scan gives, so that more columns of a few of them can be read afterwards.
//!
//! A row's number has its [bundle](super::reading) in its high bits, and its place there in the others.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::common::ScalarValue;
use datafusion::common::exec_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::path::Path;
use datafusion::physical_plan::metrics::Count;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;

use super::checked;
use super::file::{OpenFile, RowGroup, Scan, open_indexed};
use crate::exec::{Execution, blocking};
use crate::files::{Versions, has_own_reader};
use crate::plan::{Files, LateFetch};
use crate::stock::scan_of_columns;

/// A row group has fewer than 2³² rows, and only small ones share a bundle.
const PLACE_BITS: u32 = 32;

pub(in crate::exec) struct RowLog {
    pub(super) files: Files,
    /// The columns of those that the scan reads itself.
    pub(super) early: Vec<usize>,
    late: Arc<Scan>,
    /// The files of the last fetch, which the next is likely to need again.
    open_files: Mutex<Vec<Arc<OpenFile>>>,
    bundles: Mutex<HashMap<usize, Bundle>>,
    fetched_bytes: Count,
}

#[derive(Default)]
struct Bundle {
    origins: Vec<Arc<Origin>>,
    numbered_rows: usize,
}

/// The rows that were read from one row group. It holds no footer, as a scan may open very many.
struct Origin {
    file: PartitionedFile,
    index: usize,
    read: Vec<Range<usize>>,
}

fn identity(file: &PartitionedFile) -> (Path, Vec<ScalarValue>) {
    (file.path().clone(), file.partition_values.clone())
}

impl RowLog {
    pub fn new(fetch: &LateFetch, execution: &Execution) -> Result<Self> {
        let files = checked(&fetch.scan.files, execution);
        let late = Scan::new(Files(scan_of_columns(&files.0, &fetch.fetched)?), None, execution)?;
        let early =
            (0..fetch.scan.columns.len()).filter(|at| !fetch.fetched.contains(at)).collect();
        Ok(Self {
            files,
            early,
            late: Arc::new(late),
            open_files: Mutex::default(),
            bundles: Mutex::default(),
            fetched_bytes: execution.metrics.counter("fetched_bytes"),
        })
    }

    /// Notes the next row group of a bundle.
    pub(super) fn add(&self, bundle: usize, group: &RowGroup) {
        let file = group.file.readers.file.clone();
        let origin = Origin { file, index: group.index, read: group.wanted.clone() };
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

    /// Returns the pieces of each late column, for rows whose numbers ascend. They are so few that the CPU
    /// decodes them.
    pub async fn read(&self, numbers: &[u64], execution: &Execution) -> Result<Vec<Vec<ArrayRef>>> {
        let found = numbers.iter().map(|&number| self.find(number)).collect_vec();
        let groups = found.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)).collect_vec();
        let files =
            groups.iter().map(|rows| rows[0].0.file.clone()).unique_by(identity).collect_vec();
        let open: HashMap<_, _> =
            files.iter().map(identity).zip(self.open(&files, execution).await?).collect();
        let reading = groups.iter().map(|rows| {
            let (Origin { file, index, .. }, fetched_bytes) =
                (&*rows[0].0, self.fetched_bytes.clone());
            let wanted = rows.iter().map(|&(_, row)| row..row + 1).collect();
            let group =
                RowGroup { file: open[&identity(file)].clone(), index: *index, wanted, only: None };
            (file.path().to_string(), async move {
                let sizes = group.file.metadata.metadata().row_groups().get(group.index);
                if sizes.is_none_or(|sizes| {
                    group.wanted.iter().any(|rows| rows.end as i64 > sizes.num_rows())
                }) {
                    return exec_err!("it changed while it was read: run the query again");
                }
                let pages = group.fetch().await?.expect("nothing prunes it");
                fetched_bytes.add(pages.bytes());
                blocking(move || pages.arrays()).await
            })
        });
        let groups = self.in_parallel(reading.collect(), execution).await;
        self.check_versions(&files, execution).await?;
        let groups = groups?;
        let column = |index: usize| groups.iter().flat_map(|group| group[index].clone()).collect();
        Ok((0..self.late.fields.len()).map(column).collect())
    }

    async fn open(
        &self,
        files: &[PartitionedFile],
        execution: &Execution,
    ) -> Result<Vec<Arc<OpenFile>>> {
        let last = std::mem::take(&mut *self.open_files.lock());
        let opening = files.iter().map(|file| {
            let open =
                last.iter().find(|open| identity(&open.readers.file) == identity(file)).cloned();
            let opening = open_indexed(self.late.clone(), file.clone());
            (file.path().to_string(), async move {
                if let Some(open) = open { Ok(open) } else { opening.await }
            })
        });
        let open = self.in_parallel(opening.collect(), execution).await?;
        self.open_files.lock().clone_from(&open);
        Ok(open)
    }

    /// Runs some work for each of these paths.
    fn in_parallel<T: Send + 'static>(
        &self,
        all: Vec<(String, impl Future<Output = Result<T>> + Send + 'static)>,
        execution: &Execution,
    ) -> BoxFuture<'static, Result<Vec<T>>> {
        let scan = self.late.clone();
        let tasks = stream::iter(all).map(move |(path, work)| scan.for_file(path, work));
        Box::pin(tasks.buffered(execution.parallelism).try_collect())
    }

    /// A provider's own reader does not check each read, so its files are looked at once all are done.
    async fn check_versions(&self, files: &[PartitionedFile], execution: &Execution) -> Result<()> {
        if has_own_reader(self.files.source()) {
            let (scan, runtime) = (self.files.config(), execution.task.runtime_env());
            let (store, versions) =
                (runtime.object_store(&scan.object_store_url)?, Versions::of(scan, runtime));
            for file in files.iter().filter(|file| file.object_meta.e_tag.is_some()) {
                store.head(file.path()).await.iter().try_for_each(|found| versions.check(found))?;
            }
        }
        Ok(())
    }
}
