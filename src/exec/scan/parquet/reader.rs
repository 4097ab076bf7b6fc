//! One run of a scan, which reads its files or [keeps their columns](crate::exec::scan::resident).

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion_cuda_kernels::{ColumnLoader, Expr, ParquetColumn, ParquetDecoder, Pipeline};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use itertools::Itertools;

use super::RowLog;
use super::file::{RowGroup, Scan, open};
use super::order::{order_files, order_row_groups};
use super::reading::{Source, decoded};
use crate::exec::output::generate;
use crate::exec::scan::resident::{Listed, Reader, Wanted};
use crate::exec::{Execution, PipelineStream};
use crate::plan::{Files, ParquetScan};
use crate::resident::{FileCopy, Part};

#[derive(Clone)]
pub(in crate::exec::scan) struct ParquetReader {
    scan: Arc<Scan>,
    columns: Arc<[ParquetColumn]>,
    decoder: Arc<ParquetDecoder>,
    /// The projection that gives narrowed columns their types back.
    restored: Option<Arc<[Expr]>>,
    log: Option<Arc<RowLog>>,
    expected: usize,
    execution: Execution,
}

impl ParquetReader {
    pub(super) fn new(
        scan: &ParquetScan,
        files: Files,
        (columns, restored): (Vec<ParquetColumn>, Option<Vec<Expr>>),
        log: Option<Arc<RowLog>>,
        execution: &Execution,
    ) -> Result<Self> {
        let decoder = Arc::new(ParquetDecoder::new(&columns));
        Ok(Self {
            scan: Arc::new(Scan::new(files, Some(&decoder), execution)?),
            columns: columns.into(),
            decoder,
            restored: restored.map(Into::into),
            log,
            expected: scan.rows.unwrap_or(0),
            execution: execution.clone(),
        })
    }

    /// Returns a reader of all the leaves of all the columns of `files`.
    pub fn of_all(files: Files, execution: &Execution) -> Result<Self> {
        let scan = ParquetScan::new(files.clone(), None, None);
        Self::new(&scan, files, (scan.columns.clone(), None), None, execution)
    }

    /// Gives the rows of all the scan's files.
    pub(super) fn read_all(&self) -> PipelineStream {
        let groups = self.scan.files.config().file_groups.iter().enumerate();
        let mut files = groups
            .flat_map(|(partition, files)| files.iter().map(move |file| (partition, file.clone())))
            .collect();
        self.scan
            .best_first
            .inspect(|&best| order_files(best, &self.scan.files, &mut files, |(_, file)| file));
        self.read(
            files
                .into_iter()
                .map(|(partition, file)| Source::File(partition, Box::new(file)))
                .collect(),
        )
    }

    /// `bundle` is the one that the log has these rows in.
    fn finished(&self, rows: Pipeline, bundle: usize) -> Pipeline {
        let rows = self.restored.iter().fold(rows, |rows, all| rows.project(all));
        match self.log.as_ref().map(|log| log.number(bundle, rows.max_len())) {
            Some(first) => rows.with_row_numbers(first),
            None => rows,
        }
    }
}

impl Reader for ParquetReader {
    type Source = Source;

    const IS_DECODED: bool = true;

    fn narrowed_type(&self, column: usize) -> Option<&DataType> {
        Some(&self.columns[column].data_type)
    }

    fn order(&self, files: &mut Vec<Listed>) {
        self.scan
            .best_first
            .inspect(|&best| order_files(best, &self.scan.files, files, |listed| &listed.file));
    }

    fn whole(&self, listed: Listed) -> Vec<Source> {
        vec![Source::File(listed.partition, Box::new(listed.file))]
    }

    fn open(
        &self,
        listed: Listed,
        copy: Arc<FileCopy>,
    ) -> BoxFuture<'static, Result<Vec<Wanted<Source>>>> {
        let (scan, path) = (self.scan.clone(), listed.file.path().to_string());
        let opening = async move {
            scan.for_file(path, open(scan.clone(), listed.partition, listed.file)).await
        };
        let best_first = self.scan.best_first;
        let wanted = move |mut groups: Vec<RowGroup>| {
            if let Some(group) = groups.first() {
                let all = group.file.metadata.metadata().row_groups().iter();
                copy.parts.get_or_init(|| {
                    all.positions(|group| group.num_rows() > 0).map(Part::RowGroup).collect()
                });
            }
            best_first.and_then(|best| order_row_groups(best, &mut groups));
            let wanted = groups.into_iter().map(|group| Wanted {
                part: Part::RowGroup(group.index),
                selection: (!group.is_whole()).then(|| group.wanted.clone()),
                rows: Some(group.rows()),
                source: Source::RowGroup(group),
            });
            wanted.collect()
        };
        opening.map_ok(wanted).boxed()
    }

    fn is_ruled_out(&self, source: &Source) -> bool {
        matches!(source, Source::RowGroup(group) if group.is_ruled_out())
    }

    fn bytes(&self, wanted: &Wanted<Source>, column: usize) -> usize {
        /// A string's code, or else its view beside the bytes that the file has of it.
        const CODE_BYTES: usize = 2;
        const VIEW_BYTES: usize = 16;
        let Source::RowGroup(group) = &wanted.source else { return 0 };
        let ParquetColumn { data_type, forecast, repeats, .. } = &self.columns[column];
        let stored = match forecast.row_bytes(data_type) {
            _ if data_type.is_string() && *repeats => CODE_BYTES,
            bytes if bytes <= VIEW_BYTES => bytes,
            _ => VIEW_BYTES + group.row_bytes(column),
        };
        stored.saturating_mul(group.rows())
    }

    fn read(&self, sources: Vec<Source>) -> PipelineStream {
        let this = self.clone();
        generate(move |mut output| async move {
            let Self { scan, decoder, log, expected, execution, .. } = this.clone();
            let uploaded = execution.metrics.counter("uploaded_bytes");
            let with_bundle = |_: &_, (bundle, _), batch| Ok((bundle, batch));
            let mut batches =
                decoded(&execution, scan, sources, decoder.clone(), expected, log, with_bundle);
            let mut total = 0;
            while let Some((bundle, batch)) = batches.try_next().await? {
                total += batch.rows;
                uploaded.add(batch.sent_bytes);
                let decoder = decoder.clone();
                let rows =
                    execution.on_device(move |stream| decoder.pipeline(stream, batch)).await?;
                output
                    .one(this.finished(rows, bundle).followed_by(expected.saturating_sub(total)))
                    .await;
            }
            Ok(())
        })
    }

    fn load(
        &self,
        execution: &Execution,
        mut sources: Vec<Source>,
        columns: &[usize],
        loaders: Arc<[ColumnLoader]>,
    ) -> Result<BoxStream<'static, Result<(usize, usize)>>> {
        let (decoder, columns) =
            (Arc::new(ParquetDecoder::for_cache(&loaders)), Arc::<[usize]>::from(columns));
        let mut rows = 0;
        for source in &mut sources {
            if let Source::RowGroup(group) = source {
                (group.only, rows) = (Some(columns.clone()), rows + group.rows());
            }
        }
        let uploaded = execution.metrics.counter("uploaded_bytes");
        Ok(decoded(
            execution,
            self.scan.clone(),
            sources,
            decoder.clone(),
            rows,
            None,
            move |stream, place, batch| {
                let rows = batch.rows;
                uploaded.add(batch.sent_bytes);
                decoder.load(stream, batch, &loaders, place).map(|()| (0, rows))
            },
        ))
    }

    fn numbers_rows(&self) -> bool {
        self.log.is_some()
    }

    fn finish(&self, pieces: Vec<Wanted<Source>>, rows: PipelineStream) -> PipelineStream {
        let (this, bundle) = (self.clone(), self.scan.new_bundle());
        for (log, piece) in self.log.iter().cartesian_product(&pieces) {
            if let Source::RowGroup(group) = &piece.source {
                log.add(bundle, group);
            }
        }
        rows.map_ok(move |rows| this.finished(rows, bundle)).boxed()
    }
}
