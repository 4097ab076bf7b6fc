//! Late materialisation of uploads. A *late* column stays on the host while a filter, a join or a
//! top-k chooses rows by their numbers. Only the chosen rows are then converted and uploaded.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::interleave;
use arrow::datatypes::{DataType, UInt32Type};
use itertools::Itertools;

use super::{Forecast, Pipeline};
use crate::column::{Batch, Column, leaves, shredded};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, Op, RowAt};

/// Counts the rows of an input's late columns, and those of them that were fetched.
#[derive(Default)]
pub(super) struct Fetches {
    offered: AtomicUsize,
    fetched: AtomicUsize,
    /// Is told the bytes that each fetch sends.
    report: Option<Box<dyn Fn(usize) + Send + Sync>>,
}

/// Some rows to count as offered once no pipeline can fetch any more of them.
struct Offer(Arc<Fetches>, usize);

impl Drop for Offer {
    fn drop(&mut self) {
        self.0.offered.fetch_add(self.1, Relaxed);
    }
}

impl Fetches {
    pub fn new(report: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { report: Some(Box::new(report)), ..Self::default() }
    }

    /// Returns whether so many rows are fetched that uploading them all, which is done ahead and
    /// on many threads, would be quicker. A top-k fetches all of its first rows.
    pub fn are_common(&self) -> bool {
        const MIN_ROWS: usize = 1 << 16;
        const SHARE: usize = 4;
        SHARE * self.fetched.load(Relaxed) > self.offered.load(Relaxed).max(MIN_ROWS)
    }

    /// Returns a late column of the rows of `arrays`. One column of each batch `is_counted`.
    pub fn column(
        self: &Arc<Self>,
        arrays: Vec<ArrayRef>,
        data_type: &DataType,
        forecast: Forecast,
        is_counted: bool,
    ) -> Expr {
        let rows = arrays.iter().map(|array| array.len()).sum();
        let (offer, own_type) =
            (Offer(self.clone(), if is_counted { rows } else { 0 }), data_type.clone());
        let fetch = move |stream: &Stream, rows: &[u32]| {
            let each = leaves(&own_type).into_iter().zip(forecast.of_leaves(&own_type));
            let Offer(fetches, offered) = &offer;
            fetches.fetched.fetch_add(rows.len().min(*offered), Relaxed);
            let each = each.zip(shredded(&taken(&arrays, rows)?)?);
            let columns: Vec<Column> = each
                .map(|((leaf, own), array)| own.upload(stream, &leaf.data_type, &[array]))
                .try_collect()?;
            fetches
                .report
                .iter()
                .for_each(|report| report(columns.iter().map(Column::bytes).sum()));
            Ok(columns)
        };
        Expr::new(Op::Late(Arc::new(fetch)), vec![], data_type.clone())
    }
}

/// Returns some rows of the concatenation of `arrays`. Their numbers ascend.
fn taken(arrays: &[ArrayRef], rows: &[u32]) -> Result<ArrayRef> {
    let (mut array, mut first) = (0, 0);
    let places = rows.iter().map(|&row| {
        while row as usize >= first + arrays[array].len() {
            (array, first) = (array + 1, first + arrays[array].len());
        }
        (array, row as usize - first)
    });
    Ok(interleave(&arrays.iter().map(AsRef::as_ref).collect_vec(), &places.collect_vec())?)
}

impl Pipeline {
    /// Returns the numbers of its columns that are still on the host. Nothing but
    /// [`Self::collect`] can read them.
    pub fn late_columns(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().positions(|column| matches!(column.0.op, Op::Late(_)))
    }

    /// Collects the other columns and the rows' numbers, and then fetches the late ones.
    pub(super) fn collect_late(&self, stream: &Stream) -> Result<Batch> {
        let mut early = self.clone();
        early.columns.retain(|column| !matches!(column.0.op, Op::Late(_)));
        early.columns.push(Expr::position());
        let Batch { rows, mut columns } = early.collect(stream)?;
        if rows == 0 {
            return Batch::concat(stream, &self.types(), Vec::new());
        }
        let numbers = Batch { rows, columns: columns.split_off(columns.len() - 1) };
        let numbers = numbers.to_arrays(stream)?.remove(0);
        let mut columns = Batch { rows, columns }.at(&Expr::position()).into_iter();
        let columns = self.columns.iter().map(|column| match &column.0.op {
            Op::Late(fetch) => {
                let leaves = fetch(stream, numbers.as_primitive::<UInt32Type>().values())?;
                Ok(Expr::nested(leaves.into_iter().map(Expr::stored).collect(), column.data_type()))
            }
            _ => Ok(columns.next().expect("it was collected")),
        });
        Self::new(0..rows, columns.collect::<Result<_>>()?).collect(stream)
    }
}
