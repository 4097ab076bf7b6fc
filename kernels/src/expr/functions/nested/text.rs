//! Turns strings into lists, and lists into strings.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType::{self, UInt32, Utf8};

use super::{is_present, list};
use crate::column::{PART_TYPE, is_nested};
use crate::expr::build::{Built, refuse};
use crate::expr::functions::string::regex::captured;
use crate::expr::{Arithmetic, Comparison, Elements, Expr, Function};

/// Returns a string argument, which may be absent or an untyped null.
fn text(arg: Option<&Expr>) -> Built {
    arg.map_or(Ok(Expr::null(&Utf8)), |arg| arg.clone().cast(&Utf8))
}

fn or_empty(string: Expr) -> Expr {
    string.or_if_null(Expr::constant(Arc::new(StringArray::from(vec![""]))))
}

pub(super) fn split(args: &[Expr], result: &DataType) -> Built {
    let optional = [text(args.get(1))?, text(args.get(2))?];
    let optional = optional.into_iter().flat_map(|string| [is_present(&string), or_empty(string)]);
    let args: Vec<Expr> = [text(args.first())?].into_iter().chain(optional).collect();
    let joined = [0, 1, 2].map(|part| {
        let function = Function::new("list_text.cuh", format!("split_fields<{part}>"));
        function.building_string().of(args.clone(), PART_TYPE)
    });
    let count = Function::new("utf8.cuh", "count_bytes").of(vec![joined[0].clone()], UInt32);
    Ok(Expr::list_of_pieces(count, joined.into(), result))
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
    let index = Function::new("list_text.cuh", "half_of").of(vec![step.clone()], UInt32);
    let element = list.at(&index).cast(&Utf8)?.or_if_null(text(args.get(2))?);
    let is_first =
        index.combine(Arithmetic::Multiply, two.clone()).is(Comparison::Equal, step.clone());
    let piece = delimiter.clone().when(is_first, element.clone()).only_when(is_present(&element));
    let joined = Expr::joined(&list.length.combine(Arithmetic::Multiply, two), &step, piece);
    Ok(Function::new("list_text.cuh", "without_leading")
        .of(vec![joined, delimiter], result.clone()))
}

pub(super) fn regexp_match(args: &[Expr], result: &DataType) -> Built {
    let (matches, groups) = captured(args)?;
    let groups = groups.iter().map(|group| Elements::one(group, Some(is_present(group))));
    Ok(Elements::chain(groups.collect()).into_list(result).only_when(matches))
}
