//! Reads the files that DataFusion decodes, such as CSV and JSON. A part is a range of bytes.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{ColumnLoader, Stream};
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use itertools::Itertools;

use super::{Listed, Reader, Wanted};
use crate::exec::scan::load::add_batches;
use crate::exec::scan::staging::{Partitions, partitions_of, staged};
use crate::exec::scan::upload;
use crate::exec::{Execution, PipelineStream};
use crate::files::checked_split_scan;
use crate::resident::{FileCopy, Part};
use crate::stock::{Plan, file_scan, scan_of_files, types_of};

pub(in crate::exec::scan) struct RowReader {
    scan: Plan,
    execution: Execution,
}

impl RowReader {
    pub fn new(scan: Plan, execution: &Execution) -> Self {
        Self { scan, execution: execution.clone() }
    }

    /// Returns the scan with other files, in these partitions.
    fn scan_of(&self, partitions: Vec<Vec<PartitionedFile>>) -> Plan {
        let scan = scan_of_files(&self.scan, partitions);
        checked_split_scan(&scan).unwrap_or(scan)
    }
}

fn part_of(file: &PartitionedFile) -> Part {
    Part::Bytes(file.range().0, file.range().1)
}

impl Reader for RowReader {
    type Source = PartitionedFile;

    const IS_DECODED: bool = false;

    fn whole(&self, file: Listed) -> Vec<PartitionedFile> {
        file.ranges
    }

    /// A whole file stays split as the first plan had it. A new file in its folder would move those splits.
    fn open(
        &self,
        listed: Listed,
        copy: Arc<FileCopy>,
    ) -> BoxFuture<'static, Result<Vec<Wanted<PartitionedFile>>>> {
        let (planned, file) = (listed.ranges.iter().map(part_of).collect_vec(), listed.file);
        let parts =
            if file.range.is_none() { copy.parts.get_or_init(|| planned) } else { &planned };
        let wanted = parts.iter().map(|&part| {
            let source = match part {
                Part::Bytes(start, end) if parts.len() > 1 => {
                    file.clone().with_range(start as i64, end as i64)
                }
                _ => file.clone(),
            };
            Wanted { part, selection: None, rows: None, source }
        });
        future::ok(wanted.collect()).boxed()
    }

    fn bytes(&self, wanted: &Wanted<PartitionedFile>, _: usize) -> usize {
        /// A narrow value takes about as much as its text does, and compression leaves about this share of that.
        const COMPRESSION: usize = 4;
        let config = file_scan(&self.scan).expect("it reads files");
        let bytes =
            wanted.source.effective_size() as usize / config.file_schema().fields().len().max(1);
        if config.file_compression_type.is_compressed() { COMPRESSION * bytes } else { bytes }
    }

    fn read(&self, sources: Vec<PartitionedFile>) -> PipelineStream {
        let each = sources.len().div_ceil(self.scan.output_partitioning().partition_count());
        let scan = self.scan_of(sources.chunks(each).map(<[_]>::to_vec).collect());
        upload::read_all(&scan, self.execution.clone())
    }

    fn load(
        &self,
        execution: &Execution,
        sources: Vec<PartitionedFile>,
        columns: &[usize],
        loaders: Arc<[ColumnLoader]>,
    ) -> Result<BoxStream<'static, Result<(usize, usize)>>> {
        let at_once = execution.parallelism.min(sources.len());
        let (execution, columns) = (execution.shared_by(at_once), Arc::<[usize]>::from(columns));
        let types: Arc<[_]> = types_of(&self.scan.schema().project(&columns)?).into();
        let scans = sources.into_iter().map(|file| self.scan_of(vec![vec![file]])).collect_vec();
        let each = scans.into_iter().enumerate().map(move |(number, scan)| {
            let (loaders, columns, types) = (loaders.clone(), columns.clone(), types.clone());
            let add = move |stream: &Stream, (_, batch), batches: &[RecordBatch]| {
                let batches: Vec<_> =
                    batches.iter().map(|all| all.project(&columns)).try_collect()?;
                add_batches(stream, &loaders, &types, (number, batch), &batches)
                    .map(|rows| (number, rows))
            };
            staged(execution.clone(), partitions_of(&scan, &execution), Partitions::Apart, add)
        });
        Ok(stream::iter(each).flatten_unordered(at_once).boxed())
    }

    fn finish(&self, _: Vec<Wanted<PartitionedFile>>, rows: PipelineStream) -> PipelineStream {
        let counted = self.execution.metrics.rows.clone();
        rows.inspect_ok(move |rows| counted.add(rows.max_len())).boxed()
    }
}
