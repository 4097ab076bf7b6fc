//! Serves a scan of files from their [resident](crate::resident) columns, and keeps those of files that it has seen before.
//!
//! ```text
//!  file ─ never scanned, changed, or no room ───────────────────────────▶ read as usual
//!       ├ all of it is on the device ───────────────────────────────────▶ ┐
//!       └ open and prune ─▶ pieces ─ load the columns that each lacks ──▶ ┴ read as a cached table is
//! ```
//!
//! A *piece* is the rows that the scan wants of one part of a file. Only those are loaded, so a query never reads
//! more than it would have.

mod pieces;
mod rows;
mod serve;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use datafusion::object_store::ObjectStore;
use datafusion_cuda_kernels::{Codes, ColumnLoader};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::exec::{Execution, PipelineStream};
use crate::files::{is_plain, keys_of, versions_of};
use crate::resident::{ColumnKey, FileCopy, Part, Reading, ResidentFiles, Selection, StoreId};
use crate::stock::{Plan, file_scan};
pub(super) use rows::RowReader;

/// One of a scan's files. If the scan has all its ranges, they are one file again.
#[derive(Clone)]
pub(super) struct Listed {
    pub partition: usize,
    pub file: PartitionedFile,
    /// The ranges as the plan has them.
    pub ranges: Vec<PartitionedFile>,
}

/// The rows that a scan wants of one part of a file.
pub(super) struct Wanted<Source> {
    pub part: Part,
    pub selection: Selection,
    /// Their number, if that is known before they are read.
    pub rows: Option<usize>,
    pub source: Source,
}

/// How the files of one scan are read.
pub(super) trait Reader: Send + Sync + 'static {
    /// Something that rows can be read from.
    type Source: Clone + Send + Sync + 'static;

    /// Whether the device decodes the files.
    const IS_DECODED: bool;

    /// Returns the type that it gives a column, if that lacks some of the table's leaves.
    fn narrowed_type(&self, _column: usize) -> Option<&DataType> {
        None
    }

    /// Puts files in the order in which they are to be read.
    fn order(&self, _files: &mut Vec<Listed>) {}

    fn whole(&self, file: Listed) -> Vec<Self::Source>;

    /// Returns what is left of a file after pruning, and tells `copy` its parts.
    fn open(
        &self,
        file: Listed,
        copy: Arc<FileCopy>,
    ) -> BoxFuture<'static, Result<Vec<Wanted<Self::Source>>>>;

    /// Returns whether rows that were wanted have been ruled out since.
    fn is_ruled_out(&self, _source: &Self::Source) -> bool {
        false
    }

    /// Returns about how much memory a column would take for some rows.
    fn bytes(&self, wanted: &Wanted<Self::Source>, column: usize) -> usize;

    /// Gives the rows of `sources` without keeping them.
    fn read(&self, sources: Vec<Self::Source>) -> PipelineStream;

    /// Adds some `columns` of `sources` to `loaders`, and gives the length of each batch. If the rows of sources are not
    /// known beforehand, the number of the source comes with it.
    fn load(
        &self,
        execution: &Execution,
        sources: Vec<Self::Source>,
        columns: &[usize],
        loaders: Arc<[ColumnLoader]>,
    ) -> Result<BoxStream<'static, Result<(usize, usize)>>>;

    /// Returns whether [`Self::finish`] must be told which rows it is given.
    fn numbers_rows(&self) -> bool {
        false
    }

    /// Makes the resident rows of `pieces` like those that [`Self::read`] gives.
    fn finish(&self, pieces: Vec<Wanted<Self::Source>>, rows: PipelineStream) -> PipelineStream;
}

/// One run of a scan whose columns may be resident.
pub(super) struct Keeper<R> {
    files: Arc<ResidentFiles>,
    scan: Plan,
    store: Arc<dyn ObjectStore>,
    store_id: StoreId,
    reading: Arc<Reading>,
    columns: Vec<ColumnKey>,
    /// The dictionaries of each column so far, which later loads add to.
    codes: Mutex<Vec<Codes>>,
    reader: R,
    execution: Execution,
}

impl<R: Reader> Keeper<R> {
    /// Returns `None` if nothing of `scan` may be kept.
    pub fn new(
        files: Arc<ResidentFiles>,
        scan: &Plan,
        reader: R,
        execution: &Execution,
    ) -> Result<Option<Self>> {
        let Some((reading, mut columns)) =
            keys_of(scan, execution.settings.device.id(), R::IS_DECODED)
        else {
            return Ok(None);
        };
        for (index, (_, data_type)) in columns.iter_mut().enumerate() {
            reader.narrowed_type(index).inspect(|narrowed| data_type.clone_from(narrowed));
        }
        let url = &file_scan(scan).expect("it has keys").object_store_url;
        let store = execution.task.runtime_env().object_store(url)?;
        Ok(Some(Self {
            files,
            scan: scan.clone(),
            store_id: StoreId::of(&store),
            store,
            reading,
            codes: Mutex::new(vec![Codes::default(); columns.len()]),
            columns,
            reader,
            execution: execution.clone(),
        }))
    }

    fn config(&self) -> &FileScanConfig {
        file_scan(&self.scan).expect("it has keys")
    }

    fn listed(&self) -> Vec<Listed> {
        let groups = self.config().file_groups.iter().enumerate();
        let files = groups
            .flat_map(|(partition, files)| files.iter().map(move |file| (partition, file)))
            .collect_vec();
        let (mut all, by_path) =
            (Vec::new(), files.iter().map(|&(_, file)| file).into_group_map_by(|file| file.path()));
        for (partition, file) in files {
            let ranges = by_path[file.path()]
                .iter()
                .copied()
                .sorted_by_key(|file| file.range())
                .collect_vec();
            let follows = |end: u64, next: &&PartitionedFile| {
                let is_alike = is_plain(next) && next.partition_values == file.partition_values;
                (is_alike && next.range().0 == end).then(|| next.range().1)
            };
            if ranges.iter().try_fold(0, follows) != Some(file.object_meta.size) {
                all.push(Listed { partition, file: file.clone(), ranges: vec![file.clone()] });
            } else if std::ptr::eq(ranges[0], file) {
                let whole = PartitionedFile { range: None, ..file.clone() };
                all.push(Listed {
                    partition,
                    file: whole,
                    ranges: ranges.into_iter().cloned().collect(),
                });
            }
        }
        all
    }

    /// Returns the copy of the present version of each of `files`, where that is certain.
    async fn copies_of(&self, files: Vec<&Listed>) -> Vec<Option<Arc<FileCopy>>> {
        let paths = files.iter().map(|listed| listed.file.path().clone()).collect();
        let versions = versions_of(&self.store, paths).await;
        let copies =
            files.into_iter().zip(versions).map(|(Listed { file, ranges, .. }, version)| {
                // Footers and ranges go by the listing. If the file has changed since, the usual read says so.
                let ignores_listing =
                    !R::IS_DECODED && ranges.iter().all(|file| file.range.is_none());
                let version = version.filter(|now| {
                    is_plain(file) && (ignores_listing || now.is_as_listed(&file.object_meta))
                })?;
                Some(self.files.copy_of(
                    &self.config().object_store_url,
                    file,
                    &self.store_id,
                    &self.reading,
                    version,
                ))
            });
        copies.collect()
    }
}
