//! Zone maps: the range of a column's values in each *zone*, which is a run of rows. The device
//! side is `zone_map.cuh`.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::{Column, Repr, encoded, scalar_bits, strings};
use crate::device::{Buffer, LibraryKernel, Readback, Stream, abi, library_kernel};
use crate::error::Result;

/// There are enough zones to fill a GPU while they are mapped, and few enough that the host tests a
/// filter against them all in microseconds. Each has a few tiles at least.
const MAX_ZONES: usize = 512;
const MIN_ZONE_ROWS: usize = 4096;

library_kernel! {
    pub(crate) struct MapZones for map_zones in "zone_map.cuh" {
        column: &'a Column = "AnyColumn",
        index: Option<&'a Column> = "AnyColumn",
        rows: usize = "u32",
        zone_rows: usize = "u32",
        zones: &'a Buffer = "u64*",
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Zone {
    /// The least and the greatest [`zone_key`], unless all its rows are null.
    pub keys: Option<[i128; 2]>,
    pub has_nulls: bool,
}

pub(crate) struct ZoneMap(pub Vec<Zone>);

/// A zone map on its way to the host.
pub(crate) struct PendingZoneMap(Readback);

/// Returns the rows in each zone of a column of `rows` rows, which is a power of two.
pub(crate) fn zone_rows(rows: usize) -> usize {
    rows.div_ceil(MAX_ZONES).next_power_of_two().max(MIN_ZONE_ROWS)
}

/// Returns a number that never decreases as the array's one value grows. An integer is its own
/// key. The two zeros of a float share theirs, as do strings whose first 15 bytes agree.
pub(crate) fn zone_key(value: &ArrayRef) -> Result<i128> {
    let array = &encoded(value)?;
    Ok(match Repr::of(value.data_type()) {
        Repr::String => {
            let bytes = strings(array).bytes(0);
            let prefix = std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
            (u128::from_be_bytes(prefix) >> 1) as i128
        }
        Repr::Float(width) => match (scalar_bits(array), 1 << (8 * width - 1)) {
            (bits, sign) if bits <= sign => bits | sign,
            (bits, sign) => 2 * sign - 1 - bits,
        },
        _ => scalar_bits(array),
    })
}

impl ZoneMap {
    /// Starts to map the first `rows` rows of `column`, or with an `index` the rows that it names.
    pub fn start(
        stream: &Stream,
        column: &Column,
        index: Option<&Column>,
        rows: usize,
    ) -> Result<PendingZoneMap> {
        let zone_rows = zone_rows(rows);
        let count = rows.div_ceil(zone_rows);
        let zones = &stream.allocate(count * abi::ZONE_WORDS * 8)?;
        MapZones { column, index, rows, zone_rows, zones }.launch(stream, count)?;
        stream.read(zones).map(PendingZoneMap)
    }

    /// Returns the map of some of the `all` rows that this one is of. Each zone stands for those that it overlaps.
    pub fn of_rows(self: &Arc<Self>, all: usize, rows: Range<usize>) -> Arc<Self> {
        if rows.len() == all {
            return self.clone();
        }
        let (old, new) = (zone_rows(all), zone_rows(rows.len()));
        let zone = |first: usize| {
            let overlapped = &self.0[first / old..rows.end.min(first + new).div_ceil(old)];
            Zone {
                keys: range_of(overlapped),
                has_nulls: overlapped.iter().any(|zone| zone.has_nulls),
            }
        };
        Arc::new(Self(rows.clone().step_by(new).map(zone).collect()))
    }

    /// Returns the least and the greatest key in all zones, unless every row is null.
    pub fn range(&self) -> Option<[i128; 2]> {
        range_of(&self.0)
    }
}

fn range_of(zones: &[Zone]) -> Option<[i128; 2]> {
    let ranges = zones.iter().filter_map(|zone| zone.keys);
    ranges.reduce(|all, next| [all[0].min(next[0]), all[1].max(next[1])])
}

impl PendingZoneMap {
    pub fn wait(self, stream: &Stream) -> Result<ZoneMap> {
        let zone = |words: &[u64; abi::ZONE_WORDS]| {
            let keys = [0, 2].map(|at| i128::from(words[at + 1]) << 64 | i128::from(words[at]));
            Zone { keys: (keys[0] <= keys[1]).then_some(keys), has_nulls: words[4] != 0 }
        };
        Ok(ZoneMap(self.0.wait(stream)?.as_slice().iter().map(zone).collect()))
    }
}
