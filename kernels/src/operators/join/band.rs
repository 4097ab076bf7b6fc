//! Band joins, whose condition has inequalities. The build rows are sorted by key and then by the
//! compared value, the *point*. The matches of a probe row are then a range that two binary
//! searches find among the rows of its key.
//!
//! If the build rows are intervals, their starts are the points. The range then begins where the
//! running maximum of their ends reaches the probe row. That is exact unless intervals nest.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::members::rows_of_key;
use super::plan::{Band, BandEnd};
use crate::column::{Batch, Column};
use crate::device::{Buffer, Stream};
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op, RowAt, Zeros};
use crate::operators::key_table::row_numbers;
use crate::operators::sort::sorted_order;
use crate::operators::window::{Edge, Frame, WindowFunction, WindowPlan, Windower};
use crate::pipeline::{BufferedBatches, MAX_BATCH_ROWS, Pipeline};

pub(super) struct SortedPoints {
    count: usize,
    points: Column,
    /// Where the points of each leader's key start. It is absent if the join has no keys.
    starts: Option<Column>,
    /// For intervals, the greatest end so far within each key.
    reaches: Option<Column>,
}

impl SortedPoints {
    /// Sorts the build side, and also returns the build row of each point. Rows that can match
    /// nothing are left out.
    pub fn sort(
        stream: &Stream,
        band: &Band,
        build: &Batch,
        leaders: Option<&Buffer>,
    ) -> Result<(Self, Column)> {
        let mut pipeline = Pipeline::from(build);
        let point = band.point.bind(&pipeline.columns).with_plain_zero();
        let mut keys: Vec<Expr> = leaders
            .map(|leaders| row_numbers(leaders, &Expr::position()))
            .into_iter()
            .chain([point])
            .collect();
        for key in &keys {
            pipeline.push_filter(!key.clone().is_null());
        }
        keys.push(Expr::position());
        pipeline.columns = keys;
        let mut kept = pipeline.collect(stream)?;
        kept.columns.iter_mut().for_each(|column| column.validity = None);

        let keys = &kept.columns[..kept.columns.len() - 1];
        let keys = keys.iter().map(|key| (key.clone(), SortOptions::default())).collect();
        let order = Expr::stored(sorted_order(stream, keys, kept.rows)?);
        let mut sorted = Pipeline::new(0..kept.rows, kept.at(&order)).collect(stream)?.columns;
        let (rows, points) = (sorted.remove(sorted.len() - 1), sorted.remove(sorted.len() - 1));
        let (count, leaders) = (kept.rows, sorted.pop());
        let reaches = band.reach.as_ref().map(|(end, _)| {
            let end = end.bind(&build.at(&Expr::stored(rows.clone()))).with_plain_zero();
            running_maximum(stream, count, end, leaders.clone())
        });
        let reaches = reaches.transpose()?;
        let starts = leaders.map(|leaders| {
            let start = Expr::binary_search(Expr::index(0), Expr::index(count), |place| {
                Expr::load(leaders, place).is(Comparison::GreaterOrEqual, Expr::position())
            });
            Pipeline::compute(stream, build.rows + 1, start)
        });
        Ok((Self { count, points, starts: starts.transpose()?, reaches }, rows))
    }

    pub fn len(&self) -> usize {
        self.count
    }

    /// Returns the start and the end of the sorted points that a probe row matches.
    pub fn range_of(&self, band: &Band, leader: &Expr, probe_columns: &[Expr]) -> [Expr; 2] {
        let has_key = !leader.clone().is_null();
        let bind = |limit: &BandEnd| {
            (limit.value.bind(probe_columns).only_when(has_key.clone()), limit.is_inclusive)
        };
        let reach = band.reach.clone().map(|(_, value)| BandEnd { value, is_inclusive: true });
        let (lower, upper) =
            (reach.as_ref().or(band.lower.as_ref()).map(bind), band.upper.as_ref().map(bind));
        let can_match = lower
            .iter()
            .chain(&upper)
            .fold(has_key, |all, (value, _)| all.and(!value.clone().is_null()));
        let [start, end] = match &self.starts {
            Some(starts) => rows_of_key(starts, leader),
            None => [Expr::index(0), Expr::index(self.count)],
        };
        let end = end.when(can_match, start.clone());

        let search = |from: &Expr, sorted: &Column, value: Expr, passes_equal: bool| {
            let comparison =
                if passes_equal { Comparison::Greater } else { Comparison::GreaterOrEqual };
            Expr::binary_search(from.clone(), end.clone(), |place| {
                let args = vec![Expr::load(sorted.clone(), place), value];
                Expr::new(Op::Compare(comparison, Zeros::Equal), args, DataType::Boolean)
            })
        };
        let lowest = self.reaches.as_ref().unwrap_or(&self.points);
        let first = lower.map_or(start.clone(), |(value, is_inclusive)| {
            search(&start, lowest, value, !is_inclusive)
        });
        let past = upper.map_or(end.clone(), |(value, is_inclusive)| {
            search(&first, &self.points, value, is_inclusive)
        });
        [first, past]
    }
}

fn running_maximum(
    stream: &Stream,
    rows: usize,
    value: Expr,
    keys: Option<Column>,
) -> Result<Column> {
    let data_type = value.data_type().clone();
    let input = Pipeline::new(0..rows, [value].into_iter().chain(keys.map(Expr::stored)).collect());
    let key = input.types().get(1).map(|own| Expr::column(1, own));
    let mut plan = WindowPlan::new(key.into_iter().collect(), Vec::new(), input.types());
    let frame = Frame { start: Edge::Unbounded, end: Edge::Rows(0) };
    let maximum =
        plan.push(WindowFunction::Max(Expr::column(0, &data_type)), frame, data_type.clone());

    let (mut window, mut all) =
        (Windower::new(Arc::new(plan), MAX_BATCH_ROWS), BufferedBatches::default());
    if rows > 0 {
        for part in [window.push(stream, &input)?, window.finish(stream)?].concat() {
            all.append(stream, &part.project(std::slice::from_ref(&maximum)))?;
        }
    }
    Ok(all.concat(stream, &[data_type])?.columns.remove(0))
}
