//! Keeps computed columns out of file scans, where they would run on the CPU unseen.
//!
//! DataFusion's projection pushdown cannot be undone, so each scan is hidden behind a fence while
//! that rule runs. The fence lets through what only chooses columns or their fields, and what the device would not
//! take anyway.

use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::Rule;
use super::costs::too_few_rows;
use super::rewrite::{replaced, restored};
use crate::lower::{lower, reading_fields_first};
use crate::options::GpuOptions;
use crate::stock::{Plan, field_path, is_file_scan, parquet_scan};

/// Runs DataFusion's `ProjectionPushdown`.
pub(super) fn around(stock: &Rule, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
    let options = GpuOptions::of(config);
    let fenced = replaced(plan, |node| {
        let needs_fence = is_file_scan(node) && too_few_rows(node, options).is_none();
        needs_fence.then(|| Arc::new(Fence { scan: node.clone(), options: options.clone() }) as _)
    })?;
    restored(stock.optimize(fenced, config)?, |fence: &Fence| fence.scan.clone())
}

#[derive(Debug)]
struct Fence {
    scan: Plan,
    options: GpuOptions,
}

impl Fence {
    fn fenced(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let scan = self.scan.try_swapping_with_projection(projection)?;
        Ok(scan.map(|scan| Arc::new(Self { scan, options: self.options.clone() }) as _))
    }
}

impl DisplayAs for Fence {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.scan.fmt_as(format, f)
    }
}

impl ExecutionPlan for Fence {
    fn try_swapping_with_projection(&self, projection: &ProjectionExec) -> Result<Option<Plan>> {
        let (schema, is_parquet) = (self.scan.schema(), parquet_scan(&self.scan).is_some());
        let is_read = |expr| {
            field_path(expr, &schema).is_some_and(|(_, fields)| is_parquet || fields.is_empty())
        };
        if !projection.expr().iter().all(|column| is_read(&column.expr))
            && lower(&(Arc::new(projection.clone()) as _)).is_ok()
            && self.options.expects_device()?
        {
            let Some((fields, rest)) = reading_fields_first(projection).filter(|_| is_parquet)
            else {
                return Ok(None);
            };
            let Some(scan) = self.fenced(&fields)? else { return Ok(None) };
            return Ok(Some(Arc::new(ProjectionExec::try_new(rest.iter().cloned(), scan)?)));
        }
        self.fenced(projection)
    }

    fn name(&self) -> &str {
        "Fence"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.scan.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.scan.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a fence outlived the rule that it was for")
    }
}
