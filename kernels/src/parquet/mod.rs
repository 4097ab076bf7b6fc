//! Decodes Parquet column chunks on the device.
//!
//! The CPU does what is serial, and checks every length and offset as it goes. The device does what
//! is parallel:
//!
//! ```text
//!  CPU     page headers ▸ decompress into staging ▸ levels ▸ run headers ▸ string lengths
//!  device  unpack codes ▸ look up, convert and narrow values ▸ place them among the nulls
//! ```
//!
//! | File | Holds |
//! |---|---|
//! | `chunk`, `header`, `codec` | A fetched [`Chunk`], as a list of compressed pages |
//! | `page`, `values`, `hybrid` | One page in staging memory: its levels, its values and its runs |
//! | `cursor`, `runs` | The next rows of a column, as a table of runs for the device |
//! | `levels`, `list` | Columns of lists and maps |
//! | `reader`, `decoder`, `column`, `unpack` | Batches of several columns, in the forms that the query's kernels expect |
//! | `entries` | The device's copy of a dictionary that a whole scan shares |
//!
//! The caller reads footers and chooses what to fetch. The encodings are specified in `Encodings.md`
//! of apache/parquet-format. The device side is `parquet.cuh` and `unpack.cuh`.

mod chunk;
mod codec;
mod column;
mod cursor;
mod decoder;
mod entries;
mod header;
mod hybrid;
mod levels;
mod list;
mod page;
mod reader;
mod runs;
mod unpack;
mod values;

use crate::error::Error;
pub use chunk::{Chunk, ChunkLayout};
pub use codec::Codec;
pub use decoder::{DecodedBatch, ParquetColumn, ParquetDecoder};
pub use levels::ListLevels;
pub use list::element_types;
pub use reader::{ColumnSource, RowGroupReader};
pub(crate) use unpack::{PlaceValues, Unpack};
pub use values::ValueFormat;

/// What is wrong with some bytes of a file, as a clause.
type Damage = std::borrow::Cow<'static, str>;

type Parsed<T> = Result<T, Damage>;

/// Returns the error for damage in `place`, which names a file. It is not the device's failure, so the
/// query does not run again on the CPU.
pub fn damaged(place: &str, why: impl std::fmt::Display) -> Error {
    Error::External(
        format!("cannot read {place}: {why}. Write the file again, or leave it out of the table")
            .into(),
    )
}

#[inline]
fn ensure(condition: bool, damage: &'static str) -> Parsed<()> {
    if condition { Ok(()) } else { Err(damage.into()) }
}

/// Removes and returns the first `count` bytes.
#[inline]
fn take<'a>(bytes: &mut &'a [u8], count: usize) -> Parsed<&'a [u8]> {
    bytes.split_off(..count).ok_or_else(|| "a page ends too soon".into())
}

/// Removes and returns the bytes that follow a length of four bytes.
#[inline]
fn take_prefixed<'a>(bytes: &mut &'a [u8]) -> Parsed<&'a [u8]> {
    let length: u32 = bytemuck::pod_read_unaligned(take(bytes, 4)?);
    take(bytes, length as usize)
}

/// Removes and returns an unsigned LEB128 number.
#[inline]
fn take_varint(bytes: &mut &[u8]) -> Parsed<u64> {
    match **bytes {
        [only @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Ok(only.into())
        }
        _ => take_long_varint(bytes),
    }
}

fn take_long_varint(bytes: &mut &[u8]) -> Parsed<u64> {
    let mut number = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let byte = take(bytes, 1)?[0];
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
    }
    Err("a number has over 64 bits".into())
}
