//! Replaces the nodes that were tagged for the device.
//!
//! A converted node gives all the partitions of the stock node as one stream, and advertises only
//! what is true of that stream. Where the stock node's order is relied on and the stream does not
//! have it, a merge of sorted partitions or else a sort restores it. Where nothing relies on a sort, it
//! is left out.

use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use itertools::Itertools;

use super::common_subplans::{self, Copies};
use super::costs::Costs;
use super::tag::{Place, Tagged, has_partition_constants};
use super::{cold_start, transfers};
use crate::estimate::Estimator;
use crate::exec::{ColdStartExec, DeviceToHostExec, Query, missing_kernels, start_library};
use crate::lower::{Role, lower_ordering};
use crate::options::GpuOptions;
use crate::plan::{Aggregate, Estimate, Filter, GpuExec, Limit, Operator, Sort, Union, passes};
use crate::settings::Settings;
use crate::stock::{Plan, is_single};

pub(super) fn convert(
    root: &Tagged,
    settings: Settings,
    config: &ConfigOptions,
    estimator: &Estimator,
) -> Result<Plan> {
    let copies = common_subplans::find(root);
    let converted =
        Converter { settings, costs: Costs { config, estimator }, copies, query: Arc::default() }
            .on_host(root, is_single(&root.node));
    // The parts that the plan needs are queued by now, and so go first.
    if root.uses_device() {
        start_library(settings);
    }
    converted
}

/// Returns the stock node's equivalence properties, less those that hold only within a partition.
pub(super) fn stream_properties(node: &Plan, keeps_order: bool) -> EquivalenceProperties {
    let mut eq_properties = node.equivalence_properties().clone();
    if !is_single(node) {
        eq_properties.clear_per_partition_constants();
    }
    if !keeps_order {
        eq_properties.clear_orderings();
    }
    eq_properties
}

/// In each method, `ordered` says that something relies on the order of the node's rows.
struct Converter<'a> {
    settings: Settings,
    costs: Costs<'a>,
    copies: Copies,
    query: Arc<Query>,
}

impl Converter<'_> {
    fn on_host(&self, tagged: &Tagged, ordered: bool) -> Result<Plan> {
        let node = &tagged.node;
        if tagged.is_on_device() {
            let mut island = self.on_device(tagged, ordered)?;
            if ordered && !is_single(node) {
                island = in_order_of(node, island)?;
            }
            let island = passes::optimize(&island);
            let missing = missing_kernels(&island, self.settings);
            let times = self.costs.machine().times(&island);
            if !cold_start::waits(&missing, &island, times, node, self.settings.device, &self.costs)
            {
                return Ok(Arc::new(ColdStartExec {
                    input: node.clone(),
                    kernels: Some(missing.len()),
                }));
            }
            let eq_properties = stream_properties(node, ordered);
            let download =
                DeviceToHostExec::new(island, self.query.clone(), self.settings, eq_properties);
            let may_fall_back = !GpuOptions::of(self.costs.config).strict;
            return transfers::delivered(
                download.with_prediction(times),
                tagged,
                ordered,
                may_fall_back,
            );
        }
        if !tagged.uses_device() {
            return Ok(node.clone());
        }
        let (required, maintained) = (node.required_input_ordering(), node.maintains_input_order());
        let inputs = tagged.inputs.iter().enumerate().map(|(index, input)| {
            let passes_order_on = maintained[index] && (ordered || node.fetch().is_some());
            self.on_host(
                input,
                is_single(&input.node) || required[index].is_some() || passes_order_on,
            )
        });
        let node = replace_children_if_necessary(node.clone(), inputs.try_collect()?)?;
        transfers::without_interleave(node, self.costs.config)
    }

    fn node(
        &self,
        tagged: &Tagged,
        operator: impl Into<Operator>,
        inputs: Vec<Plan>,
        eq_properties: EquivalenceProperties,
    ) -> GpuExec {
        GpuExec::new(operator, inputs, eq_properties, self.costs.estimator.of(&tagged.node))
            .doing(tagged.operations)
    }

    fn on_device(&self, tagged: &Tagged, ordered: bool) -> Result<GpuExec> {
        let converted = self.unshared(tagged, ordered)?;
        let Some(reuse) = self.copies.get(&std::ptr::from_ref(tagged)) else {
            return Ok(converted);
        };
        let mut eq_properties = converted.eq_properties().clone();
        let may_share = match tagged.operator::<Sort>() {
            // A copy whose sort was left out, as nothing needs it, has no rows for the others.
            Some(sort) => {
                converted.operator::<Sort>().is_some_and(|kept| kept.ordering == sort.ordering)
            }
            // Another copy's rows may be in any order.
            None => {
                eq_properties.clear_orderings();
                !ordered || !converted.is_ordered
            }
        };
        if !may_share {
            return Ok(converted);
        }
        Ok(above(
            converted,
            Operator::Reuse(reuse.clone()),
            eq_properties,
            Limit { skip: 0, fetch: None },
        ))
    }

    fn unshared(&self, tagged: &Tagged, ordered: bool) -> Result<GpuExec> {
        let node = &tagged.node;
        // A limit on each of several partitions only saves work for a limit further up.
        let skip = node.downcast_ref::<GlobalLimitExec>().map_or(0, GlobalLimitExec::skip);
        let limit = Some(Limit { skip, fetch: node.fetch() })
            .filter(|limit| is_single(node) && (skip > 0 || limit.fetch.is_some()));
        let ordered = ordered || limit.is_some();

        let mut converted = match &tagged.place {
            Place::Cpu(_) => {
                let input = self.on_host(
                    tagged,
                    ordered && (is_single(node) || order_to_merge(node).is_some()),
                )?;
                let (device, options) =
                    (self.settings.device.id(), GpuOptions::of(self.costs.config));
                return Ok(transfers::upload(
                    input,
                    ordered,
                    device,
                    options,
                    self.costs.estimator,
                ));
            }
            Place::Device(Role::Exchange) => {
                self.on_device(&tagged.inputs[0], ordered && node.maintains_input_order()[0])?
            }
            Place::Device(Role::Union) => self.union(tagged, ordered)?,
            Place::Device(_) if tagged.operator::<Aggregate>().is_some() => {
                self.aggregate(tagged, ordered)?
            }
            Place::Device(Role::Operator(operator)) => match tagged.operator::<Sort>() {
                Some(sort) => {
                    let fetch = sort.fetch.filter(|_| !has_partition_constants(node));
                    let input = self.on_device(&tagged.inputs[0], false)?;
                    let is_missing = ordered
                        && !input.eq_properties().ordering_satisfy(sort.ordering.clone())?;
                    if is_missing || fetch.is_some() {
                        sorted(input, Sort { fetch, ..sort.clone() })
                    } else {
                        input
                    }
                }
                None => self.operator(operator.clone(), tagged, ordered)?,
            },
        };
        if ordered && is_single(node) {
            converted = in_order_of(node, converted)?;
        }
        Ok(match limit {
            Some(limit) => limited(converted, limit),
            None => converted,
        })
    }

    fn union(&self, tagged: &Tagged, ordered: bool) -> Result<GpuExec> {
        let has_sorted_inputs = ordered && tagged.inputs.iter().all(|input| comes_sorted(input));
        let mut merge = order_to_merge(&tagged.node).filter(|_| has_sorted_inputs);
        let mut inputs = Vec::<Plan>::new();
        for input in &tagged.inputs {
            let input = self.on_device(input, merge.is_some())?;
            merge.take_if(|order| !is_in(order, &input));
            inputs.push(Arc::new(input));
        }
        let mut eq_properties = stream_properties(&tagged.node, false);
        eq_properties.add_orderings(merge.as_ref().map(|order| order.ordering.clone()));
        Ok(self.node(tagged, Union { inputs: inputs.len(), merge }, inputs, eq_properties))
    }

    /// An aggregate streams if its input comes sorted by a key. It keeps that order only where it is wanted.
    fn aggregate(&self, tagged: &Tagged, ordered: bool) -> Result<GpuExec> {
        let mut aggregate = tagged.operator::<Aggregate>().expect("it was checked").clone();
        let mut inputs = Vec::<Plan>::new();
        for input in &tagged.inputs {
            let input =
                self.on_device(input, aggregate.sorted_keys.is_some() && comes_sorted(input))?;
            aggregate.sorted_keys.take_if(|keys| !is_in(&keys.input, &input));
            inputs.push(Arc::new(input));
        }
        let mut eq_properties = stream_properties(&tagged.node, false);
        if let Some(keys) = &mut aggregate.sorted_keys {
            keys.output.take_if(|_| !ordered);
            eq_properties.add_orderings(keys.output.as_ref().map(|order| order.ordering.clone()));
        }
        Ok(self.node(tagged, aggregate, inputs, eq_properties))
    }

    fn operator(&self, operator: Operator, tagged: &Tagged, ordered: bool) -> Result<GpuExec> {
        // A scan has no input, but the work that is taken out of it keeps its order.
        let maintained = tagged.node.maintains_input_order();
        let ordered_input =
            operator.ordered_input().filter(|&index| maintained.get(index) != Some(&false));
        let (mut inputs, mut keeps_order) = (Vec::<Plan>::new(), ordered_input.is_some());
        for (index, input) in tagged.inputs.iter().enumerate() {
            let leads = ordered_input == Some(index);
            let mut converted =
                self.on_device(input, leads && (ordered || operator.needed_sort().is_some()))?;
            if let Some(sort) = operator.needed_sort()
                && !converted.eq_properties().ordering_satisfy(sort.ordering.clone())?
            {
                converted = sorted(converted, sort.clone());
            }
            // A stock join breaks ties by the order of its other side, which ours does not keep.
            keeps_order &= if leads {
                has_order_of(&input.node, &converted)?
            } else {
                input.node.output_ordering().is_none()
            };
            inputs.push(Arc::new(converted));
        }
        let mut eq_properties = stream_properties(&tagged.node, keeps_order);
        eq_properties.add_orderings(operator.needed_sort().map(|sort| sort.ordering.clone()));
        Ok(self.node(tagged, operator, inputs, eq_properties))
    }
}

/// The order of each of the node's partitions, if the device can merge them in it.
pub(super) fn order_to_merge(node: &Plan) -> Option<Sort> {
    lower_ordering(node.output_ordering()?, &node.schema()).ok()
}

/// Whether the node's order is that of its sources, so that asking for it costs no sort of all the rows.
fn comes_sorted(tagged: &Tagged) -> bool {
    let passes_order_on = match &tagged.place {
        Place::Device(Role::Operator(_)) => {
            tagged.operator::<Filter>().is_some()
                || tagged
                    .operator::<Aggregate>()
                    .is_some_and(|aggregate| aggregate.sorted_keys.is_some())
        }
        Place::Device(_) => true,
        Place::Cpu(_) => return tagged.node.output_ordering().is_some(),
    };
    passes_order_on
        && tagged.node.output_ordering().is_some()
        && tagged.inputs.iter().all(|input| comes_sorted(input))
}

fn is_in(order: &Sort, rows: &GpuExec) -> bool {
    rows.eq_properties().ordering_satisfy(order.ordering.clone()).unwrap_or(false)
}

fn has_order_of(stock: &Plan, converted: &GpuExec) -> Result<bool> {
    let mut orderings = stock.equivalence_properties().oeq_class().iter();
    orderings.try_fold(true, |all, ordering| {
        Ok(all && converted.eq_properties().ordering_satisfy(ordering.clone())?)
    })
}

/// `converted`, sorted if it lacks the order of `stock`.
fn in_order_of(stock: &Plan, mut converted: GpuExec) -> Result<GpuExec> {
    // A merge also goes on advertising the orders of its input's partitions, which it does not keep.
    let missing = match stock.downcast_ref::<SortPreservingMergeExec>() {
        Some(merge) => Some(merge.expr()),
        None if has_order_of(stock, &converted)? => None,
        None => stock.output_ordering(),
    };
    if let Some(ordering) = missing
        && !converted.eq_properties().ordering_satisfy(ordering.clone())?
    {
        let sort = lower_ordering(ordering, &stock.schema());
        let refused = |why| internal_datafusion_err!("a checked order was refused: {why:?}");
        converted = sorted(converted, sort.map_err(refused)?);
    }
    // The rows are now in stock's order, so nodes above may take stock's word for it.
    Ok(converted.with_eq_properties(stream_properties(stock, true)))
}

fn sorted(input: GpuExec, mut sort: Sort) -> GpuExec {
    if sort.fetch.is_some() {
        sort.sorted_keys = sorted_keys(input.eq_properties(), &sort.ordering);
    }
    let mut eq_properties = input.eq_properties().clone();
    eq_properties.clear_orderings();
    eq_properties.add_ordering(sort.ordering.clone());
    let limit = Limit { skip: 0, fetch: sort.fetch };
    above(input, sort, eq_properties, limit)
}

/// Returns a node that gives the rows of `input`, within `limit`.
fn above(
    input: GpuExec,
    operator: impl Into<Operator>,
    eq_properties: EquivalenceProperties,
    limit: Limit,
) -> GpuExec {
    let estimate = Estimate::clone(&input.estimate).limited(limit.skip, limit.fetch);
    GpuExec::new(operator, vec![Arc::new(input)], eq_properties, Arc::new(estimate))
}

/// Returns how many of the first keys of `ordering` some rows are sorted by.
pub(super) fn sorted_keys(rows: &EquivalenceProperties, ordering: &LexOrdering) -> usize {
    let holds = |&count: &usize| rows.ordering_satisfy(ordering[..count].to_vec()).unwrap_or(false);
    if rows.oeq_class().is_empty() { 0 } else { (1..=ordering.len()).take_while(holds).count() }
}

/// A sort takes the fetch itself, and then keeps only the rows that it needs.
fn limited(mut input: GpuExec, limit: Limit) -> GpuExec {
    let eq_properties = input.eq_properties().clone();
    if let (Some(sort), Some(fetch)) = (input.operator::<Sort>(), limit.fetch) {
        let fetch = Some(limit.skip.saturating_add(fetch).min(sort.fetch.unwrap_or(usize::MAX)));
        let estimate = Arc::new(Estimate::clone(&input.estimate).limited(0, fetch));
        input = GpuExec::new(
            Sort { fetch, ..sort.clone() },
            input.inputs.clone(),
            eq_properties.clone(),
            estimate,
        );
        if limit.skip == 0 {
            return input;
        }
    }
    above(input, limit, eq_properties, limit)
}
