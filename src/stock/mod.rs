//! Reads and adjusts DataFusion's own nodes. Nothing here knows of islands.

mod dynamic_filter;
mod epilogue;
mod joins;
mod sample;
mod scans;
pub(crate) mod second_fractions;

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{BinaryExpr, Column, Literal};
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec, WindowExpr};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_cuda_kernels::value_type;
use futures::stream::BoxStream;

pub(crate) use dynamic_filter::{DynamicFilter, Extremes};
pub(crate) use epilogue::EpilogueExec;
pub(crate) use joins::StockJoin;
pub(crate) use sample::{memory_table, sample_of};
pub(crate) use scans::*;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// The method of `ExecutionPlan` for a node that has no expressions for later rules to rewrite.
macro_rules! has_no_expressions {
    () => {
        fn apply_expressions(
            &self,
            _: &mut dyn FnMut(
                &datafusion::physical_expr::PhysicalExprRef,
            ) -> Result<datafusion::common::tree_node::TreeNodeRecursion>,
        ) -> Result<datafusion::common::tree_node::TreeNodeRecursion> {
            Ok(datafusion::common::tree_node::TreeNodeRecursion::Continue)
        }
    };
}

/// The methods of `ExecutionPlan` for a node of this name that gives the rows of its field `input`.
macro_rules! passes_rows_on {
    ($name:literal) => {
        $crate::stock::has_no_expressions!();

        fn name(&self) -> &str {
            $name
        }

        fn properties(&self) -> &Arc<datafusion::physical_plan::PlanProperties> {
            self.input.properties()
        }

        fn children(&self) -> Vec<&Plan> {
            vec![&self.input]
        }

        fn benefits_from_input_partitioning(&self) -> Vec<bool> {
            vec![false]
        }

        fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
            Ok(Arc::new(Self { input: inputs.remove(0), ..Self::clone(&self) }))
        }
    };
}

pub(crate) use {has_no_expressions, passes_rows_on};

pub(crate) fn only_buffers(node: &Plan) -> bool {
    node.is::<CooperativeExec>() || node.is::<BufferExec>()
}

pub(crate) fn is_union(node: &Plan) -> bool {
    node.is::<UnionExec>() || node.is::<InterleaveExec>()
}

pub(crate) fn is_exchange(node: &Plan) -> bool {
    node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<GlobalLimitExec>()
        || node.is::<LocalLimitExec>()
        || only_buffers(node)
}

pub(crate) fn window_calls(node: &Plan) -> Option<&[Arc<dyn WindowExpr>]> {
    let bounded = node.downcast_ref().map(BoundedWindowAggExec::window_expr);
    bounded.or_else(|| node.downcast_ref().map(WindowAggExec::window_expr))
}

/// What gives `node` all its rows.
pub(crate) fn past_exchanges(mut node: &Plan) -> &Plan {
    while is_exchange(node) && node.fetch().is_none() && !node.is::<GlobalLimitExec>() {
        node = node.children()[0];
    }
    node
}

/// Returns the types of the columns as the device sees them.
pub(crate) fn types_of(schema: &Schema) -> Vec<DataType> {
    schema.fields().iter().map(|field| value_type(field.data_type()).clone()).collect()
}

pub(crate) fn column_at(schema: &Schema, index: usize) -> PhysicalExprRef {
    Arc::new(Column::new(schema.field(index).name(), index))
}

pub(crate) fn constant(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

pub(crate) fn is_single(node: &Plan) -> bool {
    node.output_partitioning().partition_count() == 1
}

/// The operands of a run of one operator, from left to right.
pub(crate) fn operands(expr: &PhysicalExprRef, op: Operator) -> Vec<&PhysicalExprRef> {
    let (mut pending, mut found) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == op) {
            Some(binary) => pending.extend([binary.right(), binary.left()]),
            None => found.push(expr),
        }
    }
    found
}
