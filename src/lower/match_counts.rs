//! Counting the points in each interval, without making the pairs of a band join.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::JoinType;
use datafusion::functions_aggregate::count::Count;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateInputMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_cuda_kernels::{Comparison, Expr, Zeros};

use super::{Lowering, join};
use crate::plan::Join;
use crate::stock::{constant, past_exchanges};

pub(super) struct MatchCounts {
    pub join: Join,
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// What one row of the join adds to each of the aggregate's counts.
    pub counts: std::vec::IntoIter<Expr>,
}

impl MatchCounts {
    /// `None` unless `aggregate` only counts the rows of a band join, by keys of the intervals' side.
    pub fn under(aggregate: &AggregateExec) -> Option<Self> {
        let mut node = past_exchanges(aggregate.input());
        // A lone `count(*)` has a projection of no columns below it.
        if node.is::<ProjectionExec>() && node.schema().fields().is_empty() {
            node = past_exchanges(node.children()[0]);
        }
        let stock = join::describe(node, true)?;
        let mut key_columns =
            aggregate.group_expr().expr().iter().flat_map(|(key, _)| collect_columns(key));
        if aggregate.mode().input_mode() != AggregateInputMode::Raw
            || aggregate.group_expr().has_grouping_set()
            || node.fetch().is_some()
            || !matches!(stock.join_type, JoinType::Inner | JoinType::Right)
            || aggregate.filter_expr().iter().any(Option::is_some)
            || key_columns.any(|column| stock.build_column(column.index()).is_some())
        {
            return None;
        }

        let matches = Expr::input(node.schema().fields().len(), &DataType::Int64).ok()?;
        let one = Expr::literal(Arc::new(Int64Array::from(vec![1]))).ok()?;
        let is_padded =
            matches.clone().compare(Comparison::Less, Zeros::Equal, one.clone()).ok()?;
        let rows =
            Expr::case(vec![(is_padded, one)], Some(matches.clone()), &DataType::Int64).ok()?;
        let counts = aggregate.aggr_expr().iter().map(|call| {
            let [argument] = <[_; 1]>::try_from(call.expressions()).ok()?;
            let point = argument
                .downcast_ref::<Column>()
                .and_then(|column| stock.build_column(column.index()));
            match point {
                _ if !call.fun().inner().is::<Count>() || call.is_distinct() => None,
                Some(column) => join::is_never_null(&stock, column).then(|| matches.clone()),
                None => constant(&argument).filter(|value| !value.is_null()).map(|_| rows.clone()),
            }
        });
        let counts = counts.collect::<Option<Vec<_>>>()?.into_iter();

        let mut lowering = Lowering::default();
        let join = lowering.join(node.as_ref(), &stock, true);
        let is_only_a_band = join.plan.band.as_ref().is_some_and(|band| band.rest.is_none());
        lowering
            .finish(is_only_a_band.then(|| Self { join, inputs: stock.inputs.to_vec(), counts }))
            .ok()
    }
}
