//! Gives each join's keys slots for runtime filters, and finds the nodes that apply them.
//!
//! In `sales JOIN shops JOIN days WHERE year = 2020`, the join with `days` builds before its probe side
//! starts. A bitmap of its keys can then drop sales at their scan, before the other join sees them. A filter
//! goes as far towards the sources as its column does unchanged. Whether a join makes one depends on how many
//! rows it has built, so an empty slot passes everything.

use datafusion_cuda_kernels::Nulls;

use crate::plan::{FilterSlot, GpuExec};

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    push_down(island, Vec::new(), &mut 0)
}

fn push_down(node: &GpuExec, mut slots: Vec<FilterSlot>, count: &mut usize) -> GpuExec {
    let mut below = vec![Vec::new(); node.inputs.len()];
    for slot in &mut slots {
        let sources = node.operator.sources_of(slot.column);
        slot.is_applied = sources.is_empty();
        for (input, column) in sources {
            below[input].push(FilterSlot { column, ..*slot });
        }
    }
    let joins = node.operator.join().into_iter().map(|join| &join.plan);
    let filtering = joins.filter(|plan| {
        plan.nulls == Nulls::MatchNothing && !plan.kind.keeps_unmatched_probe_rows()
    });
    let mut filled_slots = Vec::new();
    for (key, (_, probe)) in filtering.flat_map(|plan| plan.keys.iter().enumerate()) {
        if let Some(column) = probe.as_input() {
            *count += 1;
            filled_slots.push((key, *count));
            below[1].push(FilterSlot { number: *count, column, is_applied: false });
        }
    }
    let mut node =
        node.map_inputs(|index, input| push_down(input, std::mem::take(&mut below[index]), count));
    (node.required.filters, node.filled_slots) = (slots, filled_slots);
    node
}
