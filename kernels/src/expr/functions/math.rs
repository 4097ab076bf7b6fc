//! Maths and bit operations.

use arrow::array::AsArray;
use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{Float64Type, Int32Type, Int64Type};
use itertools::Itertools;

use super::Builder;
use super::numerals::valid_digits;
use crate::column::Repr;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[
    ("abs", abs),
    ("ceil", |args, result| ceil_or_floor(true, args, result)),
    ("floor", |args, result| ceil_or_floor(false, args, result)),
    ("round", round),
    ("trunc", trunc),
    ("signum", |args, result| of_floats(float("float_signum"), args, result)),
    ("sqrt", |args, result| of_floats(float("checked_sqrt").failing(Failure::Error), args, result)),
    ("cbrt", |args, result| of_floats(float("float_cbrt"), args, result)),
    ("power", power),
    ("exp", |args, result| of_floats(float("float_exp"), args, result)),
    ("ln", |args, result| of_floats(float("float_ln"), args, result)),
    ("log", log),
    ("log2", |args, result| of_floats(float("float_log2"), args, result)),
    ("log10", |args, result| of_floats(float("float_log10"), args, result)),
    ("sin", |args, result| of_floats(float("float_sin"), args, result)),
    ("cos", |args, result| of_floats(float("float_cos"), args, result)),
    ("tan", |args, result| of_floats(float("float_tan"), args, result)),
    ("cot", |args, result| of_floats(float("float_cot"), args, result)),
    ("asin", |args, result| of_floats(float("float_asin"), args, result)),
    ("acos", |args, result| of_floats(float("float_acos"), args, result)),
    ("atan", |args, result| of_floats(float("float_atan"), args, result)),
    ("atan2", |args, result| of_floats(float("float_atan2"), args, result)),
    ("sinh", |args, result| of_floats(float("float_sinh"), args, result)),
    ("cosh", |args, result| of_floats(float("float_cosh"), args, result)),
    ("tanh", |args, result| of_floats(float("float_tanh"), args, result)),
    ("asinh", |args, result| of_floats(float("float_asinh"), args, result)),
    ("acosh", |args, result| of_floats(float("float_acosh"), args, result)),
    ("atanh", |args, result| of_floats(float("float_atanh"), args, result)),
    ("degrees", |args, result| of_floats(float("float_degrees"), args, result)),
    ("radians", |args, result| of_floats(float("float_radians"), args, result)),
    ("isnan", |args, result| test("is_nan", args, result)),
    ("iszero", |args, result| test("is_zero", args, result)),
    ("nanvl", nanvl),
    ("gcd", gcd),
    ("lcm", |args, result| of_integers("checked_lcm", args, result)),
    ("factorial", |args, result| of_integers("checked_factorial", args, result)),
    ("&", |args, result| bitwise("bitwise_and", args, result)),
    ("|", |args, result| bitwise("bitwise_or", args, result)),
    ("BIT_XOR", |args, result| bitwise("bitwise_xor", args, result)),
    ("<<", |args, result| bitwise("shifted_left", args, result)),
    (">>", |args, result| bitwise("shifted_right", args, result)),
];

fn float(name: &str) -> Function {
    Function::new("float.cuh", name)
}

fn integer(name: impl Into<String>) -> Function {
    Function::new("integer.cuh", name)
}

/// Handles arguments that no device function takes: an untyped null gives null, and anything else
/// is refused.
fn null_or_refuse(args: &[Expr], result: &DataType) -> Built {
    let mut types = args.iter().map(Expr::data_type);
    match types.clone().any(DataType::is_null) {
        true => Ok(Expr::null(result)),
        false => refuse(format_args!("this function of ({})", types.join(", "))),
    }
}

/// Builds a call whose arguments all have the type of its result, if that type is `supported`.
fn uniform(function: Function, supported: bool, args: &[Expr], result: &DataType) -> Built {
    match supported && args.iter().all(|arg| arg.data_type() == result) {
        true => Ok(function.of(args.to_vec(), result.clone())),
        false => null_or_refuse(args, result),
    }
}

fn of_floats(function: Function, args: &[Expr], result: &DataType) -> Built {
    uniform(function, result.is_floating(), args, result)
}

fn of_integers(name: &str, args: &[Expr], result: &DataType) -> Built {
    let supported = *result == Int64 || result.is_decimal();
    uniform(integer(name).failing(Failure::Error), supported, args, result)
}

fn bitwise(name: &str, args: &[Expr], result: &DataType) -> Built {
    uniform(Function::new("bitwise.cuh", name), result.is_integer(), args, result)
}

fn test(name: &str, args: &[Expr], result: &DataType) -> Built {
    match args[0].data_type().is_numeric() {
        true => Ok(float(name).of(args.to_vec(), Boolean)),
        false => null_or_refuse(args, result),
    }
}

fn abs(args: &[Expr], result: &DataType) -> Built {
    let function = match result {
        _ if result.is_unsigned_integer() => return Ok(args[0].clone()),
        _ if result.is_signed_integer() => integer("checked_abs").failing(Failure::Error),
        _ if result.is_decimal() => integer("wrapping_abs"),
        _ => float("float_abs"),
    };
    uniform(function, result.is_numeric(), args, result)
}

fn ceil_or_floor(up: bool, args: &[Expr], result: &DataType) -> Built {
    match valid_digits(result) {
        Some((_, ..=0)) => Ok(args[0].clone()),
        Some((precision, scale)) => {
            let function = integer(format!("ceil_or_floor<{up}, {precision}, {scale}>"));
            let function = function.failing(Failure::Error).bounded(10u128.pow(precision.into()));
            uniform(function, true, args, result)
        }
        None => of_floats(float(if up { "float_ceil" } else { "float_floor" }), args, result),
    }
}

fn round(args: &[Expr], result: &DataType) -> Built {
    let value = args[0].clone();
    let places = args.get(1).cloned().unwrap_or_else(|| Expr::number::<Int32Type>(0));
    if *places.data_type() != Int32 {
        return null_or_refuse(args, result);
    }
    let literal = places.as_constant().map(|places| places.as_primitive::<Int32Type>().value(0));
    let digits = valid_digits(value.data_type()).zip(valid_digits(result));
    if let Some(((precision, scale), (new_precision, new_scale))) = digits {
        // DataFusion checks the precision only where the result would need a wider type than
        // exists.
        let checked = u32::from(new_precision) == Repr::of(result).highest().ilog10()
            && literal.is_none_or(|places| scale == 0 && places < 0);
        // As arguments, the digits need no primitive for each decimal type.
        let digits =
            [precision.into(), scale.into(), new_scale.into()].map(Expr::number::<Int32Type>);
        let args = [&[value, places], &digits[..], &[Expr::boolean(checked)]].concat();
        return Ok(integer("round_decimal").failing(Failure::Error).of(args, result.clone()));
    }
    let function = match value.data_type() {
        other if other != result => return null_or_refuse(args, result),
        Float32 | Float64 => float(if args.len() == 1 { "float_round" } else { "round_to_places" }),
        other if !other.is_integer() => return null_or_refuse(args, result),
        _ if args.len() == 1 => return Ok(value),
        _ => integer("round_integer").failing(Failure::Error),
    };
    Ok(function.of(args.to_vec(), result.clone()))
}

fn trunc(args: &[Expr], result: &DataType) -> Built {
    let places = args.get(1).cloned().unwrap_or_else(|| Expr::number::<Int64Type>(0));
    let function = match valid_digits(result) {
        _ if args[0].data_type() != result || *places.data_type() != Int64 => None,
        Some((_, scale)) => Some(integer(format!("trunc_decimal<{scale}, {}>", Repr::of(result)))),
        None if args.len() == 1 => return of_floats(float("float_int_part"), args, result),
        None => result.is_floating().then(|| float("trunc_to_places")),
    };
    match function {
        Some(function) => Ok(function.of(vec![args[0].clone(), places], result.clone())),
        None => null_or_refuse(args, result),
    }
}

fn power(args: &[Expr], result: &DataType) -> Built {
    uniform(float("checked_power").failing(Failure::Error), *result == Float64, args, result)
}

fn log(args: &[Expr], result: &DataType) -> Built {
    let (base, value) = match args {
        [base, value] => (base.clone(), value.clone()),
        _ => (Expr::number::<Float64Type>(10.0), args[0].clone()),
    };
    let base = base.cast(result)?;
    match valid_digits(value.data_type()) {
        Some((_, scale)) => {
            let unit = Expr::number::<Float64Type>(10f64.powi(scale.into()));
            Ok(float("decimal_log").of(vec![base, value, unit], Float64))
        }
        None => of_floats(float("float_log"), &[base, value], result),
    }
}

fn nanvl(args: &[Expr], result: &DataType) -> Built {
    let (value, other) = (args[0].clone().cast(result)?, args[1].clone().cast(result)?);
    // This is always true. It makes `other` raise its errors even in the rows that do not use it.
    let computed = other.clone().is_null().or(Expr::boolean(true));
    let is_nan = test("is_nan", std::slice::from_ref(&value), &Boolean)?;
    Ok(other.when(computed.and(is_nan), value))
}

fn gcd(args: &[Expr], result: &DataType) -> Built {
    of_integers(if result.is_decimal() { "decimal_gcd" } else { "integer_gcd" }, args, result)
}
