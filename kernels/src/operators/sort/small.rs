//! An enumeration sort for small inputs, which compares every pair of rows. That is one launch,
//! where a radix sort takes dozens and a wait. The device side is `small_sort.cuh`.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use crate::column::Column;
use crate::device::{Buffer, LibraryKernel, List, Stream, fields, library_kernel};
use crate::error::Result;

/// With more rows, the comparisons cost more than a radix sort's launches.
pub(super) const MAX_SMALL_ROWS: usize = 256;

/// Each row takes one of a block's warps.
const ROWS_PER_BLOCK: usize = 8;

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
    SmallSort { rows, keys: List::new(stream, keys)?, order }
        .launch(stream, rows.div_ceil(ROWS_PER_BLOCK))?;
    Ok(Column::from_buffer(DataType::UInt32, order))
}
