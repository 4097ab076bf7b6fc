//! Exclusive prefix sums, in one pass by decoupled look-back. The device side is `scan.cuh`.

use crate::device::{Atomic, Buffer, LibraryKernel, Stream, abi, library_kernel};
use crate::error::Result;

library_kernel! {
    pub(crate) struct Scan for scan in "scan.cuh" {
        count: usize = "u32",
        sizes: &'a Buffer = "const u32*",
        starts: &'a Buffer = "u64*",
        /// The ticket counter, and then a word for each tile.
        state: Atomic<'a> = "u64*",
    }
}

/// Turns `count` sizes (`u32`) into `count + 1` starts (`u64`), of which the last is the total.
pub(crate) fn exclusive_scan(stream: &Stream, sizes: &Buffer, count: usize) -> Result<Buffer> {
    let tiles = count / abi::TILE + 1;
    let starts = stream.allocate((count + 1) * 8)?;
    let state = stream.zeroed((tiles + 1) * 8)?;
    Scan { count, sizes, starts: &starts, state: Atomic(&state) }.launch(stream, tiles)?;
    Ok(starts)
}

/// Waits for a scan, and returns the total at the end of `starts`.
pub(crate) fn scan_total(stream: &Stream, starts: &Buffer) -> Result<u64> {
    stream.fetch(&starts.skip(starts.len() - 8))
}
