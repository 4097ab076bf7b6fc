//! Joins islands to the CPU. An island delivers the schema and order of the subtree that it
//! replaced, and its partitioning too if a CPU operator reads it.

use std::sync::Arc;

use datafusion::common::assert_or_internal_err;
use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::UnKnownColumn;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::placeholder_row::PlaceholderRowExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use super::convert::{order_to_merge, stream_properties};
use super::tag::{Consumer, Tagged, can_hash_again};
use crate::estimate::Estimator;
use crate::exec::{CachedTableExec, DeviceToHostExec, RestorePartitionsExec};
use crate::options::GpuOptions;
use crate::plan::{Files, GpuExec, ParquetScan, Residency, Upload};
use crate::stock::{Plan, is_file_scan, is_single, memory_table, types_of};
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion_cuda_kernels::DeviceId;

/// Returns the node that gives the rows of `input` on the device. If they are wanted `ordered`, it
/// merges any sorted partitions.
pub(crate) fn upload(
    input: Plan,
    ordered: bool,
    device: DeviceId,
    options: &GpuOptions,
    estimator: &Estimator,
) -> GpuExec {
    if let Some(cached) = input.downcast_ref::<CachedTableExec>() {
        return cached.island.clone();
    }
    // A provider's own device plan joins the island above it.
    let download = input.downcast_ref::<DeviceToHostExec>();
    if let Some(island) = download.and_then(|download| download.island_on(device)) {
        return island;
    }
    let merge = order_to_merge(&input).filter(|_| ordered && !is_single(&input));
    let mut eq_properties = stream_properties(&input, is_single(&input));
    eq_properties.add_orderings(merge.as_ref().map(|order| order.ordering.clone()));
    let estimate = estimator.of(&input);
    match Files::of(&input, options.decode_parquet) {
        Ok(files) => {
            let residency = Residency::of(&input, device, true, options);
            GpuExec::new(
                ParquetScan::new(files, merge, residency),
                Vec::new(),
                eq_properties,
                estimate,
            )
        }
        Err(cpu_decodes) => {
            let residency = Residency::of(&input, device, false, options);
            let upload = Upload { device, cpu_decodes, merge, residency };
            GpuExec::new(upload, vec![input], eq_properties, estimate)
        }
    }
}

/// Puts `download` in the place of a stock node. `ordered` says that its island has that node's order.
pub(super) fn delivered(
    download: DeviceToHostExec,
    replaced: &Tagged,
    ordered: bool,
    may_fall_back: bool,
) -> Result<Plan> {
    let (stock, island) = (&replaced.node, download.children()[0]);
    assert_or_internal_err!(
        types_of(&island.schema()) == types_of(&stock.schema()),
        "an island changed the columns of {}",
        stock.name()
    );
    let fallback = (may_fall_back && can_replay(island)).then(|| as_one_stream(stock, ordered));
    let mut delivered: Plan = Arc::new(download.with_fallback(fallback));
    if replaced.consumer == Consumer::Cpu && !is_single(stock) {
        // Splitting one stream keeps its order in every partition.
        delivered = Arc::new(RestorePartitionsExec::try_new(delivered, partitioning_like(stock)?)?);
        let count = |plan: &Plan| plan.output_partitioning().partition_count();
        assert_or_internal_err!(
            count(&delivered) == count(stock),
            "an island lost the partitions of {}",
            stock.name()
        );
    }
    Ok(delivered)
}

/// If a plan is optimised again, DataFusion takes out the repartitions above islands, and an `InterleaveExec` then
/// refuses its inputs. So one that has islands below it becomes a repartition of their union.
pub(super) fn without_interleave(node: Plan, config: &ConfigOptions) -> Result<Plan> {
    let is_hashed = matches!(node.output_partitioning(), Partitioning::Hash(..));
    let interleave = node.downcast_ref::<InterleaveExec>();
    let Some(interleave) = interleave.filter(|_| is_hashed && can_hash_again(config)) else {
        return Ok(node);
    };
    let union = UnionExec::try_new(interleave.inputs().clone())?;
    Ok(Arc::new(RestorePartitionsExec::try_new(union, partitioning_like(&node)?)?))
}

/// Whether the sources below give the same rows a second time.
fn can_replay(node: &Plan) -> bool {
    let is_table = is_file_scan(node) || memory_table(node).is_some();
    let is_ours = node.is::<GpuExec>() || node.is::<CachedTableExec>();
    let is_generated =
        node.is::<LazyMemoryExec>() || node.is::<PlaceholderRowExec>() || node.is::<EmptyExec>();
    match node.children() {
        inputs if inputs.is_empty() => is_table || is_ours || is_generated,
        // A top-k on the CPU leaves its scan filtering out the rows that it had.
        inputs => {
            (is_ours || node.dynamic_expressions_produced().is_empty())
                && inputs.into_iter().all(can_replay)
        }
    }
}

fn as_one_stream(stock: &Plan, ordered: bool) -> Plan {
    match stock.output_ordering().filter(|_| ordered) {
        _ if is_single(stock) => stock.clone(),
        Some(ordering) => Arc::new(SortPreservingMergeExec::new(ordering.clone(), stock.clone())),
        None => Arc::new(CoalescePartitionsExec::new(stock.clone())),
    }
}

fn partitioning_like(stock: &Plan) -> Result<Partitioning> {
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
