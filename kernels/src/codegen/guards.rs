//! Chooses the one guard under which each node is computed.
//!
//! In `CASE WHEN c THEN array_remove(l, 1) END`, the list `l` is read in several places, and the
//! function adds conditions of its own around some of them. Computing it in each would double the code
//! with each level of calls. So it is computed once, under the guards that all its uses have in common,
//! which here is `c` alone. That is the nearest common dominator of its uses, as in global code motion.
//!
//! This raises no error that DataFusion would not. Only a function's argument or an earlier operator's
//! column is ever shared, and DataFusion computes those ahead of all their uses.

use std::collections::BTreeMap;

use super::{Id, Node, Operation};

/// What is known of a boolean node wherever an operand counts. The leaves of a nested value each have a
/// `CASE` of their own, and these compare equal among them.
#[derive(Clone, Copy, PartialEq)]
enum Guard {
    True(Id),
    NotTrue(Id),
    NotFalse(Id),
}

/// Returns how many guards each guarded node under `roots` keeps, counted from the outermost. It leaves
/// out the nodes that are `computed`, and the bodies of loops.
pub(super) fn guard_depths(
    nodes: &[Node],
    roots: impl IntoIterator<Item = Id>,
    computed: impl Fn(Id) -> bool,
) -> Vec<(Id, usize)> {
    let add_use = |pending: &mut BTreeMap<Id, Vec<Guard>>, id: Id, guards: &[Guard]| {
        if nodes[id].is_guarded && !computed(id) {
            let common = pending.entry(id).or_insert_with(|| guards.to_vec());
            common.truncate(common.iter().zip(guards).take_while(|(a, b)| a == b).count());
        }
    };
    let (mut pending, mut depths) = (BTreeMap::new(), Vec::new());
    roots.into_iter().for_each(|root| add_use(&mut pending, root, &[]));
    // A node follows its arguments, so the last one has no use that is still to be seen.
    while let Some((id, mut guards)) = pending.pop_last() {
        depths.push((id, guards.len()));
        let Node { op, args, .. } = &nodes[id];
        for (place, &arg) in args.iter().enumerate() {
            add_use(&mut pending, arg, &guards);
            match op {
                Operation::And => guards.push(Guard::NotFalse(arg)),
                Operation::Or => guards.push(Guard::NotTrue(arg)),
                Operation::Case if place % 2 == 0 => guards.push(Guard::True(arg)),
                Operation::Case => {
                    guards.pop();
                    guards.push(Guard::NotTrue(args[place - 1]));
                }
                _ => {}
            }
        }
    }
    depths
}
