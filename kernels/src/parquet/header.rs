//! Page headers, which are in Thrift's compact protocol. The `parquet` crate keeps its parser private.
//!
//! The field numbers are those of `PageHeader` in `parquet.thrift`.

use super::{Parsed, ensure, take, take_varint};

/// No header nests deeper than its statistics, at 3.
const MAX_DEPTH: usize = 16;

/// The fields that we read have numbers below this, and so have the structs that hold them.
const FIELDS: usize = 9;

const STRUCT: u8 = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Encoding {
    Plain,
    Dictionary,
    Rle,
    /// One that the device does not decode, by its name.
    Other(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Dictionary,
    /// Version 1, whose levels are compressed together with its values.
    DataV1 {
        level_encoding: Encoding,
        repetition_encoding: Encoding,
    },
    /// Version 2, whose levels come first and are never compressed.
    DataV2 {
        repetition_bytes: usize,
        definition_bytes: usize,
        is_compressed: bool,
    },
    Index,
}

#[derive(Clone, Copy)]
pub(super) struct Header {
    pub kind: Kind,
    pub encoding: Encoding,
    /// Its values, nulls included.
    pub count: usize,
    pub compressed_bytes: usize,
    pub uncompressed_bytes: usize,
}

impl Header {
    /// Removes a header from the start of `bytes`.
    pub fn parse(bytes: &mut &[u8]) -> Parsed<Self> {
        // Row 0 has the header's own numbers, and each other row those of the struct in that field.
        let mut numbers = [[None; FIELDS]; FIELDS];
        for_fields(bytes, |bytes, outer, kind| match kind {
            STRUCT if (1..FIELDS).contains(&outer) => for_fields(bytes, |bytes, inner, kind| {
                note(&mut numbers[outer], inner, bytes, kind)
            }),
            _ => note(&mut numbers[0], outer, bytes, kind),
        })?;
        let number = |outer: usize, inner: usize| -> Parsed<usize> {
            let number = numbers[outer][inner].ok_or("a page header lacks a field")?;
            usize::try_from(number).map_err(|_| "a page header has a negative number".into())
        };
        let (kind, count, encoding) = match number(0, 1)? {
            0 => {
                let level_encoding = Encoding::of(number(5, 3)?);
                let repetition_encoding = Encoding::of(number(5, 4)?);
                (Kind::DataV1 { level_encoding, repetition_encoding }, number(5, 1)?, number(5, 2)?)
            }
            1 => (Kind::Index, 0, 0),
            2 => (Kind::Dictionary, number(7, 1)?, number(7, 2)?),
            3 => {
                let kind = Kind::DataV2 {
                    definition_bytes: number(8, 5)?,
                    repetition_bytes: number(8, 6)?,
                    is_compressed: numbers[8][7] != Some(0),
                };
                (kind, number(8, 1)?, number(8, 4)?)
            }
            _ => return Err("a page is of no known type".into()),
        };
        let header = Self {
            kind,
            encoding: Encoding::of(encoding),
            count,
            uncompressed_bytes: number(0, 2)?,
            compressed_bytes: number(0, 3)?,
        };
        let smaller = header.compressed_bytes.min(header.uncompressed_bytes);
        ensure(header.level_bytes() <= smaller, "a page's levels are longer than the page")?;
        Ok(header)
    }

    /// Returns the bytes of levels that come before the compressed part.
    pub fn level_bytes(&self) -> usize {
        match self.kind {
            Kind::DataV2 { repetition_bytes, definition_bytes, .. } => {
                repetition_bytes + definition_bytes
            }
            _ => 0,
        }
    }
}

impl Encoding {
    fn of(number: usize) -> Self {
        match number {
            0 => Self::Plain,
            2 | 8 => Self::Dictionary,
            3 => Self::Rle,
            4 => Self::Other("BIT_PACKED"),
            5 => Self::Other("DELTA_BINARY_PACKED"),
            6 => Self::Other("DELTA_LENGTH_BYTE_ARRAY"),
            7 => Self::Other("DELTA_BYTE_ARRAY"),
            9 => Self::Other("BYTE_STREAM_SPLIT"),
            _ => Self::Other("an unknown encoding"),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Dictionary => "RLE_DICTIONARY",
            Self::Rle => "RLE",
            Self::Other(name) => name,
        }
    }
}

/// Calls `visit` with the number and the type of each field of a struct. It must remove the value.
fn for_fields(
    bytes: &mut &[u8],
    mut visit: impl FnMut(&mut &[u8], usize, u8) -> Parsed<()>,
) -> Parsed<()> {
    let mut number = 0usize;
    while let tag @ 1.. = take(bytes, 1)?[0] {
        number = match tag >> 4 {
            0 => take_signed(bytes)? as usize,
            step => number.wrapping_add(step.into()),
        };
        visit(bytes, number, tag & 15)?;
    }
    Ok(())
}

/// Keeps a field that is a boolean or an `i32`, and skips any other.
fn note(
    numbers: &mut [Option<i32>; FIELDS],
    field: usize,
    bytes: &mut &[u8],
    kind: u8,
) -> Parsed<()> {
    match (numbers.get_mut(field), kind) {
        (Some(number), 1 | 2) => *number = Some((kind == 1).into()),
        (Some(number), 5) => *number = Some(take_signed(bytes)? as i32),
        _ => skip(bytes, kind, 0)?,
    }
    Ok(())
}

/// Removes a number in zigzag encoding.
fn take_signed(bytes: &mut &[u8]) -> Parsed<i64> {
    take_varint(bytes).map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
}

/// Removes a field's value.
fn skip(bytes: &mut &[u8], kind: u8, depth: usize) -> Parsed<()> {
    ensure(depth < MAX_DEPTH, "a page header is nested too deeply")?;
    // A field's boolean is in its tag, but an element's takes a byte. So no element is free, and a false
    // count soon runs out of bytes.
    let element = |bytes: &mut &[u8], kind: u8| skip(bytes, kind.max(3), depth + 1);
    match kind {
        1 | 2 => Ok(()),
        3 => take(bytes, 1).map(drop),
        4..=6 => take_varint(bytes).map(drop),
        7 => take(bytes, 8).map(drop),
        8 => take_varint(bytes).and_then(|length| take(bytes, length as usize)).map(drop),
        9 | 10 => {
            let tag = take(bytes, 1)?[0];
            let count = if tag >> 4 == 15 { take_varint(bytes)? } else { (tag >> 4).into() };
            (0..count).try_for_each(|_| element(bytes, tag & 15))
        }
        11 => {
            let count = take_varint(bytes)?;
            let kinds = if count > 0 { take(bytes, 1)?[0] } else { 0 };
            (0..count).try_for_each(|_| {
                element(bytes, kinds >> 4).and_then(|()| element(bytes, kinds & 15))
            })
        }
        STRUCT => for_fields(bytes, |bytes, _, kind| skip(bytes, kind, depth + 1)),
        13 => take(bytes, 16).map(drop),
        _ => Err("a page header has a field of no known type".into()),
    }
}
