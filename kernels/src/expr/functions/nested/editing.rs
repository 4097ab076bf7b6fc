//! Copies lists with their elements reordered, removed or replaced.

use arrow::datatypes::DataType::{self, Int64, UInt32};
use arrow::datatypes::Int64Type;

use super::searching::matcher;
use super::{element_of, integer, is_present, list};
use crate::error::Unsupported;
use crate::expr::build::Built;
use crate::expr::{Comparison, Elements, Expr, List};

/// Which of the matching elements to edit. For `Some`, the last argument says how many.
#[derive(Clone, Copy)]
pub(super) enum Edit {
    First,
    Some,
    All,
}

/// Returns the length of the result, which is null where that is, and a test of whether to edit the
/// element at an index.
fn chosen(
    list: &List,
    args: &[Expr],
    edit: Edit,
) -> Result<(Expr, impl Fn(&Expr) -> Expr + use<>), Unsupported> {
    let (matches, list) = (matcher(list, &args[1])?, list.clone());
    let end = match edit {
        Edit::All => list.length.clone(),
        Edit::First => {
            list.find(Expr::index(0), &matches).plus(Expr::index(1)).or_if_null(Expr::index(0))
        }
        Edit::Some => end_of_matches(&list, &matches, integer(&args[args.len() - 1])?),
    };
    let length = list.length.clone().only_when(is_present(&end));
    Ok((length, move |index: &Expr| {
        index.clone().is(Comparison::Less, end.clone()).and(matches(list.at(index)))
    }))
}

/// Returns the index after the last of the first `count` matches.
fn end_of_matches(list: &List, matches: impl Fn(Expr) -> Expr, count: Expr) -> Expr {
    let [zero, one] = [0, 1].map(Expr::number::<Int64Type>);
    let is_positive = |value: &Expr| value.clone().is(Comparison::Greater, zero.clone());
    // The state is the number of matches still to come, and once there are none, the answer negated.
    let index = Expr::variable(UInt32);
    let state = Expr::fold(
        &list.length,
        &index,
        count.clone().when(is_positive(&count), zero.clone()),
        |left| {
            let answer = zero.clone().minus(index.clone().converted(Int64)).minus(one.clone());
            let next = answer
                .when(left.clone().is(Comparison::Equal, one.clone()), left.clone().minus(one));
            next.when(is_positive(left).and(matches(list.at(&index))), left.clone())
        },
    );
    let end =
        list.length.clone().when(is_positive(&state), zero.clone().minus(state).converted(UInt32));
    end.only_when(is_present(&count))
}

pub(super) fn removed(args: &[Expr], edit: Edit, result: &DataType) -> Built {
    let list = list(&args[0])?;
    let (length, is_chosen) = chosen(&list, args, edit)?;
    let each = |index: &Expr| Elements::one(&list.at(index), Some(!is_chosen(index)));
    Ok(Elements::for_each(&length.only_when(is_present(&args[1])), each).into_list(result))
}

pub(super) fn replaced(args: &[Expr], edit: Edit, result: &DataType) -> Built {
    let list = list(&args[0])?;
    let ((length, is_chosen), new) = (chosen(&list, args, edit)?, element_of(&list, &args[2])?);
    let each = |index: &Expr| Elements::one(&new.when(is_chosen(index), list.at(index)), None);
    Ok(Elements::for_each(&length, each).into_list(result))
}

pub(super) fn compacted(args: &[Expr], result: &DataType) -> Built {
    let list = list(&args[0])?;
    let each = |index: &Expr| {
        let element = list.at(index);
        Elements::one(&element, Some(is_present(&element)))
    };
    Ok(Elements::for_each(&list.length, each).into_list(result))
}

pub(super) fn reversed(args: &[Expr], result: &DataType) -> Built {
    let list = list(&args[0])?;
    let last = list.length.clone().minus(Expr::index(1));
    let each = |index: &Expr| Elements::one(&list.at(&last.minus(index.clone())), None);
    Ok(Elements::for_each(&list.length, each).into_list(result))
}
