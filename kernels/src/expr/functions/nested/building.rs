//! Builds structs, and builds lists from values and from other lists.

use arrow::datatypes::DataType::{self, FixedSizeList, LargeList};
use itertools::Itertools;

use super::{element_of, is_present, list};
use crate::column::item_of;
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{Elements, Expr, List};

/// Each value adds to a kernel's code, and so to the time that it takes to compile.
const MAX_VALUES: usize = 64;

pub(super) fn structure(args: &[Expr], result: &DataType) -> Built {
    Ok(Expr::struct_of(Expr::boolean(true), args, result))
}

pub(super) fn named_structure(args: &[Expr], result: &DataType) -> Built {
    structure(&args.iter().skip(1).step_by(2).cloned().collect_vec(), result)
}

/// Returns the list of all the elements in `groups`, each of which `elements` is given the result for.
fn chained(
    groups: &[&Expr],
    result: &DataType,
    elements: impl Fn(usize, &List) -> Result<Elements, Unsupported>,
) -> Built {
    if groups.len() > MAX_VALUES {
        return Err(Unsupported::Size(format!("building a list from over {MAX_VALUES} values")));
    }
    let whole = list(&Expr::null(result))?;
    let groups = (0..groups.len()).map(|index| elements(index, &whole));
    Ok(Elements::chain(groups.try_collect()?).into_list(result))
}

fn one(whole: &List, value: &Expr) -> Result<Elements, Unsupported> {
    Ok(Elements::one(&element_of(whole, value)?, None))
}

fn all(whole: &List, value: &Expr) -> Result<Elements, Unsupported> {
    let own = list(value)?;
    match own.item.equals_datatype(&whole.item) {
        true => Ok(own.elements()),
        false => Err(Unsupported::Expression(format!(
            "joining lists of {} and {}",
            own.item, whole.item
        ))),
    }
}

pub(super) fn make_array(args: &[Expr], result: &DataType) -> Built {
    if args.iter().all(|arg| arg.data_type().is_null()) {
        return refuse("a list of untyped nulls");
    }
    chained(&args.iter().collect_vec(), result, |index, whole| one(whole, &args[index]))
}

/// A null list counts as an empty one.
pub(super) fn extended(list: &Expr, value: &Expr, is_append: bool, result: &DataType) -> Built {
    chained(&[list, value], result, |index, whole| {
        if (index == 0) == is_append { all(whole, list) } else { one(whole, value) }
    })
}

/// The result is null only if all the lists are.
pub(super) fn concatenated(args: &[Expr], result: &DataType) -> Built {
    let joined =
        chained(&args.iter().collect_vec(), result, |index, whole| all(whole, &args[index]))?;
    Ok(joined.only_when(args.iter().map(is_present).tree_reduce(Expr::or).expect("there is one")))
}

pub(super) fn flattened(args: &[Expr], result: &DataType) -> Built {
    let outer = list(&args[0])?;
    match &outer.item {
        DataType::List(_) | LargeList(_) => {
            let each = |index: &Expr| List::of(&outer.at(index)).expect("it is a list").elements();
            Ok(Elements::for_each(&outer.length, each).into_list(result))
        }
        // A null among these takes up elements, which DataFusion then shows.
        FixedSizeList(..) => refuse("flattening lists of a fixed size"),
        item if item_of(result).is_some_and(|own| own.data_type() == item) => {
            Ok(outer.into_expr(result))
        }
        item => refuse(format_args!("flattening lists of {item}")),
    }
}
