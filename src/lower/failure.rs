//! Errors that read as DataFusion's own, because they are: when a kernel reports the operands of a
//! failure, the stock expression is run on them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion_cuda_kernels::Expr;

/// For a `lowered` whose arguments are the children of `stock`.
pub(super) fn as_stock_fails(lowered: Expr, stock: &PhysicalExprRef) -> Expr {
    as_stock_fails_on(lowered, stock, stock.children().into_iter().cloned().collect())
}

/// For a `lowered` whose first arguments are `parts`, which lie anywhere inside `stock`.
pub(super) fn as_stock_fails_on(
    lowered: Expr,
    stock: &PhysicalExprRef,
    parts: Vec<PhysicalExprRef>,
) -> Expr {
    let stock = stock.clone();
    lowered.explained_by(move |operands| {
        let disagreement =
            || internal_datafusion_err!("{stock} failed on the device only, for {operands:?}");
        Box::new(evaluate(&stock, &parts, operands).err().unwrap_or_else(disagreement))
    })
}

fn evaluate(
    stock: &PhysicalExprRef,
    parts: &[PhysicalExprRef],
    operands: &[ArrayRef],
) -> Result<()> {
    let over_operands = stock.clone().transform_down(|node| {
        Ok(match parts.iter().position(|part| Arc::ptr_eq(part, &node)) {
            Some(index) => Transformed::new(
                Arc::new(Column::new("operand", index)),
                true,
                TreeNodeRecursion::Jump,
            ),
            None => Transformed::no(node),
        })
    })?;
    let batch =
        RecordBatch::try_from_iter(operands.iter().map(|operand| ("operand", operand.clone())))?;
    over_operands.data.evaluate(&batch).map(drop)
}
