//! Finds the work that the device could do, but that is quicker on the CPU.

use std::sync::Arc;

use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

use crate::exec::CachedTableExec;
use crate::lower::{is_neutral, lower};
use crate::reason::Code;
use crate::{GpuOptions, Reason};

/// Staging a value reads and writes it on the CPU, which is about two simple operations on it.
const OPERATIONS_PER_TRANSFER: usize = 2;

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
    if node.is::<RecursiveQueryExec>() {
        Some(Reason::new(
            Code::Recursive,
            "it is part of a recursive query, whose many steps are small",
        ))
    } else if is_limited_distinct || (node.fetch().is_some() && streams_on_cpu_only(node)) {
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
fn rows_read(node: &Arc<dyn ExecutionPlan>) -> Option<usize> {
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
        None => StatisticsContext::new()
            .compute(node.as_ref(), &StatisticsArgs::new())
            .ok()?
            .num_rows
            .get_value()
            .copied(),
    }
}

/// For the top of an island that only filters and projects, if that is less work than its transfers.
pub(super) fn too_little_work(
    top: &Arc<dyn ExecutionPlan>,
    options: &GpuOptions,
) -> Option<Reason> {
    /// The operations on each row, and the columns uploaded. `None` if it is worth it anyway.
    fn measure(node: &Arc<dyn ExecutionPlan>) -> Option<(usize, usize)> {
        let Some(Ok(lowered)) = (!is_neutral(node)).then(|| lower(node)) else {
            return (!node.is::<CachedTableExec>()).then(|| (0, node.schema().fields().len()));
        };
        lowered.inputs.iter().try_fold((lowered.operations?, 0), |(operations, columns), input| {
            let below = measure(input)?;
            Some((operations + below.0, columns + below.1))
        })
    }
    let (operations, uploaded) = options.weighs_costs().then(|| measure(top))??;
    let columns = uploaded + top.schema().fields().len();
    (operations <= columns * OPERATIONS_PER_TRANSFER).then(|| {
        Reason::new(
            Code::CheapIsland,
            "it is less work than copying its columns to the device and back",
        )
    })
}
