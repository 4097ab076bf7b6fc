//! The one estimator. It follows rows and distinct values up a stock plan, from what the [`sources`] know.
//!
//! It makes the textbook assumptions: values are spread evenly, columns are independent, and of two joined
//! columns the one with fewer values has none that the other lacks.

mod selectivity;
mod sources;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::PhysicalExprRef;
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
use selectivity::{filtered, value_of};
pub(crate) use sources::{counted_rows, of_cached};

/// What stands in for a statistic that is missing.
const ROWS_PER_GROUP: f64 = 16.0;
const ELEMENTS_PER_LIST: f64 = 4.0;
const USUAL_GAPS: f64 = 4.0;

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
        let known = self.0.lock().get(&std::ptr::from_ref(node).addr()).map(|(_, own)| own.clone());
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
            let columns = projection.expr().iter().map(|own| value_of(&own.expr, input, &schema));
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

fn grouped(aggregate: &AggregateExec, input: &Estimate, schema: &Schema) -> Estimate {
    let group_by = aggregate.group_expr();
    let keys = group_by.expr().iter().map(|(key, _)| value_of(key, input, schema)).collect_vec();
    let groups = |omitted: &Vec<bool>| {
        let kept = keys.iter().zip(omitted).filter(|(_, is_omitted)| !**is_omitted);
        combinations(kept.map(|(key, _)| key), input.rows / ROWS_PER_GROUP).min(input.rows).max(1.0)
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

/// Returns the estimate for all the columns of a join, before its projection.
fn joined(join: &StockJoin, left: &Estimate, right: &Estimate) -> Estimate {
    let sides = [left, right];
    let keys = |side: usize| {
        let (keys, schema) =
            (join.on.iter().map(|(l, r)| [l, r][side]), join.inputs[side].schema());
        let key = |key: &PhysicalExprRef| value_of(key, sides[side], &schema);
        keys.map(key).collect_vec()
    };
    let keys = [keys(0), keys(1)];
    // A key of which nothing is known is taken to be unique.
    let values = [0, 1].map(|side| {
        let values = combinations(&keys[side], sides[side].rows).min(sides[side].rows).max(1.0);
        // A range with gaps makes a foreign key look unique, yet it has no more values than the table it refers to.
        let spans = keys[side].first().and_then(|key| key.span().zip(keys[1 - side][0].span()));
        let may_refer = keys[side].len() == 1
            && values > sides[side].rows / 2.0
            && spans.is_some_and(|(span, other)| other > span / 2.0);
        if may_refer {
            sides[1 - side].source_rows.clamp(values / USUAL_GAPS, values).max(1.0)
        } else {
            values
        }
    });
    let present: f64 = keys.iter().flatten().map(|key| 1.0 - key.nulls).product();
    let equal = left.rows * right.rows * present / values[0].max(values[1]);
    let is_known = keys.iter().flatten().all(|key| key.distinct.is_some());
    let mut trust =
        if is_known { Trust::Derived } else { Trust::Guessed }.max(left.trust).max(right.trust);

    let mut passing = 1.0;
    if let Some(filter) = &join.filter {
        let columns = filter.column_indices().iter();
        let columns =
            columns.map(|at| sides[usize::from(at.side == JoinSide::Right)].columns[at.index]);
        let pairs =
            Estimate { rows: equal.max(1.0), trust, source_rows: 0.0, columns: columns.collect() };
        let kept = filtered(&pairs, filter.expression(), filter.schema());
        (passing, trust) = (kept.rows / pairs.rows, kept.trust);
    }
    let pairs = equal * passing;
    let matched = |side: usize| {
        let with_key = sides[side].rows * (values[1 - side] / values[side]).min(1.0);
        with_key.min(pairs)
    };
    // Few anti joins are written that are known to find nothing.
    let unmatched = |side: usize| (sides[side].rows - matched(side)).max(sides[side].rows / 10.0);
    let columns_of = |side: usize, rows: f64| sides[side].clone().resized(rows).columns;
    let padding = |side: usize| sides[side].rows - matched(side);
    let both = |keeps: [bool; 2]| {
        let kept = |side: usize| if keeps[side] { sides[side].rows } else { matched(side) };
        let rows = pairs + (0..2).filter(|&side| keeps[side]).map(padding).sum::<f64>();
        (rows, [columns_of(0, kept(0)), columns_of(1, kept(1))].concat())
    };
    let one = |side: usize, rows: f64| (rows, columns_of(side, rows));
    let marked = |side: usize| {
        let mark = ColumnEstimate::of_type(&DataType::Boolean);
        (sides[side].rows, [&sides[side].columns[..], &[mark]].concat())
    };
    let (rows, columns) = match join.join_type {
        JoinType::Inner => both([false, false]),
        JoinType::Left => both([true, false]),
        JoinType::Right => both([false, true]),
        JoinType::Full => both([true, true]),
        JoinType::LeftSemi => one(0, matched(0)),
        JoinType::RightSemi => one(1, matched(1)),
        JoinType::LeftAnti => one(0, unmatched(0)),
        JoinType::RightAnti => one(1, unmatched(1)),
        JoinType::LeftMark => marked(0),
        JoinType::RightMark => marked(1),
    };
    Estimate { rows, trust, source_rows: 0.0, columns }
}
