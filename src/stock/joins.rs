//! What DataFusion's hash, sort-merge, nested-loop and cross joins have in common.

use datafusion::common::{JoinType, NullEquality};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::utils::{JoinFilter, JoinOn};
use datafusion::physical_plan::joins::{
    CrossJoinExec, HashJoinExec, NestedLoopJoinExec, SortMergeJoinExec,
};
use datafusion_cuda_kernels::Nulls;

use super::Plan;

pub(crate) struct StockJoin {
    /// The name of the device node that stands for it.
    pub name: &'static str,
    /// The build side, then the probe side.
    pub inputs: [Plan; 2],
    pub is_swapped: bool,
    pub join_type: JoinType,
    pub on: JoinOn,
    pub nulls: Nulls,
    pub filter: Option<JoinFilter>,
    pub projection: Option<Vec<usize>>,
}

impl StockJoin {
    /// Returns `None` if the node is not a join that the device has.
    pub fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        let [left, right] = node.children()[..] else { return None };
        let cross = Self {
            name: "GpuCrossJoinExec",
            inputs: [left.clone(), right.clone()],
            is_swapped: false,
            join_type: JoinType::Inner,
            on: Vec::new(),
            nulls: Nulls::MatchNothing,
            filter: None,
            projection: None,
        };
        let nulls = |equality: NullEquality| match equality {
            NullEquality::NullEqualsNothing => Nulls::MatchNothing,
            NullEquality::NullEqualsNull => Nulls::MatchEachOther,
        };
        if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            Some(Self {
                name: "GpuHashJoinExec",
                join_type: *join.join_type(),
                on: join.on().to_vec(),
                nulls: if join.null_aware {
                    Nulls::MatchAnything
                } else {
                    nulls(join.null_equality())
                },
                filter: join.filter().cloned(),
                projection: join.projection.as_deref().map(<[usize]>::to_vec),
                ..cross
            })
        } else if let Some(join) = node.downcast_ref::<SortMergeJoinExec>() {
            Some(Self {
                name: "GpuHashJoinExec",
                join_type: join.join_type(),
                on: join.on().to_vec(),
                nulls: nulls(join.null_equality()),
                filter: join.filter().clone(),
                ..cross
            })
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            Some(Self {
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

    pub fn swapped(self) -> Self {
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
            ..self
        }
    }

    /// The build side's column that an output column of an inner or outer join is, if it is one.
    pub fn build_column(&self, output: usize) -> Option<usize> {
        let index = self.projection.as_ref().map_or(output, |projection| projection[output]);
        (index < self.inputs[0].schema().fields().len()).then_some(index)
    }
}
