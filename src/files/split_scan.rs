//! Holds a scan of CSV, JSON or the like to [one version](super::versions) of the files that it splits.
//!
//! Such a scan takes its store from its task, and so cannot be given another when it is planned.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::store::with_stores;
use super::versions::Versions;
use crate::stock::{Plan, file_scan, parquet_scan};

/// Returns `node` with the check, or `None` if it has that or needs none. A whole file is one request.
pub(crate) fn checked_split_scan(node: &Plan) -> Option<Plan> {
    let mut files = file_scan(node)?.file_groups.iter().flat_map(|group| group.iter());
    let is_checked =
        parquet_scan(node).is_some() || (node.as_ref() as &dyn Any).is::<SplitScanExec>();
    (!is_checked && files.any(|file| file.range.is_some()))
        .then(|| Arc::new(SplitScanExec(node.clone())) as _)
}

/// It is the `DataSourceExec` within it to every downcast, and in `EXPLAIN`.
#[derive(Debug)]
struct SplitScanExec(Plan);

impl DisplayAs for SplitScanExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_as(format, f)
    }
}

impl ExecutionPlan for SplitScanExec {
    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let (scan, runtime) = (file_scan(&self.0).expect("it was checked"), task.runtime_env());
        let store = runtime.object_store(&scan.object_store_url)?;
        let store = Versions::of(scan, runtime).guarding(store);
        self.0.execute(partition, with_stores(&task, [(scan.object_store_url.clone(), store)]))
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.0.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.0.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.0.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        Ok(Arc::new(Self(self.0.clone().reset_state()?)))
    }

    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        arguments: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        self.0.statistics_from_inputs(inputs, arguments)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.0.metrics()
    }
}
