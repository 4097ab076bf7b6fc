//! The build rows, reordered so that each probe row's matches are adjacent. Without a band this is
//! a counting sort by leader, which gives a compressed sparse row (CSR) layout.

use arrow::datatypes::DataType;

use super::JoinPlan;
use super::band::SortedPoints;
use crate::column::{Batch, Column, exclusive_scan, scan_total};
use crate::device::{Atomic, Buffer, LibraryKernel, Stream, library_kernel};
use crate::error::{Error, Result};
use crate::expr::{Expr, RowAt};
use crate::operators::sort::InvertOrder;
use crate::pipeline::Pipeline;

library_kernel! {
    pub(crate) struct RankMembers for rank_members in "pairs.cuh" {
        rows: usize = "u32",
        leaders: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "u32*",
        sizes: Atomic<'a> = "u32*",
    }
}

library_kernel! {
    pub(crate) struct ListMembers for list_members in "pairs.cuh" {
        rows: usize = "u32",
        leaders: &'a Buffer = "const u32*",
        ranks: &'a Buffer = "const u32*",
        starts: &'a Buffer = "const u64*",
        members: &'a Buffer = "u32*",
    }
}

pub(super) struct Members {
    pub listed: Batch,
    /// Each build row's position in `listed`, or `NONE`. It is empty unless the join marks build
    /// rows.
    pub places: Buffer,
    index: Index,
}

enum Index {
    /// The offset at which each leader's rows start.
    Keys(Buffer),
    Band(Box<SortedPoints>),
}

impl Members {
    pub fn list(stream: &Stream, plan: &JoinPlan, build: &Batch, leaders: &Buffer) -> Result<Self> {
        let keyed = (!plan.keys.is_empty()).then_some(leaders);
        // The table has just been waited for, and the sort waits to count its rows. So a failure
        // here is that of a point, and of no other kernel.
        let sorted = plan.band.as_ref().map(|band| SortedPoints::sort(stream, band, build, keyed));
        let (index, rows, count) = match sorted {
            Some(Ok((points, rows))) => {
                let count = points.len();
                (Index::Band(Box::new(points)), rows, count)
            }
            // A point that fails to compute is an error only if its row is ever paired. So fall
            // back to testing the whole condition on each pair.
            None | Some(Err(Error::Evaluation(_))) => Self::by_key(stream, build.rows, leaders)?,
            Some(Err(error)) => return Err(error),
        };

        let places =
            stream.filled(if plan.kind.marks_build_rows() { build.rows * 4 } else { 0 }, 0xFF)?;
        if places.len() > 0 {
            InvertOrder { rows: count, order: &rows.values.buffer, places: &places }
                .for_each(stream, count)?;
        }
        let is_read = !(plan.only_counts && matches!(index, Index::Band(_)));
        let columns = if is_read { build.at(&Expr::stored(rows)) } else { Vec::new() };
        Ok(Self { listed: Pipeline::new(0..count, columns).collect(stream)?, places, index })
    }

    fn by_key(stream: &Stream, rows: usize, leaders: &Buffer) -> Result<(Index, Column, usize)> {
        let (sizes, ranks) = (stream.zeroed(rows * 4)?, &stream.allocate(rows * 4)?);
        RankMembers { rows, leaders, ranks, sizes: Atomic(&sizes) }.for_each(stream, rows)?;
        let (starts, members) = (exclusive_scan(stream, &sizes, rows)?, sizes);
        ListMembers { rows, leaders, ranks, starts: &starts, members: &members }
            .for_each(stream, rows)?;
        let count = scan_total(stream, &starts)? as usize;
        Ok((Index::Keys(starts), Column::from_buffer(DataType::UInt32, &members), count))
    }

    /// Returns the part of the join's condition that candidates must still be tested for.
    pub fn condition<'a>(&self, plan: &'a JoinPlan) -> Option<&'a Expr> {
        match (&self.index, &plan.band) {
            (Index::Band(_), Some(band)) => band.rest.as_ref(),
            _ => plan.condition.as_ref(),
        }
    }

    /// Returns where a probe row's candidates start and end in `listed`. `leader` may be null.
    pub fn range_of(&self, plan: &JoinPlan, leader: &Expr, probe_columns: &[Expr]) -> [Expr; 2] {
        match &self.index {
            Index::Band(points) => points.range_of(
                plan.band.as_ref().expect("it was sorted by its band"),
                leader,
                probe_columns,
            ),
            Index::Keys(starts) => {
                rows_of_key(&Column::from_buffer(DataType::UInt64, starts), leader)
            }
        }
    }
}

/// Returns where the rows of a leader's key start and end. There are none if it is null.
pub(super) fn rows_of_key(starts: &Column, leader: &Expr) -> [Expr; 2] {
    [leader.clone(), leader.clone().plus(Expr::index(1))].map(|index| {
        Expr::load(starts.clone(), &index).converted(DataType::UInt32).or_if_null(Expr::index(0))
    })
}
