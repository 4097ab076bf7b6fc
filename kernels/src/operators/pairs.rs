//! Expands probe rows into pairs when build keys repeat, and rows into their lists' elements. A prefix sum numbers the pairs, and a
//! load-balanced search finds the probe row of each. The device side is `pairs.cuh`.

use std::ops::Range;

use crate::column::{exclusive_scan, scan_total};
use crate::device::{Buffer, LibraryKernel, Stream, abi, library_kernel};
use crate::error::Result;

library_kernel! {
    pub(crate) struct ExpandPairs for expand_pairs in "pairs.cuh" {
        first: u64 = "u64",
        count: usize = "u32",
        probe_rows: usize = "u32",
        pair_starts: &'a Buffer = "const u64*",
        firsts: &'a Buffer = "const u32*",
        ends: &'a Buffer = "const u32*",
        probe_of: &'a Buffer = "u32*",
        build_of: &'a Buffer = "u32*",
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
    /// Numbers the pairs. Probe row `r` matches the listed rows from `firsts[r]` up to `ends[r]`,
    /// and gets `sizes[r]` pairs.
    pub fn number(
        stream: &Stream,
        probe_rows: usize,
        [firsts, ends, sizes]: [Buffer; 3],
    ) -> Result<Self> {
        let starts = exclusive_scan(stream, &sizes, probe_rows)?;
        Ok(Self { probe_rows, firsts, ends, count: scan_total(stream, &starts)? as usize, starts })
    }

    /// Returns the probe row and the listed build row of each pair in `range`. An extra pair for
    /// padding has `NONE` as its build row.
    pub fn expand(&self, stream: &Stream, range: Range<usize>) -> Result<(Buffer, Buffer)> {
        let (probe_of, build_of) =
            (stream.allocate(range.len() * 4)?, stream.allocate(range.len() * 4)?);
        ExpandPairs {
            first: range.start as u64,
            count: range.len(),
            probe_rows: self.probe_rows,
            pair_starts: &self.starts,
            firsts: &self.firsts,
            ends: &self.ends,
            probe_of: &probe_of,
            build_of: &build_of,
        }
        .launch(stream, range.len().div_ceil(abi::TILE))?;
        Ok((probe_of, build_of))
    }
}
