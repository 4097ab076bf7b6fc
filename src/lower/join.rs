//! Lowers hash, sort-merge, nested-loop and cross joins to the one join that the device has.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{JoinFilter, JoinOnRef, build_join_schema};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion_cuda_kernels::{Expr, JoinKind, JoinPlan, Nulls};

use super::{Lowering, list};
use crate::exec::Join;

/// What DataFusion's joins have in common.
pub(super) struct StockJoin<'a> {
    name: &'static str,
    left: SchemaRef,
    right: SchemaRef,
    join_type: JoinType,
    on: JoinOnRef<'a>,
    nulls: Nulls,
    filter: Option<&'a JoinFilter>,
    projection: Option<&'a [usize]>,
    dynamic_filter: Option<PhysicalExprRef>,
}

/// `None` if the node is not a join that the device has.
pub(super) fn describe(node: &Arc<dyn ExecutionPlan>) -> Option<StockJoin<'_>> {
    let [left, right] = node.children()[..] else { return None };
    let cross = StockJoin {
        name: "GpuCrossJoinExec",
        left: left.schema(),
        right: right.schema(),
        join_type: JoinType::Inner,
        on: &[],
        nulls: Nulls::MatchNothing,
        filter: None,
        projection: None,
        dynamic_filter: node.dynamic_expressions_produced().pop(),
    };
    let nulls = |equality: NullEquality| match equality {
        NullEquality::NullEqualsNothing => Nulls::MatchNothing,
        NullEquality::NullEqualsNull => Nulls::MatchEachOther,
    };
    if let Some(join) = node.downcast_ref::<HashJoinExec>() {
        Some(StockJoin {
            name: "GpuHashJoinExec",
            join_type: *join.join_type(),
            on: join.on(),
            nulls: if join.null_aware { Nulls::MatchAnything } else { nulls(join.null_equality()) },
            filter: join.filter(),
            projection: join.projection.as_deref(),
            ..cross
        })
    } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
        Some(StockJoin {
            name: "GpuHashJoinExec",
            join_type: join.join_type(),
            on: join.on(),
            nulls: nulls(join.null_equality()),
            filter: join.filter().as_ref(),
            ..cross
        })
    } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
        Some(StockJoin {
            name: "GpuNestedLoopJoinExec",
            join_type: *join.join_type(),
            filter: join.filter(),
            projection: join.projection().as_deref(),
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
    pub(super) fn join(&mut self, join: StockJoin) -> Join {
        let (left, right) = (join.left.as_ref(), join.right.as_ref());
        let keys = join
            .on
            .iter()
            .map(|(left_key, right_key)| (self.expr(left_key, left), self.expr(right_key, right)));
        let keys: Vec<_> = keys.collect();
        if self.reasons.is_empty()
            && keys.iter().any(|(left, right)| left.data_type() != right.data_type())
        {
            self.refuse("join keys of different types are not supported");
        }
        let types = |schema: &Schema| {
            schema.fields().iter().map(|field| field.data_type().clone()).collect()
        };
        let plan = JoinPlan {
            kind: kind_of(join.join_type),
            keys,
            nulls: join.nulls,
            condition: join.filter.and_then(|filter| self.condition(filter, left.fields().len())),
            left_types: types(left),
            right_types: types(right),
        };

        let on = join.on.iter().map(|(left, right)| format!("({left}, {right})"));
        let nulls = (join.nulls != Nulls::MatchNothing).then(|| format!("{:?}", join.nulls));
        Join {
            name: join.name,
            plan: Arc::new(plan),
            columns: self
                .columns(&build_join_schema(left, right, &join.join_type).0, join.projection),
            details: vec![
                ("join_type", format!("{:?}", join.join_type)),
                ("on", if join.on.is_empty() { String::new() } else { list(on) }),
                ("nulls", nulls.unwrap_or_default()),
                (
                    "filter",
                    join.filter.map(|filter| filter.expression().to_string()).unwrap_or_default(),
                ),
                ("projection", join.projection.map(list).unwrap_or_default()),
            ],
            dynamic_filter: join.dynamic_filter,
        }
    }

    /// The filter over the left columns and then the right, in place of its own choice of them.
    fn condition(&mut self, filter: &JoinFilter, left_columns: usize) -> Option<Expr> {
        let columns =
            filter.column_indices().iter().zip(filter.schema().fields()).map(|(column, field)| {
                let skipped = if column.side == JoinSide::Left { 0 } else { left_columns };
                Expr::input(skipped + column.index, field.data_type())
            });
        let columns: Vec<Expr> = self.accept(columns.collect())?;
        Some(self.predicate(filter.expression(), filter.schema()).bind(&columns))
    }
}
