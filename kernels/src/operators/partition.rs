//! Partitions rows, for operators that spill.
//!
//! The caller supplies each row's partition, by [hash](Expr::hash_partition) or by
//! [range](super::sort::Haystack::range_partition). A stable sort on that number makes each
//! partition contiguous, and a binary search finds where each starts.

use std::ops::Range;

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use crate::column::Batch;
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Comparison, Expr, RowAt};
use crate::operators::sort::sorted_order;
use crate::pipeline::Pipeline;

/// Returns the rows sorted by `part`, a `UInt32` below `parts`, and the range of each partition.
/// Rows keep their order within a partition.
pub fn partition(
    stream: &Stream,
    mut pipeline: Pipeline,
    part: &Expr,
    parts: usize,
) -> Result<(Batch, Vec<Range<usize>>)> {
    pipeline.columns.push(part.bind(&pipeline.columns).converted(DataType::UInt32));
    let mut batch = pipeline.collect(stream)?;
    if batch.is_empty() {
        batch.columns.pop();
        return Ok((batch, Vec::new()));
    }
    let mut key = batch.columns[batch.columns.len() - 1].clone();
    (key.validity, key.bound) = (None, parts as u128);
    let order = sorted_order(stream, vec![(key.clone(), SortOptions::default())], batch.rows)?;
    batch.columns.pop();

    let start = Expr::binary_search(Expr::index(0), Expr::index(batch.rows), |place| {
        Expr::load(key, &Expr::load(order.clone(), place))
            .is(Comparison::GreaterOrEqual, Expr::position())
    });
    let starts =
        stream.read(&Pipeline::compute(stream, parts + 1, start)?.values.buffer)?.wait(stream)?;
    let ranges = starts.as_slice::<u32>().windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
    Ok((
        Pipeline::new(0..batch.rows, batch.at(&Expr::stored(order))).collect(stream)?,
        ranges.collect(),
    ))
}
