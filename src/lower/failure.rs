//! Errors that read as DataFusion's own, because they are: when a kernel reports the operands of a
//! failure, the stock expression is run on them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int8Array, LargeListArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, UInt32Type};
use datafusion::arrow::error::ArrowError;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion_cuda_kernels::{Expr, item_of};
use itertools::Itertools;

use crate::stock::constant;

/// `args` are the lowered children of `stock`, which reads `schema`.
pub(super) fn as_stock_fails(
    lowered: Expr,
    stock: &PhysicalExprRef,
    args: &[Expr],
    schema: &Schema,
) -> Expr {
    if !lowered.can_fail() {
        return lowered;
    }
    let (mut operands, mut fields) = (Vec::new(), Vec::new());
    let children = stock.children().into_iter().zip(args).map(|(child, arg)| {
        if constant(child).is_some() {
            return child.clone();
        }
        let data_type = child.data_type(schema).unwrap_or_else(|_| arg.data_type().clone());
        fields.push(Field::new("operand", data_type, true));
        operands.push(arg.head());
        Arc::new(Column::new("operand", operands.len() - 1))
    });
    let (stock, children) = (stock.clone(), children.collect_vec());
    lowered.explained_by(operands, move |operands| {
        let disagreement =
            || internal_datafusion_err!("{stock} failed on the device only, for {operands:?}");
        Box::new(evaluate(&stock, &children, &fields, operands).err().unwrap_or_else(disagreement))
    })
}

fn evaluate(
    stock: &PhysicalExprRef,
    children: &[PhysicalExprRef],
    fields: &[Field],
    operands: &[ArrayRef],
) -> Result<()> {
    let columns =
        operands.iter().zip(fields).map(|(operand, field)| like(operand, field.data_type()));
    let (schema, options) =
        (Schema::new(fields.to_vec()), RecordBatchOptions::new().with_row_count(Some(1)));
    let batch = RecordBatch::try_new_with_options(schema.into(), columns.try_collect()?, &options)?;
    stock.clone().with_new_children(children.to_vec())?.evaluate(&batch).map(drop)
}

/// Returns a value of `data_type` for a reported operand. Only the length of a list is reported, as that is all
/// that a function fails for, and nothing of another nested value.
fn like(operand: &ArrayRef, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    let length = operand.as_primitive_opt::<UInt32Type>().map(|length| length.value(0) as usize);
    match (item_of(data_type), length) {
        (Some(item), Some(length)) => {
            let elements = match item.data_type() {
                number if number.is_numeric() => cast(&Int8Array::from_value(0, length), number)?,
                other => new_null_array(other, length),
            };
            let item = Arc::new(item.as_ref().clone().with_nullable(true));
            cast(
                &LargeListArray::try_new(
                    item,
                    OffsetBuffer::from_lengths([length]),
                    elements,
                    None,
                )?,
                data_type,
            )
        }
        _ if data_type.is_nested() => Ok(new_null_array(data_type, 1)),
        _ => cast(operand, data_type),
    }
}
