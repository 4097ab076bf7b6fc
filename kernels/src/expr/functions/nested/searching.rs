//! Finds elements in lists.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType::{self, Int64, UInt32, UInt64};
use arrow::datatypes::Int64Type;

use super::{element_of, integer, is_present, list};
use crate::column::check_key;
use crate::error::Unsupported;
use crate::expr::build::Built;
use crate::expr::{Comparison, Elements, Expr, List};

/// Returns the test by which DataFusion finds `needle` for a position, a removal or a replacement. A
/// null equals a null, except among lists, where it matches nothing and is looked for as an empty list.
pub(super) fn matcher(
    list: &List,
    needle: &Expr,
) -> Result<impl Fn(Expr) -> Expr + use<>, Unsupported> {
    let mut needle = element_of(list, needle)?;
    let is_list = matches!(list.item, DataType::List(_) | DataType::LargeList(_));
    match List::of(&needle).filter(|_| is_list) {
        Some(own) => needle = List { length: own.count(), ..own }.into_expr(&list.item),
        None => check_key(&list.item)?,
    }
    Ok(move |element: Expr| element.is_same(&needle))
}

/// Returns the elements of a constant list that is long enough for a binary search. `IN` compares floats otherwise.
fn searchable(list: &List) -> Option<ArrayRef> {
    const MIN_ELEMENTS: i128 = 8;
    let is_plain = !list.item.is_nested() && !list.item.is_floating();
    (is_plain && list.length.as_integer()? >= MIN_ELEMENTS).then(|| list.constant_elements())?
}

fn contains(list: &List, needle: &Expr) -> Expr {
    if let Some(elements) = searchable(list)
        && let Ok(is_in) = needle.clone().in_list(&elements)
    {
        let has_null = Expr::boolean(elements.logical_null_count() > 0);
        return has_null.when(needle.clone().is_null(), is_in.or_if_null(Expr::boolean(false)));
    }
    is_present(&list.find(Expr::index(0), |element| element.is_same(needle)))
}

pub(super) fn has(args: &[Expr], _: &DataType) -> Built {
    let list = list(&args[0])?;
    let needle = element_of(&list, &args[1])?;
    Ok(contains(&list, &needle).only_when(is_present(&list.length).and(is_present(&needle))))
}

pub(super) fn has_some(args: &[Expr], needs_all: bool) -> Built {
    let (haystack, needles) = (list(&args[0])?, list(&args[1])?);
    element_of(&haystack, &needles.at(&Expr::index(0))).and_then(|_| {
        match needles.item.is_null() {
            true => check_key(&haystack.item),
            false => Ok(()),
        }
    })?;
    // DataFusion does not look for nulls if there is nothing to find.
    let is_empty = |list: &List| list.length.as_integer() == Some(0);
    if is_empty(&needles) || (!needs_all && is_empty(&haystack)) {
        return Ok(Expr::boolean(needs_all));
    }
    // Whether two lists share an element does not depend on which is searched.
    let swaps = !needs_all && searchable(&needles).is_some() && needles.item == haystack.item;
    let (haystack, needles) = if swaps { (needles, haystack) } else { (haystack, needles) };
    let deciding = needles.find(Expr::index(0), |needle| {
        let found = contains(&haystack, &element_of(&haystack, &needle).expect("it was checked"));
        if needs_all { !found } else { found }
    });
    let result = if needs_all { deciding.is_null() } else { is_present(&deciding) };
    Ok(result.only_when(is_present(&haystack.length).and(is_present(&needles.length))))
}

fn position_of(index: Expr) -> Expr {
    index.plus(Expr::index(1)).converted(UInt64)
}

pub(super) fn position(args: &[Expr], _: &DataType) -> Built {
    let (list, mut first) = (list(&args[0])?, Expr::index(0));
    if let Some(start) = args.get(2) {
        let [zero, one] = [0, 1].map(Expr::number::<Int64Type>);
        let start = integer(start)?.or_if_null(zero.clone()).minus(one);
        let is_within = start.clone().is(Comparison::GreaterOrEqual, zero);
        let is_within =
            is_within.and(start.clone().is(Comparison::LessOrEqual, list.count().converted(Int64)));
        first = start.converted(UInt32).requiring(is_within.only_when(is_present(&list.length)));
    }
    Ok(position_of(list.find(first, matcher(&list, &args[1])?)))
}

pub(super) fn positions(args: &[Expr], result: &DataType) -> Built {
    let list = list(&args[0])?;
    let matches = matcher(&list, &args[1])?;
    let each =
        |index: &Expr| Elements::one(&position_of(index.clone()), Some(matches(list.at(index))));
    Ok(Elements::for_each(&list.length, each).into_list(result))
}

pub(super) fn any_value(args: &[Expr], _: &DataType) -> Built {
    let list = list(&args[0])?;
    Ok(list.at(&list.find(Expr::index(0), |element| is_present(&element))))
}

pub(super) fn extreme(args: &[Expr], is_min: bool) -> Built {
    let (list, index) = (list(&args[0])?, Expr::variable(UInt32));
    check_key(&list.item)?;
    let best = Expr::fold(&list.length, &index, Expr::index(0), |best| {
        let (own, so_far) = (list.at(&index), list.at(best));
        let beats =
            own.is(if is_min { Comparison::Less } else { Comparison::Greater }, so_far.clone());
        index.clone().when(beats.or(so_far.is_null()), best.clone())
    });
    Ok(list.get(&best))
}
