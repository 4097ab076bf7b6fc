//! The library: the kernels that depend on no query, and so are built once for a machine.
//!
//! The window aggregates have many variants. They are left out, and built when a query first needs one.
//! So are the kernels of exports, which most programs never need.

use crate::column::{CopyHugeStrings, Gather, MapZones, MeasureStrings, MoveStrings, Scan};
use crate::device::{Device, KernelSet, LibraryKernel};
use crate::operators::aggregate::{RehashRecords, RehashSlots};
use crate::operators::join::{InsertDirect, InsertHashed, ListMembers, RankMembers, SetBits};
use crate::operators::pairs::ExpandPairs;
use crate::operators::sort::{
    CountDigits, DifferingBits, InvertOrder, PackWords, ReadWindows, ScatterDigits, SmallSort,
    SplitTies, ranking_kernels,
};
use crate::operators::window::{ListMarked, MeasureFrames};
use crate::parquet::{PlaceValues, Unpack};

/// Returns the library's kernels for `device`, with the most used first.
pub fn library(device: &'static Device) -> KernelSet {
    let sources = [
        Unpack::sources(),
        Gather::sources(),
        Scan::sources(),
        MapZones::sources(),
        InsertDirect::sources(),
        InsertHashed::sources(),
        SetBits::sources(),
        SmallSort::sources(),
        PlaceValues::sources(),
        MeasureStrings::sources(),
        MoveStrings::sources(),
        CopyHugeStrings::sources(),
        RehashRecords::sources(),
        RehashSlots::sources(),
        PackWords::sources(),
        DifferingBits::sources(),
        CountDigits::sources(),
        ScatterDigits::sources(),
        RankMembers::sources(),
        ListMembers::sources(),
        ExpandPairs::sources(),
        InvertOrder::sources(),
        ReadWindows::sources(),
        SplitTies::sources(),
        ListMarked::sources(),
        MeasureFrames::sources(),
    ];
    let mut kernels = KernelSet::of(device, sources.into_iter().flatten());
    // If the device fails here, the query that needs these will meet the same error and report it.
    kernels.extend(ranking_kernels(device).unwrap_or_default());
    kernels
}
