//! Lowers hash, sort-merge, nested-loop and cross joins to the one join that the device has.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::utils::{JoinFilter, build_join_schema};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_cuda_kernels::{Band, BandEnd, Expr, JoinKind, JoinPlan, Nulls};

use super::band::{limits_on, reach_of};
use super::{Lowering, list};
use crate::estimate::Estimator;
use crate::plan::Join;
use crate::reason::Code;
use crate::stock::{DynamicFilter, StockJoin, types_of};

/// `None` if the node is not a join that the device has.
pub(super) fn describe(node: &Arc<dyn ExecutionPlan>, only_counts: bool) -> Option<StockJoin> {
    let join = StockJoin::of(node.as_ref())?;
    let limits = |side| join.filter.as_ref().map_or(0, |filter| limits_on(side, filter).len());
    // Sorted points give each interval exactly its matches, and so their number too.
    let keeps_order = node.maintains_input_order()[1] && join.inputs[1].output_ordering().is_some();
    let swaps = limits(JoinSide::Right) > limits(JoinSide::Left)
        && join.nulls != Nulls::MatchAnything
        && !keeps_order
        && (only_counts || !has_few_intervals(&join));
    Some(if swaps { join.swapped() } else { join })
}

/// Whether the build side has intervals, and so few that sorting the points would cost more. Nested
/// intervals are tried one by one, so with no key to tell them apart there must not be many.
fn has_few_intervals(join: &StockJoin) -> bool {
    const POINTS_PER_INTERVAL: f64 = 8.0;
    const MAX_KEYLESS_INTERVALS: f64 = 4096.0;
    let estimator = Estimator::default();
    let rows = |side: usize| estimator.of(&join.inputs[side]).rows;
    join.filter.as_ref().is_some_and(|filter| reach_of(JoinSide::Left, filter).is_some())
        && rows(0) <= rows(1) / POINTS_PER_INTERVAL
        && (rows(0) <= MAX_KEYLESS_INTERVALS || !join.on.is_empty())
}

/// Whether a column of the build side has a value in every match.
pub(super) fn is_never_null(join: &StockJoin, build_column: usize) -> bool {
    let is_point = |filter: &JoinFilter| {
        let points = limits_on(JoinSide::Left, filter)
            .into_iter()
            .filter_map(|limit| limit.point.downcast_ref::<Column>());
        points
            .map(|point| filter.column_indices()[point.index()].index)
            .any(|index| index == build_column)
    };
    !join.inputs[0].schema().field(build_column).is_nullable()
        || join.filter.as_ref().is_some_and(is_point)
}

fn kind_of(join_type: JoinType) -> JoinKind {
    match join_type {
        JoinType::Inner => JoinKind::Inner,
        JoinType::Left => JoinKind::Left,
        JoinType::Right => JoinKind::Right,
        JoinType::Full => JoinKind::Full,
        JoinType::LeftSemi => JoinKind::LeftSemi,
        JoinType::LeftAnti => JoinKind::LeftAnti,
        JoinType::LeftMark => JoinKind::LeftMark,
        JoinType::RightSemi => JoinKind::RightSemi,
        JoinType::RightAnti => JoinKind::RightAnti,
        JoinType::RightMark => JoinKind::RightMark,
    }
}

impl Lowering {
    /// With `only_counts`, the join's columns are followed by each probe row's number of matches.
    pub(super) fn join(
        &mut self,
        node: &dyn ExecutionPlan,
        join: &StockJoin,
        only_counts: bool,
    ) -> Join {
        let [left, right] = join.inputs.each_ref().map(|input| input.schema());
        let keys = join
            .on
            .iter()
            .map(|(left_key, right_key)| (self.key(left_key, &left), self.key(right_key, &right)));
        let keys: Vec<_> = keys.collect();
        if self.reasons.is_empty()
            && keys.iter().any(|(left, right)| left.data_type() != right.data_type())
        {
            self.refuse(Code::Type, "join keys of different types are not supported");
        }
        let (filter, left_columns) = (join.filter.as_ref(), left.fields().len());
        let plan = JoinPlan {
            kind: kind_of(join.join_type),
            keys,
            nulls: join.nulls,
            condition: filter
                .and_then(|filter| self.condition(filter, filter.expression(), left_columns)),
            band: filter.and_then(|filter| self.band(filter, left_columns)),
            only_counts,
            left_types: types_of(&left),
            right_types: types_of(&right),
        };
        let mut columns = self.columns(
            &build_join_schema(&left, &right, &join.join_type).0,
            join.projection.as_deref(),
        );
        if only_counts {
            columns.extend(Expr::input(left_columns + right.fields().len(), &DataType::Int64));
        }

        let on = join.on.iter().map(|(left, right)| format!("({left}, {right})"));
        let nulls = (join.nulls != Nulls::MatchNothing).then(|| format!("{:?}", join.nulls));
        Join {
            name: if plan.band.is_some() { "GpuBandJoinExec" } else { join.name },
            plan: Arc::new(plan),
            columns,
            details: vec![
                ("join_type", format!("{:?}", join.join_type)),
                ("on", if join.on.is_empty() { String::new() } else { list(on) }),
                ("nulls", nulls.unwrap_or_default()),
                (
                    "filter",
                    filter.map(|filter| filter.expression().to_string()).unwrap_or_default(),
                ),
                ("projection", join.projection.as_ref().map(list).unwrap_or_default()),
            ],
            dynamic_filter: DynamicFilter::of(node).filter(|_| !join.is_swapped),
            is_swapped: join.is_swapped,
        }
    }

    /// The columns of a filter, among those of the left side and then `right_start` on.
    fn filter_columns(&mut self, filter: &JoinFilter, right_start: usize) -> Option<Vec<Expr>> {
        let columns =
            filter.column_indices().iter().zip(filter.schema().fields()).map(|(column, field)| {
                let skipped = if column.side == JoinSide::Left { 0 } else { right_start };
                Expr::input(skipped + column.index, field.data_type())
            });
        self.accept(columns.collect::<Result<_, _>>())
    }

    /// All or part of a filter, over the left columns and then the right.
    fn condition(
        &mut self,
        filter: &JoinFilter,
        test: &PhysicalExprRef,
        left_columns: usize,
    ) -> Option<Expr> {
        Some(
            self.predicate(test, filter.schema()).bind(&self.filter_columns(filter, left_columns)?),
        )
    }

    fn band(&mut self, filter: &JoinFilter, left_columns: usize) -> Option<Band> {
        let limits = limits_on(JoinSide::Left, filter);
        let own_side = self.filter_columns(filter, 0)?;
        let point = self.expr(limits.first()?.point, filter.schema()).bind(&own_side);
        let tests = split_conjunction(filter.expression());
        let is_other =
            |test: &&PhysicalExprRef| !limits.iter().any(|limit| Arc::ptr_eq(limit.test, test));
        let (mut lower, mut upper) = (None, None);
        for limit in &limits {
            let value = self.expr(limit.limit, filter.schema()).bind(&own_side);
            // An earlier test may be what keeps it from failing.
            if value.can_fail()
                && tests
                    .iter()
                    .copied()
                    .take_while(|test| !Arc::ptr_eq(test, limit.test))
                    .any(|test| is_other(&test))
            {
                return None;
            }
            *(if limit.is_lower { &mut lower } else { &mut upper }) =
                Some(BandEnd { value, is_inclusive: limit.is_inclusive });
        }
        let reach = reach_of(JoinSide::Left, filter).map(|reach| {
            [reach.point, reach.limit].map(|part| self.expr(part, filter.schema()).bind(&own_side))
        });
        let reach = reach.filter(|parts| !parts.iter().any(Expr::can_fail)).map(Into::into);
        let rest = conjunction_opt(tests.into_iter().filter(is_other).cloned());
        Some(Band {
            point,
            lower,
            upper,
            reach,
            rest: rest.and_then(|rest| self.condition(filter, &rest, left_columns)),
        })
    }
}
