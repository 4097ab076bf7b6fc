//! Takes fields, elements and slices, and measures lists. Only a slice with a stride copies anything.

use arrow::datatypes::DataType::{self, Int64, UInt32, UInt64};
use arrow::datatypes::Int64Type;

use super::text::field_of_split;
use super::{element_of, integer, is_present, list};
use crate::expr::build::{Built, refuse};
use crate::expr::{Arithmetic, Comparison, Elements, Expr, Failure, Function, List};

pub(super) fn get_field(args: &[Expr], _: &DataType) -> Built {
    args[1..].iter().try_fold(args[0].clone(), |value, key| match value.data_type() {
        DataType::Struct(fields) => match key.as_string().and_then(|name| fields.find(name)) {
            Some((index, _)) => Ok(value.fields().swap_remove(index)),
            None => refuse("a field whose name is not a constant"),
        },
        DataType::Map(..) if key.as_constant().is_some_and(|key| key.logical_null_count() == 0) => {
            look_up(&value, key)
        }
        other => refuse(format_args!("a field of {other} by this key")),
    })
}

/// Returns the value of a map's first entry that has `key`.
fn look_up(map: &Expr, key: &Expr) -> Built {
    let Some([Some(keys), Some(values)]) =
        List::of(map).map(|all| [0, 1].map(|own| all.field(own)))
    else {
        return refuse(format_args!("a key of {}", map.data_type()));
    };
    let key = element_of(&keys, key)?;
    Ok(values.at(&keys.find(Expr::index(0), |own| own.is_same(&key))))
}

pub(super) fn map_extract(args: &[Expr], result: &DataType) -> Built {
    Ok(Elements::one(&look_up(&args[0], &args[1])?, None).into_list(result))
}

pub(super) fn of_entries(args: &[Expr], field: usize, result: &DataType) -> Built {
    list(&args[0])?.field(field).map_or_else(|| refuse("this map"), |own| Ok(own.into_expr(result)))
}

/// Names a function of `list_index.cuh` that fails for a position that `list` cannot have.
fn checked(name: &str, list: &Expr) -> Function {
    let is_large = matches!(list.data_type(), DataType::LargeList(_) | DataType::LargeListView(_));
    Function::new("list_index.cuh", format!("{name}<{is_large}>")).failing(Failure::Error)
}

pub(super) fn element(args: &[Expr], _: &DataType) -> Built {
    let (list, mut function) = (list(&args[0])?, checked("index_of_position", &args[0]));
    // Most positions are small constants, and an expression that cannot fail is free to be reordered.
    if let Some(position) = args[1].as_integer().and_then(|position| i32::try_from(position).ok()) {
        if let Some(field) =
            (position > 0).then(|| field_of_split(&list, position as usize - 1)).flatten()
        {
            return Ok(field);
        }
        function = function.failing(Failure::Null);
    }
    Ok(list.get(&function.of(vec![list.length.clone(), integer(&args[1])?], UInt32)))
}

pub(super) fn slice(args: &[Expr], result: &DataType) -> Built {
    let (list, one) = (list(&args[0])?, Expr::number::<Int64Type>(1));
    let stride = integer(args.get(3).unwrap_or(&one))?;
    let ends = vec![list.length.clone(), integer(&args[1])?, integer(&args[2])?, stride.clone()];
    let plan = checked("plan_slice", &args[0]).of(ends, UInt64);
    let first = plan.clone().converted(UInt32);
    let count = Function::new("list_index.cuh", "high_half").of(vec![plan], UInt32);
    if stride.as_integer() == Some(1) {
        return Ok(list.slice(&first, &count).into_expr(result));
    }
    let each = |index: &Expr| {
        let distance = index.clone().combine(Arithmetic::Multiply, stride.converted(UInt32));
        Elements::one(&list.at(&first.plus(distance)), None)
    };
    Ok(Elements::for_each(&count, each).into_list(result))
}

pub(super) fn pop(args: &[Expr], is_front: bool, result: &DataType) -> Built {
    let (list, one) = (list(&args[0])?, Expr::index(1));
    let count = list.length.clone().greatest(one.clone()).minus(one);
    Ok(list.slice(&Expr::index(is_front.into()), &count).into_expr(result))
}

/// An inner dimension's length is that of the first list in it.
pub(super) fn length(args: &[Expr], _: &DataType) -> Built {
    let outer = list(&args[0])?;
    let Some(dimension) = args.get(1).map(integer).transpose()? else {
        return Ok(outer.length.converted(UInt64));
    };
    let lists = std::iter::successors(Some(outer.clone()), |list| {
        let is_list = !matches!(list.item, DataType::Map(..));
        List::of(&list.get(&Expr::index(0))).filter(|_| is_list)
    });
    let arms = lists.zip(1..).map(|(list, depth)| {
        let is_asked = dimension.clone().is(Comparison::Equal, Expr::number::<Int64Type>(depth));
        (is_asked.and(is_present(&outer.length)), list.count().converted(UInt64))
    });
    Expr::case(arms.collect(), None, &UInt64)
}

pub(super) fn cardinality(args: &[Expr], _: &DataType) -> Built {
    fn count(list: &List) -> Expr {
        let index = Expr::variable(UInt32);
        match List::of(&list.at(&index)).filter(|_| !matches!(list.item, DataType::Map(..))) {
            Some(inner) => {
                let zero = Expr::number::<Int64Type>(0);
                let own = count(&inner).or_if_null(zero.clone());
                Expr::fold(&list.length, &index, zero, |total| total.clone().plus(own))
            }
            None => list.length.clone().converted(Int64),
        }
    }
    Ok(count(&list(&args[0])?).converted(UInt64))
}

pub(super) fn is_empty(args: &[Expr], _: &DataType) -> Built {
    Ok(list(&args[0])?.length.is(Comparison::Equal, Expr::index(0)))
}
