//! Finds the middle values of each row's frame. `wavelet.cuh` is the device side, and explains the
//! method.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::bounds::Bounds;
use super::frame::Layout;
use super::marks::Marks;
use crate::column::{Column, exclusive_scan};
use crate::device::{Buffer, LibraryKernel, Stream, library_kernel};
use crate::error::Result;
use crate::expr::Expr;
use crate::operators::sort::{InvertOrder, sorted_order};

/// The places in a `Cell`, and its size.
const CELL_PLACES: usize = 32;
const CELL_BYTES: usize = 8;

library_kernel! {
    struct MarkZeros for mark_zeros in "wavelet.cuh" {
        rows: usize = "u32",
        cells: usize = "u32",
        bit: usize = "u32",
        ranks: &'a Buffer = "const u32*",
        zeros: &'a Buffer = "u32*",
        counts: &'a Buffer = "u32*",
    }
}

library_kernel! {
    struct SplitLevel for split_level in "wavelet.cuh" {
        rows: usize = "u32",
        cells: usize = "u32",
        ranks: &'a Buffer = "const u32*",
        zeros: &'a Buffer = "const u32*",
        before: &'a Buffer = "const u64*",
        level: &'a Buffer = "Cell*",
        next: &'a Buffer = "u32*",
    }
}

library_kernel! {
    struct FindMiddles for find_middles in "wavelet.cuh" {
        rows: usize = "u32",
        cells: usize = "u32",
        levels: usize = "u32",
        matrix: &'a Buffer = "const Cell*",
        order: &'a Buffer = "const u32*",
        values: Option<&'a Buffer> = "const u64*",
        starts: &'a Buffer = "const u32*",
        ends: &'a Buffer = "const u32*",
        lows: &'a Buffer = "u32*",
        highs: &'a Buffer = "u32*",
    }
}

/// Returns the lower and the upper middle value of each frame. `values` marks the rows of `column` that
/// are not null. Both results are arbitrary where a frame has none.
pub(super) fn middles(
    layout: &Layout,
    bounds: &Bounds,
    column: &Column,
    values: &Marks,
) -> Result<[Expr; 2]> {
    let &Layout { stream, rows, .. } = layout;
    let key = (column.clone(), SortOptions::default().nulls_last());
    let order = &sorted_order(stream, vec![key], rows)?.values.buffer;
    let (levels, cells) =
        (rows.max(2).next_power_of_two().ilog2() as usize, rows / CELL_PLACES + 2);
    let matrix = &wavelet_matrix(stream, order, rows, levels, cells)?;

    let (lows, highs) = (&stream.allocate(rows * 4)?, &stream.allocate(rows * 4)?);
    let (starts, ends) = (&bounds.starts.values.buffer, &bounds.ends.values.buffer);
    let values = values.counts();
    FindMiddles { rows, cells, levels, matrix, order, values, starts, ends, lows, highs }
        .for_each(stream, rows)?;
    Ok([lows, highs].map(|rows| {
        Expr::load(column.clone(), &Expr::stored(Column::from_buffer(DataType::UInt32, rows)))
    }))
}

/// Builds the matrix of each row's place in `order`, which has `cells` in each level.
fn wavelet_matrix(
    stream: &Stream,
    order: &Buffer,
    rows: usize,
    levels: usize,
    cells: usize,
) -> Result<Buffer> {
    let (mut ranks, mut next) = (&stream.allocate(rows * 4)?, &stream.allocate(rows * 4)?);
    InvertOrder { rows, order, places: ranks }.for_each(stream, rows)?;
    let matrix = stream.allocate(levels * cells * CELL_BYTES)?;
    let (zeros, counts) = (&stream.allocate(cells * 4)?, &stream.allocate(cells * 4)?);
    for bit in (0..levels).rev() {
        MarkZeros { rows, cells, bit, ranks, zeros, counts }
            .for_each(stream, cells * CELL_PLACES)?;
        let before = &exclusive_scan(stream, counts, cells)?;
        let level = &matrix.skip(bit * cells * CELL_BYTES);
        SplitLevel { rows, cells, ranks, zeros, before, level, next }
            .for_each(stream, cells * CELL_PLACES)?;
        (ranks, next) = (next, ranks);
    }
    Ok(matrix)
}
