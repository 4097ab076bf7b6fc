//! Decides where each node runs.

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::joins::{CrossJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, Partitioning};

use crate::GpuOptions;
use crate::exec::GpuExec;
use crate::lower::{Lowered, Role, lower};

pub(super) struct Tagged {
    pub node: Arc<dyn ExecutionPlan>,
    /// Present if the node goes to the device.
    pub role: Option<Role>,
    /// What reads the node's output.
    pub consumer: Consumer,
    pub inputs: Vec<Tagged>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Consumer {
    Device,
    /// A CPU operator, which may rely on its input's partitions.
    Cpu,
    /// The caller, a sink or the like, to which partitions mean nothing.
    Anyone,
}

impl Tagged {
    pub fn uses_device(&self) -> bool {
        self.role.is_some() || self.inputs.iter().any(Self::uses_device)
    }
}

pub(super) fn tag(plan: &Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Tagged {
    Tagger { config, options: GpuOptions::of(config) }.tag(plan, Consumer::Anyone)
}

struct Tagger<'a> {
    config: &'a ConfigOptions,
    options: &'a GpuOptions,
}

impl Tagger<'_> {
    fn tag(&self, node: &Arc<dyn ExecutionPlan>, consumer: Consumer) -> Tagged {
        let tagged = |role: Option<Role>, inputs: Vec<Tagged>| Tagged {
            node: node.clone(),
            role,
            consumer,
            inputs,
        };
        let on_cpu = |as_consumer: Consumer| {
            tagged(
                None,
                node.children().into_iter().map(|child| self.tag(child, as_consumer)).collect(),
            )
        };
        let strict = self.options.strict;
        // An earlier run of this rule placed the first. The second reruns its term for each small step.
        if node.is::<GpuExec>() || (node.is::<RecursiveQueryExec>() && !strict) {
            return tagged(None, Vec::new());
        }
        let Ok(Lowered { role, inputs }) = lower(node) else {
            return on_cpu(Consumer::Cpu);
        };

        let moves = match (&role, consumer) {
            (Role::Neutral, Consumer::Cpu) => false,
            (Role::Neutral, _) => return on_cpu(Consumer::Anyone),
            (_, Consumer::Device) => true,
            (_, Consumer::Cpu) if !self.can_restore_partitions(node) => false,
            (Role::Exchange, Consumer::Cpu) if node.is::<RepartitionExec>() => false,
            (Role::Exchange, _) if consumer == Consumer::Cpu || !strict => {
                // Not worth two transfers of its own, so it goes where its input does.
                let input = self.tag(&inputs[0], consumer);
                return tagged(input.role.is_some().then_some(role), vec![input]);
            }
            (Role::Exchange | Role::Union, _) => strict,
            (Role::Operator(_), _) => is_worth_moving(node, self.options),
        };
        if !moves {
            return on_cpu(Consumer::Cpu);
        }
        tagged(Some(role), inputs.iter().map(|input| self.tag(input, Consumer::Device)).collect())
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

pub(super) fn is_worth_moving(node: &Arc<dyn ExecutionPlan>, options: &GpuOptions) -> bool {
    options.strict || rows_read(node).is_none_or(|rows| rows >= options.min_rows)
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
