//! Decompresses a page into memory that the caller supplies, which the `parquet` crate cannot do.

use std::cell::RefCell;
use std::io::{self, Read};

use super::{Parsed, ensure};

/// How a column chunk's pages are compressed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Codec {
    Uncompressed,
    Snappy,
    Gzip,
    Brotli,
    /// The deprecated codec, for which writers have used three framings.
    Lz4,
    Lz4Raw,
    Zstd,
}

impl Codec {
    /// Returns the most bytes that its format can make of `compressed` bytes.
    pub(super) fn most_from(self, compressed: usize) -> usize {
        compressed.saturating_mul(match self {
            Self::Uncompressed => 1,
            // A copy of 64 bytes takes 3.
            Self::Snappy => 22,
            // Each byte of a length adds 255.
            Self::Lz4 | Self::Lz4Raw => 255,
            // A copy of 258 bytes takes 2 bits.
            Self::Gzip => 1032,
            // A block that repeats one byte 128 Ki times takes 4.
            Self::Zstd => 1 << 15,
            Self::Brotli => usize::MAX,
        })
    }

    /// Fills all of `to`, or fails.
    pub(super) fn decompress(self, from: &[u8], to: &mut [u8]) -> Parsed<()> {
        thread_local! {
            /// Making a context takes longer than a small page does.
            static ZSTD: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
        }
        let written = match self {
            // Some writers store no frame at all for a page without values.
            _ if to.is_empty() => Ok(0),
            Self::Uncompressed => read_all(from, to),
            Self::Snappy => snap::raw::Decoder::new().decompress(from, to).map_err(Into::into),
            Self::Gzip => read_all(flate2::bufread::MultiGzDecoder::new(from), to),
            Self::Brotli => read_all(brotli::Decompressor::new(from, 4096), to),
            Self::Lz4 => hadoop_blocks(from, to)
                .or_else(|_| read_all(lz4_flex::frame::FrameDecoder::new(from), to))
                .or_else(|_| lz4_block(from, to)),
            Self::Lz4Raw => lz4_block(from, to),
            Self::Zstd => ZSTD.with_borrow_mut(|context| context.decompress_to_buffer(from, to)),
        };
        let written = written.map_err(|why| format!("a page does not decompress ({why})"))?;
        ensure(written == to.len(), "a page is not of the size that its header gives")
    }
}

/// Returns the bytes that `from` has, or one more than fit.
fn read_all(mut from: impl Read, to: &mut [u8]) -> io::Result<usize> {
    from.read_exact(to)?;
    Ok(to.len() + from.read(&mut [0])?)
}

fn lz4_block(from: &[u8], to: &mut [u8]) -> io::Result<usize> {
    lz4_flex::decompress_into(from, to).map_err(io::Error::other)
}

/// Hadoop puts both sizes of each block before it, as big-endian numbers.
fn hadoop_blocks(mut from: &[u8], to: &mut [u8]) -> io::Result<usize> {
    let mut written = 0;
    while !from.is_empty() {
        let mut sizes = [[0; 4]; 2];
        from.read_exact(sizes.as_flattened_mut())?;
        let [plain, compressed] = sizes.map(|size| u32::from_be_bytes(size) as usize);
        let block = from.split_off(..compressed).ok_or(io::ErrorKind::UnexpectedEof)?;
        if lz4_block(block, &mut to[written..])? != plain {
            return Err(io::ErrorKind::InvalidData.into());
        }
        written += plain;
    }
    Ok(written)
}
