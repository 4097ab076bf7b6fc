//! Says whether the columns of a scan may stay [resident](crate::resident), and under which keys.

use std::sync::Arc;

use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    ArrowSource, CsvSource, FileScanConfig, JsonSource, ParquetSource,
};
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectStore, ObjectStoreExt};
use datafusion_cuda_kernels::DeviceId;
use futures::{StreamExt, stream};

use super::fillers::has_own_adapters;
use super::has_own_reader;
use crate::resident::{ColumnKey, Reading, Stamp, StoreId, Version};
use crate::stock::{Plan, computed_columns, file_scan, row_filter, types_of};

/// As many requests as DataFusion makes at once for footers by default.
const CONCURRENT_REQUESTS: usize = 32;

/// Returns how a scan reads its files and its columns, unless something that we cannot compare has a part in
/// that. `is_decoded` says that the device decodes them.
pub(crate) fn keys_of(
    scan: &Plan,
    device: DeviceId,
    is_decoded: bool,
) -> Option<(Arc<Reading>, Vec<ColumnKey>)> {
    let config = file_scan(scan)?;
    let source = config.file_source().as_ref();
    // Only the device's scan says which rows a predicate has left it.
    let drops_rows = config.limit.is_some()
        || row_filter(source).is_some()
        || (!is_decoded && source.filter().is_some());
    let computes = computed_columns(source).next().is_some()
        || !source.table_schema().virtual_columns().is_empty();
    (!drops_rows && !computes && !has_own_adapters(config)).then_some(())?;
    let format = format!(
        "{} {is_decoded} {:?} {}",
        source.file_type(),
        config.file_compression_type,
        options_of(config)?
    );
    let columns: Vec<_> = source.projection()?.expr_iter().zip(types_of(&scan.schema())).collect();
    let reading = Reading { device, schema: source.table_schema().table_schema().clone(), format };
    (!columns.is_empty()).then(|| (Arc::new(reading), columns))
}

/// Returns the options that change what a file gives, if its source is one of DataFusion's own.
fn options_of(config: &FileScanConfig) -> Option<String> {
    let source = config.file_source().as_ref();
    if let Some(parquet) = source.downcast_ref::<ParquetSource>() {
        let (options, crypto) =
            (&parquet.table_parquet_options().global, &parquet.table_parquet_options().crypto);
        let is_plain = crypto.file_decryption.is_none()
            && crypto.factory_id.is_none()
            && !has_own_reader(parquet);
        is_plain.then(|| format!("{:?}", (&options.coerce_int96, &options.coerce_int96_tz)))
    } else if let Some(csv) = source.downcast_ref::<CsvSource>() {
        let marks = (csv.delimiter(), csv.quote(), csv.terminator(), csv.escape(), csv.comment());
        Some(format!(
            "{:?}",
            (marks, csv.has_header(), csv.truncate_rows(), csv.newlines_in_values())
        ))
    } else {
        // JSON's one option is private. It says whether a file is an array or lines, and no file parses as both.
        (source.is::<JsonSource>() || source.is::<ArrowSource>()).then(String::new)
    }
}

/// Returns whether a file is read as any other is. An extension may choose its rows, or hold its keys.
pub(crate) fn is_plain(file: &PartitionedFile) -> bool {
    file.extensions.is_empty() && file.arrow_schema.is_none()
}

/// Returns the version that each file has now, where that is certain.
pub(crate) async fn versions_of(
    store: &Arc<dyn ObjectStore>,
    paths: Vec<Path>,
) -> Vec<Option<Version>> {
    if paths.is_empty() {
        return Vec::new();
    } else if StoreId::of(store) == StoreId::Local {
        let count = paths.len();
        let stamped = move || {
            paths
                .iter()
                .map(|path| Stamp::of(path).filter(Stamp::is_certain).map(Version::Local))
                .collect()
        };
        return tokio::task::spawn_blocking(stamped).await.unwrap_or_else(|_| vec![None; count]);
    }
    let store = store.clone();
    let head = move |path: Path| {
        let store = store.clone();
        async move { Version::tagged(store.head(&path).await.ok()?, store.as_ref()) }
    };
    stream::iter(paths).map(head).buffered(CONCURRENT_REQUESTS).collect().await
}
