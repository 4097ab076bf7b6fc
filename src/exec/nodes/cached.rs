use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};

use super::DeviceToHostExec;
use crate::plan::{CachedScan, Estimate, GpuExec, show};
use crate::settings::Settings;
use crate::stock::{Batches, Plan, has_no_expressions};

/// Gives the rows of a cached table from its original, on the CPU and in the copy's order.
pub(crate) type ReadOriginal = dyn Fn(Arc<TaskContext>) -> Batches + Send + Sync;

/// A cached table as DataFusion plans with it: a source that downloads. Under a device node, only
/// its [`Self::island`] is left.
///
/// Its statistics have no ranges. DataFusion carries bounds, even inexact ones, through casts and arithmetic
/// that do not keep them, into wrong answers and planning errors.
#[derive(Clone)]
pub(crate) struct CachedTableExec {
    pub island: GpuExec,
    pub download: Arc<DeviceToHostExec>,
    /// What answers if the device fails. In strict mode nothing does.
    original: Option<Arc<ReadOriginal>>,
    has_device_failed: bool,
}

impl CachedTableExec {
    pub fn new(
        scan: CachedScan,
        eq_properties: EquivalenceProperties,
        estimate: Estimate,
        settings: Settings,
        original: Option<Arc<ReadOriginal>>,
    ) -> Self {
        let island = GpuExec::new(scan, Vec::new(), eq_properties.clone(), Arc::new(estimate));
        let download =
            DeviceToHostExec::new(island.clone(), Arc::default(), settings, eq_properties);
        Self { island, download: Arc::new(download), original, has_device_failed: false }
    }
}

/// Returns `plan` for a run on the CPU, in which each cached table reads its original.
pub(super) fn reading_originals(plan: Plan) -> Result<Plan> {
    let changed =
        plan.transform_up(|node| {
            Ok(match node.downcast_ref::<CachedTableExec>().cloned() {
                Some(table) => {
                    Transformed::yes(
                        Arc::new(CachedTableExec { has_device_failed: true, ..table }) as _
                    )
                }
                None => Transformed::no(node),
            })
        });
    Ok(changed?.data)
}

impl fmt::Debug for CachedTableExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.island).finish()
    }
}

impl DisplayAs for CachedTableExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        show(
            self.name(),
            self.island
                .operator::<CachedScan>()
                .map(|scan| scan.details.clone())
                .unwrap_or_default(),
            format,
            f,
        )
    }
}

impl ExecutionPlan for CachedTableExec {
    fn name(&self) -> &str {
        "CachedTableExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.download.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    has_no_expressions!();

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match self.original.clone() {
            Some(original) if self.has_device_failed => {
                Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), original(task))))
            }
            original => {
                self.download.execute_or(task, original.map(|read| move |task| Ok(read(task))))
            }
        }
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let mut statistics = Statistics::new_unknown(&self.schema());
        statistics.num_rows = Precision::Exact(self.island.estimate.rows as usize);
        statistics.calculate_total_byte_size(&self.schema());
        Ok(Arc::new(statistics))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.download.metrics()
    }
}
