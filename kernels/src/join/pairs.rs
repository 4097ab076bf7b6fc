//! Pairs of probe and build rows for keys that repeat. The device side is `pairs.cuh`.

use std::ops::Range;

use arrow::datatypes::DataType;

use crate::column::Column;
use crate::device::Buffer;
use crate::kernel::Kernel;
use crate::scan::{starts_of, total_of};
use crate::{Expr, Result, Stream};

/// The build rows, listed leader by leader.
pub(super) struct Members {
    sizes: Buffer,
    starts: Buffer,
    rows: Buffer,
}

impl Members {
    pub fn list(stream: &Stream, leaders: &Buffer, rows: usize) -> Result<Self> {
        let (sizes, ranks) = (stream.zeroed(rows * 4)?, stream.allocate(rows * 4)?);
        let kernel = |entry: &'static str| {
            let mut kernel = Kernel::new(stream, "pairs.cuh", entry);
            kernel
                .count("rows", rows)
                .pointer("const u32", "leaders", leaders)
                .pointer("u32", "ranks", &ranks);
            kernel
        };
        kernel("rank_members").pointer("u32", "sizes", &sizes).for_each(rows)?;
        let (starts, members) = (starts_of(stream, &sizes, rows)?, stream.allocate(rows * 4)?);
        kernel("list_members")
            .pointer("const u64", "starts", &starts)
            .pointer("u32", "members", &members)
            .for_each(rows)?;
        Ok(Self { sizes, starts, rows: members })
    }

    /// How many rows a leader stands for, or null for null.
    pub fn size_of(&self, leader: &Expr) -> Expr {
        Expr::load(Column::from_buffer(DataType::UInt32, &self.sizes), leader)
    }
}

/// The numbered pairs of one probe batch.
pub(super) struct Pairs {
    probe_rows: usize,
    leaders: Buffer,
    starts: Buffer,
    pub count: usize,
}

impl Pairs {
    /// Probe row `r` has the leader `leaders[r]` and is to have `sizes[r]` pairs.
    pub fn number(
        stream: &Stream,
        probe_rows: usize,
        leaders: Buffer,
        sizes: &Buffer,
    ) -> Result<Self> {
        let starts = starts_of(stream, sizes, probe_rows)?;
        Ok(Self { probe_rows, leaders, count: total_of(stream, &starts)? as usize, starts })
    }

    /// The probe rows and the build rows of some pairs. A pair too many has the build row `NONE`.
    pub fn expand(
        &self,
        stream: &Stream,
        members: &Members,
        range: Range<usize>,
    ) -> Result<(Buffer, Buffer)> {
        let (probe_of, build_of) =
            (stream.allocate(range.len() * 4)?, stream.allocate(range.len() * 4)?);
        Kernel::new(stream, "pairs.cuh", "expand_pairs")
            .field("u64", "first", range.start as u64)
            .count("count", range.len())
            .count("probe_rows", self.probe_rows)
            .pointer("const u64", "pair_starts", &self.starts)
            .pointer("const u32", "leaders", &self.leaders)
            .pointer("const u64", "starts", &members.starts)
            .pointer("const u32", "members", &members.rows)
            .pointer("u32", "probe_of", &probe_of)
            .pointer("u32", "build_of", &build_of)
            .for_each(range.len())?;
        Ok((probe_of, build_of))
    }
}
