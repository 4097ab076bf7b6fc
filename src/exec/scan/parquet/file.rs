//! Opens one file of a scan, or one byte range of it.

use std::collections::HashMap;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::arrow::datatypes::{Field, TimeUnit};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, config_err, exec_err};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, Int96Coercer, apply_file_schema_type_coercions,
};
use datafusion::datasource::physical_plan::{
    FileSource, ParquetFileMetrics, ParquetFileReaderFactory,
};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::file::metadata::PageIndexPolicy;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::simplifier::PhysicalExprSimplifier;
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, replace_columns_with_literals,
};
use datafusion::physical_optimizer::pruning::FilePruner;
use datafusion::physical_plan::metrics::Count;
use datafusion_cuda_kernels::ParquetDecoder;
use futures::FutureExt;
use futures::future::OptionFuture;
use itertools::Itertools;
use parking_lot::Mutex;

use super::column::{FileColumn, FileSchema};
use super::pruning::{Pruner, add_page_index};
use crate::exec::metrics::Metrics;
use crate::exec::permits::Permits;
use crate::exec::{Execution, joined};
use crate::files::past_fillers;
use crate::plan::{BestFirst, Files};

type Reader = Box<dyn AsyncFileReader>;

/// What all the files of one run of a scan share.
pub(super) struct Scan {
    pub files: Files,
    /// The columns that it gives, less the fields of structs that nothing reads.
    pub fields: Vec<Field>,
    pub metrics: Metrics,
    pub permits: Permits,
    pub best_first: Option<BestFirst>,
    factory: Arc<dyn ParquetFileReaderFactory>,
    bundles: AtomicUsize,
    /// The rows that the CPU decoded, under a name that says of which column and why.
    cpu_rows: Mutex<HashMap<String, Count>>,
}

impl Scan {
    pub fn new(
        files: Files,
        decoder: Option<&ParquetDecoder>,
        execution: &Execution,
    ) -> Result<Self> {
        let schema = files.0.schema();
        let fields = schema.fields().iter().enumerate().map(|(index, field)| {
            let narrowed = decoder
                .filter(|_| field.data_type().is_nested())
                .map(|decoder| decoder.type_of(index));
            Field::clone(field).with_data_type(narrowed.unwrap_or(field.data_type()).clone())
        });
        let fields = fields.collect();
        let store = execution.task.runtime_env().object_store(&files.config().object_store_url)?;
        let factory = files.source().parquet_file_reader_factory().cloned();
        let factory =
            factory.unwrap_or_else(|| Arc::new(DefaultParquetFileReaderFactory::new(store)));
        Ok(Self {
            best_first: execution
                .node
                .required
                .best_first
                .filter(|_| files.config().limit.is_none()),
            bundles: AtomicUsize::new(0),
            files,
            fields,
            metrics: execution.metrics.clone(),
            permits: execution.query.permits.clone(),
            factory,
            cpu_rows: Mutex::default(),
        })
    }

    /// Returns the number of a [bundle](super::reading) that comes after all so far.
    pub fn new_bundle(&self) -> usize {
        self.bundles.fetch_add(1, Relaxed)
    }

    /// Runs `work` in a task of its own, and names the file in any error. The `parquet` crate panics on some damaged footers.
    pub fn for_file<U: Send + 'static, Work: Future<Output = Result<U>> + Send + 'static>(
        &self,
        path: String,
        work: Work,
    ) -> impl Future<Output = Result<U>> + use<U, Work> {
        // A local read takes a blocking thread. Remote ones take none, and many must overlap.
        let is_local = self.files.config().object_store_url == ObjectStoreUrl::local_filesystem();
        let permit = OptionFuture::from(is_local.then(|| self.permits.clone().wait()));
        let permitted = async move {
            let _permit = permit.await;
            AssertUnwindSafe(work).catch_unwind().await
        };
        joined(SpawnedTask::spawn(permitted)).map(move |outcome| {
            let outcome =
                outcome?.unwrap_or_else(|_| exec_err!("its footer or its indexes are damaged"));
            outcome.map_err(|why| why.context(format!("cannot read the Parquet file {path}")))
        })
    }

    pub fn count_cpu_rows(&self, column: &str, why: &str, rows: usize) {
        let mut counters = self.cpu_rows.lock();
        let entry = counters.entry(format!("cpu_decoded_rows[{column}: {why}]"));
        entry.or_insert_with_key(|name| self.metrics.counter(name.clone())).add(rows);
    }
}

/// A file's readers. Each registers metrics of its own, so they are used again.
pub(super) struct Readers {
    scan: Arc<Scan>,
    partition: usize,
    pub file: PartitionedFile,
    idle: Mutex<Vec<Reader>>,
}

impl Readers {
    pub fn take(&self) -> Result<Reader> {
        let options = &self.scan.files.source().table_parquet_options().global;
        let hint = self.file.metadata_size_hint.or(options.metadata_size_hint);
        let (factory, metrics) = (&self.scan.factory, self.scan.metrics.set());
        let idle = self.idle.lock().pop();
        Ok(match idle {
            Some(reader) => reader,
            None => factory.create_reader(self.partition, self.file.clone(), hint, metrics)?,
        })
    }

    pub fn put_back(&self, reader: Reader) {
        self.idle.lock().push(reader);
    }
}

pub(super) struct OpenFile {
    pub scan: Arc<Scan>,
    pub readers: Readers,
    pub metadata: ArrowReaderMetadata,
    pub columns: Vec<FileColumn>,
    pub pruner: Pruner,
}

/// The rows to read from one row group.
#[derive(Clone)]
pub(in crate::exec::scan) struct RowGroup {
    pub(super) file: Arc<OpenFile>,
    pub index: usize,
    pub wanted: Vec<Range<usize>>,
    /// The scan's columns to read, unless that is all of them.
    pub only: Option<Arc<[usize]>>,
}

/// Returns the row groups of `file` that may have rows for the scan, in order.
pub(super) async fn open(
    scan: Arc<Scan>,
    partition: usize,
    file: PartitionedFile,
) -> Result<Vec<RowGroup>> {
    let Some(mut file) = open_unless_pruned(scan, partition, file, true).await? else {
        return Ok(Vec::new());
    };
    let kept = file.pruner.prune(&file.readers, &mut file.metadata).await?;
    let file = Arc::new(file);
    Ok(kept
        .into_iter()
        .map(|(index, wanted)| RowGroup { file: file.clone(), index, wanted, only: None })
        .collect())
}

/// Opens a file of which the caller will choose a few rows, and so reads where its pages are.
pub(super) async fn open_indexed(scan: Arc<Scan>, file: PartitionedFile) -> Result<Arc<OpenFile>> {
    let mut file = open_unless_pruned(scan, 0, file, false).await?.expect("nothing prunes it");
    add_page_index(&file.readers, &mut file.metadata).await?;
    Ok(Arc::new(file))
}

async fn open_unless_pruned(
    scan: Arc<Scan>,
    partition: usize,
    file: PartitionedFile,
    prunes: bool,
) -> Result<Option<OpenFile>> {
    let (config, source) = (scan.files.config(), scan.files.source());
    let (name, table) = (file.path().to_string(), config.file_schema());
    let metrics = ParquetFileMetrics::new(partition, &name, scan.metrics.set());

    let constants = constants(&scan.files, &file);
    let substitute = |expr: PhysicalExprRef| replace_columns_with_literals(expr, &constants);
    let projection = source.projection().expect("a Parquet source has one").clone();
    let projection =
        rewrite_input_file_name_in_projection(projection.try_map_exprs(substitute)?, &name)?;
    let predicate = source.filter().filter(|_| prunes).map(substitute).transpose()?;
    let pruner =
        predicate.clone().and_then(|all| FilePruner::try_new(all, table, &file, Count::new()));
    if pruner.map_or(Ok(false), |mut pruner| pruner.should_prune())? {
        metrics.files_ranges_pruned_statistics.add_pruned(1);
        return Ok(None);
    }
    metrics.files_ranges_pruned_statistics.add_matched(1);

    let readers = Readers { scan: scan.clone(), partition, file, idle: Mutex::default() };
    let timer = metrics.metadata_load_time.timer();
    let metadata = read_footer(&scan.files, &readers).await?;
    timer.done();

    let schema = metadata.schema().clone();
    let adapters = config.expr_adapter_factory.clone();
    let adapters = adapters.unwrap_or_else(|| Arc::new(DefaultPhysicalExprAdapterFactory));
    let (columns, predicate) = {
        let (adapter, simplifier) =
            (adapters.create(table.clone(), schema.clone())?, PhysicalExprSimplifier::new(&schema));
        let adapt =
            |expr: PhysicalExprRef| simplifier.simplify(past_fillers(adapter.rewrite(expr)?)?);
        let file_schema = FileSchema::new(&schema, metadata.parquet_schema());
        let columns = projection
            .expr_iter()
            .zip(&scan.fields)
            .map(|(expr, field)| file_schema.column(adapt(expr)?, field));
        (columns.try_collect()?, predicate.map(adapt).transpose()?)
    };

    let pruner = Pruner::new(scan.files.clone(), predicate, metrics);
    Ok(Some(OpenFile { scan, readers, metadata, columns, pruner }))
}

/// Returns the columns that have one value throughout `file`, by its path or by its statistics.
fn constants(files: &Files, file: &PartitionedFile) -> HashMap<String, ScalarValue> {
    let config = files.config();
    let partition = config.table_partition_cols().iter().zip(file.partition_values.iter().cloned());
    let stored = file.statistics.iter().flat_map(|statistics| {
        let columns = config.file_schema().fields().iter().zip(&statistics.column_statistics);
        columns.filter_map(|(field, known)| {
            Some((field, only_value(field, known, statistics.num_rows)?))
        })
    });
    partition.chain(stored).map(|(field, value)| (field.name().clone(), value)).collect()
}

fn only_value(
    field: &Field,
    known: &ColumnStatistics,
    rows: Precision<usize>,
) -> Option<ScalarValue> {
    use Precision::Exact;
    match (&known.min_value, &known.max_value, known.null_count) {
        (Exact(least), Exact(greatest), Exact(0)) if least == greatest && !least.is_null() => {
            least.cast_to(field.data_type()).ok()
        }
        (.., Exact(nulls)) if rows == Exact(nulls) => {
            ScalarValue::try_new_null(field.data_type()).ok()
        }
        _ => None,
    }
}

/// Reads the footer, and gives its columns the types that the table and the options ask for.
async fn read_footer(files: &Files, readers: &Readers) -> Result<ArrowReaderMetadata> {
    let mut options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Skip);
    if let Some(schema) = &readers.file.arrow_schema {
        options = options.with_schema(schema.clone());
    }
    let mut reader = readers.take()?;
    let metadata = ArrowReaderMetadata::load_async(&mut reader, options.clone()).await?;
    readers.put_back(reader);

    let settings = &files.source().table_parquet_options().global;
    let mut coerced =
        apply_file_schema_type_coercions(files.config().file_schema(), metadata.schema());
    if let Some(unit) = settings.coerce_int96.as_deref().map(time_unit).transpose()? {
        let schema = coerced.as_ref().unwrap_or(metadata.schema());
        let zone = settings.coerce_int96_tz.as_deref().map(Arc::from);
        coerced = Int96Coercer::new(metadata.parquet_schema(), schema, &unit)
            .with_timezone(zone)
            .coerce()
            .or(coerced);
    }
    Ok(match coerced {
        Some(schema) => ArrowReaderMetadata::try_new(
            metadata.metadata().clone(),
            options.with_schema(schema.into()),
        )?,
        None => metadata,
    })
}

fn time_unit(name: &str) -> Result<TimeUnit> {
    Ok(match name.to_lowercase().as_str() {
        "s" => TimeUnit::Second,
        "ms" => TimeUnit::Millisecond,
        "us" => TimeUnit::Microsecond,
        "ns" => TimeUnit::Nanosecond,
        _ => return config_err!("coerce_int96 must be s, ms, us or ns (given '{name}')"),
    })
}
