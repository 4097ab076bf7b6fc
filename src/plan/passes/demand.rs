//! Finds the nodes that may not have to give all their rows, and which of those should come first.
//!
//! `SELECT max(ts) FROM log` needs one row group if the scan starts with the right one, and a `LIMIT` may be
//! met by a small first batch.

use crate::plan::{BestFirst, Demand, GpuExec, Operator};

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    push_down(island, Demand::All, None)
}

fn push_down(node: &GpuExec, demand: Demand, best_first: Option<BestFirst>) -> GpuExec {
    let mut result = node.map_inputs(|index, input| {
        let inherited = || {
            let mut sources = node.operator.sources_of(best_first?.column).into_iter();
            let (_, column) = sources.find(|(input, _)| *input == index)?;
            Some(BestFirst { column, ..best_first? })
        };
        let (demand, best_first) = match &node.operator {
            operator if operator.join().is_some() && index == 0 => (Demand::All, None),
            Operator::Aggregate(aggregate) if aggregate.counted.is_none() => {
                match &aggregate.extremes {
                    Some(extremes) if !extremes.calls.is_empty() => {
                        let (column, is_descending) = extremes.calls[0];
                        (Demand::Pruned, Some(BestFirst { column, is_descending }))
                    }
                    // It needs its rows in their order, as a merge does.
                    _ if aggregate.sorted_keys.is_some() => (demand, None),
                    _ => (Demand::All, None),
                }
            }
            Operator::Sort(sort) if sort.fetch.is_none() => (Demand::All, None),
            Operator::Sort(top_k) => {
                let (key, prunes) = (&top_k.keys[0], top_k.dynamic_filter.is_some());
                let column = key.value.as_input().filter(|_| prunes && top_k.sorted_keys == 0);
                let is_descending = key.options.descending;
                (Demand::Pruned, column.map(|column| BestFirst { column, is_descending }))
            }
            Operator::Limit(limit) if limit.fetch.is_some() => (Demand::Limited, None),
            Operator::Union(union) if union.merge.is_some() => (demand, None),
            _ => (demand, inherited()),
        };
        push_down(input, demand, best_first)
    });
    let merges = matches!(&node.operator, Operator::ParquetScan(scan) if scan.merge.is_some());
    (result.required.demand, result.required.best_first) = (demand, best_first.filter(|_| !merges));
    result
}
