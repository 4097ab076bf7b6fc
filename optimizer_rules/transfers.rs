//! Joins islands to the CPU. An island delivers the schema and order of the subtree that it
//! replaced, and its partitioning too if a CPU operator reads it.

use std::sync::Arc;

use datafusion::common::assert_or_internal_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::convert::{is_single, order_to_merge, stream_properties};
use super::tag::{Consumer, Tagged};
use crate::exec::{
    CachedTableExec, DeviceToHostExec, GpuExec, ParquetScan, RestorePartitionsExec, Settings,
    Upload,
};
use crate::lower::{is_file_scan, types_of};

/// Returns the node that gives the rows of `input` on the device. If they are wanted `ordered`, it
/// merges any sorted partitions.
pub(crate) fn upload(input: Arc<dyn ExecutionPlan>, ordered: bool, settings: Settings) -> GpuExec {
    if let Some(cached) = input.downcast_ref::<CachedTableExec>() {
        return cached.island.clone();
    }
    // A provider's own device plan joins the island above it.
    let download = input.downcast_ref::<DeviceToHostExec>();
    if let Some(island) = download.and_then(|download| download.island_on(settings)) {
        return island;
    }
    let merge = order_to_merge(&input).filter(|_| ordered && !is_single(&input));
    let mut eq_properties = stream_properties(&input, is_single(&input));
    eq_properties.add_orderings(merge.as_ref().map(|order| order.ordering.clone()));
    match ParquetScan::new(&input, settings, merge.clone()) {
        Ok(scan) => GpuExec::new(Arc::new(scan), Vec::new(), eq_properties),
        Err(why) => {
            let upload = Upload::new(&input, settings, why, merge);
            GpuExec::new(Arc::new(upload), vec![input], eq_properties)
        }
    }
}

/// `ordered` says that the island has been given the order of the node that it replaced.
pub(super) fn download(
    island: GpuExec,
    replaced: &Tagged,
    ordered: bool,
    settings: Settings,
    may_fall_back: bool,
) -> Result<Arc<dyn ExecutionPlan>> {
    let stock = &replaced.node;
    let eq_properties = stream_properties(stock, ordered);
    assert_or_internal_err!(
        types_of(&island.schema()) == types_of(&stock.schema()),
        "an island changed the columns of {}",
        stock.name()
    );

    let island: Arc<dyn ExecutionPlan> = Arc::new(island);
    let fallback = (may_fall_back && can_replay(&island)).then(|| as_one_stream(stock, ordered));
    let mut delivered: Arc<dyn ExecutionPlan> =
        Arc::new(DeviceToHostExec::new(island, settings, eq_properties).with_fallback(fallback));
    if replaced.consumer == Consumer::Cpu && !is_single(stock) {
        // Splitting one stream keeps its order in every partition.
        delivered = Arc::new(RestorePartitionsExec::try_new(delivered, partitioning_like(stock)?)?);
        let count = |plan: &Arc<dyn ExecutionPlan>| plan.output_partitioning().partition_count();
        assert_or_internal_err!(
            count(&delivered) == count(stock),
            "an island lost the partitions of {}",
            stock.name()
        );
    }
    Ok(delivered)
}

/// Whether the sources below give the same rows a second time.
fn can_replay(node: &Arc<dyn ExecutionPlan>) -> bool {
    if let Some(scan) = node.downcast_ref::<DataSourceExec>() {
        return is_file_scan(node) || scan.data_source().is::<MemorySourceConfig>();
    }
    let is_ours = node.is::<GpuExec>() || node.is::<CachedTableExec>();
    let is_generated =
        node.is::<LazyMemoryExec>() || node.is::<PlaceholderRowExec>() || node.is::<EmptyExec>();
    match node.children() {
        inputs if inputs.is_empty() => is_ours || is_generated,
        // A top-k on the CPU leaves its scan filtering out the rows that it had.
        inputs => {
            (is_ours || node.dynamic_expressions_produced().is_empty())
                && inputs.into_iter().all(can_replay)
        }
    }
}

fn as_one_stream(stock: &Arc<dyn ExecutionPlan>, ordered: bool) -> Arc<dyn ExecutionPlan> {
    match stock.output_ordering().filter(|_| ordered) {
        _ if is_single(stock) => stock.clone(),
        Some(ordering) => Arc::new(SortPreservingMergeExec::new(ordering.clone(), stock.clone())),
        None => Arc::new(CoalescePartitionsExec::new(stock.clone())),
    }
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
