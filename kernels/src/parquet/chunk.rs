//! A column chunk that has been fetched, as the list of its pages that hold wanted rows.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::buffer::Buffer;

use super::header::{Encoding, Header, Kind};
use super::page::Page;
use super::{Codec, ListLevels, Parsed, ValueFormat, damaged, ensure, take};
use crate::column::{Repr, encoded, scalar_bits, strings};
use crate::error::Result;

/// Some writers miscount a chunk's size in the footer, so only a page larger than this is held to it.
const UNSUSPECTED_BYTES: usize = 16 << 20;

/// The rows in each page of a constant column.
const CONSTANT_PAGE_ROWS: usize = 1 << 20;

/// What the footer says of a column chunk.
pub struct ChunkLayout {
    /// Names the column and its file, for errors.
    pub place: String,
    /// The compression of its pages.
    pub codec: Codec,
    /// The definition level of a value that is not null.
    pub max_level: u8,
    /// Its other levels, if it is within a list.
    pub list: Option<ListLevels>,
    /// Whether the table allows it nulls.
    pub is_nullable: bool,
    /// The rows of its row group.
    pub rows: usize,
    /// The size of all its pages once they are decompressed.
    pub uncompressed_bytes: usize,
}

impl ChunkLayout {
    /// Checks the sizes in the headers of a chunk that the `parquet` crate will decode, which allocates by them.
    pub fn check_sizes(&self, segments: &[(usize, Buffer)]) -> Result<()> {
        let mut pages = segments.iter().flat_map(|(_, segment)| self.pages_in(segment));
        pages.try_for_each(|page| page.map(drop)).map_err(|why| damaged(&self.place, why))
    }

    /// Returns each page's header and the bytes that follow it. An error must end the iteration.
    fn pages_in(&self, segment: &Buffer) -> impl Iterator<Item = Parsed<(Header, Buffer)>> {
        let next = |rest: &mut &[u8]| {
            let header = Header::parse(rest)?;
            let start = segment.len() - rest.len();
            take(rest, header.compressed_bytes)?;
            let most = self
                .codec
                .most_from(header.compressed_bytes)
                .min(self.uncompressed_bytes.max(UNSUSPECTED_BYTES));
            ensure(header.uncompressed_bytes <= most, "a page claims more bytes than it can hold")?;
            let fits =
                header.kind != Kind::Dictionary || header.count <= 8 * header.uncompressed_bytes;
            ensure(fits, "a dictionary claims more values than it can hold")?;
            Ok((header, segment.slice_with_length(start, header.compressed_bytes)))
        };
        let mut rest = segment.as_slice();
        std::iter::from_fn(move || (!rest.is_empty()).then(|| next(&mut rest)))
    }
}

/// The pages of a column chunk, whose headers have been checked.
pub struct Chunk {
    pub(super) pages: Vec<Page>,
}

impl Chunk {
    /// Finds the pages that hold `wanted`, which are ranges of rows in order. Each of `segments` is some
    /// neighbouring pages, with the number of their first row. A column within a list must have all its rows
    /// wanted, as only its levels say where they are.
    pub fn parse(
        layout: ChunkLayout,
        format: ValueFormat,
        segments: Vec<(usize, Buffer)>,
        wanted: &[Range<usize>],
    ) -> Result<Self> {
        let layout = Arc::new(layout);
        let pages = find_pages(&layout, format, segments, wanted);
        pages.map(|pages| Self { pages }).map_err(|why| damaged(&layout.place, why))
    }

    /// Returns a chunk that repeats `value`, which is an array of one. A partition column or a missing
    /// one then has the form of any other, and files with different values can share a batch.
    pub fn constant(value: &ArrayRef, rows: usize) -> Result<Self> {
        let (is_null, value) = (value.logical_null_count() > 0, encoded(value)?);
        let (format, entry) = plain(&value);
        let layout = Arc::new(ChunkLayout {
            place: "a constant column".into(),
            codec: Codec::Uncompressed,
            max_level: is_null.into(),
            list: None,
            is_nullable: true,
            rows,
            uncompressed_bytes: 0,
        });
        let page = |kind, encoding, count, bytes: Buffer| {
            let (compressed_bytes, uncompressed_bytes) = (bytes.len(), bytes.len());
            let header = Header { kind, encoding, count, compressed_bytes, uncompressed_bytes };
            let wanted = (kind != Kind::Dictionary).then_some(0..count).into_iter().collect();
            Page { layout: layout.clone(), format, header, bytes, wanted }
        };
        // One run of zeros, longer than any page, is both the codes and a null's levels. The codes follow
        // their width, which is zero, and the levels their length.
        let run = [0xFE, 0xFF, 0xFF, 0xFF, 0x07, 0];
        let prefix: &[u8] = if is_null { &[run.len() as u8, 0, 0, 0] } else { &[0] };
        let data = Buffer::from_vec([prefix, &run].concat());
        let kind =
            Kind::DataV1 { level_encoding: Encoding::Rle, repetition_encoding: Encoding::Rle };
        let pages = (0..rows).step_by(CONSTANT_PAGE_ROWS).map(|first| {
            page(kind, Encoding::Dictionary, CONSTANT_PAGE_ROWS.min(rows - first), data.clone())
        });
        let dictionary = page(Kind::Dictionary, Encoding::Plain, 1, Buffer::from_vec(entry));
        Ok(Self { pages: [dictionary].into_iter().chain(pages).collect() })
    }

    /// Returns why the device should not decode it, if a page may take only `max_bytes`.
    pub fn objection(&self, max_bytes: usize) -> Option<String> {
        self.pages.iter().find_map(|page| match page.unsupported_encoding() {
            Some(encoding) => Some(format!("it uses {}", encoding.name())),
            None => (page.memory() > max_bytes)
                .then(|| "a page is too large for the memory limit".into()),
        })
    }
}

fn find_pages(
    layout: &Arc<ChunkLayout>,
    format: ValueFormat,
    segments: Vec<(usize, Buffer)>,
    mut wanted: &[Range<usize>],
) -> Parsed<Vec<Page>> {
    let mut missing: usize = wanted.iter().map(Range::len).sum();
    let (mut pages, mut row, mut has_dictionary) = (Vec::new(), 0, false);
    for (first_row, segment) in segments {
        ensure(first_row >= row, "its offset index is out of order")?;
        row = first_row;
        for page in layout.pages_in(&segment) {
            let (header, bytes) = page?;
            let is_dictionary = header.kind == Kind::Dictionary;
            has_dictionary |= is_dictionary;
            ensure(
                has_dictionary || header.encoding != Encoding::Dictionary,
                "a page has codes but no dictionary",
            )?;

            if layout.list.is_some() {
                let entries = (!is_dictionary).then_some(0..header.count).into_iter().collect();
                let page = Page { layout: layout.clone(), format, header, bytes, wanted: entries };
                missing = missing.saturating_sub(page.rows());
                pages.extend((is_dictionary || page.rows() > 0).then_some(page));
                continue;
            }
            let end = if is_dictionary { row } else { row.saturating_add(header.count) };
            ensure(end <= layout.rows, "its pages have more rows than its row group")?;
            wanted = &wanted[wanted.partition_point(|range| range.end <= row)..];
            let own = wanted.iter().take_while(|range| range.start < end && row < end);
            let own = own.map(|range| range.start.max(row) - row..range.end.min(end) - row);
            let page =
                Page { layout: layout.clone(), format, header, bytes, wanted: own.collect() };
            (row, missing) = (end, missing - page.rows());
            if is_dictionary || page.rows() > 0 {
                pages.push(page);
            }
        }
    }
    ensure(missing == 0, "its pages have fewer rows than its row group").map(|()| pages)
}

/// Returns the first value of an array in the PLAIN encoding.
fn plain(value: &ArrayRef) -> (ValueFormat, Vec<u8>) {
    let repr = Repr::of(value.data_type());
    if repr == Repr::String {
        let bytes = strings(value).bytes(0);
        return (ValueFormat::Binary, [&(bytes.len() as u32).to_le_bytes(), bytes].concat());
    }
    let (bits, width) = (scalar_bits(value), repr.width().min(8));
    match repr {
        Repr::Int(_) if i64::try_from(bits).is_err() => {
            (ValueFormat::BigEndian(16), bits.to_be_bytes().into())
        }
        Repr::Int(_) => (ValueFormat::Signed(width), bits.to_le_bytes()[..width].into()),
        _ => (ValueFormat::Unsigned(width), bits.to_le_bytes()[..width].into()),
    }
}
