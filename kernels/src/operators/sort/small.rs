//! A merge sort for small inputs, which compares their keys as they are. That is one launch,
//! where a radix sort takes dozens and a wait. The device side is `small_sort.cuh`.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use crate::column::Column;
use crate::device::{Buffer, LibraryKernel, List, Stream, abi, fields, library_kernel};
use crate::error::Result;

/// Returns whether the comparisons cost less than a radix sort's launches. The host device's block is one thread.
pub(super) fn is_small(stream: &Stream, rows: usize) -> bool {
    rows <= if stream.is_on_host() { abi::SMALL_SORT_ROWS / 4 } else { abi::SMALL_SORT_ROWS }
}

fields! {
    pub(crate) struct OrderBy {
        column: &'a Column = "AnyColumn",
        descending: bool = "bool",
        nulls_first: bool = "bool",
    }
}

library_kernel! {
    pub(crate) struct SmallSort for small_sort in "small_sort.cuh" {
        rows: usize = "u32",
        keys: List<OrderBy<'a>> = "OrderBy",
        order: &'a Buffer = "u32*",
    }
}

pub(super) fn small_sort(
    stream: &Stream,
    keys: &[(Column, SortOptions)],
    rows: usize,
) -> Result<Column> {
    let keys = keys.iter().map(|&(ref column, SortOptions { descending, nulls_first })| OrderBy {
        column,
        descending,
        nulls_first,
    });
    let order = &stream.allocate(rows * 4)?;
    SmallSort { rows, keys: List::new(stream, keys)?, order }.launch(stream, 1)?;
    Ok(Column::from_buffer(DataType::UInt32, order))
}
