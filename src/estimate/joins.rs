//! Estimates the rows of a join from the distinct values of its keys.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_cuda_kernels::USUAL_GAPS;
use itertools::Itertools;

use super::combinations;
use super::selectivity::{filtered, value_of};
use crate::plan::{ColumnEstimate, Estimate, Trust};
use crate::stock::StockJoin;

/// The pairs of rows that two sides make.
pub(crate) struct Matches<'a> {
    sides: [&'a Estimate; 2],
    /// How many distinct keys each side has.
    values: [f64; 2],
    pub pairs: f64,
    pub trust: Trust,
}

impl<'a> Matches<'a> {
    /// Returns the pairs that have equal keys.
    pub fn of(sides: [&'a Estimate; 2], keys: &[Vec<ColumnEstimate>; 2]) -> Self {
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
        let [left, right] = sides;
        let present: f64 = keys.iter().flatten().map(|key| 1.0 - key.nulls).product();
        let pairs = left.rows * right.rows * present / values[0].max(values[1]);
        let is_known = keys.iter().flatten().all(|key| key.distinct.is_some());
        let trust = if is_known { Trust::Derived } else { Trust::Guessed };
        Self { sides, values, pairs, trust: trust.max(left.trust).max(right.trust) }
    }

    /// Returns how many rows of a side are in a pair.
    pub fn matched(&self, side: usize) -> f64 {
        let share = (self.values[1 - side] / self.values[side]).min(1.0);
        (self.sides[side].rows * share).min(self.pairs)
    }
}

/// Returns the estimate for all the columns of a join, before its projection.
pub(super) fn joined(join: &StockJoin, left: &Estimate, right: &Estimate) -> Estimate {
    let sides = [left, right];
    let keys = |side: usize| {
        let (keys, schema) =
            (join.on.iter().map(|(l, r)| [l, r][side]), join.inputs[side].schema());
        let key = |key: &PhysicalExprRef| value_of(key, sides[side], &schema);
        keys.map(key).collect_vec()
    };
    let mut matches = Matches::of(sides, &[keys(0), keys(1)]);
    if let Some(filter) = &join.filter {
        let columns = filter.column_indices().iter();
        let columns =
            columns.map(|at| sides[usize::from(at.side == JoinSide::Right)].columns[at.index]);
        let (rows, trust) = (matches.pairs.max(1.0), matches.trust);
        let pairs = Estimate { rows, trust, source_rows: 0.0, columns: columns.collect() };
        let kept = filtered(&pairs, filter.expression(), filter.schema());
        (matches.pairs, matches.trust) = (matches.pairs * kept.rows / rows, kept.trust);
    }
    let (pairs, trust, matched) = (matches.pairs, matches.trust, |side| matches.matched(side));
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
