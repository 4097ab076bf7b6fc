//! Finds how much of each column is needed, so that sources can spare the rest.
//!
//! In `SELECT s, event.id + 1 FROM t WHERE k = 7`, only `k` is read for every row. `event` is read for the
//! rows that pass, and only one of its leaves. `s` is merely carried to the result.

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{Expr, leaf_count, value_type};
use itertools::Itertools;

use crate::plan::{ColumnUse, GpuExec, Operator};

pub(super) fn assign(island: &GpuExec) -> GpuExec {
    push_down(island, ColumnUse::default())
}

fn push_down(node: &GpuExec, mut usage: ColumnUse) -> GpuExec {
    // A runtime filter reads its key, and a merge reads every row before anything can drop one.
    let merges = matches!(&node.operator, Operator::Upload(upload) if upload.merge.is_some());
    let filters = &node.required.filters;
    usage.carried.retain(|&column| !merges && filters.iter().all(|slot| slot.column != column));
    let mut result =
        node.map_inputs(|index, input| push_down(input, of_input(node, index, input, &usage)));
    result.required.columns = usage;
    result
}

/// Returns the use of one of a node's inputs, given that of its output.
fn of_input(node: &GpuExec, index: usize, input: &GpuExec, above: &ColumnUse) -> ColumnUse {
    let schema = input.schema();
    let types = schema.fields().iter().map(|field| field.data_type());
    let carried = |drops_rows: bool| {
        carried_by(node, index, |column| drops_rows || above.carried.contains(&column))
    };
    match &node.operator {
        Operator::Filter(filter) => {
            let selectivity = (node.estimate.rows / input.estimate.rows.max(1.0)).min(1.0);
            let mut shares = vec![0.0f64; schema.fields().len()];
            for (column, value) in filter.columns.iter().enumerate() {
                match value.as_input() {
                    Some(source) => shares[source] = shares[source].max(above.share(column)),
                    None => Expr::inputs_of([value]).into_iter().for_each(|at| shares[at] = 1.0),
                }
            }
            shares.iter_mut().for_each(|share| *share *= selectivity);
            Expr::inputs_of(&filter.predicate).into_iter().for_each(|at| shares[at] = 1.0);
            let test = filter.predicate.as_ref();
            ColumnUse {
                carried: carried(test.is_some()),
                sparse: shares.into_iter().enumerate().filter(|(_, share)| *share < 1.0).collect(),
                unread_leaves: unread_leaves(types, &filter.columns, &above.unread_leaves, test),
                takes_deferred: true,
            }
        }
        Operator::Join(join) if index == 1 && join.plan.kind.keeps_probe_order() => {
            let drops_rows = !join.plan.kind.keeps_unmatched_probe_rows();
            ColumnUse { carried: carried(drops_rows), ..ColumnUse::default() }
        }
        Operator::Sort(sort) if sort.fetch.is_some() => {
            ColumnUse { carried: carried(true), ..ColumnUse::default() }
        }
        Operator::Aggregate(aggregate) if aggregate.counted.is_none() => ColumnUse {
            unread_leaves: unread_leaves(types, &aggregate.inputs, &[], None),
            takes_deferred: aggregate.plan.feeders().is_empty(),
            ..ColumnUse::default()
        },
        Operator::Unnest(unnest) => {
            let (mut unread, mut columns, mut count) =
                (above.unread_leaves.clone(), &unnest.columns, None);
            for level in unnest.levels.iter().rev() {
                let types = level.columns.iter().map(Expr::data_type);
                unread = unread_leaves(types, columns, &unread, count);
                (columns, count) = (&level.columns, Some(&level.count));
            }
            let unread_leaves = unread_leaves(types, columns, &unread, count);
            ColumnUse { unread_leaves, takes_deferred: true, ..ColumnUse::default() }
        }
        _ => ColumnUse::default(),
    }
}

/// Returns the input and its column that an output column of a filter, a join, a sort or a late fetch is a copy of.
pub(super) fn copy_of(node: &GpuExec, column: usize) -> Option<(usize, usize)> {
    match &node.operator {
        Operator::Filter(filter) => Some((0, filter.columns[column].as_input()?)),
        Operator::Join(join) => join.copy_of(column),
        Operator::Sort(_) => Some((0, column)),
        Operator::LateFetch(fetch) => Some((0, fetch.columns[column].ok()?)),
        _ => None,
    }
}

/// Returns the columns of an input that the node does not read, and only copies to columns of its own for
/// which `is_carried` holds.
pub(super) fn carried_by(
    node: &GpuExec,
    input: usize,
    is_carried: impl Fn(usize) -> bool,
) -> Vec<usize> {
    let mut read = match &node.operator {
        Operator::Filter(filter) => {
            let computed = filter.columns.iter().filter(|column| column.as_input().is_none());
            Expr::inputs_of(computed.chain(&filter.predicate))
        }
        Operator::Join(join) => join.plan.tested_columns(input),
        Operator::Sort(sort) => Expr::inputs_of(sort.keys.iter().map(|key| &key.value)),
        _ => return Vec::new(),
    };
    let mut carried = Vec::new();
    for column in 0..node.estimate.columns.len() {
        if let Some((_, source)) = copy_of(node, column).filter(|(from, _)| *from == input) {
            if is_carried(column) { &mut carried } else { &mut read }.push(source);
        }
    }
    carried.into_iter().filter(|column| !read.contains(column)).sorted().dedup().collect()
}

/// Returns the leaves of some inputs that neither `test` nor `columns` need, given which leaves of those
/// columns are `unread`.
fn unread_leaves<'a>(
    inputs: impl Iterator<Item = &'a DataType>,
    columns: &[Expr],
    unread: &[(usize, usize)],
    test: Option<&Expr>,
) -> Vec<(usize, usize)> {
    let nested = inputs.enumerate().filter(|(_, data_type)| value_type(data_type).is_nested());
    let mut all = nested
        .flat_map(|(input, data_type)| (0..leaf_count(data_type)).map(move |leaf| (input, leaf)))
        .collect_vec();
    if !all.is_empty() {
        let needed = columns.iter().enumerate().flat_map(|(column, value)| {
            let leaves = value.leaves().into_iter().enumerate();
            leaves
                .filter(move |(leaf, value)| value.can_fail() || !unread.contains(&(column, *leaf)))
        });
        let read = Expr::leaves_read(needed.map(|(_, leaf)| leaf).collect_vec().iter().chain(test));
        all.retain(|leaf| !read.contains(leaf));
    }
    all
}
