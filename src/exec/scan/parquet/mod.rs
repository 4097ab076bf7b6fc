//! `GpuParquetScanExec`, which reads Parquet files and decodes their pages on the device.
//!
//! It stands for a `DataSourceExec`, and repeats that node's steps from their public parts:
//!
//! | File | Step |
//! |---|---|
//! | `file` | Reads a footer, and adapts the scan's columns and predicate to the file's schema |
//! | `pruning` | Drops row groups and pages by range, statistics, Bloom filters and the page index |
//! | `order` | Puts first the files and row groups that a top-k, a minimum or a maximum wants |
//! | `column`, `nested` | Decides whether the device or the `parquet` crate decodes a column of a file |
//! | `row_group` | Fetches the wanted pages |
//! | `reading` | Does all that for several files at once, and cuts the rows into batches |
//! | `reader` | Gives those batches to the island, or loads them as resident columns |
//! | `row_log` | Numbers the rows, and reads more columns of a few of them |
//!
//! The decoder itself is in the `parquet` module of `kernels/`.

mod column;
mod file;
mod nested;
mod order;
mod pruning;
mod reader;
mod reading;
mod row_group;
mod row_log;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion_cuda_kernels::{Expr, ParquetColumn, leaf_count, narrowed};
use itertools::Itertools;

use crate::exec::operators::merge::merged;
use crate::exec::operators::runtime_filter::RuntimeFilter;
use crate::exec::output::failed;
use crate::exec::scan::resident::Keeper;
use crate::exec::{Execution, PipelineStream};
use crate::plan::{Files, ParquetScan, Residency};
use crate::stock::{scan_of_columns, scan_of_partition};
pub(super) use reader::ParquetReader;
pub(in crate::exec) use row_log::RowLog;

/// A cluster's executor, or a planner of the user's own, has not added our checks to the plan.
pub(super) fn checked(files: &Files, execution: &Execution) -> Files {
    let checked = crate::files::checked_parquet_scan(&files.0, &execution.task.runtime_env());
    checked.map_or_else(|| files.clone(), Files)
}

pub(in crate::exec) fn execute(scan: Arc<ParquetScan>, execution: Execution) -> PipelineStream {
    let log = execution.node.row_log.map(|slot| execution.row_logs.lock()[&slot].clone());
    // The log must find the same versions of the files as the scan.
    let files = match log.as_ref().map(|log| scan_of_columns(&log.files.0, &log.early)) {
        Some(Ok(early)) => Files(early),
        Some(Err(error)) => return failed(error),
        None => checked(&scan.files, &execution),
    };
    let Some(order) = &scan.merge else { return read(&scan, execution, files, log) };
    merged(&execution, order, files.config().file_groups.len(), |execution, index| {
        read(&scan, execution, Files(scan_of_partition(&files.0, index)), None)
    })
}

fn read(
    scan: &ParquetScan,
    execution: Execution,
    files: Files,
    log: Option<Arc<RowLog>>,
) -> PipelineStream {
    let usage = &execution.node.required.columns;
    let mut columns = scan.columns_for(usage);
    after_runtime_filters(&mut columns, &execution.filter_slots.read(&execution.node, |_| true));
    let restored = narrow(&mut columns, &usage.unread_leaves);
    let reading = || -> Result<PipelineStream> {
        let reader = ParquetReader::new(scan, files.clone(), (columns, restored), log, &execution)?;
        let keeper =
            |own: &Residency| Keeper::new(own.files.clone(), &files.0, reader.clone(), &execution);
        let keeper = scan.residency.as_ref().map(keeper).transpose()?.flatten();
        Ok(keeper.and_then(Keeper::serve).unwrap_or_else(|| reader.read_all()))
    };
    reading().unwrap_or_else(failed)
}

/// Decodes late what is read only after `filters` have dropped most rows. They come before the query's own.
fn after_runtime_filters(columns: &mut [ParquetColumn], filters: &[RuntimeFilter]) {
    /// This is half of what a filter must pass, as a join's key is decoded again for its probe.
    const MAX_SHARE: f64 = 0.125;
    let (mut share, mut early) = (1.0, Vec::new());
    for filter in filters {
        early.extend((share > MAX_SHARE).then_some(filter.column));
        share *= filter.keys.selectivity;
    }
    for (index, column) in columns.iter_mut().enumerate() {
        column.is_read_late =
            !early.contains(&index) && (column.is_read_late || share <= MAX_SHARE);
    }
}

/// Drops from the types of `columns` the fields that have only `unread` leaves. Returns the projection that
/// gives the columns their types back, if any has changed.
fn narrow(columns: &mut [ParquetColumn], unread: &[(usize, usize)]) -> Option<Vec<Expr>> {
    unread.first()?;
    let restored = columns.iter_mut().enumerate().map(|(index, column)| {
        let is_read =
            (0..leaf_count(&column.data_type)).map(|leaf| !unread.contains(&(index, leaf)));
        let (narrow, has_leaf) = narrowed(&column.data_type, &is_read.collect_vec());
        let input = Expr::input(index, &narrow).expect("its wider type was checked");
        input.widened(&std::mem::replace(&mut column.data_type, narrow), &has_leaf)
    });
    Some(restored.collect())
}
