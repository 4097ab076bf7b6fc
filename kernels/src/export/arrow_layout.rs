//! Lays out a table as one Arrow struct array. The device side is `arrow_layout.cuh`.
//!
//! A first pass counts the nulls and the bytes of strings, and the host waits for it if the table has
//! either. A second pass writes the buffers, and the consumer waits for that.

use arrow::datatypes::{DataType, Field, FieldRef};
use itertools::Itertools;

use super::arrow_abi::format_of;
use super::{ArrowArray, ArrowDeviceArray, ArrowSchema, ResultTable, refusal};
use crate::column::{Column, Move, Repr, Vector, exclusive_scan, move_rows, value_type};
use crate::device::{Atomic, Buffer, LibraryKernel, LoanBuilder, Stream, library_kernel};
use crate::error::Result;

library_kernel! {
    struct MeasureColumn for measure_column in "arrow_layout.cuh" {
        rows: usize = "u32",
        column: &'a Column = "AnyColumn",
        totals: Atomic<'a> = "u64*",
    }
}

library_kernel! {
    struct PackBits for pack_bits in "arrow_layout.cuh" {
        rows: usize = "u32",
        flags: Option<&'a Vector> = "AnyVector",
        /// The bits of the first word that belong to earlier rows.
        skipped: usize = "u32",
        bitmap: &'a Buffer = "u32*",
    }
}

library_kernel! {
    struct SizeStrings for size_strings in "arrow_layout.cuh" {
        rows: usize = "u32",
        column: &'a Column = "AnyColumn",
        sizes: &'a Buffer = "u32*",
    }
}

library_kernel! {
    struct PackStrings for pack_strings in "arrow_layout.cuh" {
        rows: usize = "u32",
        column: &'a Column = "AnyColumn",
        starts: &'a Buffer = "const u64*",
        /// The bytes of the earlier rows' strings.
        base: u64 = "u64",
        /// Arrow's offsets, from the one after the first of these rows.
        ends: &'a Vector = "AnyVector",
        bytes: &'a Buffer = "u64*",
    }
}

/// One batch's share of a column.
struct Chunk<'a> {
    column: &'a Column,
    /// The number of its first row in the table.
    first: usize,
    rows: usize,
    nulls: usize,
    string_bytes: usize,
}

/// A column whose buffers are being written.
struct Laid {
    data_type: DataType,
    nulls: usize,
    buffers: Vec<Option<Buffer>>,
}

impl ResultTable {
    /// Returns the table as a struct array with a child for each column, and the type of that.
    ///
    /// Dictionaries and runs become their values. Views become strings or binary with offsets, which have
    /// 64 bits if the column's type says so or its bytes need them.
    pub fn to_arrow_device(&self) -> Result<(ArrowSchema, ArrowDeviceArray)> {
        let (fields, rows) = (self.schema.fields(), self.rows());
        let types: Vec<_> = fields.iter().map(exported_type).try_collect()?;
        let mut loan = self.new_loan()?;
        let columns = types.into_iter().zip(self.measure(&loan.stream)?);
        let columns = columns.map(|(own, chunks)| lay_out(&mut loan, own, &chunks, rows));
        let columns: Vec<Laid> = columns.try_collect()?;
        let loan = loan.finish()?;

        let fields = fields.iter().zip(&columns);
        let fields =
            fields.map(|(own, laid)| Field::clone(own).with_data_type(laid.data_type.clone()));
        let whole = Field::new("", DataType::Struct(fields.collect()), false);
        let schema = ArrowSchema::new(&whole.with_metadata(self.schema.metadata().clone()))?;
        let child = |laid: &Laid| ArrowArray::new(&loan, [rows, laid.nulls], &laid.buffers, vec![]);
        let array = ArrowArray::new(&loan, [rows, 0], &[None], columns.iter().map(child).collect());
        Ok((schema, ArrowDeviceArray::new(&loan, array)))
    }

    /// Returns the chunks of each column. All of them must be flat.
    fn measure(&self, stream: &Stream) -> Result<Vec<Vec<Chunk<'_>>>> {
        let chunks_of = |index: usize| {
            let mut end = 0;
            let chunks = self.batches.iter().map(|batch| {
                let (column, first, rows) = (&batch.columns[index], end, batch.rows);
                end += rows;
                Chunk { column, first, rows, nulls: 0, string_bytes: 0 }
            });
            chunks.collect_vec()
        };
        let mut columns = (0..self.schema.fields().len()).map(chunks_of).collect_vec();
        let is_unknown = |chunk: &&mut Chunk| {
            chunk.column.validity.is_some() || Repr::of(&chunk.column.data_type) == Repr::String
        };
        let unknown = columns.iter_mut().flatten().filter(is_unknown).collect_vec();
        if !unknown.is_empty() {
            let all = stream.zeroed(unknown.len() * size_of::<[usize; 2]>())?;
            for (index, Chunk { rows, column, .. }) in unknown.iter().enumerate() {
                let totals = Atomic(&all.skip(index * size_of::<[usize; 2]>()));
                MeasureColumn { rows: *rows, column, totals }.for_each(stream, *rows)?;
            }
            let all = stream.read(&all)?.wait(stream)?;
            for (chunk, totals) in unknown.into_iter().zip(all.as_slice::<[usize; 2]>()) {
                [chunk.nulls, chunk.string_bytes] = *totals;
            }
        }
        Ok(columns)
    }
}

fn exported_type(field: &FieldRef) -> Result<DataType> {
    match value_type(field.data_type()) {
        DataType::Utf8View => Ok(DataType::Utf8),
        DataType::BinaryView => Ok(DataType::Binary),
        flat if format_of(flat).is_some() => Ok(flat.clone()),
        other => Err(refusal(
            field.name(),
            format!("the type {other} has no Arrow form on the device: cast it, or leave it out"),
        )),
    }
}

fn lay_out(
    loan: &mut LoanBuilder,
    data_type: DataType,
    chunks: &[Chunk],
    rows: usize,
) -> Result<Laid> {
    use DataType::*;
    let nulls = chunks.iter().map(|chunk| chunk.nulls).sum();
    let bytes: usize = chunks.iter().map(|chunk| chunk.string_bytes).sum();
    let data_type = match data_type {
        Null => return Ok(Laid { data_type, nulls: rows, buffers: Vec::new() }),
        Utf8 if bytes > i32::MAX as usize => LargeUtf8,
        Binary if bytes > i32::MAX as usize => LargeBinary,
        other => other,
    };
    let validity = (nulls > 0).then(|| bitmap(loan, chunks, rows, |own| own.validity.as_ref()));
    let validity = validity.transpose()?;
    let values = match data_type {
        Boolean => vec![bitmap(loan, chunks, rows, |column| Some(&column.values))?],
        Utf8 | Binary => strings(loan, chunks, rows, bytes, Repr::Int(4))?,
        LargeUtf8 | LargeBinary => strings(loan, chunks, rows, bytes, Repr::Int(8))?,
        _ => vec![widened(loan, chunks, rows, &data_type)?],
    };
    let buffers = [validity].into_iter().chain(values.into_iter().map(Some)).collect();
    Ok(Laid { data_type, nulls, buffers })
}

fn widened(
    loan: &mut LoanBuilder,
    chunks: &[Chunk],
    rows: usize,
    data_type: &DataType,
) -> Result<Buffer> {
    let buffer = loan.allocate(rows * Repr::of(data_type).width())?;
    let all = Column::from_buffer(data_type.clone(), &buffer);
    let targets = chunks.iter().map(|own| all.slice(own.first..own.first + own.rows)).collect_vec();
    let moves = chunks.iter().zip(&targets);
    let moves =
        moves.map(|(own, to)| Move { from: own.column, index: None, first: 0, rows: own.rows, to });
    move_rows(&loan.stream, moves.collect()).map(|()| buffer)
}

/// Packs the vector that `flags_of` gives for each chunk. An absent one is all true.
fn bitmap(
    loan: &mut LoanBuilder,
    chunks: &[Chunk],
    rows: usize,
    flags_of: fn(&Column) -> Option<&Vector>,
) -> Result<Buffer> {
    let buffer = loan.allocate(rows.div_ceil(32) * 4)?;
    for &Chunk { column, first, rows, .. } in chunks {
        let (skipped, bitmap) = (first % 32, &buffer.skip(first / 32 * 4));
        PackBits { rows, flags: flags_of(column), skipped, bitmap }.for_each(&loan.stream, rows)?;
    }
    Ok(buffer)
}

/// Returns the offsets, in the form `repr`, and the bytes.
fn strings(
    loan: &mut LoanBuilder,
    chunks: &[Chunk],
    rows: usize,
    total_bytes: usize,
    repr: Repr,
) -> Result<Vec<Buffer>> {
    let offsets = loan.allocate((rows + 1) * repr.width())?;
    let bytes = loan.allocate(total_bytes.next_multiple_of(8))?;
    let (stream, mut base) = (&loan.stream, 0);
    stream.fill(&offsets.take(repr.width()), 0)?;
    for &Chunk { column, first, rows, string_bytes, .. } in chunks {
        let sizes = &stream.allocate(rows * 4)?;
        SizeStrings { rows, column, sizes }.for_each(stream, rows)?;
        let starts = &exclusive_scan(stream, sizes, rows)?;
        let ends = &Vector::dense(offsets.skip((first + 1) * repr.width()), repr);
        PackStrings { rows, column, starts, base, ends, bytes: &bytes }
            .for_each(stream, rows.max(string_bytes / 8))?;
        base += string_bytes as u64;
        stream.pace()?;
    }
    Ok(vec![offsets, bytes])
}
