//! Replaces long strings by integer ranks that sort and tie as they do, by a most-significant-digit
//! (MSD) radix sort. The device side is `rank.cuh`.
//!
//! Each round sorts each run of tied rows by where they part from a pivot and by their next bytes, and
//! goes on with only the rows that still tie. So no string is read further than it must be. If the strings
//! repeat, a hash table first finds one row for each, and only those are ranked.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::order::sorted_order;
use crate::column::{Batch, Column, gathered};
use crate::device::{Buffer, LibraryKernel, Stream, WithHeaps, abi, library_kernel};
use crate::error::Result;
use crate::expr::{Arithmetic, Expr, RowAt};
use crate::operators::key_table::{count_distinct, distinct_rows, leaders_of};
use crate::pipeline::Pipeline;

/// The bytes that one round compares.
pub(super) const WINDOW: u128 = abi::WINDOW as u128;
/// How far a round compares with the pivot. The first has the most rows, and its offsets take one radix pass.
const FIRST_REACH: usize = u8::MAX as usize / 2;
const REACH: usize = u16::MAX as usize / 2;

library_kernel! {
    pub(crate) struct ReadWindows for read_windows in "rank.cuh" {
        count: usize = "u32",
        strings: WithHeaps<'a> = "const String*",
        rows: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        depths: &'a Buffer = "const u32*",
        reach: usize = "u32",
        offsets: &'a Buffer = "u16*",
        windows: &'a Buffer = "u64*",
    }
}

library_kernel! {
    pub(crate) struct SplitTies for split_ties in "rank.cuh" {
        count: usize = "u32",
        rows: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        depths: &'a Buffer = "const u32*",
        reach: usize = "u32",
        offsets: &'a Buffer = "const u16*",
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
    let all = Batch { rows: count, columns: vec![strings.clone()] };
    let leader = repeat_often(stream, &all)?.then(|| leaders_of(stream, &all)).transpose()?;
    let mut tied = match &leader {
        Some(leader) => distinct_rows(stream, count, leader.clone())?,
        None => Batch {
            rows: count,
            columns: vec![Pipeline::compute(stream, count, Expr::position())?],
        },
    };
    let (ranked, ranks) = (tied.rows, stream.allocate(count * 4)?);
    let zeros = || stream.zeroed(ranked * 4).map(|zeros| numbers(&zeros));
    tied.columns.extend([zeros()?, zeros()?]);
    let mut reach = FIRST_REACH;
    while !tied.is_empty() {
        (tied, reach) = (refine(stream, strings, &tied, reach, &ranks)?, REACH);
    }
    let ranks = match leader {
        Some(leader) => Pipeline::compute(stream, count, Expr::load(numbers(&ranks), &leader))?,
        None => numbers(&ranks),
    };
    Ok(Column { validity: strings.validity.clone(), bound: ranked as u128, ..ranks })
}

/// Returns whether a sample has so many repeats that each string should occur several times.
fn repeat_often(stream: &Stream, strings: &Batch) -> Result<bool> {
    /// For fewer rows, the sample's launches would take as long as the ranking.
    const MIN_ROWS: usize = 1 << 14;
    /// A sample of √(64 n) rows has some 32 repeats for each further time that a string occurs among the n.
    const MIN_REPEATS: usize = 64;
    if strings.rows < MIN_ROWS {
        return Ok(false);
    }
    let size = (64 * strings.rows).isqrt();
    let row = Expr::position().combine(Arithmetic::Multiply, Expr::index(strings.rows / size));
    let sample = Pipeline::new(0..size, strings.at(&row)).collect(stream)?;
    Ok(sample.rows - count_distinct(stream, &sample)? >= MIN_REPEATS)
}

/// Runs one round. The columns of `tied` are each row's number, its rank, and the bytes of its string
/// that are known to tie.
fn refine(
    stream: &Stream,
    column: &Column,
    tied: &Batch,
    reach: usize,
    rank_of_row: &Buffer,
) -> Result<Batch> {
    let (count, [rows, ranks, depths]) =
        (tied.rows, [0, 1, 2].map(|index| &tied.columns[index].values.buffer));
    let (offsets, windows) = (&stream.allocate(count * 2)?, &stream.allocate(count * 8)?);
    let strings = WithHeaps(&column.values.buffer, &column.heaps);
    ReadWindows { count, strings, rows, ranks, depths, reach, offsets, windows }
        .for_each(stream, count)?;

    let offsets = Column::from_buffer(DataType::UInt16, offsets);
    let windows = Column::from_buffer(DataType::UInt64, windows);
    let keys = [&tied.columns[1], &offsets, &windows];
    let order = sorted_order(
        stream,
        keys.map(|key| (key.clone(), SortOptions::default())).to_vec(),
        count,
    )?;
    let moved = [&tied.columns[0], &offsets, &windows].map(|column| (column, Some(&order)));
    let sorted = gathered(stream, &moved, 0..count)?;
    let [rows, offsets, windows] = [0, 1, 2].map(|index| &sorted[index].values.buffer);

    let (new_ranks, new_depths) = (&stream.allocate(count * 4)?, &stream.allocate(count * 4)?);
    let undecided = &stream.allocate(count)?;
    SplitTies {
        count,
        rows,
        ranks,
        depths,
        reach,
        offsets,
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
