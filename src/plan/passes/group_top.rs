//! Finds the sorts of which only the first rows of each group are needed.
//!
//! Under `QUALIFY rank() OVER (PARTITION BY shop ORDER BY price) <= 3`, the sort may leave out any row that three
//! cheaper ones of its shop come before.

use datafusion_cuda_kernels::GroupTop;

use crate::plan::{GpuExec, Operator};

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    push_down(island, &[], None)
}

/// `bounds` has columns of the node, each with the most that a filter above lets pass.
fn push_down(node: &GpuExec, bounds: &[(usize, i128)], top: Option<GroupTop>) -> GpuExec {
    let (mut bounds_below, mut top_below) = (Vec::new(), None);
    match &node.operator {
        Operator::Filter(filter) => {
            let of_input =
                |&(column, most): &(usize, i128)| Some((filter.columns[column].as_input()?, most));
            bounds_below.extend(bounds.iter().filter_map(of_input));
            bounds_below.extend(filter.predicate.iter().flat_map(|test| test.upper_bounds()));
        }
        Operator::Window(window) => {
            let own = window.cut.as_ref().map(|(keeps, _)| keeps.upper_bounds());
            let tops = own.as_deref().unwrap_or(bounds).iter().filter_map(|&(column, most)| {
                window.plan.group_top(column, usize::try_from(most).ok()?)
            });
            top_below = tops.min_by_key(GroupTop::count);
        }
        _ => {}
    }
    let mut result = node.map_inputs(|_, input| push_down(input, &bounds_below, top_below.clone()));
    let is_whole_sort = matches!(&node.operator, Operator::Sort(sort) if sort.fetch.is_none());
    result.required.group_top = top.filter(|_| is_whole_sort);
    result
}
