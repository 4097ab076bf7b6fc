//! Reading a table that is on the device already.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Statistics;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_cuda_kernels::CachedColumn;

use super::output::generate;
use super::{
    Batches, Details, DeviceToHostExec, Execution, GpuExec, Operator, PipelineStream, Settings,
    show,
};

/// Under a limit, a scan starts with this many rows and doubles them with each batch.
const FIRST_ROWS: usize = 1 << 16;

/// The first node of an island that reads a cached table.
pub(crate) struct CachedScan {
    pub columns: Vec<Arc<CachedColumn>>,
    pub rows: usize,
    pub segment_rows: usize,
    pub details: Details,
}

impl Operator for CachedScan {
    fn name(&self) -> &'static str {
        "GpuCachedScanExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn span_of(&self, column: usize) -> Option<f64> {
        self.columns[column].span()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        generate(move |mut output| async move {
            execution.note_source_rows(self.rows);
            let mut most = if execution.may_stop_early() {
                FIRST_ROWS.min(execution.batch_rows())
            } else {
                usize::MAX
            };
            for mut segment in CachedColumn::scan(&self.columns, self.rows, self.segment_rows) {
                while segment.max_len() > 0 {
                    output.one(segment.take_first(most.min(segment.max_len()))).await;
                    most = most.saturating_mul(2);
                }
            }
            Ok(())
        })
    }
}

/// Gives the rows of a cached table from its original, on the CPU and in the copy's order.
pub(crate) type ReadOriginal = dyn Fn(Arc<TaskContext>) -> Batches + Send + Sync;

/// A cached table as DataFusion plans with it: a source that downloads. Under a device node, only
/// its [`Self::island`] is left.
///
/// It hides its columns' ranges from all rules but the one that chooses a join's sides. DataFusion
/// carries bounds, even inexact ones, through casts and arithmetic that do not keep them, into wrong
/// answers and planning errors.
#[derive(Clone)]
pub(crate) struct CachedTableExec {
    pub island: GpuExec,
    pub download: Arc<DeviceToHostExec>,
    properties: Arc<PlanProperties>,
    statistics: Arc<Statistics>,
    shows_ranges: bool,
    /// What answers if the device fails. In strict mode nothing does.
    original: Option<Arc<ReadOriginal>>,
    has_device_failed: bool,
}

impl CachedTableExec {
    pub fn new(
        scan: CachedScan,
        eq_properties: EquivalenceProperties,
        statistics: Statistics,
        settings: Settings,
        original: Option<Arc<ReadOriginal>>,
    ) -> Self {
        let island = GpuExec::new(Arc::new(scan), Vec::new(), eq_properties.clone());
        let download =
            Arc::new(DeviceToHostExec::new(Arc::new(island.clone()), settings, eq_properties));
        let (properties, statistics) = (download.properties().clone(), Arc::new(statistics));
        Self {
            island,
            download,
            properties,
            statistics,
            shows_ranges: false,
            original,
            has_device_failed: false,
        }
    }

    pub fn showing_ranges(&self) -> Self {
        Self { shows_ranges: true, ..self.clone() }
    }

    /// Its properties are a new allocation, which makes every node above compute its own again and so
    /// forget the constants that it inferred from the ranges.
    pub fn hiding_ranges(&self) -> Self {
        let properties = Arc::new(PlanProperties::clone(&self.properties));
        Self { shows_ranges: false, properties, ..self.clone() }
    }

    /// The same source, for a plan that runs again on the CPU.
    pub(super) fn reading_original(&self) -> Self {
        Self { has_device_failed: true, ..self.clone() }
    }
}

/// `plan` with each cached table changed by `change`.
pub(crate) fn map_cached_tables(
    plan: Arc<dyn ExecutionPlan>,
    change: impl Fn(&CachedTableExec) -> CachedTableExec,
) -> Result<Arc<dyn ExecutionPlan>> {
    let changed = plan.transform_up(|node| {
        Ok(match node.downcast_ref().map(&change) {
            Some(changed) => Transformed::yes(Arc::new(changed) as _),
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
        show(self.name(), self.island.operator.details(), format, f)
    }
}

impl ExecutionPlan for CachedTableExec {
    fn name(&self) -> &str {
        "CachedTableExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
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
        if self.shows_ranges {
            return Ok(self.statistics.clone());
        }
        let column_statistics = Statistics::unknown_column(&self.schema());
        Ok(Arc::new(Statistics { column_statistics, ..*self.statistics }))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.download.metrics()
    }
}
