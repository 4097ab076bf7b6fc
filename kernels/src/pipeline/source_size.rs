//! Tests that a kernel's source grows in step with its expression, however its calls are nested.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, new_empty_array};
use arrow::datatypes::DataType::{self, Boolean, Int64, UInt64, Utf8};

use super::{Pipeline, Uploader};
use crate::codegen::Sink;
use crate::device::{Device, DeviceId, DeviceMemoryPool, Stream};
use crate::expr::{Arithmetic, Comparison, Expr, Zeros};

/// The limits on expressions count nodes, so each must stand for a bounded amount of source.
const MAX_BYTES_PER_NODE: usize = 100;

fn list_of(item: DataType) -> DataType {
    DataType::new_list(item, true)
}

fn literal(value: ArrayRef) -> Expr {
    Expr::literal(value).unwrap()
}

fn number(value: i64) -> Expr {
    literal(Arc::new(Int64Array::from(vec![value])))
}

fn call(name: &str, args: &[&Expr], result: &DataType) -> Expr {
    Expr::function(name, &args.iter().copied().cloned().collect::<Vec<_>>(), result).unwrap()
}

/// Applies `step` to an input of `data_type` over and over, and compares the sources.
fn assert_linear(name: &str, data_type: &DataType, step: impl Fn(&Expr, &Expr) -> Expr) {
    let pool = DeviceMemoryPool::unlimited(Device::open(DeviceId::Host).unwrap()).unwrap();
    let empty = RecordBatch::try_from_iter([("", new_empty_array(data_type))]).unwrap();
    let stream = Stream::new(&pool).unwrap();
    let (rows, _) = Uploader::new(empty.schema()).upload(&stream, &[empty]).unwrap();
    let input = Expr::input(0, data_type).unwrap();
    let [shallow, deep] = [4, 8].map(|levels| {
        let expr = (0..levels).fold(input.clone(), |inner, _| step(&inner, &input));
        let leaves = expr.bind(&rows.columns).leaves();
        let described = rows.describe(|describer| describer.nodes(&leaves).map(Sink::Write));
        let (bytes, size) = (described.unwrap().program.source.bytes(), Expr::size_of([&expr]));
        assert!(bytes <= MAX_BYTES_PER_NODE * size, "{name}: {bytes} bytes for {size} nodes");
        bytes
    });
    assert!(2 * deep <= 5 * shallow, "{name} of {data_type}: {shallow} bytes, and then {deep}");
}

#[test]
fn nested_list_functions_give_linear_source() {
    for item in [Int64, Utf8, list_of(Int64)] {
        let (own, one, two) = (list_of(item.clone()), number(1), number(2));
        let first = |list: &Expr| call("array_element", &[list, &one], &item);
        // The nested call is the list itself, or else the source of the other argument.
        for swaps in [false, true] {
            let check = |name: &str, args: &dyn Fn(Expr, &Expr) -> Vec<Expr>| {
                assert_linear(name, &own, |inner, input| {
                    let (list, other) = if swaps { (input, inner) } else { (inner, input) };
                    Expr::function(name, &args(list.clone(), other), &own).unwrap()
                });
            };
            for name in ["array_remove", "array_remove_all", "array_append"] {
                check(name, &|list, other| vec![list, first(other)]);
            }
            for name in ["array_replace", "array_replace_all"] {
                check(name, &|list, other| vec![list, first(other), first(other)]);
            }
            for name in ["array_reverse", "array_compact", "array_pop_front", "array_pop_back"] {
                check(name, &|list, _| vec![list]);
            }
            for name in ["array_concat", "coalesce"] {
                check(name, &|list, other| {
                    vec![call("array_compact", &[&list], &own), other.clone()]
                });
            }
            let length = |list: &Expr| call("cardinality", &[list], &UInt64);
            check("array_prepend", &|list, other| vec![first(other), list]);
            check("array_remove_n", &|list, other| vec![list, first(other), length(other)]);
            check("array_replace_n", &|list, other| {
                vec![list, first(other), first(other), length(other)]
            });
            check("array_slice", &|list, other| {
                vec![list, one.clone(), length(other), two.clone()]
            });
            check("make_array", &|list, other| vec![first(&list), first(other)]);
            check("flatten", &|list, other| {
                vec![call("make_array", &[&list, other], &list_of(own.clone()))]
            });
        }
    }
}

#[test]
fn round_trips_through_other_types_give_linear_source() {
    let (numbers, strings) = (list_of(Int64), list_of(Utf8));
    let comma = literal(Arc::new(StringArray::from(vec![","])));
    assert_linear("casts", &numbers, |list, _| {
        list.clone().cast(&strings).and_then(|own| own.cast(&numbers)).unwrap()
    });
    assert_linear("text", &strings, |list, _| {
        let joined = call("array_to_string", &[list, &comma], &Utf8);
        call("string_to_array", &[&joined, &comma, &joined], &strings)
    });
    assert_linear("searches", &numbers, |list, input| {
        let least = call("array_min", &[list], &Int64);
        let found = call("array_positions", &[list, &least], &list_of(UInt64));
        let has_all = call("array_has_all", &[input, list], &Boolean);
        found.cast(&numbers).unwrap().only_when(has_all)
    });
}

#[test]
fn a_failing_value_that_several_arms_share_gives_linear_source() {
    assert_linear("CASE", &Int64, |inner, input| {
        let arm = |value: i64| {
            let condition = input.clone().compare(Comparison::Equal, Zeros::Equal, number(value));
            let result = inner.clone().arithmetic(Arithmetic::Divide, number(value), &Int64);
            (condition.unwrap(), result.unwrap())
        };
        Expr::case(vec![arm(1), arm(2), arm(3)], None, &Int64).unwrap()
    });
}

#[test]
fn a_filter_tests_a_shared_conjunct_once() {
    let doubled = |inner: Expr, _| inner.clone().and(Expr::boolean(true).and(inner));
    let rows = Pipeline::new(0..1, Vec::new()).filter(&(0..16).fold(Expr::boolean(true), doubled));
    assert_eq!(rows.steps.len(), 17);
}
