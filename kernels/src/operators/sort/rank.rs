//! Replaces long strings by integer ranks that sort and tie as they do, by a most-significant-digit
//! (MSD) radix sort. The device side is `rank.cuh`.
//!
//! Each round skips the common prefix of each run of tied rows, sorts them by their next bytes, and
//! goes on with only the rows that still tie. So no string is read further than it must be.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::order::sorted_order;
use crate::column::{Batch, Column, gathered};
use crate::device::{Atomic, Buffer, LibraryKernel, Stream, WithHeaps, abi, library_kernel};
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::Pipeline;

/// The bytes that one round compares.
pub(super) const WINDOW: u128 = abi::WINDOW as u128;

library_kernel! {
    pub(crate) struct MeasurePrefixes for measure_prefixes in "rank.cuh" {
        count: usize = "u32",
        strings: WithHeaps<'a> = "const String*",
        rows: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        depths: &'a Buffer = "const u32*",
        prefixes: Atomic<'a> = "u32*",
    }
}

library_kernel! {
    pub(crate) struct ReadWindows for read_windows in "rank.cuh" {
        count: usize = "u32",
        strings: WithHeaps<'a> = "const String*",
        rows: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        prefixes: &'a Buffer = "const u32*",
        windows: &'a Buffer = "u64*",
    }
}

library_kernel! {
    pub(crate) struct SplitTies for split_ties in "rank.cuh" {
        count: usize = "u32",
        rows: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        prefixes: &'a Buffer = "const u32*",
        windows: &'a Buffer = "const u64*",
        rank_of_row: &'a Buffer = "u32*",
        new_ranks: &'a Buffer = "u32*",
        new_depths: &'a Buffer = "u32*",
        undecided: &'a Buffer = "bool*",
    }
}

fn numbers(buffer: &Buffer) -> Column {
    Column::from_buffer(DataType::UInt32, buffer)
}

/// Returns each string's rank, as a `UInt32` column with the nulls of `strings`.
pub(super) fn rank_strings(stream: &Stream, strings: &Column, count: usize) -> Result<Column> {
    let ranks = stream.allocate(count * 4)?;
    let zeros = || stream.zeroed(count * 4).map(|zeros| numbers(&zeros));
    let mut tied = Batch {
        rows: count,
        columns: vec![Pipeline::compute(stream, count, Expr::position())?, zeros()?, zeros()?],
    };
    while !tied.is_empty() {
        tied = refine(stream, strings, &tied, &ranks)?;
        // A rehearsal never runs out of rows, and every round has the same kernels.
        if stream.is_rehearsal() {
            break;
        }
    }
    Ok(Column { validity: strings.validity.clone(), bound: count as u128, ..numbers(&ranks) })
}

/// Runs one round. The columns of `tied` are each row's number, its rank, and the bytes of its string
/// that are known to tie.
fn refine(stream: &Stream, column: &Column, tied: &Batch, rank_of_row: &Buffer) -> Result<Batch> {
    let (count, [rows, ranks, depths]) =
        (tied.rows, [0, 1, 2].map(|index| &tied.columns[index].values.buffer));
    let (prefixes, windows) = (&stream.zeroed(count * 4)?, &stream.allocate(count * 8)?);
    let strings = || WithHeaps(&column.values.buffer, &column.heaps);
    MeasurePrefixes { count, strings: strings(), rows, ranks, depths, prefixes: Atomic(prefixes) }
        .for_each(stream, count)?;
    ReadWindows { count, strings: strings(), rows, ranks, prefixes, windows }
        .for_each(stream, count)?;

    let windows = Column::from_buffer(DataType::UInt64, windows);
    let keys = [&tied.columns[1], &windows].map(|key| (key.clone(), SortOptions::default()));
    let order = sorted_order(stream, keys.to_vec(), count)?;
    let sorted = gathered(
        stream,
        &[&tied.columns[0], &windows].map(|column| (column, Some(&order))),
        0..count,
    )?;

    let [rows, windows] = [0, 1].map(|index| &sorted[index].values.buffer);
    let (new_ranks, new_depths) = (&stream.allocate(count * 4)?, &stream.allocate(count * 4)?);
    let undecided = &stream.allocate(count)?;
    SplitTies {
        count,
        rows,
        ranks,
        prefixes,
        windows,
        rank_of_row,
        new_ranks,
        new_depths,
        undecided,
    }
    .for_each(stream, count)?;
    let columns = [rows, new_ranks, new_depths].map(numbers);
    let mut next = Pipeline::new(0..count, columns.map(Expr::stored).to_vec());
    next.push_filter(Expr::stored(Column::from_buffer(DataType::Boolean, undecided)));
    next.collect(stream)
}
