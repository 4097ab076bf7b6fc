//! Decides where each node runs, and keeps the reasons for those that stay on the CPU.

use std::any::Any;
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_expr::AcrossPartitions;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlanProperties, Partitioning};

use super::costs::{Costs, quicker_on_cpu, too_few_rows};
use crate::estimate::Estimator;
use crate::exec::{ColdStartExec, has_narrow_keys};
use crate::lower::{
    Lowered, Role, is_neutral, is_provider_source, lower, lower_over_cpu_columns,
    supported_part_first, work_inside_scan,
};
use crate::options::GpuOptions;
use crate::reason::{Code, Reason};
use crate::stock::Plan;

pub(crate) struct Tagged {
    pub node: Plan,
    pub place: Place,
    /// What reads the node's output.
    pub consumer: Consumer,
    pub inputs: Vec<Rc<Tagged>>,
    /// About how many simple operations the expressions of a device node do on a row.
    pub operations: usize,
}

pub(crate) enum Place {
    Device(Role),
    /// With no reasons, for a node that does no work on rows there.
    Cpu(Vec<Reason>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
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

    /// Returns the operator that will stand for it, if that is a `T`.
    pub fn operator<T: Any>(&self) -> Option<&T> {
        let Place::Device(Role::Operator(operator)) = &self.place else { return None };
        operator.get()
    }

    pub fn uses_device(&self) -> bool {
        self.is_on_device() || self.inputs.iter().any(|input| input.uses_device())
    }
}

pub(crate) fn serves_the_cpu() -> Reason {
    Reason::new(Code::ServesCpu, "it moves rows for nodes that are on the CPU")
}

pub(crate) fn tag(plan: &Plan, config: &ConfigOptions, estimator: &Estimator) -> Rc<Tagged> {
    let (options, costs) = (GpuOptions::of(config), Costs { config, estimator });
    match options.enabled {
        true => Tagger { options, costs, done: RefCell::default() }.tag(plan, Consumer::Anyone),
        false => {
            all_on_cpu(plan, Consumer::Anyone, &Reason::new(Code::Disabled, "gpu.enabled is false"))
        }
    }
}

/// The node's inputs, unless they are its provider's affair.
fn inputs_of(node: &Plan) -> impl Iterator<Item = &Plan> {
    let is_source = is_provider_source(node);
    node.children().into_iter().filter(move |_| !is_source)
}

pub(crate) fn all_on_cpu(node: &Plan, consumer: Consumer, reason: &Reason) -> Rc<Tagged> {
    let reasons = match is_neutral(node) {
        true => work_inside_scan(node),
        false => lower(node).err().into_iter().flatten().chain([reason.clone()]).collect(),
    };
    let inputs = inputs_of(node).map(|child| all_on_cpu(child, Consumer::Cpu, reason));
    Rc::new(Tagged {
        node: node.clone(),
        place: Place::Cpu(reasons),
        consumer,
        inputs: inputs.collect(),
        operations: 0,
    })
}

/// A node's address, and what reads it.
type Request = (*const (), Consumer);

/// A node that has been tagged, and the result.
type Done = (Plan, Rc<Tagged>);

struct Tagger<'a> {
    options: &'a GpuOptions,
    costs: Costs<'a>,
    /// A node's inputs are tagged for the device, and again if it stays on the CPU after all. Without
    /// these results, that would double the work at each level. Each keeps its node's address in use.
    done: RefCell<HashMap<Request, Done>>,
}

impl Tagger<'_> {
    fn tag(&self, node: &Plan, consumer: Consumer) -> Rc<Tagged> {
        let request = (Arc::as_ptr(node).cast(), consumer);
        let known = self.done.borrow().get(&request).map(|(_, tagged)| tagged.clone());
        known.unwrap_or_else(|| {
            let tagged = self.place(node, consumer);
            self.done.borrow_mut().insert(request, (node.clone(), tagged.clone()));
            tagged
        })
    }

    fn place(&self, node: &Plan, consumer: Consumer) -> Rc<Tagged> {
        let strict = self.options.strict;
        if let Some(reason) = quicker_on_cpu(node).filter(|_| !strict) {
            return all_on_cpu(node, consumer, &reason);
        }
        if let Some(cold) = node.downcast_ref::<ColdStartExec>() {
            return all_on_cpu(node, consumer, &cold.reason());
        }
        if is_neutral(node) {
            let as_consumer = if consumer == Consumer::Cpu { consumer } else { Consumer::Anyone };
            return self.on_cpu(node, consumer, work_inside_scan(node), as_consumer);
        }
        let mut reasons = match lower(node) {
            Ok(lowered) => match self.moved(node, consumer, lowered) {
                Ok(moved) => return moved,
                Err(objection) => {
                    return self.on_cpu(node, consumer, vec![objection], Consumer::Cpu);
                }
            },
            Err(reasons) => reasons,
        };
        let too_few = too_few_rows(node, self.options);
        if let Some(split) =
            (!strict && too_few.is_none()).then(|| self.split(node, consumer)).flatten()
        {
            return split;
        }
        reasons.extend(too_few);
        self.on_cpu(node, consumer, reasons, Consumer::Cpu)
    }

    /// `as_consumer` is what the node is to its inputs.
    fn on_cpu(
        &self,
        node: &Plan,
        consumer: Consumer,
        reasons: Vec<Reason>,
        as_consumer: Consumer,
    ) -> Rc<Tagged> {
        let inputs = inputs_of(node).map(|child| self.tag(child, as_consumer)).collect();
        Rc::new(Tagged {
            node: node.clone(),
            place: Place::Cpu(reasons),
            consumer,
            inputs,
            operations: 0,
        })
    }

    /// Moves what it can of a node that has an unsupported call, if that is worth it.
    fn split(&self, node: &Plan, consumer: Consumer) -> Option<Rc<Tagged>> {
        if let Some(lowered) = lower_over_cpu_columns(node) {
            return self.moved(node, consumer, lowered).ok();
        }
        let tagged = self.tag(&supported_part_first(node)?, consumer);
        let mut new_nodes = std::iter::successors(Some(&tagged), |new| new.inputs.first());
        let is_old = |new: &Tagged| Arc::ptr_eq(&new.node, node.children()[0]);
        let has_moved =
            new_nodes.find(|new| is_old(new) || new.is_on_device()).is_some_and(|new| !is_old(new));
        has_moved.then_some(tagged)
    }

    /// Fails with why a node that the device supports should stay on the CPU.
    fn moved(
        &self,
        node: &Plan,
        consumer: Consumer,
        lowered: Lowered,
    ) -> Result<Rc<Tagged>, Reason> {
        let Lowered { role, inputs, operations } = lowered;
        let tagged = |place, inputs| {
            Rc::new(Tagged { node: node.clone(), place, consumer, inputs, operations })
        };
        let breaks_partitions = consumer == Consumer::Cpu && !self.can_restore_partitions(node);
        let objection = match (&role, consumer) {
            (_, Consumer::Device) => None,
            (Role::Exchange, Consumer::Cpu)
                if node.is::<RepartitionExec>() || breaks_partitions =>
            {
                Some(serves_the_cpu())
            }
            (Role::Exchange, _) if consumer == Consumer::Cpu || !self.options.strict => {
                // Not worth two transfers of its own, so it goes where its input does.
                let input = self.tag(&inputs[0], consumer);
                let place = if input.is_on_device() {
                    Place::Device(role)
                } else {
                    Place::Cpu(vec![serves_the_cpu()])
                };
                return Ok(tagged(place, vec![input]));
            }
            // Each input would come down with a dictionary of its own, and those may not merge.
            (Role::Union, _)
                if node
                    .schema()
                    .fields()
                    .iter()
                    .any(|field| has_narrow_keys(field.data_type())) =>
            {
                None
            }
            (Role::Exchange | Role::Union, _) => self.options.weighs_costs().then(serves_the_cpu),
            (Role::Operator(_), _) => too_few_rows(node, self.options),
        };
        let weighs = self.options.weighs_costs();
        objection
            .or_else(|| weighs.then(|| self.costs.quicker_before_upload(node, operations))?)
            .map_or(Ok(()), Err)?;
        if breaks_partitions {
            return Err(Reason::new(
                Code::Partitioning,
                "a node on the CPU relies on how its rows are partitioned",
            ));
        }
        let is_top = consumer != Consumer::Device && matches!(role, Role::Operator(_));
        let moved = tagged(
            Place::Device(role),
            inputs.iter().map(|input| self.tag(input, Consumer::Device)).collect(),
        );
        (is_top && weighs)
            .then(|| self.costs.slower_on_device(&moved))
            .flatten()
            .map_or(Ok(moved), Err)
    }

    /// Whether one sorted stream and a repartition can stand in for the node's partitions.
    fn can_restore_partitions(&self, node: &Plan) -> bool {
        let orderings = node.equivalence_properties().oeq_class().len();
        let one_order = orderings <= 1 && !has_partition_constants(node);
        match node.output_partitioning() {
            partitioning if partitioning.partition_count() == 1 => true,
            Partitioning::Hash(..) => one_order && can_hash_again(self.costs.config),
            Partitioning::RoundRobinBatch(_) | Partitioning::UnknownPartitioning(_) => one_order,
            _ => false,
        }
    }
}

/// Whether hashing rows gives the partitions that a node's hash partitioning promises.
pub(super) fn can_hash_again(config: &ConfigOptions) -> bool {
    // With this setting, files claim a hash partitioning that no hash function gives.
    config.optimizer.preserve_file_partitions == 0 && !GpuOptions::of(config).has_fixed_partitions
}

/// Whether some column is constant in each partition, but not across them.
pub(super) fn has_partition_constants(node: &Plan) -> bool {
    let constants = node.equivalence_properties().constants();
    node.output_partitioning().partition_count() > 1
        && constants
            .iter()
            .any(|constant| constant.across_partitions == AcrossPartitions::Heterogeneous)
}
