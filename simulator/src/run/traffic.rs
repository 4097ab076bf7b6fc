//! Counts what one warp's access would cost the memory system.

use crate::counters::KernelCounters;
use crate::kernel::{Access, Action, Mask, Row, Space, lanes};

const SECTOR_BYTES: u64 = 32;
const BANKS: usize = 32;
const BANK_BYTES: u64 = 4;

pub fn count(
    counters: &mut KernelCounters,
    access: &Access,
    space: Space,
    addresses: &Row,
    mask: Mask,
) {
    if matches!(space, Space::Local | Space::Param) {
        return;
    }
    let size = (access.ty.bytes() * access.count) as u64;
    let active = u64::from(mask.count_ones());
    let mut distinct: Vec<_> = lanes(mask).map(|lane| addresses[lane]).collect();
    distinct.sort_unstable();
    distinct.dedup();

    if let Action::Atomic { wide, .. } = access.action {
        counters.same_address_conflicts += active - distinct.len() as u64;
        match space {
            Space::Global => counters.global_atomics += active,
            _ if wide => counters.wide_shared_atomics += active,
            _ => {}
        }
    }
    if space == Space::Global {
        counters.bytes_used += size * distinct.len() as u64;
        // An access is aligned to its size, so it never straddles two sectors.
        distinct.dedup_by_key(|address| *address / SECTOR_BYTES);
        counters.sectors += distinct.len() as u64;
    } else {
        // Each pass serves one word from each bank. Passes beyond the fewest possible are conflicts.
        distinct.dedup_by_key(|address| *address / BANK_BYTES);
        let mut words = [0u64; BANKS];
        for address in distinct {
            for word in address / BANK_BYTES..(address + size).div_ceil(BANK_BYTES) {
                words[word as usize % BANKS] += 1;
            }
        }
        let passes = words.into_iter().max().unwrap_or_default();
        counters.bank_conflicts += passes - words.iter().sum::<u64>().div_ceil(BANKS as u64);
    }
}
