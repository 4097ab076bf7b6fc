//! Sums over lists of floats. `vector.cuh` has the distances.

use std::mem::discriminant;

use arrow::datatypes::DataType::{self, Boolean, Float64, UInt32};
use arrow::datatypes::Float64Type;

use super::{is_present, list};
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::nested_cast::before_widening;
use crate::expr::{Arithmetic, Comparison, Expr, Failure, Function, List};

fn floats(arg: &Expr) -> Result<List, Unsupported> {
    list(arg).and_then(|list| match &list.item {
        Float64 => Ok(list),
        other => Err(Unsupported::Expression(format!("a vector of {other}"))),
    })
}

pub(super) fn sum(args: &[Expr], is_mean: bool) -> Built {
    let (list, index) = (floats(&args[0])?, Expr::variable(UInt32));
    let (element, zero) = (list.at(&index), Expr::number::<Float64Type>(0.0));
    let total = |term: Expr| {
        Expr::fold(&list.length, &index, zero.clone(), |total| {
            total.clone().plus(term).when(is_present(&element), total.clone())
        })
    };
    let (sum, count) = (total(element.clone()), total(Expr::number::<Float64Type>(1.0)));
    let result = if is_mean { sum.combine(Arithmetic::Divide, count.clone()) } else { sum };
    Ok(result.only_when(count.is(Comparison::Greater, zero)))
}

/// Two vectors, and a function of their values.
struct Pair {
    result: Expr,
    has_no_null: Expr,
    has_one_length: Expr,
}

fn pair(args: &[Expr], name: &str, failure: Option<Failure>) -> Result<Pair, Unsupported> {
    let lists = [floats(&args[0])?, floats(&args[1])?];
    // DataFusion casts every vector to `Float64`, which is done here as each element is read.
    let [(a, a_type), (b, b_type)] =
        lists.each_ref().map(|list| match before_widening(&list.parts[1]) {
            Some(values) => (values.clone(), "f32"),
            None => (list.parts[1].clone(), "f64"),
        });
    let function = Function::new("vector.cuh", format!("{name}<{a_type}, {b_type}>"));
    let [a_nulls, b_nulls] = lists
        .each_ref()
        .map(|list| Function::new("list.cuh", "has_flag").of(vec![list.parts[0].clone()], Boolean));
    Ok(Pair {
        result: Function { failure, ..function }.of(vec![a, b], Float64),
        has_no_null: !a_nulls.or(b_nulls),
        has_one_length: lists[0].length.clone().is(Comparison::Equal, lists[1].length.clone()),
    })
}

pub(super) fn inner_product(args: &[Expr], _: &DataType) -> Built {
    let pair = pair(args, "inner_product", None)?;
    Ok(pair.result.only_when(pair.has_no_null).requiring(pair.has_one_length))
}

pub(super) fn cosine_distance(args: &[Expr], _: &DataType) -> Built {
    let pair = pair(args, "cosine_distance", Some(Failure::Null))?;
    Ok(pair.result.only_when(pair.has_no_null).requiring(pair.has_one_length))
}

/// Unlike the others, this looks for nulls before it compares the lengths.
pub(super) fn euclidean_distance(args: &[Expr], _: &DataType) -> Built {
    if discriminant(args[0].data_type()) != discriminant(args[1].data_type()) {
        return refuse("the distance between two kinds of list");
    }
    let pair = pair(args, "euclidean_distance", None)?;
    Ok(pair.result.requiring(pair.has_one_length).only_when(pair.has_no_null))
}
