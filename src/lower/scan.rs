//! Work on rows that DataFusion does inside a file scan, where a plan does not show it as a node.

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlan;

use super::Lowering;
use crate::Reason;
use crate::reason::Code;

fn file_scan(node: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(crate) fn is_file_scan(node: &Arc<dyn ExecutionPlan>) -> bool {
    file_scan(node).is_some()
}

/// Empty if the node only reads.
pub(crate) fn work_inside_scan(node: &Arc<dyn ExecutionPlan>) -> Vec<Reason> {
    let Some(source) = file_scan(node).map(FileScanConfig::file_source) else {
        return Vec::new();
    };
    let mut lowering = Lowering::default();
    let columns = source.projection().into_iter().flat_map(|projection| projection.iter());
    for column in columns.filter(|column| !column.expr.is::<Column>()) {
        lowering
            .reasons
            .push(Reason::new(Code::HiddenWork, "the scan computes a column").within(&column.expr));
        lowering.expr(&column.expr, source.table_schema().table_schema());
    }
    let parquet = source.downcast_ref::<ParquetSource>();
    if let Some(filter) = source.filter()
        && parquet.is_some_and(|parquet| parquet.table_parquet_options().global.pushdown_filters)
    {
        lowering
            .reasons
            .push(Reason::new(Code::ScanFilter, "the scan filters rows").within(filter));
    }
    lowering.finish(Some(())).err().unwrap_or_default()
}
