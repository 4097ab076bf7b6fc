//! String functions.

mod concat;
mod like;
pub(crate) mod regex;
mod signature;
mod unicode;

use std::sync::Arc;

use arrow::array::{Array, AsArray, StringArray};
use arrow::datatypes::{DataType, Int64Type};

use super::Builder;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};
use signature::Kind::{Integer, Utf8};
use signature::{Kind, fit};

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[
    ("||", concat::operator),
    ("~", |args, result| regex::operator(args, None, result)),
    ("~*", |args, result| regex::operator(args, Some("i"), result)),
    ("~~", like::exactly),
    ("~~*", like::in_any_case),
    ("ascii", |args, result| plain("code_point.cuh", "first_code_point", &[Utf8], args, result)),
    ("bit_length", |args, result| plain("utf8.cuh", "count_bits", &[Utf8], args, result)),
    ("btrim", |args, result| trim("trim_string<true, true>", args, result)),
    ("character_length", |args, result| {
        plain("utf8.cuh", "count_characters", &[Utf8], args, result)
    }),
    ("chr", character),
    ("concat", concat::skipping_nulls),
    ("concat_ws", concat::with_separator),
    ("contains", |args, result| search("contains_string", args, result)),
    ("ends_with", |args, result| search("ends_with", args, result)),
    ("find_in_set", |args, result| {
        plain("split.cuh", "position_in_list", &[Utf8, Utf8], args, result)
    }),
    ("initcap", |args, result| {
        let tables = [&unicode::UPPERS, &unicode::LOWERS, &unicode::ALPHANUMERICS];
        change_case("capitalized", &tables, args, result)
    }),
    ("left", |args, result| plain("substring.cuh", "leftmost", &[Utf8, Integer], args, result)),
    ("levenshtein", levenshtein),
    ("lower", |args, result| {
        change_case("lower_case", &[&unicode::LOWERS, &unicode::CASINGS], args, result)
    }),
    ("lpad", |args, result| pad("padded_string<true>", args, result)),
    ("ltrim", |args, result| trim("trim_string<true, false>", args, result)),
    ("octet_length", |args, result| plain("utf8.cuh", "count_bytes", &[Utf8], args, result)),
    ("overlay", overlay),
    ("regexp_count", regex::count),
    ("regexp_instr", regex::position),
    ("regexp_like", regex::like),
    ("regexp_replace", regex::replace),
    ("repeat", repeat),
    ("replace", |args, result| rewrite("with_replaced", &[Utf8, Utf8, Utf8], args, result)),
    ("reverse", |args, result| rewrite("reversed_string", &[Utf8], args, result)),
    ("right", |args, result| plain("substring.cuh", "rightmost", &[Utf8, Integer], args, result)),
    ("rpad", |args, result| pad("padded_string<false>", args, result)),
    ("rtrim", |args, result| trim("trim_string<false, true>", args, result)),
    ("split_part", split_part),
    ("starts_with", |args, result| search("starts_with", args, result)),
    ("strpos", |args, result| search("position_in_string", args, result)),
    ("substr", substring),
    ("substr_index", |args, result| {
        plain("split.cuh", "outer_fields", &[Utf8, Utf8, Integer], args, result)
    }),
    ("to_hex", to_hex),
    ("translate", translate),
    ("upper", |args, result| change_case("upper_case", &[&unicode::UPPERS], args, result)),
];

/// Builds the cast from bytes to a string, which checks that they are valid UTF-8.
pub(crate) fn cast(value: &Expr, to: &DataType, failure: Failure) -> Option<Expr> {
    let checked = Function::new("code_point.cuh", "checked_utf8").failing(failure);
    (is_binary(value.data_type()) && to.is_string())
        .then(|| checked.of(vec![value.clone()], to.clone()))
}

/// Returns whether this is a variable-length binary type.
fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

fn string(value: &str) -> Expr {
    Expr::constant(Arc::new(StringArray::from(vec![value])))
}

fn constant_integer(arg: &Expr) -> Option<i64> {
    let value = arg.as_constant()?.as_primitive_opt::<Int64Type>()?;
    value.is_valid(0).then(|| value.value(0))
}

/// Builds a call of a function that neither fails nor builds a string.
fn plain(
    header: &'static str,
    name: &str,
    kinds: &[Kind],
    args: &[Expr],
    result: &DataType,
) -> Built {
    Ok(Function::new(header, name).of(fit(args, kinds, None)?, result.clone()))
}

fn search(name: &str, args: &[Expr], result: &DataType) -> Built {
    plain("needle.cuh", name, &[Utf8, Utf8], args, result)
}

fn trim(name: &str, args: &[Expr], result: &DataType) -> Built {
    let function = Function::new("substring.cuh", name);
    let function = if args.len() > 1 { function.superlinear() } else { function };
    Ok(function.of(fit(args, &[Utf8], Some(Utf8))?, result.clone()))
}

fn rewrite(name: &str, kinds: &[Kind], args: &[Expr], result: &DataType) -> Built {
    Ok(Function::new("rewrite.cuh", name)
        .building_string()
        .of(fit(args, kinds, None)?, result.clone()))
}

fn change_case(name: &str, tables: &[&unicode::Table], args: &[Expr], result: &DataType) -> Built {
    let mut args = fit(args, &[Utf8], None)?;
    args.extend(tables.iter().map(|&table| Expr::table(Arc::clone(table))));
    Ok(Function::new("letter_case.cuh", name).building_string().of(args, result.clone()))
}

fn translate(args: &[Expr], result: &DataType) -> Built {
    let function = Function::new("rewrite.cuh", "translated").building_string().superlinear();
    Ok(function.of(fit(args, &[Utf8, Utf8, Utf8], None)?, result.clone()))
}

fn levenshtein(args: &[Expr], result: &DataType) -> Built {
    let function =
        Function::new("levenshtein.cuh", "edit_distance").building_string().superlinear();
    Ok(function.of(fit(args, &[Utf8, Utf8], None)?, result.clone()))
}

fn character(args: &[Expr], result: &DataType) -> Built {
    let function = Function::new("code_point.cuh", "from_code_point").failing(Failure::Error);
    Ok(function.bounded(4).of(fit(args, &[Integer], None)?, result.clone()))
}

fn substring(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Integer], Some(Integer))?;
    Ok(Function::new("substring.cuh", "substring").failing(Failure::Error).of(args, result.clone()))
}

fn split_part(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8, Integer], None)?;
    // DataFusion fails for this even where the string is null.
    if constant_integer(&args[2]) == Some(0) {
        return refuse("split_part of field 0");
    }
    Ok(Function::new("split.cuh", "split_part").failing(Failure::Error).of(args, result.clone()))
}

fn overlay(args: &[Expr], result: &DataType) -> Built {
    let function =
        Function::new("rewrite.cuh", "overlaid").building_string().failing(Failure::Error);
    Ok(function.of(fit(args, &[Utf8, Utf8, Integer], Some(Integer))?, result.clone()))
}

fn pad(name: &str, args: &[Expr], result: &DataType) -> Built {
    let mut args = fit(args, &[Utf8, Integer], Some(Utf8))?;
    // DataFusion fails for this even where the string is null.
    if constant_integer(&args[1]).is_some_and(|length| length > i32::MAX.into()) {
        return refuse(format_args!("padding to over {} characters", i32::MAX));
    }
    args.resize(3, string(" "));
    Ok(Function::new("pad.cuh", name)
        .building_string()
        .failing(Failure::Error)
        .of(args, result.clone()))
}

fn repeat(args: &[Expr], result: &DataType) -> Built {
    let mut args = fit(args, &[Utf8, Integer], None)?;
    let max_bytes = if *result == DataType::LargeUtf8 { i64::MAX } else { i32::MAX.into() };
    args.push(Expr::number::<Int64Type>(max_bytes));
    let function =
        Function::new("pad.cuh", "repeated_string").building_string().failing(Failure::Error);
    Ok(function.of(args, result.clone()))
}

fn to_hex(args: &[Expr], result: &DataType) -> Built {
    let args = match args {
        [number] if number.data_type().is_integer() => args.to_vec(),
        _ => fit(args, &[Integer], None)?,
    };
    Ok(Function::new("hex.cuh", "hex_string")
        .building_string()
        .bounded(16)
        .of(args, result.clone()))
}
