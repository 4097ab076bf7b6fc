//! Decides where each node runs, and keeps the reasons for those that stay on the CPU.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::execution_plan::EmissionType;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec, SortMergeJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::GpuOptions;
use crate::lower::{Lowered, Role, is_neutral, lower, work_inside_scan};

pub(crate) struct Tagged {
    pub node: Arc<dyn ExecutionPlan>,
    pub place: Place,
    /// What reads the node's output.
    pub consumer: Consumer,
    pub inputs: Vec<Tagged>,
}

pub(crate) enum Place {
    Device(Role),
    /// With no reasons, for a node that does no work on rows there.
    Cpu(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Consumer {
    Device,
    /// A CPU operator, which may rely on its input's partitions.
    Cpu,
    /// The caller, a sink or the like, to which partitions mean nothing.
    Anyone,
}

impl Tagged {
    pub fn is_on_device(&self) -> bool {
        matches!(self.place, Place::Device(_))
    }

    pub fn uses_device(&self) -> bool {
        self.is_on_device() || self.inputs.iter().any(Self::uses_device)
    }
}

pub(crate) const SERVES_THE_CPU: &str = "it moves rows for nodes that are on the CPU";

pub(crate) fn tag(plan: &Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Tagged {
    let options = GpuOptions::of(config);
    match options.enabled {
        true => Tagger { config, options }.tag(plan, Consumer::Anyone),
        false => all_on_cpu(plan, Consumer::Anyone, "gpu.enabled is false"),
    }
}

fn all_on_cpu(node: &Arc<dyn ExecutionPlan>, consumer: Consumer, reason: &str) -> Tagged {
    let reasons = if is_neutral(node) { work_inside_scan(node) } else { vec![reason.into()] };
    let inputs = node.children().into_iter().map(|child| all_on_cpu(child, Consumer::Cpu, reason));
    Tagged { node: node.clone(), place: Place::Cpu(reasons), consumer, inputs: inputs.collect() }
}

struct Tagger<'a> {
    config: &'a ConfigOptions,
    options: &'a GpuOptions,
}

impl Tagger<'_> {
    fn tag(&self, node: &Arc<dyn ExecutionPlan>, consumer: Consumer) -> Tagged {
        let strict = self.options.strict;
        if let Some(reason) = quicker_on_cpu(node).filter(|_| !strict) {
            return all_on_cpu(node, consumer, reason);
        }
        let tagged = |place: Place, inputs: Vec<Tagged>| Tagged {
            node: node.clone(),
            place,
            consumer,
            inputs,
        };
        let on_cpu = |reasons: Vec<String>, as_consumer: Consumer| {
            let inputs = node.children().into_iter().map(|child| self.tag(child, as_consumer));
            tagged(Place::Cpu(reasons), inputs.collect())
        };
        if is_neutral(node) {
            return on_cpu(
                work_inside_scan(node),
                if consumer == Consumer::Cpu { consumer } else { Consumer::Anyone },
            );
        }
        let Lowered { role, inputs } = match lower(node) {
            Ok(lowered) => lowered,
            Err(reasons) => return on_cpu(reasons, Consumer::Cpu),
        };

        let objection = match (&role, consumer) {
            (_, Consumer::Device) => None,
            (Role::Exchange, Consumer::Cpu) if node.is::<RepartitionExec>() => {
                Some(SERVES_THE_CPU.into())
            }
            (_, Consumer::Cpu) if !self.can_restore_partitions(node) => {
                Some("a node on the CPU relies on how its rows are partitioned".into())
            }
            (Role::Exchange, _) if consumer == Consumer::Cpu || !strict => {
                // Not worth two transfers of its own, so it goes where its input does.
                let input = self.tag(&inputs[0], consumer);
                let place = if input.is_on_device() {
                    Place::Device(role)
                } else {
                    Place::Cpu(vec![SERVES_THE_CPU.into()])
                };
                return tagged(place, vec![input]);
            }
            (Role::Exchange | Role::Union, _) => (!strict).then(|| SERVES_THE_CPU.into()),
            (Role::Operator(_), _) => too_few_rows(node, self.options),
        };
        match objection {
            Some(reason) => on_cpu(vec![reason], Consumer::Cpu),
            None => tagged(
                Place::Device(role),
                inputs.iter().map(|input| self.tag(input, Consumer::Device)).collect(),
            ),
        }
    }

    /// Whether one sorted stream and a repartition can stand in for the node's partitions.
    fn can_restore_partitions(&self, node: &Arc<dyn ExecutionPlan>) -> bool {
        let orderings = node.equivalence_properties().oeq_class().len();
        let one_order = orderings == 0 || (orderings == 1 && !has_partition_constants(node));
        match node.output_partitioning() {
            partitioning if partitioning.partition_count() == 1 => true,
            // Files then claim a hash partitioning that no hash function gives.
            Partitioning::Hash(..) => {
                one_order && self.config.optimizer.preserve_file_partitions == 0
            }
            Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_) => one_order,
            _ => false,
        }
    }
}

/// Whether some column is constant in each partition, but not across them.
pub(super) fn has_partition_constants(node: &Arc<dyn ExecutionPlan>) -> bool {
    let constants = node.equivalence_properties().constants();
    node.output_partitioning().partition_count() > 1
        && constants
            .iter()
            .any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous)
}

/// Why the node and all below it do far less work on the CPU.
fn quicker_on_cpu(node: &Arc<dyn ExecutionPlan>) -> Option<&'static str> {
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
        Some("it is part of a recursive query, whose many steps are small")
    } else if is_limited_distinct || (node.fetch().is_some() && streams_on_cpu_only(node)) {
        Some("a LIMIT lets the CPU stop early, where the device would read all the input")
    } else {
        None
    }
}

pub(super) fn too_few_rows(node: &Arc<dyn ExecutionPlan>, options: &GpuOptions) -> Option<String> {
    let rows = rows_read(node).filter(|&rows| rows < options.min_rows && !options.strict)?;
    Some(format!("it reads {rows} rows, fewer than gpu.min_rows"))
}

/// What the sources below hold. Estimates further up are too rough to keep work off the device.
fn rows_read(node: &Arc<dyn ExecutionPlan>) -> Option<usize> {
    let tries_all_pairs = node.is::<CrossJoinExec>() || node.is::<NestedLoopJoinExec>();
    let combine = if tries_all_pairs { usize::saturating_mul } else { usize::saturating_add };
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
