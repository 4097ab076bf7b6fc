//! Lowers `PhysicalExpr`.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, StringArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, LikeExpr,
};
use datafusion::physical_expr::scalar_subquery::ScalarSubqueryExpr;
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, split_conjunction};
use datafusion_cuda_kernels::{Comparison, Expr, Unsupported, Zeros, check_type};
use itertools::Itertools;

use super::Lowering;
use super::built_in::check_built_in;
use super::failure::as_stock_fails;
use super::operations::operation;
use crate::error::to_device;
use crate::reason::Code;
use crate::reason::Reason;
use crate::stock::{constant, operands};
use crate::user_function::WithCudaBody;

/// Past these, an expression takes too long to compile or too much stack to walk.
const MAX_DEPTH: usize = 100;
const MAX_SIZE: usize = 2000;

/// What a function or a pattern costs, in simple operations.
pub(super) const OPERATIONS_PER_CALL: usize = 16;
const OPERATIONS_PER_DIVISION: usize = 4;
const OPERATIONS_PER_ARM: usize = 4;

pub(super) type Built = Result<Expr, Unsupported>;

pub(super) fn unsupported(what: impl std::fmt::Display) -> Built {
    Err(Unsupported::Expression(what.to_string()))
}

fn too_large() -> Reason {
    Unsupported::Size(format!("an expression of over {MAX_SIZE} operations or {MAX_DEPTH} levels"))
        .into()
}

impl Lowering {
    pub(super) fn expr(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Expr {
        self.or_on_cpu(expr, schema, |this| this.on_device(expr, schema))
    }

    /// Lowers parts of an expression that may be computed for only some rows.
    fn guarded<T>(&mut self, is_guarded: bool, lower: impl FnOnce(&mut Self) -> T) -> T {
        self.on_cpu.iter_mut().for_each(|cpu| cpu.guards += usize::from(is_guarded));
        let lowered = lower(self);
        self.on_cpu.iter_mut().for_each(|cpu| cpu.guards -= usize::from(is_guarded));
        lowered
    }

    fn on_device(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Expr {
        if self.depth == 0 {
            self.size = 0;
        }
        self.depth += 1;
        self.size += 1;
        let built = if self.depth > MAX_DEPTH || self.size > MAX_SIZE {
            Err(too_large())
        } else {
            let chooses = expr
                .downcast_ref()
                .is_some_and(|binary: &BinaryExpr| binary.op().is_logic_operator());
            self.guarded(chooses || chooses_operands(expr), |this| this.build(expr, schema))
                .map_err(|why| match why.code {
                    Code::TooLarge => why,
                    _ => why.within(expr),
                })
        };
        self.depth -= 1;
        let built = built.and_then(|built| self.check_size(built));
        self.accept(built).unwrap_or_else(|| {
            let typed = |data_type: DataType| Expr::literal(new_null_array(&data_type, 1)).ok();
            expr.data_type(schema).ok().and_then(typed).unwrap_or(Expr::boolean(false))
        })
    }

    /// A dynamic filter is left out: it only spares work that the join or sort above does anyway.
    pub(super) fn predicate(&mut self, predicate: &PhysicalExprRef, schema: &Schema) -> Expr {
        let parts = split_conjunction(predicate)
            .into_iter()
            .filter(|part| !part.is::<DynamicFilterPhysicalExpr>());
        self.size = 0;
        let whole = self.chain(parts, schema, Expr::and).unwrap_or(Expr::boolean(true));
        self.accept(self.check_size(whole)).unwrap_or(Expr::boolean(true))
    }

    /// Counts a whole expression again, now that it is known how much code its parts are.
    fn check_size(&self, lowered: Expr) -> Result<Expr, Reason> {
        if self.depth == 0 && Expr::size_of([&lowered]) > 2 * MAX_SIZE {
            Err(too_large())
        } else {
            Ok(lowered)
        }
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

    fn build(&mut self, expr: &PhysicalExprRef, schema: &Schema) -> Result<Expr, Reason> {
        let reason = |error: DataFusionError| Reason::new(Code::Expression, error.message());
        let result = || expr.data_type(schema).map_err(reason);
        if let Some(column) = expr.downcast_ref::<Column>() {
            self.on_cpu.iter_mut().for_each(|cpu| cpu.read.push(column.index()));
            return Ok(Expr::input(column.index(), &result()?)?);
        } else if let Some(value) = constant(expr) {
            return Ok(Expr::literal(value.to_array().map_err(reason)?)?);
        } else if expr.is::<ScalarSubqueryExpr>() {
            let subquery = expr.clone();
            return Ok(Expr::parameter(&result()?, move || {
                let value = subquery.evaluate(&RecordBatch::new_empty(Arc::new(Schema::empty())));
                value.and_then(|value| value.into_array(1)).map_err(to_device)
            })?);
        } else if let Some(list) = expr.downcast_ref::<InListExpr>() {
            self.operations += OPERATIONS_PER_CALL.min(list.len());
            return Ok(self.in_list(list, schema)?);
        } else if let Some(case) = expr.downcast_ref::<CaseExpr>()
            && let Some(lookup) = self.lookup(case, schema, &result()?)
        {
            self.operations += OPERATIONS_PER_CALL;
            return Ok(lookup);
        } else if let Some(&op @ (Operator::And | Operator::Or)) =
            expr.downcast_ref().map(BinaryExpr::op)
        {
            let connect = if op == Operator::And { Expr::and } else { Expr::or };
            return Ok(self
                .chain(operands(expr, op), schema, connect)
                .unwrap_or(Expr::boolean(false)));
        }

        let mut args =
            expr.children().into_iter().map(|child| self.expr(child, schema)).collect_vec();
        if self.size > MAX_SIZE {
            return Err(too_large());
        }
        let call = expr.downcast_ref::<ScalarFunctionExpr>();
        self.operations += match expr.downcast_ref().map(BinaryExpr::op) {
            Some(Operator::Divide | Operator::Modulo) => OPERATIONS_PER_DIVISION,
            None if call.is_some() || expr.is::<LikeExpr>() => OPERATIONS_PER_CALL,
            // Stock takes a date apart to add months to it.
            Some(_) if args.iter().any(|arg| matches!(arg.data_type(), DataType::Interval(_))) => {
                OPERATIONS_PER_CALL
            }
            // Stock filters the rows for each arm, and puts their values back together.
            None if expr.is::<CaseExpr>() => OPERATIONS_PER_ARM * args.len().div_ceil(2),
            // Stock computes with all of a decimal's 16 bytes, or a string's view.
            _ if args
                .iter()
                .any(|arg| arg.data_type().is_decimal() || arg.data_type().is_string()) =>
            {
                4
            }
            _ => 1,
        };
        if let Some(call) = call {
            if let Some(registered) =
                (call.fun().inner().as_ref() as &dyn Any).downcast_ref::<WithCudaBody>()
            {
                return Ok(registered.on_device.call(&args, &result()?)?);
            }
            check_built_in(call.name(), call.fun().inner().as_ref())?;
            if let ("arrow_typeof", [value]) = (call.name(), call.args()) {
                let name = value.data_type(schema).map_err(reason)?.to_string();
                args.push(Expr::literal(Arc::new(StringArray::from(vec![name])))?);
            }
        }
        // The stand-in for an argument of an unsupported type would give a misleading reason.
        for child in expr.children().into_iter().filter(|_| !self.reasons.is_empty()) {
            check_type(&child.data_type(schema).map_err(reason)?)?;
        }
        let lowered = operation(expr, &args, &result()?)?;
        Ok(if chooses_operands(expr) {
            lowered
        } else {
            as_stock_fails(lowered, expr, &args, schema)
        })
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
                tests.into_iter().tree_reduce(Expr::or).unwrap_or(Expr::boolean(false))
            }
        };
        Ok(if list.negated() { !found } else { found })
    }
}

/// Whether it computes some of its operands in some rows only, and never fails itself.
fn chooses_operands(expr: &PhysicalExprRef) -> bool {
    expr.is::<CaseExpr>() || expr.downcast_ref().map(ScalarFunctionExpr::name) == Some("coalesce")
}
