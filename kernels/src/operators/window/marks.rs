//! A rank/select index over some of a batch's rows, such as those that start a partition or are not
//! null. A prefix sum counts the marks before a row, and a list gives the nth mark, each in one
//! read.

use arrow::datatypes::DataType;

use crate::column::{Column, exclusive_scan};
use crate::device::{Buffer, LibraryKernel, Stream, library_kernel};
use crate::error::Result;
use crate::expr::{Comparison, Expr};
use crate::pipeline::Pipeline;

library_kernel! {
    pub(crate) struct ListMarked for list_marked in "places.cuh" {
        rows: usize = "u32",
        counts: &'a Buffer = "const u64*",
        places: &'a Buffer = "u32*",
    }
}

pub(super) enum Marks {
    All,
    Some { counts: Buffer, places: Buffer },
}

impl Marks {
    /// Indexes the rows for which `is_marked` is true. It must never be null.
    fn new(stream: &Stream, rows: usize, is_marked: Expr) -> Result<Self> {
        let ones = Pipeline::compute(stream, rows, is_marked.converted(DataType::UInt32))?;
        let counts = exclusive_scan(stream, &ones.values.buffer, rows)?;
        let places = stream.allocate((rows + 1) * 4)?;
        ListMarked { rows, counts: &counts, places: &places }.for_each(stream, rows + 1)?;
        Ok(Self::Some { counts, places })
    }

    /// Marks the rows that are not null.
    pub fn of_values(stream: &Stream, rows: usize, column: &Column) -> Result<Self> {
        match column.validity {
            None => Ok(Self::All),
            Some(_) => Self::new(stream, rows, !Expr::stored(column.clone()).is_null()),
        }
    }

    /// Marks the rows whose keys differ from those of the row before.
    pub fn of_runs(stream: &Stream, rows: usize, keys: &[Column]) -> Result<Self> {
        let (row, one) = (Expr::position(), Expr::index(1));
        let previous = row.clone().greatest(one.clone()).minus(one);
        let differs = |key: &Column| {
            !Expr::stored(key.clone())
                .is(Comparison::NotDistinct, Expr::load(key.clone(), &previous))
        };
        Self::new(
            stream,
            rows,
            keys.iter().map(differs).fold(row.is(Comparison::Equal, Expr::index(0)), Expr::or),
        )
    }

    /// Returns how many marks lie before `row`, which may be one past the last row.
    pub fn before(&self, row: &Expr) -> Expr {
        match self {
            Self::All => row.clone(),
            Self::Some { counts, .. } => {
                Expr::load(Column::from_buffer(DataType::UInt64, counts), row)
                    .converted(DataType::UInt32)
            }
        }
    }

    /// Returns [`Self::before`] for every row, as `u64`s, unless all rows are marked.
    pub fn counts(&self) -> Option<&Buffer> {
        match self {
            Self::All => None,
            Self::Some { counts, .. } => Some(counts),
        }
    }

    /// Returns the row of mark `number`, from 0. One past the last mark gives the number of rows.
    pub fn place(&self, number: &Expr) -> Expr {
        match self {
            Self::All => number.clone(),
            Self::Some { places, .. } => {
                Expr::load(Column::from_buffer(DataType::UInt32, places), number)
            }
        }
    }

    /// Returns the number of the last mark at or before the current row.
    pub fn current(&self) -> Expr {
        self.before(&Expr::position().plus(Expr::index(1))).minus(Expr::index(1))
    }
}
