//! Stages strings in the forms of `string.cuh` and `column.cuh`.

use arrow::array::{Array, ArrayRef, AsArray, ByteView, GenericByteArray, GenericByteViewArray};
use arrow::buffer::Buffer;
use arrow::datatypes::{ByteArrayType, ByteViewType, DataType};
use foldhash::HashMap;
use itertools::Itertools;

use super::upload::{Integer, Staged};
use super::{INLINE_BYTES, Repr};
use crate::device::{Staging, Stream, abi};
use crate::error::{Error, Result};

// The host reads and writes a `String` as a `u128`.
const _: () = assert!(size_of::<u128>() == abi::STRING_BYTES);

/// Returns the device `String` for `bytes`, which are at `address` if they are too long to be
/// inline.
pub(crate) fn string_bits(bytes: &[u8], address: u64) -> u128 {
    let length = bytes.len() as u128;
    match bytes.first_chunk() {
        Some(&prefix) if length > INLINE_BYTES => {
            length | u128::from(u32::from_le_bytes(prefix)) << 32 | u128::from(address) << 64
        }
        _ => bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)) << 32 | length,
    }
}

pub(super) fn stage_strings<'a>(
    stream: &'a Stream,
    arrays: &[ArrayRef],
    mut values: Staging<'a>,
    repr: Repr,
) -> Result<Staged<'a>> {
    let arrays: Vec<&dyn Strings> = arrays.iter().map(strings).collect();
    let mut heap = None;
    let longest = match repr {
        Repr::Short(2) => pack::<i16>(&arrays, values.as_mut()),
        Repr::Short(4) => pack::<i32>(&arrays, values.as_mut()),
        Repr::Short(_) => pack::<i64>(&arrays, values.as_mut()),
        _ => {
            let sizes = arrays.iter().map(|array| array.heap_bytes()).collect_vec();
            let (is_whole, whole) = whole_buffers(&arrays, &sizes);
            let by_row = sizes.iter().zip(&is_whole).filter(|(_, is_whole)| !**is_whole);
            let mut staging =
                stream.stage(whole.bytes() + by_row.map(|(size, _)| size).sum::<usize>())?;
            let mut rest = Heap { address: staging.device_address(), bytes: staging.as_mut() };
            let (addresses, mut strings) = (whole.push_to(&mut rest), values.as_mut());
            let longest = arrays.iter().zip(is_whole).map(|(array, is_whole)| {
                let copies =
                    || array.buffers().iter().map(|own| addresses[&own.as_ptr()]).collect();
                let strings = strings.split_off_mut(..array.len()).expect("sized for all rows");
                array.write(strings, &mut rest, is_whole.then(copies))
            });
            let longest = longest.max().unwrap_or(0);
            heap = (longest as u128 > INLINE_BYTES).then_some(staging);
            longest
        }
    };
    if i32::try_from(longest).is_err() {
        return Err(Error::TooLarge(format!(
            "a string of {longest} bytes is past the device's limit of 2 GiB: SET gpu.enabled = false for this query"
        )));
    }
    Ok(Staged { values, heap, bound: longest as u128 })
}

/// Returns which arrays have their buffers copied whole and not string by string, and those buffers. That
/// keeps views sharing their bytes, as those from a join or a Parquet dictionary do within and across arrays.
/// `sizes` are the arrays' [`Strings::heap_bytes`].
fn whole_buffers<'a>(arrays: &[&'a dyn Strings], sizes: &[usize]) -> (Vec<bool>, BufferUnion<'a>) {
    let all = BufferUnion::of(arrays.iter().flat_map(|array| array.buffers()));
    let takes_all = all.bytes() <= sizes.iter().sum();
    let is_whole = arrays.iter().zip(sizes).map(|(array, &size)| {
        !array.buffers().is_empty() && (takes_all || size == buffer_bytes(*array))
    });
    let is_whole = is_whole.collect_vec();
    let chosen = arrays.iter().zip(&is_whole).filter(|(_, is_whole)| **is_whole);
    let whole = BufferUnion::of(chosen.flat_map(|(array, _)| array.buffers()));
    (is_whole, whole)
}

/// Buffers that may overlap, in the order of their addresses. Each comes with the distance from its start
/// to the end of those before it, if it starts within them.
struct BufferUnion<'a>(Vec<(&'a Buffer, usize)>);

impl<'a> BufferUnion<'a> {
    fn of(buffers: impl Iterator<Item = &'a Buffer>) -> Self {
        let mut end = 0usize;
        let buffers = buffers.sorted_unstable_by_key(|buffer| buffer.as_ptr()).map(|buffer| {
            let covered = end.saturating_sub(buffer.as_ptr().addr());
            end = end.max(buffer.as_ptr().addr() + buffer.len());
            (buffer, covered)
        });
        Self(buffers.collect())
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(buffer, covered)| buffer.len().saturating_sub(*covered)).sum()
    }

    /// Copies each byte once, and returns the device address of each buffer by its own.
    fn push_to(&self, heap: &mut Heap) -> HashMap<*const u8, u64> {
        let copies = self.0.iter().map(|&(buffer, covered)| {
            let rest = heap.push(buffer.get(covered..).unwrap_or_default());
            (buffer.as_ptr(), rest - covered as u64)
        });
        copies.collect()
    }
}

/// Writes `Short` strings, and returns the bitwise OR of their lengths. That bounds the longest,
/// and fits the form exactly if the longest does.
fn pack<Word: Integer>(arrays: &[&dyn Strings], mut words: &mut [Word]) -> usize {
    let mut lengths = 0;
    for array in arrays {
        let words = words.split_off_mut(..array.len()).expect("sized for all rows");
        let mut put = |word: &mut Word, string: u128| {
            lengths |= string as u32 as usize;
            *word = Word::truncated((string as u8 as u64 | ((string >> 32) as u64) << 8).into());
        };
        match array.as_views() {
            Some(views) => words.iter_mut().zip(views).for_each(|(word, &view)| put(word, view)),
            None => {
                (0..).zip(words).for_each(|(row, word)| put(word, string_bits(array.bytes(row), 0)))
            }
        }
    }
    lengths
}

/// The part of a heap that is still to be written.
pub(crate) struct Heap<'a> {
    bytes: &'a mut [u8],
    address: u64,
}

impl Heap<'_> {
    /// Appends `bytes`, and returns the device address of the copy.
    fn push(&mut self, bytes: &[u8]) -> u64 {
        self.bytes
            .split_off_mut(..bytes.len())
            .expect("sized by heap_bytes")
            .copy_from_slice(bytes);
        self.address += bytes.len() as u64;
        self.address - bytes.len() as u64
    }
}

pub(crate) trait Strings: Array {
    fn as_views(&self) -> Option<&[u128]> {
        None
    }
    fn bytes(&self, row: usize) -> &[u8];
    /// Returns the buffers that its views point into, if it has views.
    fn buffers(&self) -> &[Buffer] {
        &[]
    }
    /// Returns the sum of the lengths of the strings that are not inline.
    fn long_bytes(&self) -> usize;
    /// Returns the heap bytes that it needs on its own.
    fn heap_bytes(&self) -> usize {
        self.long_bytes()
    }
    /// Writes device `String`s, and returns the greatest length. Long ones go to `heap`, unless the device
    /// addresses of `copies` of its buffers are given.
    fn write(&self, strings: &mut [u128], heap: &mut Heap, copies: Option<Vec<u64>>) -> usize;
}

pub(crate) fn strings(array: &ArrayRef) -> &dyn Strings {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>(),
        DataType::LargeUtf8 => array.as_string::<i64>(),
        DataType::Binary => array.as_binary::<i32>(),
        DataType::LargeBinary => array.as_binary::<i64>(),
        DataType::BinaryView => array.as_binary_view(),
        _ => array.as_string_view(),
    }
}

impl<T: ByteArrayType> Strings for GenericByteArray<T> {
    fn bytes(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    fn long_bytes(&self) -> usize {
        self.offsets().lengths().filter(|&length| length as u128 > INLINE_BYTES).sum()
    }

    fn write(&self, strings: &mut [u128], heap: &mut Heap, _: Option<Vec<u64>>) -> usize {
        for (row, string) in strings.iter_mut().enumerate() {
            let bytes = self.bytes(row);
            let is_long = bytes.len() as u128 > INLINE_BYTES;
            *string = string_bits(bytes, if is_long { heap.push(bytes) } else { 0 });
        }
        self.offsets().lengths().max().unwrap_or(0)
    }
}

fn buffer_bytes(array: &dyn Strings) -> usize {
    array.buffers().iter().map(Buffer::len).sum()
}

impl<T: ByteViewType> Strings for GenericByteViewArray<T> {
    fn as_views(&self) -> Option<&[u128]> {
        Some(self.views())
    }

    fn bytes(&self, row: usize) -> &[u8] {
        self.value(row).as_ref()
    }

    fn buffers(&self) -> &[Buffer] {
        self.data_buffers()
    }

    fn long_bytes(&self) -> usize {
        self.total_buffer_bytes_used()
    }

    /// Views that repeat a string, as those from a Parquet dictionary do, share one copy of it.
    fn heap_bytes(&self) -> usize {
        match buffer_bytes(self) {
            0 => 0,
            held => held.min(self.long_bytes()),
        }
    }

    fn write(&self, strings: &mut [u128], heap: &mut Heap, copies: Option<Vec<u64>>) -> usize {
        let mut longest = 0;
        for (row, (string, &bits)) in strings.iter_mut().zip(self.views()).enumerate() {
            let view = ByteView::from(bits);
            longest = longest.max(view.length);
            *string = bits;
            if u128::from(view.length) > INLINE_BYTES {
                let address = match &copies {
                    Some(starts) => starts[view.buffer_index as usize] + u64::from(view.offset),
                    None => heap.push(self.bytes(row)),
                };
                *string = u128::from(bits as u64) | u128::from(address) << 64;
            }
        }
        longest as usize
    }
}
