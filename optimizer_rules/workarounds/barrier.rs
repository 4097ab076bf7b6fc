//! A node that stands in a plan only while one of DataFusion's rules runs, to keep filters and sorts
//! from being pushed below it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, FilterDescription, FilterPushdownPhase,
};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::optimizer_rules::rewrite::{replaced, restored};
use crate::stock::{Plan, passes_rows_on};

/// Runs `rule` with a barrier above each node for which `passing` gives the columns whose filters
/// may pass. No sort is pushed through a barrier.
pub(super) fn behind_barriers(
    plan: Plan,
    passing: impl Fn(&Plan) -> Option<HashSet<usize>>,
    rule: impl FnOnce(Plan) -> Result<Plan>,
) -> Result<Plan> {
    let guarded = replaced(plan, |node| {
        Some(Arc::new(Barrier { columns: passing(node)?, input: node.clone() }))
    })?;
    restored(rule(guarded)?, |barrier: &Barrier| barrier.input.clone())
}

#[derive(Debug, Clone)]
struct Barrier {
    input: Plan,
    /// Filters on these pass.
    columns: HashSet<usize>,
}

impl DisplayAs for Barrier {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for Barrier {
    fn gather_filters_for_pushdown(
        &self,
        _: FilterPushdownPhase,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let passing = ChildFilterDescription::from_child_with_allowed_indices(
            &filters,
            self.columns.clone(),
            &self.input,
        )?;
        Ok(FilterDescription::new().with_child(passing))
    }

    passes_rows_on!("Barrier");

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a barrier outlived the rule that it was for")
    }
}
