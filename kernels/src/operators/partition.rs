//! Partitions rows, for an aggregate of many groups and for operators that spill.
//!
//! The caller supplies each row's part, by [hash](Expr::hash_partition) or by
//! [range](super::sort::Haystack::range_partition). The device side is `scatter.cuh`.

use std::ops::Range;

use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::column::{Batch, Column, exclusive_scan};
use crate::device::{Buffer, LibraryKernel, List, Stream, abi, fields, library_kernel};
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::Pipeline;

/// A block takes one span for each warp that it has on a GPU.
const SPANS_PER_BLOCK: usize = abi::GPU_BLOCK / 32;

library_kernel! {
    pub(crate) struct CountParts for count_parts in "scatter.cuh" {
        rows: usize = "u32",
        part_of: &'a Buffer = "const u8*",
        parts: usize = "u32",
        first_span: usize = "u32",
        spans: usize = "u32",
        sizes: &'a Buffer = "u32*",
    }
}

fields! {
    pub(crate) struct Scattered {
        from: &'a Column = "AnyColumn",
        to: &'a Column = "AnyColumn",
    }
}

library_kernel! {
    pub(crate) struct ScatterParts for scatter_parts in "scatter.cuh" {
        rows: usize = "u32",
        part_of: &'a Buffer = "const u8*",
        parts: usize = "u32",
        first_span: usize = "u32",
        spans: usize = "u32",
        starts: &'a Buffer = "const u64*",
        part_starts: &'a Buffer = "u32*",
        columns: List<Scattered<'a>> = "Scattered",
    }
}

/// Rows that know their parts, but have not been moved yet.
pub struct Unpartitioned {
    rows: Batch,
    part_of: Buffer,
}

impl Unpartitioned {
    /// Collects a pipeline's rows. `part` is a `UInt32` over its columns, which is never null.
    pub fn collect(stream: &Stream, pipeline: Pipeline, part: &Expr) -> Result<Self> {
        let mut rows =
            pipeline.with_column(&part.clone().converted(DataType::UInt8)).collect(stream)?;
        let part_of = rows.columns.pop().expect("it was added").values.buffer;
        Ok(Self { rows, part_of })
    }

    pub(super) fn bytes(&self) -> usize {
        self.rows.value_footprint() + self.part_of.footprint()
    }
}

/// Returns the rows of all `inputs` part by part, and the range of each of the `parts`. Rows keep their order
/// within a part. There must be an input, and all must have the same types.
pub fn partition(
    stream: &Stream,
    inputs: &[&Unpartitioned],
    parts: usize,
) -> Result<(Batch, Vec<Range<usize>>)> {
    assert!(parts <= abi::MAX_PARTS, "a part's number has one byte");
    let filled = inputs.iter().filter(|input| !input.rows.is_empty()).collect_vec();
    let Some(first) = filled.first() else {
        return Ok((inputs[0].rows.clone(), vec![0..0; parts]));
    };
    let (mut rows, mut spans) = (0, 0);
    let placed = filled.iter().map(|&&input| {
        let (first_span, own) = (spans, input.rows.rows.div_ceil(abi::SCATTER_SPAN));
        (rows, spans) = (rows + input.rows.rows, spans + own);
        (input, first_span, own.div_ceil(SPANS_PER_BLOCK))
    });
    let placed = placed.collect_vec();

    let sizes = &stream.allocate(parts * spans * 4)?;
    for &(Unpartitioned { rows, part_of }, first_span, blocks) in &placed {
        CountParts { rows: rows.rows, part_of, parts, first_span, spans, sizes }
            .launch(stream, blocks)?;
    }
    let starts = &exclusive_scan(stream, sizes, parts * spans)?;

    let targets = first.rows.columns.iter().enumerate().map(|(index, column)| {
        let all = filled.iter().map(|input| &input.rows.columns[index]).collect_vec();
        Column::allocate_for(stream, &column.data_type, &all, rows)
    });
    let all = Batch { rows, columns: targets.try_collect()? };
    let part_starts = &stream.allocate(parts * 4)?;
    for &(Unpartitioned { rows, part_of }, first_span, blocks) in &placed {
        let columns =
            rows.columns.iter().zip(&all.columns).map(|(from, to)| Scattered { from, to });
        let (rows, columns) = (rows.rows, List::new(stream, columns)?);
        ScatterParts { rows, part_of, parts, first_span, spans, starts, part_starts, columns }
            .launch(stream, blocks)?;
    }
    let part_starts = stream.read(part_starts)?.wait(stream)?;
    let edges = part_starts.as_slice::<u32>().iter().map(|&start| start as usize).chain([rows]);
    Ok((all, edges.tuple_windows().map(|(start, end)| start..end).collect()))
}
