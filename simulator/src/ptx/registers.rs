//! Shrinks the register file, so that it stays in the host's cache.
//!
//! PTX names a new register for nearly every value, and most values die in the basic block that
//! made them. Those take turns in a few scratch registers; the rest keep one each.

use std::collections::HashMap;

use super::layout::Block;
use crate::kernel::{CONSTANT, FIRST_FREE, Instruction, Register};

/// Renumbers the `count` registers that `blocks` use, and returns how many are left.
pub fn compact(blocks: &mut [Block], count: usize) -> usize {
    let mut kept: Vec<Option<Register>> = vec![None; count];
    let mut first_scratch = FIRST_FREE;
    let mut written_in = vec![usize::MAX; count];
    for (index, block) in blocks.iter_mut().enumerate() {
        for instruction in block {
            // A guarded write leaves the old value in some lanes, so it counts as a read.
            let mut merged = instruction.results;
            let merged = renamable(&mut merged).filter(|_| instruction.guard.is_some());
            let merged: Vec<_> = merged.collect();
            for &mut register in reads(instruction).chain(merged) {
                if written_in[register as usize] != index && kept[register as usize].is_none() {
                    kept[register as usize] = Some(first_scratch);
                    first_scratch += 1;
                }
            }
            renamable(&mut instruction.results).for_each(|r| written_in[*r as usize] = index);
        }
    }

    // Going backwards, a value takes a scratch register at its last read and frees it at its write.
    let mut total = first_scratch;
    let mut free = Vec::new();
    let mut live = HashMap::new();
    for instruction in blocks.iter_mut().flat_map(|block| block.iter_mut().rev()) {
        let written = instruction.results;
        let mut rename = |register: &mut Register, live: &mut HashMap<_, _>, free: &mut Vec<_>| {
            *register = kept[*register as usize].unwrap_or_else(|| {
                *live.entry(*register).or_insert_with(|| {
                    free.pop().unwrap_or_else(|| {
                        total += 1;
                        total - 1
                    })
                })
            });
        };
        renamable(&mut instruction.results).for_each(|r| rename(r, &mut live, &mut free));
        if instruction.guard.is_none() {
            free.extend(written.iter().filter_map(|register| live.remove(register)));
        }
        reads(instruction).for_each(|r| rename(r, &mut live, &mut free));
    }
    total as usize
}

fn reads(instruction: &mut Instruction) -> impl Iterator<Item = &mut Register> {
    let guard = instruction.guard.as_mut().map(|(predicate, _)| predicate);
    renamable(&mut instruction.sources).chain(guard)
}

fn renamable(registers: &mut [Register]) -> impl Iterator<Item = &mut Register> {
    registers.iter_mut().filter(|register| (FIRST_FREE..CONSTANT).contains(register))
}
