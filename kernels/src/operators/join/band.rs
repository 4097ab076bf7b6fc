//! Band joins, whose condition has inequalities. The build rows are sorted by key and then by the
//! compared value, the *point*. The matches of a probe row are then a range that two binary
//! searches find.
//!
//! If the build rows are intervals, their starts are the points. The range then begins where the
//! running maximum of their ends reaches the probe row. That is exact unless intervals nest.

use std::sync::Arc;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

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
    /// The leader of each point's key. It is absent if the join has no keys.
    leaders: Option<Column>,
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
        Ok((Self { count, points, leaders, reaches: reaches.transpose()? }, rows))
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
        let end = Expr::index(self.count).when(can_match, Expr::index(0));

        let search = |from: Expr, limit: &Option<(Expr, bool)>, is_upper: bool| {
            Expr::binary_search(from, end.clone(), |place| {
                let is_past =
                    limit.as_ref().map_or(Expr::boolean(!is_upper), |(value, is_inclusive)| {
                        let comparison = if *is_inclusive == is_upper {
                            Comparison::Greater
                        } else {
                            Comparison::GreaterOrEqual
                        };
                        let own =
                            self.reaches.as_ref().filter(|_| !is_upper).unwrap_or(&self.points);
                        let args = vec![Expr::load(own.clone(), place), value.clone()];
                        Expr::new(Op::Compare(comparison, Zeros::Equal), args, DataType::Boolean)
                    });
                let Some(leaders) = &self.leaders else { return is_past };
                let own = Expr::load(leaders.clone(), place);
                is_past.when(
                    own.clone().is(Comparison::Equal, leader.clone()),
                    own.is(Comparison::Greater, leader.clone()),
                )
            })
        };
        let first = search(Expr::index(0), &lower, false);
        [first.clone(), search(first, &upper, true)]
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
