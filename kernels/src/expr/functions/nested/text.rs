//! Turns strings into lists, and lists into strings.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType::{self, UInt32, Utf8};

use super::{is_present, list};
use crate::column::{PART_TYPE, is_nested};
use crate::expr::build::{Built, refuse};
use crate::expr::functions::string::regex::captured;
use crate::expr::{Arithmetic, Comparison, Elements, Expr, Failure, Function, List, Op};

/// Returns a string argument, which may be absent or an untyped null.
fn text(arg: Option<&Expr>) -> Built {
    arg.map_or(Ok(Expr::null(&Utf8)), |arg| arg.clone().cast(&Utf8))
}

fn or_empty(string: Expr) -> Expr {
    string.or_if_null(Expr::constant(Arc::new(StringArray::from(vec![""]))))
}

const SIZES: &str = "field_sizes";

fn helper(name: &str) -> Function {
    Function::new("list_text.cuh", name)
}

pub(super) fn split(args: &[Expr], result: &DataType) -> Built {
    let (string, delimiter, marker) = (text(args.first())?, text(args.get(1))?, text(args.get(2))?);
    let (has_delimiter, delimiter) = (is_present(&delimiter), or_empty(delimiter));
    let sizes = helper(SIZES)
        .building_string()
        .of(vec![string.clone(), has_delimiter, delimiter.clone()], PART_TYPE);
    let pieces = |name: &str, marker: &Expr| {
        let args = vec![string.clone(), sizes.clone(), delimiter.clone(), marker.clone()];
        helper(name).building_string().of(args, PART_TYPE)
    };
    let mut nulls = Expr::zero_bytes(0);
    if args.len() > 2 {
        nulls = pieces("field_pieces<true>", &marker).or_if_null(nulls);
    }
    let count = helper("count_fields").of(vec![sizes.clone()], UInt32);
    Ok(Expr::list_of_pieces(
        count,
        vec![nulls, sizes.clone(), pieces("field_pieces<false>", &delimiter)],
        result,
    ))
}

/// Returns an element of a list that was split from a string with no marker for nulls, without building it.
pub(super) fn field_of_split(list: &List, index: usize) -> Option<Expr> {
    let sizes = list.length.0.args.first().filter(|_| list.parts[0].as_constant().is_some())?;
    matches!(&sizes.0.op, Op::Call(function) if function.name == SIZES).then_some(())?;
    let args = sizes.0.args.iter().cloned().chain([Expr::index(index)]).collect();
    Some(helper("field_at").failing(Failure::Null).of(args, list.item.clone()))
}

pub(super) fn join(args: &[Expr], result: &DataType) -> Built {
    let (list, delimiter, step) = (list(&args[0])?, text(args.get(1))?, Expr::variable(UInt32));
    // DataFusion prints floats here as Rust does, and not as a cast does.
    if list.item.is_floating()
        || list.item.is_null()
        || list.item.is_binary()
        || is_nested(&list.item)
    {
        return refuse(format_args!("joining a list of {}", list.item));
    }
    // Each element takes two steps, of which the first gives the delimiter before it.
    let two = Expr::index(2);
    let index = helper("half_of").of(vec![step.clone()], UInt32);
    let element = list.at(&index).cast(&Utf8)?.or_if_null(text(args.get(2))?);
    let is_first =
        index.combine(Arithmetic::Multiply, two.clone()).is(Comparison::Equal, step.clone());
    let piece = delimiter.clone().when(is_first, element.clone()).only_when(is_present(&element));
    let joined = Expr::joined(&list.length.combine(Arithmetic::Multiply, two), &step, piece);
    Ok(helper("without_leading").of(vec![joined, delimiter], result.clone()))
}

pub(super) fn regexp_match(args: &[Expr], result: &DataType) -> Built {
    let (matches, groups) = captured(args)?;
    let groups = groups.iter().map(|group| Elements::one(group, Some(is_present(group))));
    Ok(Elements::chain(groups.collect()).into_list(result).only_when(matches))
}
