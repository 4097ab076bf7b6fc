//! The one estimator. It follows rows and distinct values up a stock plan, from what the [`sources`] know.
//!
//! It makes the textbook assumptions: values are spread evenly, columns are independent, and of two joined
//! columns the one with fewer values has none that the other lacks.

mod joins;
mod selectivity;
mod sources;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::unnest::UnnestExec;
use itertools::Itertools;
use parking_lot::Mutex;

use crate::plan::{ColumnEstimate, Estimate, GpuExec, Trust};
use crate::stock::{Plan, StockJoin, past_exchanges};
pub(crate) use joins::Matches;
use joins::joined;
pub(crate) use selectivity::{filtered, value_of};
pub(crate) use sources::{counted_rows, of_cached};

/// What stands in for a statistic that is missing.
const ROWS_PER_GROUP: f64 = 16.0;
const ELEMENTS_PER_LIST: f64 = 4.0;

/// Remembers each node's estimate by its address, and holds the node so that this stays its own.
#[derive(Debug, Default)]
pub(crate) struct Estimator(Mutex<HashMap<usize, (Plan, Arc<Estimate>)>>);

impl Estimator {
    pub fn of(&self, node: &Plan) -> Arc<Estimate> {
        let address = Arc::as_ptr(node).addr();
        let known = self.0.lock().get(&address).map(|(_, estimate)| estimate.clone());
        known.unwrap_or_else(|| {
            let estimate = match node.children()[..] {
                [] => sources::of_source(node),
                _ => self.of_operator(node.as_ref()),
            };
            self.0.lock().insert(address, (node.clone(), estimate.clone()));
            estimate
        })
    }

    /// Like [`Self::of`], for a node that is only borrowed. It must be an operator, unless it has been estimated.
    pub fn of_borrowed(&self, node: &dyn ExecutionPlan) -> Option<Arc<Estimate>> {
        let known =
            self.0.lock().get(&std::ptr::from_ref(node).addr()).map(|(_, known)| known.clone());
        known.or_else(|| (!node.children().is_empty()).then(|| self.of_operator(node)))
    }

    fn of_operator(&self, node: &dyn ExecutionPlan) -> Arc<Estimate> {
        if let Some(node) = node.downcast_ref::<GpuExec>() {
            return node.estimate.clone();
        }
        let inputs = node.children().into_iter().map(|input| self.of(input)).collect_vec();
        let (input, schema) = (&inputs[0], node.children()[0].schema());
        let skip = node.downcast_ref().map_or(0, GlobalLimitExec::skip);
        let estimate = if let Some(filter) = node.downcast_ref::<FilterExec>() {
            chosen(filtered(input, filter.predicate(), &schema), filter.projection().as_deref())
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns =
                projection.expr().iter().map(|column| value_of(&column.expr, input, &schema));
            Estimate { columns: columns.collect(), ..**input }
        } else if let Some(aggregate) = node.downcast_ref() {
            grouped(aggregate, input, &schema)
        } else if let Some(join) = StockJoin::of(node) {
            chosen(joined(&join, input, &inputs[1]), join.projection.as_deref())
        } else if node.is::<UnionExec>() || node.is::<InterleaveExec>() {
            inputs[1..].iter().fold(Estimate::clone(input), |all, more| united(all, more))
        } else if node.schema() == schema && node.fetch().is_none() && skip == 0 {
            return input.clone();
        } else {
            // Most other nodes, such as windows, keep their input's rows and add columns after its own.
            let mut estimate = Estimate::of_rows(input.rows, input.trust, &node.schema());
            let fields =
                node.schema().fields().iter().cloned().zip(schema.fields().iter()).collect_vec();
            for (index, _) in fields.iter().enumerate().filter(|(_, (new, old))| new == *old) {
                estimate.columns[index] = input.columns[index];
            }
            if node.is::<UnnestExec>() {
                (estimate.rows, estimate.trust) = (input.rows * ELEMENTS_PER_LIST, Trust::Guessed);
            }
            estimate
        };
        let source_rows = inputs.iter().map(|input| input.source_rows).fold(0.0, f64::max);
        Arc::new(Estimate { source_rows, ..estimate.limited(skip, node.fetch()) })
    }
}

fn chosen(all: Estimate, columns: Option<&[usize]>) -> Estimate {
    match columns {
        Some(columns) => all.projected(columns.iter().copied()),
        None => all,
    }
}

fn united(mut all: Estimate, more: &Estimate) -> Estimate {
    for (column, other) in all.columns.iter_mut().zip(&more.columns) {
        let ranges = column.range.zip(other.range);
        column.range = ranges.map(|(a, b)| [a[0].min(b[0]), a[1].max(b[1])]);
        column.distinct = column.distinct.zip(other.distinct).map(|(a, b)| a.max(b));
    }
    Estimate { rows: all.rows + more.rows, trust: all.trust.max(more.trust), ..all }
}

/// Returns how many values some columns have together, where one with no estimate has `unknown`. Those of one table,
/// such as a product's brand and category, have no more than that has rows.
fn combinations<'a>(columns: impl IntoIterator<Item = &'a ColumnEstimate>, unknown: f64) -> f64 {
    let columns = columns.into_iter().sorted_by_key(|column| column.source_rows).collect_vec();
    let of_sources = columns.chunk_by(|a, b| a.source_rows == b.source_rows).map(|columns| {
        let all: f64 =
            columns.iter().map(|column| column.distinct.unwrap_or(unknown).max(1.0)).product();
        columns[0].source_rows.map_or(all, |rows| all.min(rows as f64))
    });
    of_sources.product()
}

pub(crate) fn groups_among<'a>(
    rows: f64,
    keys: impl IntoIterator<Item = &'a ColumnEstimate>,
) -> f64 {
    combinations(keys, rows / ROWS_PER_GROUP).min(rows).max(1.0)
}

fn grouped(aggregate: &AggregateExec, input: &Estimate, schema: &Schema) -> Estimate {
    let group_by = aggregate.group_expr();
    let keys = group_by.expr().iter().map(|(key, _)| value_of(key, input, schema)).collect_vec();
    let groups = |omitted: &Vec<bool>| {
        let kept = keys.iter().zip(omitted).filter(|(_, is_omitted)| !**is_omitted);
        groups_among(input.rows, kept.map(|(key, _)| key))
    };
    let rows = match group_by.groups() {
        // The half below has made the groups, or as many as it is known to.
        _ if aggregate.mode().input_mode() == AggregateInputMode::Partial
            && is_grouped(aggregate) =>
        {
            input.rows
        }
        [] => 1.0,
        sets => sets.iter().map(groups).sum(),
    };
    let is_known = keys.iter().all(|key| key.distinct.is_some());
    let trust = if is_known { input.trust.max(Trust::Derived) } else { Trust::Guessed };
    let mut estimate = Estimate::of_rows(rows, trust, &aggregate.schema());
    estimate.columns[..keys.len()].copy_from_slice(&keys);
    if let [_] = keys[..] {
        estimate.columns[0].distinct = Some(rows);
    }
    estimate
}

fn is_grouped(last: &AggregateExec) -> bool {
    past_exchanges(last.input()).is::<AggregateExec>()
}
