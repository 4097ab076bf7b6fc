//! Decompresses one page into staging memory, and walks what is serial in it.
//!
//! A page's part of staging memory has up to three sections, each a multiple of 8 bytes long:
//!
//! ```text
//!  │ the page, decompressed │ distances back to variable values │ their codes in a shared dictionary │
//! ```

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::{BooleanBuffer, Buffer};

use super::header::{Encoding, Header, Kind};
use super::hybrid::{HybridRun, for_runs, listed_if_short, validity};
use super::levels::Lists;
use super::runs::{Codes, PageRuns, Run, Values};
use super::{ChunkLayout, Codec, Parsed, ValueFormat, ensure, take, take_prefixed};
use crate::column::Dictionary;
use crate::device::abi::STRING_BYTES;

pub(super) struct Page {
    pub layout: Arc<ChunkLayout>,
    pub format: ValueFormat,
    pub header: Header,
    /// All that follows the header.
    pub bytes: Buffer,
    /// The ranges of its rows to decode, in order. Within a list, these are all its entries.
    pub wanted: Vec<Range<usize>>,
}

/// What the pages of one column share as they are staged.
pub(super) struct Shared<'a> {
    /// The last dictionary page.
    pub dictionary: &'a mut Option<Values>,
    /// The dictionary in which to look up strings, if they are to become codes.
    pub interning: Option<&'a Dictionary>,
    /// A bound on all the values so far.
    pub bound: &'a mut u128,
    pub lists: &'a mut Lists,
}

/// The wanted rows of a data page.
pub(super) struct StagedPage {
    /// Whether each row has a value, in pieces.
    pub validity: Vec<BooleanBuffer>,
    /// It is absent if all rows are null.
    pub values: Option<PageRuns>,
}

/// Staging memory that is still to be written.
struct Spare<'a> {
    bytes: &'a mut [u8],
    address: u64,
}

impl Spare<'_> {
    /// Returns room for a table of `count` numbers, and its address on the device.
    fn table<T: bytemuck::Pod>(&mut self, count: usize) -> Parsed<(&mut [T], u64)> {
        let size = (count * size_of::<T>()).next_multiple_of(8);
        let bytes = self.bytes.split_off_mut(..size).ok_or("a page ends too soon")?;
        self.address += size as u64;
        Ok((&mut bytemuck::cast_slice_mut(bytes)[..count], self.address - size as u64))
    }
}

impl Page {
    /// Returns the number of its wanted rows.
    pub fn rows(&self) -> usize {
        self.wanted.iter().map(Range::len).sum()
    }

    pub fn unsupported_encoding(&self) -> Option<Encoding> {
        let is_boolean = self.format == ValueFormat::Boolean;
        match (self.header.kind, self.header.encoding) {
            (Kind::DataV1 { repetition_encoding, .. }, _)
                if self.layout.list.is_some() && repetition_encoding != Encoding::Rle =>
            {
                Some(repetition_encoding)
            }
            (Kind::DataV1 { level_encoding, .. }, _)
                if self.layout.max_level > 0 && level_encoding != Encoding::Rle =>
            {
                Some(level_encoding)
            }
            (Kind::Dictionary, _) if is_boolean => Some(Encoding::Dictionary),
            (Kind::DataV1 { .. } | Kind::DataV2 { .. }, Encoding::Rle) if is_boolean => None,
            (_, Encoding::Plain | Encoding::Dictionary) => None,
            (_, other) => Some(other),
        }
    }

    fn plain_bytes(&self) -> usize {
        self.header.uncompressed_bytes - self.header.level_bytes()
    }

    /// Returns the staging memory that it needs.
    pub fn staged_bytes(&self, is_interning: bool) -> usize {
        let format = self.format;
        let has_values =
            self.header.kind == Kind::Dictionary || self.header.encoding == Encoding::Plain;
        let values = match has_values {
            true => self.header.count.min(self.plain_bytes() / format.width()),
            false => 0,
        };
        let sections = [
            self.plain_bytes(),
            if format.is_variable() { 4 * values } else { 0 },
            if is_interning { 2 * values } else { 0 },
            if format == ValueFormat::Boolean { 2 } else { 0 },
        ];
        sections.iter().map(|bytes| bytes.next_multiple_of(8)).sum()
    }

    /// Returns about all the memory that it needs, with its bitmap.
    pub fn memory(&self) -> usize {
        // The values of a list are counted here, as the number of rows does not bound them.
        let width = if self.format.is_variable() { STRING_BYTES } else { self.format.width() };
        let elements = self.layout.list.map_or(0, |_| self.rows() * (2 + width));
        self.staged_bytes(false) + self.header.count / 8 + elements
    }

    /// Fills `memory`, which will be at `address` on the device. Returns `None` for a dictionary page.
    pub fn stage(
        &self,
        memory: &mut [u8],
        address: u64,
        shared: Shared,
    ) -> Parsed<Option<StagedPage>> {
        let (Self { layout, header, .. }, size) = (self, self.plain_bytes());
        let (plain, spare) = memory.split_at_mut(size.next_multiple_of(8));
        let mut spare = Spare { bytes: spare, address: address + plain.len() as u64 };
        let (mut levels, compressed) = self.bytes.split_at(header.level_bytes());
        let codec = match header.kind {
            Kind::DataV2 { is_compressed: false, .. } => Codec::Uncompressed,
            _ => layout.codec,
        };
        codec.decompress(compressed, &mut plain[..size])?;
        let mut body = &plain[..size];
        let address_of =
            |part: &[u8]| address + (part.as_ptr().addr() - plain.as_ptr().addr()) as u64;

        let mut repetitions: &[u8] = &[];
        match header.kind {
            Kind::Dictionary => {
                let Shared { dictionary, interning, bound, .. } = shared;
                let values =
                    self.values(body, address, header.count, &mut spare, interning, bound)?;
                *dictionary = Some(values);
                return Ok(None);
            }
            Kind::DataV2 { repetition_bytes, .. } => {
                (repetitions, levels) = levels.split_at(repetition_bytes)
            }
            _ if layout.list.is_some() => {
                (repetitions, levels) = (take_prefixed(&mut body)?, take_prefixed(&mut body)?)
            }
            _ if layout.max_level > 0 => levels = take_prefixed(&mut body)?,
            _ => {}
        }
        let is_valid = match (layout.max_level, layout.list) {
            (0, _) => BooleanBuffer::new_set(header.count),
            (max_level, None) => validity(levels, max_level, header.count)?,
            (max_level, Some(list)) => {
                shared.lists.add([repetitions, levels], header.count, list, max_level)?
            }
        };
        let all = 0..is_valid.len();
        let wanted = if layout.list.is_some() { std::slice::from_ref(&all) } else { &self.wanted };
        let validity = wanted.iter().map(|rows| is_valid.slice(rows.start, rows.len())).collect();
        let count = is_valid.count_set_bits();
        ensure(
            layout.is_nullable || count == header.count,
            "it has a null, but the table declares it NOT NULL",
        )?;
        if count == 0 {
            return Ok(Some(StagedPage { validity, values: None }));
        }

        let mut runs = WantedRuns::new(wanted, &is_valid);
        let mut listed = None;
        let (values, mut bits) = match (header.encoding, self.format) {
            (Encoding::Dictionary, _) => {
                (shared.dictionary.expect("the chunk was checked"), take(&mut body, 1)?[0].into())
            }
            (_, ValueFormat::Boolean) => {
                let (table, address) = spare.table::<u8>(2)?;
                table.copy_from_slice(&[0, 1]);
                (Values { address, entries: 2, format: ValueFormat::Boolean, codes: None }, 1)
            }
            _ => {
                let Shared { interning, bound, .. } = shared;
                (self.values(body, address_of(body), count, &mut spare, interning, bound)?, 0)
            }
        };
        match (header.encoding, self.format) {
            (Encoding::Plain, ValueFormat::Boolean) => {
                let flags = take(&mut body, count.div_ceil(8))?;
                runs.push(Codes::Packed(8 * address_of(flags)), count, bits);
            }
            (Encoding::Plain, _) => runs.push(Codes::Consecutive(0), count, bits),
            (encoding, _) => {
                if encoding == Encoding::Rle {
                    body = take_prefixed(&mut body)?;
                }
                if let Some((codes, width)) = listed_if_short(body, bits, count)? {
                    (listed, bits) = (Some(codes), width);
                    runs.push(Codes::Packed(0), count, bits);
                } else {
                    for_runs(body, bits, count, |run, length| {
                        let (codes, least) = match run {
                            HybridRun::Repeated(code) => (Codes::Repeated(code.into()), code),
                            HybridRun::Packed(codes) => (Codes::Packed(8 * address_of(codes)), 0),
                        };
                        runs.push(codes, length, bits);
                        ensure((least as usize) < values.entries, super::runs::PAST_DICTIONARY)
                    })?;
                }
            }
        }
        let runs = PageRuns { layout: layout.clone(), values, bits, runs: runs.runs, listed };
        Ok(Some(StagedPage { validity, values: Some(runs) }))
    }

    /// Checks `count` PLAIN values in `bytes`, which will be at `address`, and writes their tables.
    fn values(
        &self,
        bytes: &[u8],
        mut address: u64,
        count: usize,
        spare: &mut Spare,
        interning: Option<&Dictionary>,
        bound: &mut u128,
    ) -> Parsed<Values> {
        let format = self.format;
        let measured = if format.is_variable() {
            let (distances, table) = spare.table(count)?;
            let gap = (table - std::mem::replace(&mut address, table)) as usize;
            ensure(gap + 4 * count <= u32::MAX as usize, "a page of strings is over 4 GiB")?;
            format.index(bytes, distances, gap)?
        } else {
            format.measure(bytes, count, *bound)?
        };
        *bound = measured.max(*bound);
        let mut codes = None;
        if let Some(dictionary) = interning {
            let (table, address) = spare.table(count)?;
            let strings = format.slices(bytes, count).map(Some);
            codes = dictionary.intern(strings, table).then_some(address);
        }
        Ok(Values { address, entries: count, format, codes })
    }
}

/// Keeps the parts of a page's runs that belong to wanted rows.
struct WantedRuns {
    /// The wanted values that are still to come, with the last range first.
    wanted: Vec<Range<usize>>,
    next_value: usize,
    runs: Vec<Run>,
}

impl WantedRuns {
    fn new(rows: &[Range<usize>], is_valid: &BooleanBuffer) -> Self {
        let (mut row, mut value) = (0, 0);
        let mut value_at = |next: usize| {
            value += is_valid.slice(row, next - row).count_set_bits();
            row = next;
            value
        };
        let mut wanted: Vec<_> =
            rows.iter().map(|rows| value_at(rows.start)..value_at(rows.end)).collect();
        wanted.reverse();
        Self { wanted, next_value: 0, runs: Vec::new() }
    }

    /// Adds the page's next run.
    #[inline]
    fn push(&mut self, codes: Codes, count: usize, bits: usize) {
        let (first, end) = (self.next_value, self.next_value + count);
        self.next_value = end;
        while let Some(wanted) = self.wanted.last().filter(|wanted| wanted.start < end) {
            let part = wanted.start.max(first)..wanted.end.min(end);
            if !part.is_empty() {
                self.runs
                    .push(Run { codes: codes.skip(part.start - first, bits), count: part.len() });
            }
            if wanted.end > end {
                break;
            }
            self.wanted.pop();
        }
    }
}
