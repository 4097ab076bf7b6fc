//! Values that several conditionals share, which are computed once under the guards that they have in common.

use arrow::datatypes::DataType::Int64;

use super::*;

fn input(index: usize) -> Expr {
    Expr::input(index, &Int64).unwrap()
}

fn number(value: i64) -> Expr {
    Expr::literal(Arc::new(Int64Array::from(vec![value]))).unwrap()
}

fn is(index: usize, comparison: Comparison, value: i64) -> Expr {
    input(index).compare(comparison, Zeros::Equal, number(value)).unwrap()
}

fn quotient() -> Expr {
    number(12).arithmetic(Arithmetic::Divide, input(0), &Int64).unwrap()
}

fn columns() -> [ArrayRef; 2] {
    [[0, 1, 2, 3], [1, 1, 2, 3]].map(|own| Arc::new(Int64Array::from(own.to_vec())) as _)
}

fn list_type() -> DataType {
    DataType::new_list(Int64, true)
}

#[test]
fn a_value_of_two_arms_keeps_the_guard_around_both() {
    let shared = quotient();
    let arms = vec![
        (is(1, Comparison::Equal, 1), shared.clone()),
        (is(1, Comparison::Equal, 3), shared.negate().unwrap()),
    ];
    let inner = Expr::case(arms, None, &Int64).unwrap();
    let guarded = inner.clone().only_when(is(0, Comparison::NotEqual, 0));
    let expected = Int64Array::from(vec![None, Some(12), None, Some(-4)]);
    assert_eq!(evaluate(&guarded, &columns()).unwrap().as_primitive(), &expected);
    assert!(evaluate(&inner, &columns()).is_err());
}

#[test]
fn the_leaves_of_a_list_share_its_guard() {
    let list = Expr::function("make_array", &[quotient(), input(1), quotient()], &list_type());
    let list = Expr::function("array_remove", &[list.unwrap(), quotient()], &list_type()).unwrap();
    let arms = vec![(is(0, Comparison::Equal, 0), Expr::null(&list_type()))];
    let guarded = Expr::case(arms, Some(list.clone()), &list_type()).unwrap();
    let expected = [None, Some([1, 12]), Some([2, 6]), Some([3, 4])];
    let expected = expected.map(|list| list.map(|list| list.map(Some)));
    let expected = ListArray::from_iter_primitive::<Int64Type, _, _>(expected);
    assert_eq!(evaluate(&guarded, &columns()).unwrap().as_list(), &expected);
    assert!(evaluate(&list, &columns()).is_err());
}

#[test]
fn each_of_many_nested_removals_takes_an_element() {
    let rng = &mut Rng::with_seed(1);
    let mut lists: Vec<Option<Vec<_>>> = (0..100)
        .map(|_| {
            (rng.u8(..8) > 0).then(|| (0..rng.u8(..20)).map(|_| Some(rng.i64(0..6))).collect())
        })
        .collect();
    let column = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(lists.clone()));
    let mut expr = Expr::input(0, &list_type()).unwrap();
    for needle in [0, 1, 2, 0, 1, 2, 0, 5] {
        expr = Expr::function("array_remove", &[expr, number(needle)], &list_type()).unwrap();
        for list in lists.iter_mut().flatten() {
            if let Some(place) = list.iter().position(|&own| own == Some(needle)) {
                list.remove(place);
            }
        }
    }
    let expected = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    assert_eq!(evaluate(&expr, &[column]).unwrap().as_list(), &expected);
}
