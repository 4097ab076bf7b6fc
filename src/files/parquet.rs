//! Gives a Parquet scan a reader and adapters with our checks, for DataFusion's decoder and ours alike.

use std::fmt::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::CachedParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileSource, ParquetFileReaderFactory, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::Result as ParquetResult;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::fillers::{has_fillers, removing_fillers};
use super::null_counts::{doubting_null_counts, with_safe_null_counts};
use super::versions::Versions;
use crate::stock::{Plan, parquet_scan};

/// Returns `node` with our checks, or `None` if it has them or is no Parquet scan.
pub(crate) fn checked_parquet_scan(node: &Plan, runtime: &Arc<RuntimeEnv>) -> Option<Plan> {
    let (config, source) = parquet_scan(node)?;
    let factory = source.parquet_file_reader_factory();
    let text = factory.map(|factory| start_of(factory)).unwrap_or_default();
    if text.starts_with("OfOneVersion(") || text.starts_with(AROUND_PROVIDER) {
        return None;
    }
    let (mut config, store) =
        (config.clone(), runtime.object_store(&config.object_store_url).ok()?);
    let stock = |store| {
        CachedParquetFileReaderFactory::new(store, runtime.cache_manager.get_file_metadata_cache())
    };
    let inner = match factory.filter(|_| text != start_of(&stock(store.clone()))) {
        Some(factory) => Factory::AroundProvider(factory.clone()),
        None => {
            let store = Versions::of(&config, runtime.clone()).guarding(store);
            config = doubting_null_counts(config, runtime);
            Factory::OfOneVersion(Arc::new(stock(store)))
        }
    };
    if config.file_schema().fields().iter().any(|field| field.data_type().is_nested()) {
        config.expr_adapter_factory = Some(removing_fillers(config.expr_adapter_factory));
    }
    let mut source = source.clone().with_parquet_file_reader_factory(Arc::new(inner));
    // With no predicate, DataFusion calls no adapter for a file that has the table's very schema.
    if source.filter().is_none()
        && node.schema().fields().iter().any(|field| has_fillers(field, false))
    {
        source = source.with_predicate(lit(true));
    }
    config.file_source = Arc::new(source);
    Some(DataSourceExec::from_data_source(config))
}

/// Whether the provider of a checked scan reads its files in a way of its own, which no store of ours guards.
pub(crate) fn has_own_reader(source: &ParquetSource) -> bool {
    source
        .parquet_file_reader_factory()
        .is_some_and(|factory| start_of(factory).starts_with(AROUND_PROVIDER))
}

const AROUND_PROVIDER: &str = "AroundProvider(";

/// A factory cannot be downcast, so it is known by its `Debug` text. This returns as much as names its
/// type and its store, since the rest may list a whole cache.
fn start_of(factory: &dyn fmt::Debug) -> String {
    const MAX_BYTES: usize = 400;
    struct Start(String);
    impl Write for Start {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let is_enough = self.0.len() >= MAX_BYTES || text == "metadata_cache";
            if is_enough { Err(fmt::Error) } else { self.0.write_str(text) }
        }
    }
    let mut start = Start(String::new());
    write!(start, "{factory:?}").ok();
    start.0
}

#[derive(Debug)]
enum Factory {
    OfOneVersion(Arc<dyn ParquetFileReaderFactory>),
    AroundProvider(Arc<dyn ParquetFileReaderFactory>),
}

impl ParquetFileReaderFactory for Factory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        footer_bytes: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        let (Self::OfOneVersion(inner) | Self::AroundProvider(inner)) = self;
        Ok(Box::new(Reader(inner.create_reader(partition, file, footer_bytes, metrics)?)))
    }
}

struct Reader(Box<dyn AsyncFileReader + Send>);

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.0.get_bytes(range)
    }

    fn get_byte_ranges(
        &mut self,
        ranges: Vec<Range<u64>>,
    ) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        self.0.get_byte_ranges(ranges)
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, ParquetResult<Arc<ParquetMetaData>>> {
        self.0.get_metadata(options).map(|footer| with_safe_null_counts(footer?)).boxed()
    }
}
