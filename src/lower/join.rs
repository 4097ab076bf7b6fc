//! Lowers hash, sort-merge, nested-loop and cross joins to the one join that the device has.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::utils::{JoinFilter, JoinOn, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion::physical_plan::{
    ExecutionPlan, ExecutionPlanProperties, StatisticsArgs, StatisticsContext,
};
use datafusion_cuda_kernels::{Band, BandEnd, Expr, JoinKind, JoinPlan, Nulls};

use super::band::{limits_on, reach_of};
use super::{Lowering, list, types_of};
use crate::exec::{DynamicFilter, Join};
use crate::reason::Code;

/// What DataFusion's joins have in common.
pub(super) struct StockJoin {
    name: &'static str,
    /// The build side, then the probe side.
    pub inputs: [Arc<dyn ExecutionPlan>; 2],
    is_swapped: bool,
    pub join_type: JoinType,
    on: JoinOn,
    nulls: Nulls,
    filter: Option<JoinFilter>,
    projection: Option<Vec<usize>>,
    dynamic_filter: Option<DynamicFilter>,
}

/// `None` if the node is not a join that the device has.
pub(super) fn describe(node: &Arc<dyn ExecutionPlan>, only_counts: bool) -> Option<StockJoin> {
    let join = as_planned(node)?;
    let limits = |side| join.filter.as_ref().map_or(0, |filter| limits_on(side, filter).len());
    // Sorted points give each interval exactly its matches, and so their number too.
    let keeps_order = node.maintains_input_order()[1] && join.inputs[1].output_ordering().is_some();
    let swaps = limits(JoinSide::Right) > limits(JoinSide::Left)
        && join.nulls != Nulls::MatchAnything
        && !keeps_order
        && (only_counts || !join.has_few_intervals());
    Some(if swaps { join.swapped() } else { join })
}

impl StockJoin {
    /// Whether the build side has intervals, and so few that sorting the points would cost more. Nested
    /// intervals are tried one by one, so with no key to tell them apart there must not be many.
    fn has_few_intervals(&self) -> bool {
        const POINTS_PER_INTERVAL: usize = 8;
        const MAX_KEYLESS_INTERVALS: usize = 4096;
        let rows = |input: &Arc<dyn ExecutionPlan>| {
            let statistics =
                StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new());
            statistics.ok()?.num_rows.get_value().copied()
        };
        let are_few = |(intervals, points): (usize, usize)| {
            intervals <= points / POINTS_PER_INTERVAL
                && (intervals <= MAX_KEYLESS_INTERVALS || !self.on.is_empty())
        };
        self.filter.as_ref().is_some_and(|filter| reach_of(JoinSide::Left, filter).is_some())
            && rows(&self.inputs[0]).zip(rows(&self.inputs[1])).is_some_and(are_few)
    }

    fn swapped(self) -> Self {
        let [left, right] = self.inputs;
        let (left_columns, right_columns) =
            (left.schema().fields().len(), right.schema().fields().len());
        let mut projection = self.projection;
        if matches!(
            self.join_type,
            JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full
        ) {
            let all = left_columns + right_columns;
            let chosen = projection.unwrap_or_else(|| (0..all).collect());
            projection =
                Some(chosen.into_iter().map(|index| (index + right_columns) % all).collect());
        }
        Self {
            inputs: [right, left],
            is_swapped: true,
            join_type: self.join_type.swap(),
            on: self.on.into_iter().map(|(left, right)| (right, left)).collect(),
            filter: self.filter.map(|filter| filter.swap()),
            projection,
            dynamic_filter: None,
            ..self
        }
    }

    /// The build side's column that an output column of an inner or outer join is, if it is one.
    pub fn build_column(&self, output: usize) -> Option<usize> {
        let index = self.projection.as_ref().map_or(output, |projection| projection[output]);
        (index < self.inputs[0].schema().fields().len()).then_some(index)
    }

    /// Whether a column of the build side has a value in every match.
    pub fn is_never_null(&self, build_column: usize) -> bool {
        let is_point = |filter: &JoinFilter| {
            let points = limits_on(JoinSide::Left, filter)
                .into_iter()
                .filter_map(|limit| limit.point.downcast_ref::<Column>());
            points
                .map(|point| filter.column_indices()[point.index()].index)
                .any(|index| index == build_column)
        };
        !self.inputs[0].schema().field(build_column).is_nullable()
            || self.filter.as_ref().is_some_and(is_point)
    }
}

fn as_planned(node: &Arc<dyn ExecutionPlan>) -> Option<StockJoin> {
    let [left, right] = node.children()[..] else { return None };
    let cross = StockJoin {
        name: "GpuCrossJoinExec",
        inputs: [left.clone(), right.clone()],
        is_swapped: false,
        join_type: JoinType::Inner,
        on: Vec::new(),
        nulls: Nulls::MatchNothing,
        filter: None,
        projection: None,
        dynamic_filter: DynamicFilter::of(node.as_ref()),
    };
    let nulls = |equality: NullEquality| match equality {
        NullEquality::NullEqualsNothing => Nulls::MatchNothing,
        NullEquality::NullEqualsNull => Nulls::MatchEachOther,
    };
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        Some(StockJoin {
            name: "GpuHashJoinExec",
            join_type: *join.join_type(),
            on: join.on().to_vec(),
            nulls: if join.null_aware { Nulls::MatchAnything } else { nulls(join.null_equality()) },
            filter: join.filter().cloned(),
            projection: join.projection.as_deref().map(<[usize]>::to_vec),
            ..cross
        })
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        Some(StockJoin {
            name: "GpuHashJoinExec",
            join_type: join.join_type(),
            on: join.on().to_vec(),
            nulls: nulls(join.null_equality()),
            filter: join.filter().clone(),
            ..cross
        })
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        Some(StockJoin {
            name: "GpuNestedLoopJoinExec",
            join_type: *join.join_type(),
            filter: join.filter().cloned(),
            projection: join.projection().as_deref().map(<[usize]>::to_vec),
            ..cross
        })
    } else {
        node.is::<CrossJoinExec>().then_some(cross)
    }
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
    pub(super) fn join(&mut self, join: &StockJoin, only_counts: bool) -> Join {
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
            dynamic_filter: join.dynamic_filter.clone(),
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
