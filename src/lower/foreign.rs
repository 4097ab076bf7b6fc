//! Nodes that are neither DataFusion's nor ours, such as those of a Delta table's scan.

use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::async_func::AsyncFuncExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, PiecewiseMergeJoinExec, SortMergeJoinExec,
    SymmetricHashJoinExec,
};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::partial_sort::PartialSortExec;
use datafusion::physical_plan::sorts::partitioned_topk::PartitionedTopKExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use futures::StreamExt;

use super::does_no_work;
use crate::stock::{EpilogueExec, Plan, is_exchange, is_union};

fn is_stock_operator(node: &Plan) -> bool {
    node.is::<ProjectionExec>()
        || node.is::<FilterExec>()
        || node.is::<AggregateExec>()
        || node.is::<SortExec>()
        || node.is::<PartialSortExec>()
        || node.is::<PartitionedTopKExec>()
        || node.is::<HashJoinExec>()
        || node.is::<SortMergeJoinExec>()
        || node.is::<NestedLoopJoinExec>()
        || node.is::<CrossJoinExec>()
        || node.is::<PiecewiseMergeJoinExec>()
        || node.is::<SymmetricHashJoinExec>()
        || node.is::<WindowAggExec>()
        || node.is::<BoundedWindowAggExec>()
        || node.is::<UnnestExec>()
        || node.is::<RecursiveQueryExec>()
        || node.is::<AsyncFuncExec>()
}

/// Whether the node and all below it belong to a table's provider, and so are one source to us, which
/// no rule of ours looks into. That is a foreign node which has only more of its kind, exchanges and
/// sources below it, or which refuses a node of ours as its input.
pub(crate) fn is_provider_source(node: &Plan) -> bool {
    let is_known =
        is_stock_operator(node) || is_exchange(node) || is_union(node) || does_no_work(node);
    !is_known && !node.children().is_empty() && (only_reads(node) || !accepts_our_nodes(node))
}

fn only_reads(node: &Plan) -> bool {
    !is_stock_operator(node) && !does_no_work(node) && node.children().into_iter().all(only_reads)
}

fn accepts_our_nodes(node: &Plan) -> bool {
    let ours = |input: &Plan| {
        EpilogueExec::wrap(input.clone(), |input, task| Ok(input.execute(0, task)?.boxed()))
    };
    let inputs = node.children().into_iter().map(ours).collect();
    datafusion::physical_plan::replace_children_if_necessary(node.clone(), inputs).is_ok()
}
