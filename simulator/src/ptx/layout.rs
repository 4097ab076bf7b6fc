//! Orders basic blocks so that diverged lanes meet again.
//!
//! A warp always runs the lanes that are furthest back in the code. That reconverges them if
//! every jump goes forwards, except one at the very end of each loop. NVRTC's own order is not
//! like that: it moves rare blocks out of line.

use std::collections::{HashMap, HashSet};

use crate::kernel::{Instruction, Op};

/// Ends with its only jump, branch or exit.
pub type Block = Vec<Instruction>;

/// Joins the blocks that block 0 can reach, and turns their targets into instruction numbers.
pub fn flatten(mut blocks: Vec<Block>) -> Vec<Instruction> {
    let mut order = Vec::new();
    let everything = (0..blocks.len()).collect();
    arrange(&mut blocks, 0, &everything, &mut order);

    let mut starts = vec![0; blocks.len()];
    let mut code: Vec<Instruction> = Vec::new();
    for index in order {
        if code.last().is_some_and(
            |last| matches!(last.op, Op::Jump { target, free: true } if target == index),
        ) {
            code.pop();
        }
        starts[index] = code.len();
        code.append(&mut blocks[index]);
    }
    for target in code.iter_mut().flat_map(|instruction| instruction.op.targets()) {
        *target = starts[*target];
    }
    code
}

fn targets(block: &mut Block) -> &mut [usize] {
    block.last_mut().expect("a block has an end").op.targets()
}

/// Appends to `order` the blocks of `region` that `entry` reaches.
fn arrange(blocks: &mut Vec<Block>, entry: usize, region: &HashSet<usize>, order: &mut Vec<usize>) {
    for component in components(blocks, entry, region).into_iter().rev() {
        let head = component[0];
        if component.len() == 1 && !targets(&mut blocks[head]).contains(&head) {
            order.push(head);
            continue;
        }
        // A loop. Its lanes gather in a new last block before they go round again.
        let latch = blocks.len();
        let back = Op::Jump { target: head, free: true };
        let line = blocks[head][0].line;
        blocks.push(vec![Instruction::new(back, line)]);
        for &member in &component {
            for target in targets(&mut blocks[member]).iter_mut().filter(|t| **t == head) {
                *target = latch;
            }
        }
        arrange(blocks, head, &component.into_iter().collect(), order);
        order.push(latch);
    }
}

/// The strongly connected components, by Gabow's path-based search. Each comes after those that
/// it leads to, and starts with the block through which the search entered it.
fn components(blocks: &mut [Block], entry: usize, region: &HashSet<usize>) -> Vec<Vec<usize>> {
    const DONE: usize = usize::MAX;
    let mut found = Vec::new();
    let mut places = HashMap::new();
    let (mut open, mut roots) = (Vec::new(), Vec::new());
    // An explicit stack of (block, successors tried), since kernels can be very long.
    let mut path = vec![(entry, 0)];
    while let Some((block, tried)) = path.pop() {
        if tried == 0 {
            places.insert(block, open.len());
            roots.push(open.len());
            open.push(block);
        }
        if let Some(&next) = targets(&mut blocks[block]).iter().nth_back(tried) {
            path.push((block, tried + 1));
            match places.get(&next) {
                Some(&place) => roots.truncate(roots.partition_point(|&root| root <= place)),
                None if region.contains(&next) => path.push((next, 0)),
                None => {}
            }
        } else if let Some(root) = roots.pop_if(|root| *root == places[&block]) {
            let component = open.split_off(root);
            places.extend(component.iter().map(|&member| (member, DONE)));
            found.push(component);
        }
    }
    found
}
