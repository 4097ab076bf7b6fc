//! Finds the aggregates on the device that give the same rows, so that they can [share](Reuse) them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::physical_plan::aggregates::AggregateExec;
use itertools::Itertools;

use super::signature::Signature;
use super::tag::Tagged;
use crate::exec::Reuse;

/// The operator to put above each copy, by the address of its node.
pub(super) type Copies = HashMap<*const Tagged, Arc<Reuse>>;

struct Candidate<'a> {
    tagged: &'a Tagged,
    /// The number of the nearest candidate above it.
    outer: Option<usize>,
}

pub(super) fn find(root: &Tagged) -> Copies {
    let mut candidates = Vec::new();
    collect(root, None, &mut candidates);
    // Most aggregates have a schema of their own, and need no signature.
    let schemas = candidates.iter().map(|own| own.tagged.node.schema()).counts();
    let signed = candidates.iter().enumerate().filter_map(|(number, own)| {
        let node = &own.tagged.node;
        let (signature, is_pruned) =
            (schemas[&node.schema()] > 1).then(|| Signature::of(node))??;
        Some((signature, (number, is_pruned)))
    });
    let (mut copies, mut counts, mut id) = (Copies::new(), vec![1; candidates.len()], 0);
    // Sorting puts each set after those of the aggregates above it.
    for set in signed.into_group_map().into_values().sorted() {
        let (numbers, are_pruned): (Vec<usize>, Vec<bool>) = set.into_iter().unzip();
        // One that occurs only within the copies of another is spared when they are.
        let outer = candidates[numbers[0]].outer.map_or(1, |outer| counts[outer]);
        if !are_pruned.contains(&false) {
            continue;
        }
        numbers.iter().for_each(|&number| counts[number] = numbers.len());
        if numbers.len() > outer {
            id += 1;
            let nodes = numbers.iter().map(|&number| std::ptr::from_ref(candidates[number].tagged));
            copies.extend(nodes.zip(Reuse::for_copies(id, &are_pruned).into_iter().map(Arc::new)));
        }
    }
    copies
}

fn collect<'a>(tagged: &'a Tagged, mut outer: Option<usize>, all: &mut Vec<Candidate<'a>>) {
    if tagged.is_on_device() && tagged.node.is::<AggregateExec>() {
        all.push(Candidate { tagged, outer });
        outer = Some(all.len() - 1);
    }
    tagged.inputs.iter().for_each(|input| collect(input, outer, all));
}
