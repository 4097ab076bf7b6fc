//! Lowers DataFusion's two window nodes, and its top-n of each partition.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{WindowFrame, WindowFrameBound, WindowFrameUnits};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::partitioned_topk::{PartitionedTopKExec, WindowFnKind};
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion_cuda_kernels::{
    Comparison, Edge, Expr, Frame, Unsupported, WindowFunction, WindowPlan, Zeros,
};

use super::{Lowering, list};
use crate::plan::Window;
use crate::reason::Code;
use crate::stock::types_of;

/// `EXPLAIN` names this many of a node's calls, which may be thousands.
const SHOWN_CALLS: usize = 8;

impl Lowering {
    /// `None` if the node is of another kind.
    pub(super) fn window(
        &mut self,
        node: &Arc<dyn ExecutionPlan>,
        schema: &Schema,
    ) -> Option<Window> {
        if let Some(top) = node.downcast_ref::<PartitionedTopKExec>() {
            return Some(self.top_of_each_partition(top, schema));
        }
        let (calls, sorted_by) = match (
            node.downcast_ref::<BoundedWindowAggExec>(),
            node.downcast_ref::<WindowAggExec>(),
        ) {
            (Some(window), _) => (window.window_expr(), window.partition_by_sort_keys()),
            (_, Some(window)) => (window.window_expr(), window.partition_by_sort_keys()),
            _ => return None,
        };
        let (partition_by, order_by) = (calls.first()?.partition_by(), calls.first()?.order_by());
        // Partitions may come in any order, so the input's own is taken as far as it has one.
        let unsorted = partition_by.iter().cloned().map(PhysicalSortExpr::new_default);
        let ordering = sorted_by
            .unwrap_or_default()
            .into_iter()
            .chain(unsorted)
            .chain(order_by.iter().cloned());
        let sort = LexOrdering::new(ordering).map(|ordering| self.sort(&ordering, schema, None));

        let mut plan = self.window_plan(partition_by.iter(), order_by, schema);
        let results = node.schema();
        for (call, result) in calls.iter().zip(&results.fields()[schema.fields().len()..]) {
            if (call.partition_by(), call.order_by()) != (partition_by, order_by) {
                self.refuse(
                    Code::Operator,
                    "calls with different partitions or orders in one node are not supported",
                );
            }
            let (function, frame) = (
                self.window_function(call, schema),
                self.accept(frame_of(call.get_window_frame())),
            );
            if let (Some(function), Some(frame), true) = (function, frame, self.reasons.is_empty())
            {
                self.accept(plan.add(function, frame, result.data_type().clone()));
            }
        }
        let mut shown: Vec<String> =
            calls.iter().take(SHOWN_CALLS).map(|call| call.name().into()).collect();
        shown.extend(
            (calls.len() > SHOWN_CALLS).then(|| format!("and {} more", calls.len() - SHOWN_CALLS)),
        );
        Some(Window { plan: Arc::new(plan), sort, cut: None, details: vec![("wdw", list(shown))] })
    }

    fn window_plan<'a>(
        &mut self,
        partition_by: impl Iterator<Item = &'a PhysicalExprRef>,
        order_by: &[PhysicalSortExpr],
        schema: &Schema,
    ) -> WindowPlan {
        let partition_by = partition_by.map(|key| self.key(key, schema)).collect();
        WindowPlan::new(partition_by, self.sort_keys(order_by, schema), types_of(schema))
    }

    fn top_of_each_partition(&mut self, top: &PartitionedTopKExec, schema: &Schema) -> Window {
        let (partition_by, order_by) = top.expr().split_at(top.partition_prefix_len());
        let mut plan = self.window_plan(partition_by.iter().map(|key| &key.expr), order_by, schema);
        let function = match top.fn_kind() {
            WindowFnKind::RowNumber => WindowFunction::RowNumber,
            WindowFnKind::Rank => WindowFunction::Rank,
        };
        let keeps = plan
            .add(function, Frame { start: Edge::Unbounded, end: Edge::Unbounded }, DataType::UInt64)
            .and_then(|()| {
                let most = Expr::literal(Arc::new(UInt64Array::from(vec![top.fetch() as u64])))?;
                Expr::input(schema.fields().len(), &DataType::UInt64)?.compare(
                    Comparison::LessOrEqual,
                    Zeros::Equal,
                    most,
                )
            });
        Window {
            plan: Arc::new(plan),
            sort: Some(self.sort(top.expr(), schema, None)),
            cut: self.accept(keeps).map(|keeps| (keeps, self.columns(schema, None))),
            details: vec![("top", top.fetch().to_string()), ("by", format!("{:?}", top.fn_kind()))],
        }
    }
}

fn frame_of(frame: &WindowFrame) -> Result<Frame, Unsupported> {
    let refused = || Unsupported::Expression(format!("the frame {frame}"));
    let edge = |bound: &WindowFrameBound| {
        let (offset, following) = match bound {
            WindowFrameBound::CurrentRow if frame.units == WindowFrameUnits::Rows => {
                return Ok(Edge::Rows(0));
            }
            WindowFrameBound::CurrentRow => return Ok(Edge::Groups(0)),
            _ if bound.is_unbounded() => return Ok(Edge::Unbounded),
            WindowFrameBound::Preceding(offset) => (offset, false),
            WindowFrameBound::Following(offset) => (offset, true),
        };
        let signed =
            |count: u64| i64::try_from(count).unwrap_or(i64::MAX) * if following { 1 } else { -1 };
        match (frame.units, offset) {
            (WindowFrameUnits::Range, _) => {
                Ok(Edge::Range { offset: offset.to_array().map_err(|_| refused())?, following })
            }
            (WindowFrameUnits::Rows, &ScalarValue::UInt64(Some(count))) => {
                Ok(Edge::Rows(signed(count)))
            }
            (WindowFrameUnits::Groups, &ScalarValue::UInt64(Some(count))) => {
                Ok(Edge::Groups(signed(count)))
            }
            _ => Err(refused()),
        }
    };
    Ok(Frame { start: edge(&frame.start_bound)?, end: edge(&frame.end_bound)? })
}
