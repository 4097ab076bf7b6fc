//! Finds the work that the device could do, but that is quicker on the CPU.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use super::convert::sorted_keys;
use crate::exec::CachedTableExec;
use crate::reason::Code;
use crate::{GpuOptions, Reason};

/// Why the node and all below it do far less work on the CPU.
pub(super) fn quicker_on_cpu(node: &Arc<dyn ExecutionPlan>) -> Option<Reason> {
    /// These stream on sorted input, where the device would first read all of it.
    fn streams_on_cpu_only(node: &Arc<dyn ExecutionPlan>) -> bool {
        let blocks = node.is::<AggregateExec>()
            || node.is::<SortPreservingMergeExec>()
            || node.is::<SortMergeJoinExec>();
        node.pipeline_behavior() == EmissionType::Incremental
            && (blocks || node.children().into_iter().any(streams_on_cpu_only))
    }
    let is_limited_distinct = node.downcast_ref::<AggregateExec>().is_some_and(|aggregate| {
        aggregate.aggr_expr().is_empty()
            && aggregate.limit_options().is_some_and(|limit| limit.descending.is_none())
    });
    // A top-k on the device stops early too, but only if its rows come as one sorted stream.
    let has_sorted_parts = node.downcast_ref::<SortExec>().is_some_and(|sort| {
        let is_split = |below: &Arc<dyn ExecutionPlan>| {
            Ok(below.children().is_empty() && below.output_partitioning().partition_count() > 1)
        };
        sort.fetch().is_some()
            && sorted_keys(sort.input().equivalence_properties(), sort.expr()) > 0
            && node.exists(is_split).unwrap_or(false)
    });
    if node.is::<RecursiveQueryExec>() {
        Some(Reason::new(
            Code::Recursive,
            "it is part of a recursive query, whose many steps are small",
        ))
    } else if is_limited_distinct
        || has_sorted_parts
        || (node.fetch().is_some() && streams_on_cpu_only(node))
    {
        Some(Reason::new(
            Code::StopsEarly,
            "a LIMIT lets the CPU stop early, where the device would read all the input",
        ))
    } else {
        None
    }
}

pub(super) fn too_few_rows(node: &Arc<dyn ExecutionPlan>, options: &GpuOptions) -> Option<Reason> {
    let rows =
        options.weighs_costs().then(|| rows_read(node))?.filter(|&rows| rows < options.min_rows)?;
    Some(Reason::new(Code::SmallInput, format!("it reads {rows} rows, fewer than gpu.min_rows")))
}

pub(super) fn tries_all_pairs(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>()
}

/// What the sources below hold. Estimates further up are too rough to keep work off the device.
/// A cached table is on the device however small it is.
pub(super) fn rows_read(node: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    if node.is::<CachedTableExec>() {
        return None;
    }
    let combine = if tries_all_pairs(node) { usize::saturating_mul } else { usize::saturating_add };
    match node
        .children()
        .into_iter()
        .map(rows_read)
        .reduce(|left, right| Some(combine(left?, right?)))
    {
        Some(rows) => rows,
        None => rows_of(node),
    }
}

pub(super) fn rows_of(node: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    let statistics = StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new());
    statistics.ok()?.num_rows.get_value().copied()
}
