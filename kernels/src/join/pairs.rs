//! Pairs of probe and build rows for keys that repeat. The device side is `pairs.cuh`.

use std::ops::Range;

use arrow::datatypes::DataType;

use crate::column::{Batch, Column};
use crate::device::Buffer;
use crate::kernel::Kernel;
use crate::scan::{starts_of, total_of};
use crate::{Arithmetic, Expr, Result, Rows, Stream};

/// Pairs per block and step.
const TILE: usize = 2048;

/// The build rows that have a leader, listed key by key so that a probe row's matches are adjacent.
pub(super) struct Members {
    pub listed: Batch,
    /// Each build row's place in `listed`, or `NONE`.
    pub places: Buffer,
    /// By leader, where its rows start in `listed`.
    starts: Buffer,
}

impl Members {
    pub fn list(stream: &Stream, build: &Batch, leaders: &Buffer) -> Result<Self> {
        let rows = build.rows;
        let (sizes, places) = (stream.zeroed(rows * 4)?, stream.allocate(rows * 4)?);
        let kernel = |entry: &'static str| {
            let mut kernel = Kernel::new(stream, "pairs.cuh", entry);
            kernel
                .count("rows", rows)
                .pointer("const u32", "leaders", leaders)
                .pointer("u32", "ranks", &places);
            kernel
        };
        kernel("rank_members").pointer("u32", "sizes", &sizes).for_each(rows)?;
        let (starts, members) = (starts_of(stream, &sizes, rows)?, sizes);
        kernel("list_members")
            .pointer("const u64", "starts", &starts)
            .pointer("u32", "members", &members)
            .for_each(rows)?;
        let member = Expr::stored(Column::from_buffer(DataType::UInt32, &members));
        let listed =
            Rows::new(0..total_of(stream, &starts)? as usize, build.at(&member)).collect(stream)?;
        Ok(Self { listed, places, starts })
    }

    /// Where a leader's rows start and end in `listed`. For null, both are zero.
    pub fn range_of(&self, leader: &Expr) -> [Expr; 2] {
        [leader.clone(), leader.clone().combine(Arithmetic::Add, Expr::index(1))].map(|index| {
            let start = Expr::load(Column::from_buffer(DataType::UInt64, &self.starts), &index);
            Expr::call("u32", vec![start], DataType::UInt32).or_if_null(Expr::index(0))
        })
    }
}

/// The numbered pairs of one probe batch.
pub(super) struct Pairs {
    probe_rows: usize,
    firsts: Buffer,
    ends: Buffer,
    starts: Buffer,
    pub count: usize,
}

impl Pairs {
    /// Probe row `r` matches the listed rows from `firsts[r]` up to `ends[r]`, and is to have
    /// `sizes[r]` pairs.
    pub fn number(
        stream: &Stream,
        probe_rows: usize,
        [firsts, ends, sizes]: [Buffer; 3],
    ) -> Result<Self> {
        let starts = starts_of(stream, &sizes, probe_rows)?;
        Ok(Self { probe_rows, firsts, ends, count: total_of(stream, &starts)? as usize, starts })
    }

    /// The probe rows and the listed rows of some pairs. A pair too many has `NONE` as the latter.
    pub fn expand(&self, stream: &Stream, range: Range<usize>) -> Result<(Buffer, Buffer)> {
        let (probe_of, build_of) =
            (stream.allocate(range.len() * 4)?, stream.allocate(range.len() * 4)?);
        Kernel::new(stream, "pairs.cuh", "expand_pairs")
            .constant("TILE", TILE)
            .field("u64", "first", range.start as u64)
            .count("count", range.len())
            .count("probe_rows", self.probe_rows)
            .pointer("const u64", "pair_starts", &self.starts)
            .pointer("const u32", "firsts", &self.firsts)
            .pointer("const u32", "ends", &self.ends)
            .pointer("u32", "probe_of", &probe_of)
            .pointer("u32", "build_of", &build_of)
            .launch(range.len().div_ceil(TILE))?;
        Ok((probe_of, build_of))
    }
}
