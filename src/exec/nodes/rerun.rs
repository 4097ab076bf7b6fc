//! Running part of a plan again: on the CPU after a device fault, or because its caller executes
//! the plan a second time.

use std::fmt;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::metrics::{Count, MetricsSet};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties,
};
use futures::{StreamExt, TryFutureExt, stream};
use parking_lot::Mutex;

use crate::error::is_device_failure;
use crate::plan::GpuExec;
use crate::stock::{Batches, Plan};

/// Where one run of an island records that the CPU took over.
pub(super) struct Rerun {
    pub count: Count,
    pub cause: Arc<Mutex<Option<String>>>,
    pub task: Arc<TaskContext>,
}

impl Rerun {
    /// The batches of `island`, or of `on_cpu` if the device fails before it has given one.
    pub fn if_failed(
        self,
        mut island: Batches,
        on_cpu: impl FnOnce(Arc<TaskContext>) -> Result<Batches> + Send + 'static,
    ) -> Batches {
        let chosen = async move {
            match island.next().await {
                Some(Err(why)) if is_device_failure(&why) => {
                    drop(island);
                    self.record(why.message().into());
                    on_cpu(self.task)
                }
                first => Ok(stream::iter(first).chain(island).boxed()),
            }
        };
        chosen.try_flatten_stream().boxed()
    }

    fn record(&self, cause: String) {
        log::warn!("running part of a query again on the CPU, because {cause}");
        self.count.add(1);
        if let Some(all) = self.task.session_config().get_extension::<super::CpuReruns>() {
            all.0.lock().push(cause.clone());
        }
        *self.cause.lock() = Some(cause);
    }
}

/// A copy of `plan` that gives all its rows again. A file scan hands out its files only once, and
/// a dynamic filter would go on rejecting the rows that the last run no longer needed.
pub(super) fn rewound(plan: Plan) -> Result<Plan> {
    plan.apply(|node| {
        for filter in node.dynamic_expressions_produced() {
            // These are known to fill their filters from nothing once they have been reset.
            let starts_afresh =
                node.is::<GpuExec>() || node.is::<HashJoinExec>() || node.is::<SortExec>();
            match filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
                Some(filter) if starts_afresh => filter.update(lit(true))?,
                _ => {
                    return exec_err!(
                        "this plan has run before, and its {} cannot start over: plan the query again",
                        node.name()
                    );
                }
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    reset_plan_states(plan)
}

/// The `RepartitionExec` that gives an island's rows the partitions of the node that it replaced.
///
/// DataFusion's own panics if a partition is executed twice, which the replaced node may have
/// allowed. This one starts over then, and is DataFusion's own to every downcast.
#[derive(Debug)]
pub(crate) struct RestorePartitionsExec {
    repartition: Plan,
    run: Mutex<Run>,
}

#[derive(Debug)]
struct Run {
    repartition: Plan,
    started_partitions: Vec<usize>,
}

impl RestorePartitionsExec {
    pub fn try_new(input: Plan, partitioning: Partitioning) -> Result<Self> {
        let repartition: Plan = Arc::new(RepartitionExec::try_new(input, partitioning)?);
        let run = Run { repartition: repartition.clone(), started_partitions: Vec::new() };
        Ok(Self { repartition, run: Mutex::new(run) })
    }
}

impl DisplayAs for RestorePartitionsExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.repartition.fmt_as(format, f)
    }
}

impl ExecutionPlan for RestorePartitionsExec {
    fn name(&self) -> &str {
        self.repartition.name()
    }

    fn downcast_delegate(&self) -> Option<&dyn ExecutionPlan> {
        Some(self.repartition.as_ref())
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.repartition.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        self.repartition.children()
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        self.repartition.maintains_input_order()
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        self.repartition.benefits_from_input_partitioning()
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        self.repartition.apply_expressions(visit)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self::try_new(inputs.remove(0), self.properties().partitioning.clone())?))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let mut run = self.run.lock();
        if run.started_partitions.contains(&partition) {
            let repartition = self.repartition.clone().reset_state()?;
            *run = Run { repartition, started_partitions: Vec::new() };
        }
        run.started_partitions.push(partition);
        run.repartition.execute(partition, task)
    }

    fn metrics(&self) -> Option<MetricsSet> {
        self.run.lock().repartition.metrics()
    }
}
