//! Finds the work that the device could do, but that is quicker on the CPU.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::config::ConfigOptions;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use super::convert::sorted_keys;
use super::tag::{Place, Tagged};
use super::transfers::upload;
use crate::estimate::{Estimator, counted_rows};
use crate::exec::CachedTableExec;
use crate::lower::Role;
use crate::options::{DEFAULT_MIN_ROWS, GpuOptions};
use crate::plan::cost::{Machine, Times};
use crate::plan::{CachedScan, Demand, GpuExec, Limit, Operator, Residency, Union, passes};
use crate::reason::{Code, Reason};
use crate::stock::{Plan, parquet_scan, past_exchanges};

/// Why the node and all below it do far less work on the CPU.
pub(super) fn quicker_on_cpu(node: &Plan) -> Option<Reason> {
    /// These stream on sorted input, where the device would first read all of it.
    fn streams_on_cpu_only(node: &Plan) -> bool {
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
        let is_split = |below: &Plan| {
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

pub(super) fn too_few_rows(node: &Plan, options: &GpuOptions) -> Option<Reason> {
    let rows =
        options.weighs_costs().then(|| rows_read(node))?.filter(|&rows| rows < options.min_rows)?;
    Some(Reason::new(Code::SmallInput, format!("it reads {rows} rows, fewer than gpu.min_rows")))
}

/// Returns what the sources below hold, or how many pairs they make. A cached table is on the device however small it is.
fn rows_read(node: &Plan) -> Option<usize> {
    let tries_all_pairs = node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>();
    let combine = if tries_all_pairs { usize::saturating_mul } else { usize::saturating_add };
    let mut inputs = node.children().into_iter();
    match inputs.next() {
        Some(first) => {
            inputs.try_fold(rows_read(first)?, |all, input| Some(combine(all, rows_read(input)?)))
        }
        None => counted_rows(node).filter(|_| !node.is::<CachedTableExec>()),
    }
}

pub(super) fn cheap_island() -> Reason {
    Reason::new(
        Code::CheapIsland,
        "it should end sooner on the CPU than on the device with its transfers",
    )
}

/// Applies [the cost model](crate::plan::cost) to a plan that is still being tagged.
pub(super) struct Costs<'a> {
    pub config: &'a ConfigOptions,
    pub estimator: &'a Estimator,
}

impl Costs<'_> {
    pub fn machine(&self) -> Machine {
        let mut rates = GpuOptions::of(self.config).rates();
        rates.cores = rates.cores.min(self.config.execution.target_partitions).max(1);
        Machine { rates, has_overhead: true }
    }

    /// Returns whether fixed times count. Whoever lowers `gpu.min_rows` asks for small work to be treated as large.
    pub fn has_overhead(&self) -> bool {
        GpuOptions::of(self.config).min_rows >= DEFAULT_MIN_ROWS
    }

    /// Returns a reason if the island that would end with `top` is slower than stock.
    pub fn slower_on_device(&self, top: &Tagged) -> Option<Reason> {
        let island = self.sketch(top);
        let is_cached = island.island().any(|node| node.operator::<CachedScan>().is_some());
        let has_overhead = self.has_overhead();
        let times = || Machine { has_overhead, ..self.machine() }.times(&passes::optimize(&island));
        (!is_cached).then(times).filter(|times| times.device > times.stock).map(|_| cheap_island())
    }

    pub fn times(&self, top: &Tagged) -> Times {
        self.machine().times(&passes::optimize(&self.sketch(top)))
    }

    /// Returns a reason if `node` filters rows that are on the CPU, and had better do so before their upload.
    pub fn quicker_before_upload(&self, node: &Plan, operations: usize) -> Option<Reason> {
        let source = past_exchanges(node.downcast_ref::<FilterExec>()?.input());
        let options = GpuOptions::of(self.config);
        let is_resident = || {
            Residency::of(source, options.likely_device(), false, options)
                .is_some_and(|own| own.is_expected(Demand::All))
        };
        let is_uploaded =
            source.is::<DataSourceExec>() && parquet_scan(source).is_none() && !is_resident();
        let [input, output] =
            [source, node].map(|plan| is_uploaded.then(|| self.estimator.of(plan)));
        self.machine().filters_before_upload(&*input?, &*output?, operations).then(|| {
            Reason::new(
                Code::CheapIsland,
                "it is less work than copying the rows that it rejects to the device",
            )
        })
    }

    /// Returns the island that would end with `tagged`, but for what it takes to keep orders.
    fn sketch(&self, tagged: &Tagged) -> GpuExec {
        let (node, options) = (&tagged.node, GpuOptions::of(self.config));
        let operator: Operator = match &tagged.place {
            Place::Cpu(_) => {
                return upload(
                    node.clone(),
                    false,
                    options.likely_device(),
                    options,
                    self.estimator,
                );
            }
            Place::Device(Role::Exchange) if node.fetch().is_none() => {
                return self.sketch(&tagged.inputs[0]);
            }
            Place::Device(Role::Exchange) => Limit { skip: 0, fetch: node.fetch() }.into(),
            Place::Device(Role::Union) => Union { inputs: tagged.inputs.len(), merge: None }.into(),
            Place::Device(Role::Operator(operator)) => operator.clone(),
        };
        let inputs = tagged.inputs.iter().map(|input| Arc::new(self.sketch(input)) as _).collect();
        let eq_properties = EquivalenceProperties::new(node.schema());
        GpuExec::new(operator, inputs, eq_properties, self.estimator.of(node))
            .doing(tagged.operations)
    }
}
