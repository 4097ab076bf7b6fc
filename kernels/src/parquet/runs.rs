//! The table of pages and runs from which the device decodes some rows of a column.
//!
//! It is one buffer, in the layout of `parquet.cuh`. The hints are only for columns that are decoded late:
//!
//! ```text
//!  │ pages │ runs of at most RUN_VALUES │ a last run that marks the end │ hints │ listed codes │
//! ```

use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice_mut};

use super::{ChunkLayout, ValueFormat, damaged};
use crate::device::{Buffer, Stream, abi};
use crate::error::{Error, Result};

pub(super) const PAST_DICTIONARY: &str = "a code is past the end of its dictionary";

/// PLAIN values on the device: a dictionary, or a page's own.
#[derive(Clone, Copy)]
pub(super) struct Values {
    pub address: u64,
    pub entries: usize,
    pub format: ValueFormat,
    /// The address of each one's `Int16` code in a shared dictionary, if they all have one.
    pub codes: Option<u64>,
}

/// The indices into [`Values`] that a run has.
#[derive(Clone, Copy)]
pub(super) enum Codes {
    /// They are bit-packed, from this address in bits.
    Packed(u64),
    Repeated(u64),
    /// They count up from this one.
    Consecutive(u64),
}

impl Codes {
    /// Returns them without the first `count`. A packed one takes `bits` bits.
    pub fn skip(self, count: usize, bits: usize) -> Self {
        match self {
            Self::Packed(address) => Self::Packed(address + (count * bits) as u64),
            Self::Repeated(_) => self,
            Self::Consecutive(first) => Self::Consecutive(first + count as u64),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    pub codes: Codes,
    pub count: usize,
}

/// Runs of one page, in order.
pub(super) struct PageRuns {
    pub layout: Arc<ChunkLayout>,
    pub values: Values,
    pub bits: usize,
    pub runs: Vec<Run>,
    /// All the page's codes, if the host has listed them. The runs' addresses are then within these.
    pub listed: Option<arrow::buffer::Buffer>,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DevicePage {
    values: u64,
    entries: u32,
    width: u32,
    stored: u32,
    bits: u32,
    unit: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct DeviceRun {
    codes: u64,
    first: u32,
    link: u32,
}

const _: () = assert!(size_of::<DevicePage>() == abi::PAGE_BYTES);
const _: () = assert!(size_of::<DeviceRun>() == abi::RUN_BYTES);

/// What a table gives for each value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Values,
    /// Their codes in the shared dictionary.
    Codes,
    /// Values, for single rows in any order.
    LateValues,
}

/// A table on the device.
pub(super) struct RunTable {
    pub runs: Buffer,
    pub count: usize,
    pub hints: Buffer,
    pub origins: Origins,
    pub bytes: usize,
}

/// The first value of each page, and the chunk that it is from.
#[derive(Clone, Default)]
pub(super) struct Origins(Vec<(usize, Arc<ChunkLayout>)>);

impl Origins {
    /// Returns the error for the code of this value, which the device found to be too great.
    pub fn past_dictionary(&self, value: usize) -> Error {
        let page = self.0.partition_point(|(first, _)| *first <= value) - 1;
        damaged(&self.0[page].1.place, PAST_DICTIONARY)
    }
}

impl RunTable {
    pub fn upload(stream: &Stream, pages: &[PageRuns], wanted: Wanted) -> Result<Self> {
        let all = || pages.iter().flat_map(|page| &page.runs);
        let count: usize = all().map(|run| run.count.div_ceil(abi::RUN_VALUES)).sum();
        let hint_count = match wanted {
            Wanted::LateValues => {
                all().map(|run| run.count).sum::<usize>().div_ceil(abi::HINT_ROWS)
            }
            _ => 0,
        };
        let runs_at = pages.len() * abi::PAGE_BYTES;
        let hints_at = runs_at + (count + 1) * abi::RUN_BYTES;
        if u32::try_from(hints_at).is_err() {
            return Err(Error::TooLarge("a batch has too many runs: lower gpu.batch_rows".into()));
        }
        let mut listed_at = hints_at + 8 * hint_count;
        let listed_bytes: usize = pages.iter().map(|page| page.listed_range().len()).sum();
        // The device loads whole words, and so may read past the last code.
        let mut staging = stream.stage(listed_at + listed_bytes + 16)?;
        let address = staging.device_address();
        let (described, rest) = staging.as_mut::<u8>().split_at_mut(runs_at);
        let (runs, rest) = rest.split_at_mut(hints_at - runs_at);
        let (hints, mut listed) = rest.split_at_mut(8 * hint_count);
        let (runs, hints): (&mut [DeviceRun], &mut [u64]) =
            (cast_slice_mut(runs), cast_slice_mut(hints));

        let (mut origins, mut first, mut written, mut hinted) = (Origins::default(), 0, 0, 0);
        for (index, (page, described)) in pages.iter().zip(cast_slice_mut(described)).enumerate() {
            *described = page.describe(wanted);
            origins.0.push((first, page.layout.clone()));
            let mut moved_bits = 0;
            if let Some(codes) = &page.listed {
                let own = page.listed_range();
                moved_bits = 8 * (address + listed_at as u64 - own.start as u64);
                listed_at += own.len();
                let to = listed.split_off_mut(..own.len()).expect("sized for all pages");
                to.copy_from_slice(&codes[own]);
            }
            for run in &page.runs {
                for skipped in (0..run.count).step_by(abi::RUN_VALUES) {
                    let (codes, kind) = match run.codes.skip(skipped, page.bits) {
                        Codes::Packed(address) => (address + moved_bits, abi::RUN_PACKED),
                        Codes::Repeated(code) => (code, abi::RUN_REPEATED),
                        Codes::Consecutive(code) => (code, abi::RUN_CONSECUTIVE),
                    };
                    let offset = runs_at + written * abi::RUN_BYTES;
                    let link = (offset - index * abi::PAGE_BYTES + kind) as u32;
                    runs[written] = DeviceRun { codes, first: first as u32, link };
                    first += abi::RUN_VALUES.min(run.count - skipped);
                    written += 1;
                    while hinted < hint_count && hinted * abi::HINT_ROWS < first {
                        hints[hinted] = address + offset as u64;
                        hinted += 1;
                    }
                }
            }
        }
        runs[count] = DeviceRun { codes: 0, first: first as u32, link: 0 };
        let table = staging.send()?;
        let (runs, hints) = (table.skip(runs_at), table.skip(hints_at));
        Ok(Self { runs, count, hints, origins, bytes: table.len() })
    }
}

impl PageRuns {
    /// Returns whether `decode_row` in `parquet.cuh` can read its values.
    pub fn has_words(&self) -> bool {
        self.values.format.on_device().0 <= abi::STORED_BIG_ENDIAN_WORD as u32
    }

    /// Returns the bytes of `listed` that its runs span.
    fn listed_range(&self) -> std::ops::Range<usize> {
        let byte = |run: &Run, skipped: usize| match run.codes.skip(skipped, self.bits) {
            Codes::Packed(bit) if self.listed.is_some() => bit as usize / 8,
            _ => 0,
        };
        let ends = self.runs.first().zip(self.runs.last());
        ends.map_or(0..0, |(first, last)| byte(first, 0)..byte(last, last.count))
    }

    fn describe(&self, wanted: Wanted) -> DevicePage {
        let (values, format) = match self.values.codes.filter(|_| wanted == Wanted::Codes) {
            Some(codes) => (codes, ValueFormat::Signed(2)),
            None => (self.values.address, self.values.format),
        };
        let (entries, width, bits) = (self.values.entries, format.width(), self.bits);
        let (stored, unit) = format.on_device();
        DevicePage {
            values,
            entries: entries as u32,
            width: width as u32,
            stored,
            bits: bits as u32,
            unit,
        }
    }
}
