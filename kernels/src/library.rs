//! The library: the kernels that depend on no query, and so are built once for a machine.
//!
//! Those of exports are left out, as most programs never need them.

use std::sync::Arc;

use itertools::Itertools;

use crate::codegen::{COMMON_SINKS, CORE_PRIMITIVES, OTHER_PRIMITIVES, OTHER_SINKS};
use crate::column::{
    CopyHugeStrings, Gather, MapZones, MeasureStrings, MoveStrings, RebaseStrings, Scan,
};
use crate::device::{Device, KernelSet, LibraryKernel, Source};
use crate::operators::aggregate::{RehashRecords, RehashSlots};
use crate::operators::join::{ListMembers, RankMembers, SetBits};
use crate::operators::key_table::{InsertDirect, InsertHashed};
use crate::operators::pairs::ExpandPairs;
use crate::operators::partition::{CountParts, ScatterParts};
use crate::operators::sort::{
    CountDigits, DifferingBits, InvertOrder, PackWords, ReadWindows, ScatterDigits, SmallSort,
    SplitTies,
};
use crate::operators::window::{ListMarked, MeasureFrames, frame_sources};
use crate::parquet::{PlaceValues, Unpack};

/// The kernels that one kind of work needs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LibraryPart {
    /// Filters, projections and aggregates of the usual types, and what moves their rows.
    Core,
    /// The scan.
    Parquet,
    /// Sorts, which windows need too.
    Sorts,
    /// Joins, and the pairs of an unnest.
    Joins,
    /// Windows, but for their aggregates.
    Windows,
    /// Functions, other types, and other aggregates. A query needs few of these, and waits for those.
    Rest,
}

impl LibraryPart {
    /// Every part, with the most used first.
    pub const ALL: [Self; 6] =
        [Self::Core, Self::Parquet, Self::Sorts, Self::Joins, Self::Windows, Self::Rest];

    fn sources(self) -> Vec<&'static Source> {
        let shared = |all: &'static [Arc<Source>]| all.iter().map(Arc::as_ref);
        let own: &[&[Source]] = match self {
            Self::Core => &[
                Gather::sources(),
                Scan::sources(),
                MapZones::sources(),
                MeasureStrings::sources(),
                MoveStrings::sources(),
                CopyHugeStrings::sources(),
                RebaseStrings::sources(),
                RehashRecords::sources(),
                RehashSlots::sources(),
                CountParts::sources(),
                ScatterParts::sources(),
            ],
            Self::Parquet => &[Unpack::sources(), PlaceValues::sources()],
            Self::Sorts => &[
                SmallSort::sources(),
                PackWords::sources(),
                DifferingBits::sources(),
                CountDigits::sources(),
                ScatterDigits::sources(),
                ReadWindows::sources(),
                SplitTies::sources(),
                InsertHashed::sources(),
            ],
            Self::Joins => &[
                InsertDirect::sources(),
                InsertHashed::sources(),
                SetBits::sources(),
                RankMembers::sources(),
                ListMembers::sources(),
                ExpandPairs::sources(),
            ],
            Self::Windows => {
                &[InvertOrder::sources(), ListMarked::sources(), MeasureFrames::sources()]
            }
            Self::Rest => {
                let general = shared(&OTHER_SINKS).chain(shared(&OTHER_PRIMITIVES.sources));
                return general.chain(frame_sources()).collect();
            }
        };
        let general = shared(&COMMON_SINKS).chain(shared(&CORE_PRIMITIVES.sources));
        own.iter().copied().flatten().chain(general.filter(|_| self == Self::Core)).collect()
    }
}

/// Returns the kernels of some parts of the library, for `device`.
pub fn library(device: &'static Device, parts: &[LibraryPart]) -> KernelSet {
    KernelSet::of(
        device,
        parts.iter().flat_map(|part| part.sources()).unique_by(|source| &raw const **source),
    )
}
