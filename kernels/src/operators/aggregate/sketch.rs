//! The feeder of `approx_distinct`. Its groups are the registers of a sketch, so a small group has a
//! record for each of its values, and a large one no more than there are registers. `sketch.cuh` is the
//! device side, and explains the estimate.

use std::sync::Arc;

use arrow::datatypes::DataType::{UInt32, UInt64};
use arrow::datatypes::UInt64Type;

use super::feeder::{columns_of, keeping_first_key};
use super::{AggregationPlan, Feeder, FeederSink, Finalize, GroupingSet};
use crate::column::Repr;
use crate::device::abi;
use crate::expr::{Comparison, Expr, Function};

fn function(name: impl Into<String>) -> Function {
    Function::new("sketch.cuh", name)
}

/// Returns the feeder that sketches `value` in the groups of `keys` and `sets`, and what each of its
/// rows adds to the two sums that [`estimate`] takes.
pub(super) fn sketching(value: &Expr, keys: &[Expr], sets: &[GroupingSet]) -> (Feeder, [Expr; 2]) {
    let word = Expr::number::<UInt64Type>;
    let hash = function(format!("sketch_hash<{}>", Repr::of(value.data_type())));
    let hash = hash.of(vec![value.clone()], UInt64);
    let register = function("sketch_register").bounded((1 << abi::SKETCH_BITS) - 1);
    let register = register.of(vec![hash.clone()], UInt32);
    // Nulls have a register of their own, which counts for nothing but still makes a group.
    let point = function("sketch_point").of(vec![hash], UInt64).or_if_null(word(1));
    let plan =
        AggregationPlan::spanning([&[register], keys].concat(), keeping_first_key(sets), &point);

    let columns = columns_of(&plan.output_types());
    let [register, keys @ .., lowest, highest] = columns.as_slice() else {
        unreachable!("it has those")
    };
    let span = highest.clone().minus(lowest.clone());
    let points = word(1).when(span.clone().is(Comparison::Equal, word(0)), word(2));
    let addends = [points, span].map(|addend| addend.only_when(!register.clone().is_null()));
    let sink = FeederSink::Groups(Arc::new(plan));
    (Feeder { sink, finalize: Finalize::None, keys: keys.to_vec(), condition: None }, addends)
}

/// Returns a group's number of distinct values, as a `UInt64`.
pub(super) fn estimate(sums: [Expr; 2]) -> Expr {
    function("sketch_estimate").of(sums.into(), UInt64)
}
