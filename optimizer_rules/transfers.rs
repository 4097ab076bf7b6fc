//! Joins islands to the CPU. An island delivers the schema and order of the subtree that it
//! replaced, and its partitioning too if a CPU operator reads it.

use std::sync::Arc;

use datafusion::common::assert_or_internal_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::convert::{facts_of, is_single};
use super::tag::{Consumer, Tagged};
use crate::exec::{DeviceToHostExec, GpuExec, Settings, Upload};
use crate::lower::types_of;

pub(super) fn upload(input: Arc<dyn ExecutionPlan>, settings: Settings) -> GpuExec {
    let facts = facts_of(&input, is_single(&input));
    GpuExec::new(Arc::new(Upload { device: settings.device.id() }), vec![input], facts)
}

/// `ordered` says that the island has been given the order of the node that it replaced.
pub(super) fn download(
    island: GpuExec,
    replaced: &Tagged,
    ordered: bool,
    settings: Settings,
) -> Result<Arc<dyn ExecutionPlan>> {
    let stock = &replaced.node;
    let facts = facts_of(stock, ordered);
    assert_or_internal_err!(
        types_of(&island.schema()) == types_of(&stock.schema()),
        "an island changed the columns of {}",
        stock.name()
    );

    let mut delivered: Arc<dyn ExecutionPlan> =
        Arc::new(DeviceToHostExec::new(Arc::new(island), settings, facts));
    if replaced.consumer == Consumer::Cpu && !is_single(stock) {
        // Splitting one stream keeps its order in every partition.
        delivered = Arc::new(RepartitionExec::try_new(delivered, partitioning_like(stock)?)?);
        let count = |plan: &Arc<dyn ExecutionPlan>| plan.output_partitioning().partition_count();
        assert_or_internal_err!(
            count(&delivered) == count(stock),
            "an island lost the partitions of {}",
            stock.name()
        );
    }
    if let Some(ordering) = stock.output_ordering().filter(|_| ordered) {
        let holds = delivered.equivalence_properties().ordering_satisfy(ordering.clone())?;
        assert_or_internal_err!(holds, "an island lost the order of {}", stock.name());
    }
    Ok(delivered)
}

fn partitioning_like(stock: &Arc<dyn ExecutionPlan>) -> Result<Partitioning> {
    let partitioning = stock.output_partitioning();
    let Partitioning::Hash(keys, count) = partitioning else {
        return Ok(Partitioning::RoundRobinBatch(partitioning.partition_count()));
    };
    // Nothing can rely on a key that was projected away.
    for key in keys {
        if key.exists(|part| Ok(part.is::<UnKnownColumn>()))? {
            return Ok(Partitioning::RoundRobinBatch(*count));
        }
    }
    Ok(partitioning.clone())
}
