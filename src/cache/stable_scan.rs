//! Scans that give a table's rows in the same order every time, whichever columns they read.
//!
//! Only with such a scan can one column be loaded again beside others that stayed on the device.
//! DataFusion promises no such order: its partitions steal files from one another.

use std::sync::Arc;

use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::MemTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::future::BoxFuture;
use itertools::Itertools;

use crate::stock::file_scan;

/// Returns a scan whose partitions, one after another, have the table's rows in a fixed order. That
/// is the table's own order too, if the scan advertises one. Returns `None` if there is no such scan.
///
/// Remote files have none, as a [version](super::version) may miss that one was overwritten.
pub(super) fn stable_scan<'a>(
    table: &'a Arc<dyn TableProvider>,
    session: &'a dyn Session,
    columns: Option<&'a Vec<usize>>,
) -> BoxFuture<'a, Result<Option<Arc<dyn ExecutionPlan>>>> {
    Box::pin(async move {
        if !table.is::<MemTable>() && !table.is::<ListingTable>() {
            return Ok(None);
        }
        let plan = table.scan(session, columns, &[], None).await?;
        let is_sorted = plan.output_ordering().is_some();
        let Some(scan) = file_scan(&plan) else {
            let is_stable = table.is::<MemTable>()
                && (!is_sorted || plan.output_partitioning().partition_count() == 1);
            return Ok(is_stable.then_some(plan));
        };
        let files = scan.file_groups.iter().flat_map(FileGroup::iter).cloned();
        let files = files.sorted_by(|a, b| a.path().cmp(b.path())).collect_vec();
        let is_local = scan.object_store_url == ObjectStoreUrl::local_filesystem();
        if !is_local
            || scan.output_partitioning.is_some()
            || (is_sorted && files.len() > 1)
            || files.is_empty()
        {
            return Ok(None);
        }

        // Each partition takes a run of neighbouring files, or of byte ranges if files can be split.
        let config = session.config_options();
        let partitions = config.execution.target_partitions;
        let groups = files
            .chunks(files.len().div_ceil(partitions))
            .map(|files| FileGroup::new(files.to_vec()));
        let whole = FileScanConfigBuilder::from(scan.clone())
            .with_file_groups(groups.collect())
            .with_preserve_order(true)
            .build();
        let split =
            whole.repartitioned(partitions, config.optimizer.repartition_file_min_size, None)?;
        let source = split
            .filter(|_| config.optimizer.repartition_file_scans)
            .unwrap_or_else(|| Arc::new(whole));
        Ok(Some(Arc::new(DataSourceExec::new(source)) as _))
    })
}
