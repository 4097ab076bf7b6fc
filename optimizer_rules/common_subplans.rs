//! Finds the parts of a plan that give the same rows, so that they can [share](Reuse) them.
//!
//! Only aggregates, sorts, windows and the build sides of joins are compared, as their rows are stored in any case.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use itertools::Itertools;

use super::signature::Signature;
use super::tag::Tagged;
use crate::exec::CachedTableExec;
use crate::plan::{Join, Reuse};
use crate::stock::{past_exchanges, window_calls};

/// The operator to put above each copy, by the address of its node.
pub(super) type Copies = HashMap<*const Tagged, Arc<Reuse>>;

struct Candidate<'a> {
    tagged: &'a Tagged,
    /// The number of the nearest candidate above it.
    outer: Option<usize>,
}

pub(super) fn find(root: &Tagged) -> Copies {
    let mut candidates = Vec::new();
    collect(root, false, None, &mut candidates);
    // Most candidates have a schema of their own, and need no signature.
    let schemas = candidates.iter().map(|candidate| candidate.tagged.node.schema()).counts();
    let signed = candidates.iter().enumerate().filter_map(|(number, candidate)| {
        let node = &candidate.tagged.node;
        let (signature, is_pruned) =
            (schemas[&node.schema()] > 1).then(|| Signature::of(node))??;
        Some((signature, (number, is_pruned)))
    });
    let (mut copies, mut counts, mut id) = (Copies::new(), vec![1; candidates.len()], 0);
    // Sorting puts each set of copies after the sets above it.
    for set in signed.into_group_map().into_values().sorted() {
        let (numbers, are_pruned): (Vec<usize>, Vec<bool>) = set.into_iter().unzip();
        let outer = candidates[numbers[0]].outer.map_or(1, |outer| counts[outer]);
        // Copies that occur only within those of a larger part are spared when those are.
        let shares = numbers.len() > outer && are_pruned.contains(&false);
        for &number in &numbers {
            counts[number] = if shares { numbers.len() } else { outer };
        }
        if shares {
            id += 1;
            let nodes = numbers.iter().map(|&number| std::ptr::from_ref(candidates[number].tagged));
            let id = Arc::new(id);
            let readers =
                are_pruned.iter().map(|&is_pruned| Arc::new(Reuse { id: id.clone(), is_pruned }));
            copies.extend(nodes.zip(readers));
        }
    }
    copies
}

/// `is_built` says that a join builds its table of the node's rows.
fn collect<'a>(
    tagged: &'a Tagged,
    is_built: bool,
    mut outer: Option<usize>,
    all: &mut Vec<Candidate<'a>>,
) {
    let node = &tagged.node;
    let only_moves_rows = tagged.is_on_device() && !Arc::ptr_eq(node, past_exchanges(node));
    let stores_rows =
        node.is::<AggregateExec>() || node.is::<SortExec>() || window_calls(node).is_some();
    if (is_built || (stores_rows && tagged.is_on_device()))
        && !only_moves_rows
        && !node.is::<CachedTableExec>()
    {
        all.push(Candidate { tagged, outer });
        outer = Some(all.len() - 1);
    }
    let is_join = tagged.operator::<Join>().is_some();
    for (index, input) in tagged.inputs.iter().enumerate() {
        collect(input, (is_join && index == 0) || (is_built && only_moves_rows), outer, all);
    }
}
