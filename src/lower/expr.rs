//! Lowers `PhysicalExpr`.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, new_null_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr,
    IsNullExpr, LikeExpr, Literal, NegativeExpr, NotExpr, TryCastExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};
use datafusion_cuda_kernels::{
    Arithmetic, Comparison, Error, Expr, Unsupported, Zeros, check_type,
};
use itertools::Itertools;

use super::failure::as_stock_fails;
use super::{Lowering, functions};

/// Past these, an expression takes too long to compile or too much stack to walk.
const MAX_DEPTH: usize = 100;
const MAX_SIZE: usize = 2000;

pub(super) type Built = Result<Expr, Unsupported>;

pub(super) fn unsupported(what: impl std::fmt::Display) -> Built {
    Err(Unsupported(format!("{what} is not supported")))
}

pub(super) fn constant(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

impl Lowering {
    pub(super) fn expr(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Expr {
        if self.depth == 0 {
            self.size = 0;
        }
        self.depth += 1;
        self.size += 1;
        let built = if self.depth > MAX_DEPTH || self.size > MAX_SIZE {
            unsupported(format_args!(
                "an expression of over {MAX_SIZE} operations or {MAX_DEPTH} levels"
            ))
        } else {
            self.build(expr, schema)
        };
        self.depth -= 1;
        self.accept(built).unwrap_or_else(|| {
            let typed = |data_type: DataType| Expr::literal(new_null_array(&data_type, 1)).ok();
            expr.data_type(schema).ok().and_then(typed).unwrap_or(Expr::flag(false))
        })
    }

    /// A dynamic filter is left out: it only spares work that the join or sort above does anyway.
    pub(super) fn predicate(&mut self, predicate: &PhysicalExprRef, schema: &Schema) -> Expr {
        let parts = split_conjunction(predicate)
            .into_iter()
            .filter(|part| !part.is::<DynamicFilterPhysicalExpr>());
        self.size = 0;
        self.chain(parts, schema, Expr::and).unwrap_or(Expr::flag(true))
    }

    /// Balanced, so that a long run of ANDs or ORs is not a deep one.
    fn chain<'a>(
        &mut self,
        parts: impl IntoIterator<Item = &'a PhysicalExprRef>,
        schema: &Schema,
        connect: fn(Expr, Expr) -> Expr,
    ) -> Option<Expr> {
        self.depth += 1;
        let parts = parts
            .into_iter()
            .map(|part| self.expr(part, schema).cast(&DataType::Boolean))
            .collect_vec();
        self.depth -= 1;
        parts.into_iter().filter_map(|part| self.accept(part)).tree_reduce(connect)
    }

    fn build(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Built {
        let reason = |error: DataFusionError| Unsupported(error.message().into_owned());
        let result = || expr.data_type(schema).map_err(reason);
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Expr::input(column.index(), &result()?);
        } else if let Some(value) = constant(expr) {
            return Expr::literal(value.to_array().map_err(reason)?);
        } else if expr.is::<ScalarSubqueryExpr>() {
            let subquery = expr.clone();
            return Expr::parameter(&result()?, move || {
                let value = subquery.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty())));
                value
                    .and_then(|value| value.into_array(1))
                    .map_err(|error| Error::Evaluation(Box::new(error)))
            });
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            return self.in_list(list, schema);
        } else if let Some(shifted) = self.shift(expr, schema) {
            return shifted;
        } else if let Some(&op @ (Operator::And | Operator::Or)) =
            expr.downcast_ref().map(BinaryExpr::op)
        {
            let connect = if op == Operator::And { Expr::and } else { Expr::or };
            return Ok(self
                .chain(operands(expr, op), schema, connect)
                .unwrap_or(Expr::flag(false)));
        }

        let args = expr.children().into_iter().map(|child| self.expr(child, schema)).collect_vec();
        if self.size > MAX_SIZE {
            return Ok(Expr::flag(false));
        }
        if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
            return functions::lower(call, args).map(|lowered| as_stock_fails(lowered, expr));
        }
        // The stand-in for an argument of an unsupported type would give a misleading reason.
        for child in expr.children().into_iter().filter(|_| !self.reasons.is_empty()) {
            check_type(&child.data_type(schema).map_err(reason)?)?;
        }
        operation(expr, args, result)
    }

    fn in_list(&mut self, list: &InListExpr, schema: &Schema) -> Built {
        let value = self.expr(list.expr(), schema);
        let constants: Option<Vec<_>> =
            list.list().iter().map(|item| constant(item).cloned()).collect();
        let found = match constants.and_then(|constants| ScalarValue::iter_to_array(constants).ok())
        {
            Some(constants) => {
                check_type(constants.data_type()).and_then(|()| value.in_list(&constants))?
            }
            None => {
                let equals = |item| {
                    value.clone().compare(
                        Comparison::Equal,
                        Zeros::Distinct,
                        self.expr(item, schema),
                    )
                };
                let tests: Vec<Expr> = list.list().iter().map(equals).try_collect()?;
                tests.into_iter().tree_reduce(Expr::or).unwrap_or(Expr::flag(false))
            }
        };
        Ok(if list.negated() { !found } else { found })
    }
}

/// The operands of a run of one operator, from left to right.
fn operands(expr: &PhysicalExprRef, op: Operator) -> Vec<&PhysicalExprRef> {
    let (mut pending, mut found) = (vec![expr], Vec::new());
    while let Some(expr) = pending.pop() {
        match expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == op) {
            Some(binary) => pending.extend([binary.right(), binary.left()]),
            None => found.push(expr),
        }
    }
    found
}

/// `args` are the lowered children of `expr`.
fn operation(
    expr: &PhysicalExprRef,
    args: Vec<Expr>,
    result: impl Fn() -> Result<DataType, Unsupported>,
) -> Built {
    let arg = |index: usize| args[index].clone();
    let cast = |to: &DataType, gives_null: bool| match gives_null {
        _ if args[0].data_type() == to => Ok(arg(0)),
        true => arg(0).try_cast(to).map(|cast| as_stock_fails(cast, expr)),
        false => arg(0).cast(to).map(|cast| as_stock_fails(cast, expr)),
    };
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        binary_operation(binary, arg(0), arg(1), result)
            .map(|lowered| as_stock_fails(lowered, expr))
    } else if let Some(node) = expr.downcast_ref::<CastExpr>() {
        cast(node.cast_type(), node.cast_options().safe)
    } else if let Some(node) = expr.downcast_ref::<TryCastExpr>() {
        cast(node.cast_type(), true)
    } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        case_of(case, args, &result()?)
    } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        match (like.case_insensitive(), like.negated()) {
            (true, _) => unsupported("ILIKE"),
            (false, true) => Ok(!arg(0).like(arg(1))?),
            (false, false) => arg(0).like(arg(1)),
        }
    } else if expr.is::<NegativeExpr>() {
        arg(0).negate().map(|negated| as_stock_fails(negated, expr))
    } else if expr.is::<NotExpr>() {
        Ok(!arg(0).cast(&DataType::Boolean)?)
    } else if expr.is::<IsNullExpr>() {
        Ok(arg(0).is_null())
    } else if expr.is::<IsNotNullExpr>() {
        Ok(!arg(0).is_null())
    } else {
        unsupported(format_args!("the expression {expr}"))
    }
}

fn binary_operation(
    binary: &BinaryExpr,
    left: Expr,
    right: Expr,
    result: impl Fn() -> Result<DataType, Unsupported>,
) -> Built {
    let compare = |comparison| left.clone().compare(comparison, Zeros::Equal, right.clone());
    let arithmetic = |op| {
        // The flag is private, so it shows only as a difference from a copy without it.
        if left.data_type().is_integer() && binary.clone().with_fail_on_overflow(false) != *binary {
            return unsupported("integer arithmetic that fails on overflow");
        }
        left.clone().arithmetic(op, right.clone(), &result()?)
    };
    match binary.op() {
        Operator::Minus if [&left, &right].map(Expr::data_type) == [&DataType::Date32; 2] => {
            left.days_since(right)
        }
        Operator::Plus => arithmetic(Arithmetic::Add),
        Operator::Minus => arithmetic(Arithmetic::Subtract),
        Operator::Multiply => arithmetic(Arithmetic::Multiply),
        Operator::Divide => arithmetic(Arithmetic::Divide),
        Operator::Modulo => arithmetic(Arithmetic::Remainder),
        Operator::Eq => compare(Comparison::Equal),
        Operator::NotEq => compare(Comparison::NotEqual),
        Operator::Lt => compare(Comparison::Less),
        Operator::LtEq => compare(Comparison::LessOrEqual),
        Operator::Gt => compare(Comparison::Greater),
        Operator::GtEq => compare(Comparison::GreaterOrEqual),
        Operator::IsNotDistinctFrom => compare(Comparison::NotDistinct),
        Operator::IsDistinctFrom => Ok(!compare(Comparison::NotDistinct)?),
        Operator::LikeMatch => left.like(right),
        Operator::NotLikeMatch => Ok(!left.like(right)?),
        op => unsupported(format_args!("the operator {op}")),
    }
}

/// `args` are the operand if there is one, each WHEN and THEN, and the ELSE if there is one.
fn case_of(case: &CaseExpr, mut args: Vec<Expr>, result: &DataType) -> Built {
    let default = case.else_expr().and_then(|_| args.pop());
    let operand = case.expr().map(|_| args.remove(0));
    let arms = args.into_iter().tuples().map(|(when, then)| match &operand {
        Some(operand) => {
            Ok((operand.clone().compare(Comparison::Equal, Zeros::Distinct, when)?, then))
        }
        None => Ok((when, then)),
    });
    Expr::case(arms.collect::<Result<_, Unsupported>>()?, default, result)
}
