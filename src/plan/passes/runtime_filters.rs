//! Gives each join's keys slots for runtime filters, and finds the nodes that apply them.
//!
//! In `sales JOIN shops JOIN days WHERE year = 2020`, the join with `days` builds before its probe side
//! starts. A bitmap of its keys can then drop sales at their scan, before the other join sees them. A filter
//! goes as far towards the sources as its column does unchanged, and on to equal keys. Whether a join makes one depends on how many
//! rows it has built, so an empty slot passes everything.

use datafusion_cuda_kernels::{Expr, JoinKind, Nulls};

use crate::plan::{FilterSlot, GpuExec, Operator};

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    push_down(island, Vec::new(), &mut 0)
}

fn push_down(node: &GpuExec, mut slots: Vec<FilterSlot>, count: &mut usize) -> GpuExec {
    let mut below = vec![Vec::new(); node.inputs.len()];
    for slot in &mut slots {
        let sources = filtered_inputs(&node.operator, slot.column);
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

/// Returns the inputs, and their columns, for which a filter on an output column holds.
fn filtered_inputs(operator: &Operator, column: usize) -> Vec<(usize, usize)> {
    let mut sources = operator.sources_of(column);
    match operator {
        // It drops whole partitions. Zeros of both signs share a partition, and may not share the filter's answer.
        Operator::Window(window) => {
            let is_column =
                |key: &Expr| key.as_input() == Some(column) && !key.data_type().is_floating();
            sources
                .extend(window.plan.partition_keys().iter().any(is_column).then_some((0, column)));
        }
        // A build row that it rejects matches only probe rows that it rejects too. The other way needs no filter,
        // as the join makes one of the rows that it has built.
        Operator::Join(join) if matches!(join.plan.kind, JoinKind::Inner | JoinKind::RightSemi) => {
            let is_column = |probe: &Expr| probe.as_input().is_some_and(|at| sources == [(1, at)]);
            let equal = join.plan.keys.iter().find(|(_, probe)| is_column(probe));
            sources.extend(equal.and_then(|(build, _)| Some((0, build.as_input()?))));
        }
        _ => {}
    }
    sources
}
