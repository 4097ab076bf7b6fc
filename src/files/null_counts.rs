//! Keeps a column chunk's missing count of nulls from being taken for zero.
//!
//! DataFusion does so in a file's statistics and when it prunes row groups. It then loses the rows of
//! `IS NULL` and of a top-k with nulls first, and answers `count(x)` wrongly.
//!
//! It also takes a column with equal bounds and no nulls for a constant, and does not read it. A float's
//! bounds leave out its NaNs, so the count of such a column is doubted too.

use std::sync::Arc;

use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::datasource::physical_plan::parquet::metadata::CachedParquetMetaData;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfig, FileScanConfigBuilder};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::ObjectMeta;
use datafusion::parquet::errors::Result;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};
use datafusion::parquet::file::statistics::{Statistics as ChunkStatistics, ValueStatistics};

fn lacks_count(chunk: &ColumnChunkMetaData) -> bool {
    chunk.statistics().is_some_and(|known| known.null_count_opt().is_none())
        && chunk.column_descr().max_def_level() > 0
}

fn lacks_counts(footer: &ParquetMetaData) -> bool {
    // This writer used to leave a count out exactly when it was zero.
    let omits_zeros =
        footer.file_metadata().created_by().is_some_and(|by| by.starts_with("parquet-rs "));
    !omits_zeros && footer.row_groups().iter().flat_map(|group| group.columns()).any(lacks_count)
}

fn looks_like_one_float(column: &ColumnStatistics) -> bool {
    let is_float = column.min_value.get_value().is_some_and(|min| min.data_type().is_floating());
    is_float && column.min_value == column.max_value
}

/// Returns `scan` with inexact counts of nulls, unless the footers that are cached show them to be right.
pub(super) fn doubting_null_counts(
    mut scan: FileScanConfig,
    runtime: &RuntimeEnv,
) -> FileScanConfig {
    let footers = runtime.cache_manager.get_file_metadata_cache();
    let is_trusted = |file: &ObjectMeta| {
        let cached = footers.get(&file.location).filter(|cached| cached.is_valid_for(file))?;
        let footer = cached.file_metadata.as_any().downcast_ref::<CachedParquetMetaData>()?;
        Some(!lacks_counts(footer.parquet_metadata()))
    };
    let files = || {
        let all = scan.file_groups.iter().flat_map(FileGroup::iter);
        all.filter_map(|file| Some((&file.object_meta, file.statistics.as_ref()?)))
    };
    let are_counted = files().all(|(file, _)| is_trusted(file) == Some(true));
    if are_counted
        && !files().flat_map(|(_, file)| &file.column_statistics).any(looks_like_one_float)
    {
        return scan;
    }
    let doubt = |statistics: &mut Statistics| {
        let columns = statistics.column_statistics.iter_mut();
        for column in columns.filter(|column| !are_counted || looks_like_one_float(column)) {
            column.null_count = column.null_count.to_inexact();
        }
    };
    for group in &mut scan.file_groups {
        let mut statistics = group.file_statistics(None).cloned();
        let mut files = std::mem::take(group).into_inner();
        let of_files =
            files.iter_mut().filter_map(|file| file.statistics.as_mut().map(Arc::make_mut));
        of_files.chain(&mut statistics).for_each(doubt);
        *group =
            statistics.map(Arc::new).into_iter().fold(files.into(), FileGroup::with_statistics);
    }
    let mut statistics = scan.statistics();
    doubt(&mut statistics);
    FileScanConfigBuilder::from(scan).with_statistics(statistics).build()
}

/// Returns a footer in which each chunk that lacks a count of nulls has one that prunes nothing wrongly.
pub(super) fn with_safe_null_counts(footer: Arc<ParquetMetaData>) -> Result<Arc<ParquetMetaData>> {
    if !lacks_counts(&footer) {
        return Ok(footer);
    }
    let mut footer = Arc::unwrap_or_clone(footer).into_builder();
    let mut groups = footer.take_row_groups();
    for group in &mut groups {
        let rows = group.num_rows();
        for chunk in group.columns_mut().iter_mut().filter(|chunk| lacks_count(chunk)) {
            // Pruning asks only whether no row is null, or all are. A chunk with a least value has a
            // row that is not, and so a count of one answers both with no.
            let bounds =
                chunk.statistics().filter(|known| known.min_bytes_opt().is_some() && rows > 1);
            let builder = chunk.clone().into_builder().clear_statistics();
            *chunk = bounds
                .map(with_one_null)
                .into_iter()
                .fold(builder, |builder, known| builder.set_statistics(known))
                .build()?;
        }
    }
    Ok(Arc::new(footer.set_row_groups(groups).build()))
}

fn with_one_null(statistics: &ChunkStatistics) -> ChunkStatistics {
    fn of<T: Clone>(known: &ValueStatistics<T>, is_deprecated: bool) -> ValueStatistics<T> {
        let (least, greatest) = (known.min_opt().cloned(), known.max_opt().cloned());
        ValueStatistics::new(least, greatest, known.distinct_count(), Some(1), is_deprecated)
            .with_min_is_exact(known.min_is_exact())
            .with_max_is_exact(known.max_is_exact())
            .with_backwards_compatible_min_max(known.is_min_max_backwards_compatible())
    }
    use ChunkStatistics::*;
    let is_deprecated = statistics.is_min_max_deprecated();
    match statistics {
        Boolean(known) => Boolean(of(known, is_deprecated)),
        Int32(known) => Int32(of(known, is_deprecated)),
        Int64(known) => Int64(of(known, is_deprecated)),
        Int96(known) => Int96(of(known, is_deprecated)),
        Float(known) => Float(of(known, is_deprecated)),
        Double(known) => Double(of(known, is_deprecated)),
        ByteArray(known) => ByteArray(of(known, is_deprecated)),
        FixedLenByteArray(known) => FixedLenByteArray(of(known, is_deprecated)),
    }
}
