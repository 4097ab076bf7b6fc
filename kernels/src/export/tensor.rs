//! Lays out columns as dense row-major tensors. The device side is `interleave.cuh`.
//!
//! A few rows at a time, a generated kernel casts the columns that need it, and a library kernel
//! widens and interleaves them. The host waits only if a null or a cast could be an error.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, BooleanArray, make_array};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use itertools::Itertools;

use super::{ResultTable, refusal};
use crate::column::{Batch, Column, Repr, Vector, scalar_bits, value_type};
use crate::device::{
    Atomic, Buffer, DeviceMemoryPool, LibraryKernel, List, Loan, Stream, abi, fields,
    library_kernel,
};
use crate::error::{Error, Result};
use crate::expr::{self, Arithmetic, Expr, RowAt};
use crate::pipeline::{MAX_BATCH_ROWS, Pipeline};

/// The most that a cast value and its validity take before they are interleaved.
const CAST_BYTES: usize = 9;

const ELEMENT_TYPES: &str = "a tensor holds integers, Float32, Float64 or Boolean";

fields! {
    struct Source {
        column: &'a Column = "AnyColumn",
    }
}

library_kernel! {
    struct Interleave for interleave in "interleave.cuh" {
        rows: usize = "u32",
        tile_rows: usize = "u32",
        tiles: usize = "u32",
        /// The bits that stand for a null.
        fill: u64 = "u64",
        /// If it is present, it is raised to the number of columns from the first with a null on.
        first_null: Option<Atomic<'a>> = "u64*",
        matrix: &'a Vector = "AnyVector",
        columns: List<Source<'a>> = "Source",
    }
}

/// A dense row-major array of one or two dimensions in device memory. Clones share the memory.
#[derive(Clone)]
pub struct Tensor {
    pub(super) loan: Arc<Loan>,
    pub(super) buffer: Buffer,
    shape: Vec<usize>,
    data_type: DataType,
}

impl Tensor {
    /// Returns the number of rows, and for a matrix that of columns.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Returns the type of its elements.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// Waits for its elements, and copies them to the host in row-major order.
    pub fn to_array(&self) -> Result<ArrayRef> {
        self.loan.wait()?;
        let stream = Stream::new(&DeviceMemoryPool::unlimited(self.loan.device)?)?;
        let received = stream.read(&self.buffer)?.wait(&stream)?;
        let bytes = received.as_slice::<u8>();
        if self.data_type == DataType::Boolean {
            return Ok(Arc::new(BooleanArray::from_iter(bytes.iter().map(|&byte| byte != 0))));
        }
        let data = ArrayData::builder(self.data_type.clone()).len(self.shape.iter().product());
        Ok(make_array(data.add_buffer(bytes.into()).build()?))
    }
}

impl ResultTable {
    /// Returns a column in its own type: a vector, or a matrix for a `FixedSizeList`. A null becomes
    /// `fill`, an array of one value, and without that is an error.
    pub fn column(&self, name: &str, fill: Option<&dyn Array>) -> Result<Tensor> {
        let index = self.index_of(name)?;
        let (element, size) = self.elements_of(index);
        if !is_element(element) {
            return Err(refusal(
                name,
                format!("it has values of {element}, and {ELEMENT_TYPES}: cast it in the query"),
            ));
        }
        self.tensor(&[index], element, [self.rows()].into_iter().chain(size).collect(), fill)
    }

    /// Returns a matrix of the columns `names`, or of the elements of one `FixedSizeList`, cast to
    /// `data_type` as by SQL's `CAST`. Nulls are treated as in [`Self::column`].
    pub fn matrix(
        &self,
        names: &[&str],
        data_type: &DataType,
        fill: Option<&dyn Array>,
    ) -> Result<Tensor> {
        let refuse = |why| Err(Error::External(format!("cannot export a matrix {why}").into()));
        let indices: Vec<_> = names.iter().map(|name| self.index_of(name)).try_collect()?;
        let list = indices.iter().position(|&index| self.elements_of(index).1.is_some());
        if !is_element(data_type) {
            return refuse(format!("of {data_type}: {ELEMENT_TYPES}"));
        } else if names.is_empty() {
            return refuse("of no columns".into());
        } else if let Some(list) = list.filter(|_| names.len() > 1) {
            return Err(refusal(names[list], "a list must be the only column of its matrix"));
        }
        let width = self.elements_of(indices[0]).1.unwrap_or(names.len());
        self.tensor(&indices, data_type, vec![self.rows(), width], fill)
    }

    /// Returns the type of a column's values, and for a `FixedSizeList` how many a row has.
    fn elements_of(&self, index: usize) -> (&DataType, Option<usize>) {
        match value_type(self.schema.field(index).data_type()) {
            DataType::FixedSizeList(item, size) => (item.data_type(), Some(*size as usize)),
            other => (other, None),
        }
    }

    fn tensor(
        &self,
        indices: &[usize],
        data_type: &DataType,
        shape: Vec<usize>,
        fill: Option<&dyn Array>,
    ) -> Result<Tensor> {
        let casts: Vec<_> = indices.iter().map(|&at| self.cast(at, data_type)).try_collect()?;
        let fill = fill.map(|fill| fill_bits(fill, data_type)).transpose()?;
        let (repr, width) = (Repr::of(data_type), shape.get(1).copied().unwrap_or(1));
        let mut loan = self.new_loan()?;
        let buffer = loan.allocate(self.rows().saturating_mul(width * repr.width()))?;

        let stream = &loan.stream;
        let most_cells = (stream.memory_pool().batch_bytes() / CAST_BYTES).min(MAX_BATCH_ROWS);
        let step = (most_cells / width.max(1)).max(1);
        let slices = self.batches.iter().filter(|_| width > 0).flat_map(|batch| {
            (0..batch.rows).step_by(step).map(move |at| batch.slice(at..batch.rows.min(at + step)))
        });
        let (mut rest, mut first_null) = (buffer.clone(), None);
        for slice in slices {
            let cast = self.values(&slice, indices).project(&casts).collect(stream)?;
            let may_have_nulls = cast.columns.iter().any(|column| column.validity.is_some());
            if may_have_nulls && fill.is_none() && first_null.is_none() {
                first_null = Some(stream.zeroed(size_of::<u64>())?);
            }
            let matrix = Vector::dense(rest.clone(), repr);
            interleave(stream, &cast, fill.unwrap_or(0), first_null.as_ref(), &matrix)?;
            rest = rest.skip(slice.rows * width * repr.width());
            stream.pace()?;
        }

        if casts.iter().any(Expr::can_fail) {
            stream.synchronize()?;
        }
        if let Some(flag) = first_null
            && let from_end @ 1.. = stream.fetch::<usize>(&flag)?
        {
            let name = self.schema.field(indices[indices.len() - from_end]).name();
            let why = "it has nulls, and a tensor cannot: give a fill value, or filter them out";
            return Err(refusal(name, why));
        }
        Ok(Tensor { loan: loan.finish()?, buffer, shape, data_type: data_type.clone() })
    }

    /// Returns the cast of a column of [`Self::values`].
    fn cast(&self, index: usize, to: &DataType) -> Result<Expr> {
        let (name, (from, _)) = (self.schema.field(index).name().clone(), self.elements_of(index));
        if !(from.is_numeric() || matches!(from, DataType::Boolean | DataType::Null)) {
            let why = format!("it has values of {from}, not numbers: cast it in the query");
            return Err(refusal(&name, why));
        }
        let (value, to) = (Expr::column(index, from), to.clone());
        let cast = value.clone().cast(&to).map_err(|why| refusal(&name, why))?;
        Ok(cast.explained_by(vec![value], move |value| {
            let why = checked_cast(&value[0], &to).err().map(|why| why.to_string());
            refusal(&name, why.unwrap_or(format!("a value does not fit in {to}"))).into()
        }))
    }

    /// Returns the rows of `batch`. If `indices` is one list, it gives a row for each element instead,
    /// with that in the list's place, so that neighbouring threads take neighbouring elements.
    fn values(&self, batch: &Batch, indices: &[usize]) -> Pipeline {
        let (_, Some(size)) = self.elements_of(indices[0]) else { return Pipeline::from(batch) };
        let [row, place] = [Arithmetic::Divide, Arithmetic::Remainder]
            .map(|op| Expr::position().combine(op, Expr::index(size)));
        let mut columns = batch.at(&row);
        let list = &mut columns[indices[0]];
        *list = expr::List::of(list).expect("it has a list's type").get(&place);
        Pipeline::new(0..batch.rows * size, columns)
    }
}

fn is_element(data_type: &DataType) -> bool {
    use DataType::*;
    data_type.is_integer() || matches!(data_type, Float32 | Float64 | Boolean)
}

fn checked_cast(value: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    cast_with_options(value, to, &CastOptions { safe: false, ..Default::default() })
}

fn fill_bits(fill: &dyn Array, data_type: &DataType) -> Result<u64> {
    let refuse = |why| Err(Error::External(format!("the fill value {why}").into()));
    match checked_cast(fill, data_type) {
        Ok(fill) if fill.len() == 1 && fill.is_valid(0) => Ok(scalar_bits(&fill) as u64),
        Ok(_) => refuse("must be one value that is not null".into()),
        Err(why) => refuse(format!("does not fit in {data_type}: {why}")),
    }
}

/// Writes the rows of `batch` to the start of `matrix`.
fn interleave(
    stream: &Stream,
    batch: &Batch,
    fill: u64,
    first_null: Option<&Buffer>,
    matrix: &Vector,
) -> Result<()> {
    let (rows, width) = (batch.rows, batch.columns.len());
    let tile_rows = (abi::INTERLEAVE_COLUMNS / width).max(1) * abi::INTERLEAVE_SPAN;
    let tiles = rows.div_ceil(tile_rows) * width.div_ceil(abi::INTERLEAVE_COLUMNS);
    let columns = List::new(stream, batch.columns.iter().map(|column| Source { column }))?;
    let first_null = first_null.map(Atomic);
    Interleave { rows, tile_rows, tiles, fill, first_null, matrix, columns }.launch(stream, tiles)
}
