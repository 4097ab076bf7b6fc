//! Runs islands. Every decision that does not depend on the data has been made in [`crate::plan`].
//!
//! An island has one partition and passes lazy [`Pipeline`]s from node to node, so that neighbouring nodes
//! end up in one kernel. [`DeviceToHostExec`] runs it.

mod execution;
mod library;
mod metrics;
mod nodes;
mod operators;
mod output;
mod permits;
mod query;
mod scan;
mod spill;

use datafusion::error::Result;
use datafusion_cuda_kernels::Pipeline;
use futures::stream::BoxStream;

use crate::plan::Operator;
use execution::Execution;
pub(crate) use library::{missing_kernels, start_library};
pub use nodes::CpuReruns;
pub(crate) use nodes::*;
pub(crate) use permits::blocking;
use permits::joined;
pub(crate) use query::Query;
pub(crate) use scan::load::{Loaded, Loading};

/// Each item must be consumed before the next is asked for.
type PipelineStream = BoxStream<'static, Result<Pipeline>>;

/// Starts the operator of the execution's node.
fn execute(execution: Execution) -> PipelineStream {
    use operators::*;
    match execution.node.operator.clone() {
        Operator::Upload(upload) => scan::upload::execute(upload, execution),
        Operator::ParquetScan(scan) => scan::parquet::execute(scan, execution),
        Operator::CachedScan(scan) => scan::cached::execute(scan, execution),
        Operator::LateFetch(fetch) => scan::late_fetch::execute(fetch, execution),
        Operator::Filter(filter) => filter::execute(filter, execution),
        Operator::Aggregate(aggregate) => aggregate::execute(aggregate, execution),
        Operator::Join(join) => join::execute(join, execution),
        Operator::Sort(sort) => sort::execute(sort, execution),
        Operator::Window(window) => window::execute(window, execution),
        Operator::Unnest(unnest) => unnest::execute(unnest, execution),
        Operator::Union(union) => union::execute(union, execution),
        Operator::Limit(limit) => limit::limited(execution.clone(), *limit, execution.input(0)),
        Operator::Reuse(reuse) => reuse::execute(reuse, execution),
    }
}
