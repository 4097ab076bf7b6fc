//! Casts between lists, maps and structs.

use arrow::array::ArrayRef;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field};
use arrow::error::ArrowError;

use super::build::{Built, refuse};
use super::list::{Elements, helper};
use super::{Comparison, Expr, Failure, List, Op};
use crate::column::{PART_TYPE, is_nested, item_of};

const WIDENED: &str = "widened_floats";

/// Returns the `Float32` values that a list's part was cast from, if it was.
pub(super) fn before_widening(values: &Expr) -> Option<&Expr> {
    matches!(&values.0.op, Op::Call(function) if function.name == WIDENED)
        .then(|| &values.0.args[0])
}

pub(super) fn cast(value: &Expr, to: &DataType, failure: Failure) -> Built {
    use DataType::*;
    let refused = || refuse(format_args!("a cast from {} to {to}", value.data_type()));
    let is_map = |data_type: &DataType| matches!(data_type, Map(..));
    match (value.data_type(), to, item_of(value.data_type()), item_of(to)) {
        // DataFusion and Arrow agree on structs only if they have the same names.
        (Struct(own), Struct(wanted), ..) if own.len() == wanted.len() => {
            let (values, mut fields) = (value.fields(), Vec::new());
            for field in wanted {
                match own.find(field.name()) {
                    Some((index, own)) if keeps_nulls(own, field, failure) => {
                        fields.push(inner_cast(&values[index], field.data_type(), failure)?)
                    }
                    _ => return refused(),
                }
            }
            Ok(Expr::struct_of(value.head(), &fields, to))
        }
        (from, _, Some(own), Some(item))
            if is_map(from) == is_map(to) && keeps_nulls(own, item, failure) =>
        {
            let list =
                cast_elements(&crate::expr::List::of(value).expect("it is a list"), to, failure)?;
            let &FixedSizeList(_, size) = to else { return Ok(list) };
            let fits = list.head().is(Comparison::Equal, Expr::index(size as usize));
            Ok(if failure == Failure::Error { list.requiring(fits) } else { list.only_when(fits) })
        }
        (from, List(item) | LargeList(item), ..) if !is_nested(from) && item.is_nullable() => {
            Ok(Elements::one(&inner_cast(value, item.data_type(), failure)?, None).into_list(to))
        }
        _ => refused(),
    }
}

/// Returns whether every null that a cast may give is allowed.
fn keeps_nulls(from: &Field, to: &Field, failure: Failure) -> bool {
    to.is_nullable() || (!from.is_nullable() && failure == Failure::Error)
}

fn cast_elements(list: &List, to: &DataType, failure: Failure) -> Built {
    let item = item_of(to).expect("it is a list").data_type();
    if (&list.item, item) == (&DataType::Float32, &DataType::Float64) {
        let values = helper(WIDENED).building_string().of(vec![list.parts[1].clone()], PART_TYPE);
        return Ok(Expr::nested(vec![list.length.clone(), list.parts[0].clone(), values], to));
    }
    let index = Expr::variable(DataType::UInt32);
    let element = list.at(&index);
    let converted = inner_cast(&element, item, failure)?;
    let identities =
        |value: &Expr| value.leaves().into_iter().map(|leaf| leaf.untyped().identity());
    if identities(&converted).eq(identities(&element)) {
        return Ok(list.clone().into_expr(to));
    }
    let each = |own: &Expr| Elements::one(&converted.replacing(&index, own), None);
    Ok(Elements::for_each(&list.length, each).into_list(to))
}

/// Casts an element or a field, with Arrow's own error for it.
fn inner_cast(value: &Expr, to: &DataType, failure: Failure) -> Built {
    let (converted, to) = (value.clone().convert(to, failure)?, to.clone());
    let explain = move |operand: &[ArrayRef]| {
        let options = CastOptions { safe: false, ..CastOptions::default() };
        let error = cast_with_options(&operand[0], &to, &options).err();
        error.unwrap_or_else(|| ArrowError::CastError(format!("a value does not fit {to}"))).into()
    };
    Ok(converted.explained_by(vec![value.head()], explain))
}
