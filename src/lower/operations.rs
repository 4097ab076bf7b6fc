//! Lowers one operator, cast or function, given its operands.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::format::DEFAULT_FORMAT_OPTIONS;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, IsNotNullExpr, IsNullExpr, LikeExpr, NegativeExpr, NotExpr,
    TryCastExpr,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion_cuda_kernels::{Arithmetic, Comparison, Expr, Unsupported, Zeros};
use itertools::Itertools;

use super::expr::{Built, unsupported};

/// `args` are the lowered children of `expr`.
pub(super) fn operation(expr: &PhysicalExprRef, args: &[Expr], result: &DataType) -> Built {
    let operand = || args[0].clone();
    if let Some(binary) = expr.downcast_ref::<BinaryExpr>() {
        binary_operation(binary, args, result)
    } else if let Some(call) = expr.downcast_ref::<ScalarFunctionExpr>() {
        function(call, args, result)
    } else if let Some(cast) = expr.downcast_ref::<CastExpr>() {
        let options = cast.cast_options();
        match options.safe {
            _ if result.is_string() && options.format_options != DEFAULT_FORMAT_OPTIONS => {
                unsupported("a cast with a format of its own")
            }
            true => operand().try_cast(result),
            false => operand().cast(result),
        }
    } else if expr.is::<TryCastExpr>() {
        operand().try_cast(result)
    } else if let Some(case) = expr.downcast_ref::<CaseExpr>() {
        case_of(case, args.to_vec(), result)
    } else if let Some(like) = expr.downcast_ref::<LikeExpr>() {
        let matches =
            Expr::function(if like.case_insensitive() { "~~*" } else { "~~" }, args, result)?;
        Ok(if like.negated() { !matches } else { matches })
    } else if expr.is::<NegativeExpr>() {
        operand().negate()
    } else if expr.is::<NotExpr>() {
        Ok(!operand().cast(&DataType::Boolean)?)
    } else if expr.is::<IsNullExpr>() {
        Ok(operand().is_null())
    } else if expr.is::<IsNotNullExpr>() {
        Ok(!operand().is_null())
    } else {
        unsupported("this kind of expression")
    }
}

fn function(call: &ScalarFunctionExpr, args: &[Expr], result: &DataType) -> Built {
    let reads_string = args.first().is_some_and(|value| value.data_type().is_string());
    match call.name() {
        // It reads a string in the session's zone, which none of its types shows.
        "to_unixtime" if reads_string => {
            let zone = call.config_options().execution.time_zone.as_deref().map(Into::into);
            let seconds = DataType::Timestamp(TimeUnit::Second, zone);
            Expr::function("to_timestamp_seconds", args, &seconds)?.cast(result)
        }
        // DataFusion shows the elements that a null takes up in a list of a fixed size.
        name @ ("array_append" | "array_prepend")
            if args[usize::from(name == "array_prepend")].was_of_fixed_size() =>
        {
            unsupported(format_args!("{name} to a list of a fixed size"))
        }
        name => Expr::function(name, args, result),
    }
}

fn binary_operation(binary: &BinaryExpr, args: &[Expr], result: &DataType) -> Built {
    use Operator::*;
    let (left, right) = (&args[0], &args[1]);
    let compare = |comparison| left.clone().compare(comparison, Zeros::Equal, right.clone());
    let arithmetic = |op| {
        // The flag is private, so it shows only as a difference from a copy without it.
        if left.data_type().is_integer() && binary.clone().with_fail_on_overflow(false) != *binary {
            return unsupported("integer arithmetic that fails on overflow");
        }
        left.clone().arithmetic(op, right.clone(), result)
    };
    let function = |op: Operator| Expr::function(&op.to_string(), args, result);
    match *binary.op() {
        Plus => arithmetic(Arithmetic::Add),
        Minus => arithmetic(Arithmetic::Subtract),
        Multiply => arithmetic(Arithmetic::Multiply),
        Divide => arithmetic(Arithmetic::Divide),
        Modulo => arithmetic(Arithmetic::Remainder),
        Eq => compare(Comparison::Equal),
        NotEq => compare(Comparison::NotEqual),
        Lt => compare(Comparison::Less),
        LtEq => compare(Comparison::LessOrEqual),
        Gt => compare(Comparison::Greater),
        GtEq => compare(Comparison::GreaterOrEqual),
        IsNotDistinctFrom => compare(Comparison::NotDistinct),
        IsDistinctFrom => Ok(!compare(Comparison::NotDistinct)?),
        NotLikeMatch => Ok(!function(LikeMatch)?),
        NotILikeMatch => Ok(!function(ILikeMatch)?),
        RegexNotMatch => Ok(!function(RegexMatch)?),
        RegexNotIMatch => Ok(!function(RegexIMatch)?),
        op => function(op),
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
