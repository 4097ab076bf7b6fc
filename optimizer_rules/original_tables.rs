//! Puts the original of a cached table back in a plan that its copy cannot serve.
//!
//! This comes before all of DataFusion's rules, so that the plan is the one that the query would
//! have had if the table had never been cached. A view is inlined again.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::AnalyzerRule;

use crate::cache::{CachedTable, is_file_function};
use crate::options::GpuOptions;

#[derive(Debug)]
pub(super) struct GpuOriginalTables;

impl AnalyzerRule for GpuOriginalTables {
    fn name(&self) -> &str {
        "gpu_original_tables"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if CachedTable::all().is_empty() {
            return Ok(plan);
        }
        let needs_originals = !GpuOptions::of(config).rewrites() || asks_about_files(&plan)?;
        let replace = |node: LogicalPlan| {
            let LogicalPlan::TableScan(scan) = &node else { return Ok(Transformed::no(node)) };
            let Some(original) = CachedTable::original_if(&scan.source, |table| {
                needs_originals || table.is_uncached()
            }) else {
                return Ok(Transformed::no(node));
            };
            let scan = LogicalPlanBuilder::scan_with_filters_fetch(
                scan.table_name.clone(),
                provider_as_source(original),
                scan.projection.clone(),
                scan.filters.clone(),
                scan.fetch,
            );
            scan?.build().map(Transformed::yes)
        };
        plan.transform_down_with_subqueries(replace).data()
    }
}

fn asks_about_files(plan: &LogicalPlan) -> Result<bool> {
    let found = plan.apply_with_subqueries(|node| {
        node.apply_expressions(|expr| {
            Ok(match expr.exists(|part| Ok(is_file_function(part)))? {
                true => TreeNodeRecursion::Stop,
                false => TreeNodeRecursion::Continue,
            })
        })
    });
    Ok(found? == TreeNodeRecursion::Stop)
}
