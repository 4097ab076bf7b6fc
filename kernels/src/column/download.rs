//! Downloads a device batch as Arrow batches. Columns are copied in their narrow form, and widened
//! on the host.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayData, ArrayRef, BinaryViewArray, BooleanArray, LargeBinaryArray, LargeStringArray,
    NullArray, RecordBatch, RecordBatchOptions, make_array,
};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use bytemuck::cast_slice;
use itertools::Itertools;

use super::encoding::{decoded, encoded_type, max_values};
use super::shared_heaps::{HostHeap, addressable, shared_views, total_len};
use super::shred::assembled;
use super::upload::Integer;
use super::{
    Batch, Column, INLINE_BYTES, Measuring, Repr, SharedHeaps, head_type, is_nested, leaves,
    merge_heaps,
};
use crate::device::{self, Readback, Received, Stream};
use crate::error::Result;

/// Heaps that total no more than this are copied whole, which spares three launches and a wait.
const SMALL_HEAPS: usize = 64 << 10;

/// Downloads `batch` and waits for it. Returns it in pieces of at most `piece_rows`.
pub fn download(
    stream: &Stream,
    batch: &Batch,
    schema: &SchemaRef,
    piece_rows: usize,
) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
    let download = PendingDownload::start(stream, batch, &SharedHeaps::default())?.wait(stream)?;
    Ok(Arc::new(download).pieces(schema.clone(), 0..batch.rows, piece_rows))
}

impl Batch {
    /// Waits for its columns and returns them as arrays. It must have a row and a column.
    pub(crate) fn to_arrays(&self, stream: &Stream) -> Result<Vec<ArrayRef>> {
        let fields = self.types().into_iter().map(|data_type| Field::new("", data_type, true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let only = download(stream, self, &schema, self.rows)?.next().expect("it has a row");
        Ok(only?.columns().to_vec())
    }
}

/// A batch whose copy to the host has been queued.
pub struct PendingDownload {
    columns: Vec<Incoming<Readback>>,
}

impl PendingDownload {
    /// Queues the copies. It waits only if there are many bytes of strings. All the batches of one result
    /// should be given the same `shared`.
    pub fn start(stream: &Stream, batch: &Batch, shared: &SharedHeaps) -> Result<Self> {
        shared.forget_freed();
        let batch = batch.slice(0..batch.rows);
        let measurings = batch.columns.iter().map(|column| {
            let is_large =
                column.has_long_strings() && total_len(&shared.find(&column.heaps).1) > SMALL_HEAPS;
            let start = || Measuring::start(stream, &column.values, &column.heaps, batch.rows);
            is_large.then(start).transpose()
        });
        let measurings: Vec<_> = measurings.try_collect()?;
        let columns = batch.columns.iter().zip(measurings);
        let columns =
            columns.map(|(column, measuring)| Incoming::start(stream, column, measuring, shared));
        Ok(Self { columns: columns.try_collect()? })
    }

    /// Returns the bytes that cross the link.
    pub fn bytes(&self) -> usize {
        self.columns.iter().map(|column| column.bytes).sum()
    }

    /// Waits for `stream`, which must be the one that it was started on.
    pub fn wait(self, stream: &Stream) -> Result<Download> {
        stream.synchronize()?;
        Ok(Download {
            columns: self.columns.into_iter().map(|column| column.wait(stream)).try_collect()?,
        })
    }
}

/// A batch that has been copied to the host, and is not yet converted to Arrow.
pub struct Download {
    columns: Vec<Incoming<Received>>,
}

impl Download {
    /// Converts `rows` to Arrow lazily, in pieces of at most `piece_rows`. Each piece owns its
    /// memory, except for views of strings that rows share.
    pub fn pieces(
        self: Arc<Self>,
        schema: SchemaRef,
        mut rows: Range<usize>,
        piece_rows: usize,
    ) -> impl Iterator<Item = Result<RecordBatch>> + Send {
        // The parts of lists are read as views, so that their elements can share bytes too.
        let types = schema.fields().iter().flat_map(|field| {
            let rest = leaves(field.data_type()).into_iter().skip(1);
            let rest =
                rest.map(|leaf| if leaf.is_part() { DataType::BinaryView } else { leaf.data_type });
            [field.data_type().clone()].into_iter().chain(rest)
        });
        let types = types.collect_vec();
        std::iter::from_fn(move || {
            let columns = self.columns.iter().zip(&types);
            let count = columns.fold(piece_rows.min(rows.len()), |count, (column, data_type)| {
                column.rows_that_fit(data_type, rows.start..rows.start + count)
            });
            rows.start += count;
            (count > 0).then(|| self.piece(&schema, &types, rows.start - count..rows.start))
        })
    }

    fn piece(
        &self,
        schema: &SchemaRef,
        types: &[DataType],
        rows: Range<usize>,
    ) -> Result<RecordBatch> {
        let leaves = self.columns.iter().zip(types).map(|(column, data_type)| -> Result<_> {
            let data_type = if is_nested(data_type) { head_type(data_type) } else { data_type };
            Ok(decoded(column.array(&encoded_type(data_type), rows.clone())?, data_type)?)
        });
        let mut leaves = leaves.collect::<Result<Vec<_>>>()?.into_iter();
        let arrays = schema.fields().iter().map(|field| assembled(&mut leaves, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(schema.clone(), arrays.try_collect()?, &options)?)
    }
}

struct Incoming<Bytes> {
    repr: Repr,
    values: Bytes,
    validity: Option<Bytes>,
    /// The string heaps that this download copies, with their device addresses and sorted by those.
    heaps: Vec<(u64, Bytes)>,
    /// Present if rows may share their strings. On arrival, `heaps` join these.
    shared: Option<Vec<HostHeap>>,
    bytes: usize,
}

impl Incoming<Readback> {
    fn start(
        stream: &Stream,
        column: &Column,
        measuring: Option<Measuring>,
        known: &SharedHeaps,
    ) -> Result<Self> {
        let (mut values, mut heaps) = (column.values.buffer.clone(), Vec::new());
        let (mut shared, mut fetched_bytes) = (None, 0);
        if column.has_long_strings() {
            merge_heaps(&mut heaps, &column.heaps);
            let (mut copies, missing) = known.find(&heaps);
            match measuring.map(|measuring| measuring.wait(stream)).transpose()? {
                Some(repacking) if !missing.is_empty() && known.allows(&repacking, &missing) => {
                    shared = (repacking.total_bytes > repacking.packed_bytes).then(Vec::new);
                    values = stream.allocate(values.len())?;
                    heaps = vec![repacking.finish(stream, &values)?];
                }
                Some(_) => {
                    copies.extend(known.fetch(stream, &missing)?);
                    (heaps, shared, fetched_bytes) =
                        (Vec::new(), Some(copies), total_len(&missing));
                }
                None => (heaps, shared) = (missing, Some(copies)),
            }
        }
        let validity = column.validity.as_ref().map(|validity| &validity.buffer);
        let read_heap =
            |heap: &device::Buffer| stream.read(heap).map(|read| (heap.address(), read));
        Ok(Self {
            repr: column.values.repr,
            bytes: values.len()
                + validity.map_or(0, |flags| flags.len())
                + total_len(&heaps)
                + fetched_bytes,
            values: stream.read(&values)?,
            validity: validity.map(|validity| stream.read(validity)).transpose()?,
            heaps: heaps.iter().map(read_heap).try_collect()?,
            shared,
        })
    }

    fn wait(self, stream: &Stream) -> Result<Incoming<Received>> {
        let Self { repr, values, validity, heaps, shared, bytes } = self;
        let heaps =
            heaps.into_iter().map(|(address, heap)| heap.wait(stream).map(|heap| (address, heap)));
        let mut heaps: Vec<_> = heaps.try_collect()?;
        // Arrow's batches may live long, so they must not keep the device's staging memory.
        let copied = |(address, heap): (u64, Received)| (address, heap.as_slice::<u8>().into());
        let shared = shared.map(|copies| addressable(heaps.drain(..).map(copied).chain(copies)));
        let validity = validity.map(|validity| validity.wait(stream)).transpose()?;
        Ok(Incoming { repr, values: values.wait(stream)?, validity, heaps, shared, bytes })
    }
}

impl Incoming<Received> {
    /// Returns how many of `rows` one array should take: at least one, and few enough that no
    /// offset overflows.
    fn rows_that_fit(&self, data_type: &DataType, rows: Range<usize>) -> usize {
        const MAX_STRING_BYTES: usize = 256 << 20;
        let mut count = rows.len().min(max_values(data_type));
        if (!self.heaps.is_empty() || self.shared.is_some()) && count > 0 {
            let mut bytes = 0;
            let strings = &self.values.as_slice::<[u32; 4]>()[rows.start..][..count];
            let fitting = strings.iter().take_while(|[length, ..]| {
                bytes += *length as usize;
                bytes <= MAX_STRING_BYTES
            });
            count = fitting.count().max(1);
        }
        count
    }

    fn array(&self, data_type: &DataType, rows: Range<usize>) -> Result<ArrayRef> {
        let validity = self.validity.as_ref().map(Received::as_slice);
        let nulls = validity.map(|bytes| NullBuffer::new(flags(&bytes[rows.clone()])));
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        let width = self.repr.width();
        let values: &[u8] = &self.values.as_slice()[rows.start * width..rows.end * width];

        let buffer = match Repr::of(data_type) {
            _ if data_type.is_null() => return Ok(Arc::new(NullArray::new(rows.len()))),
            Repr::Bool => return Ok(Arc::new(BooleanArray::new(flags(values), nulls))),
            Repr::String => return Ok(self.strings(data_type, values, nulls)),
            full if full == self.repr => Buffer::from_slice_ref(values),
            full => match full.width() {
                2 => widen::<i16>(values, width),
                4 => widen::<i32>(values, width),
                8 => widen::<i64>(values, width),
                _ => widen::<i128>(values, width),
            },
        };
        let data = ArrayData::builder(data_type.clone()).len(rows.len()).nulls(nulls);
        Ok(make_array(data.add_buffer(buffer).build()?))
    }

    fn strings(&self, data_type: &DataType, values: &[u8], nulls: Option<NullBuffer>) -> ArrayRef {
        let heaps = self.heaps.iter().map(|(address, heap)| (*address, heap.as_slice::<u8>()));
        let shared =
            self.shared.iter().flatten().map(|(address, heap)| (*address, heap.as_slice()));
        let heaps = heaps.chain(shared).collect_vec();
        let bytes_at = |address: u64| {
            let (start, heap) = heaps[heaps.partition_point(|(start, _)| *start <= address) - 1];
            &heap[(address - start) as usize..]
        };
        let strings = values.chunks_exact(self.repr.width()).enumerate().map(|(row, value)| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return None;
            }
            Some(match self.repr {
                Repr::Short(_) => &value[1..][..value[0].into()],
                _ => match cast_slice::<u8, u32>(value)[0] as usize {
                    length if length as u128 <= INLINE_BYTES => &value[4..][..length],
                    length => &bytes_at(cast_slice::<u8, u64>(value)[1])[..length],
                },
            })
        });
        if matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
            let views = match &self.shared {
                Some(heaps) => shared_views(heaps, cast_slice(values), nulls.clone()),
                None => BinaryViewArray::from_iter(strings),
            };
            return match data_type.is_string() {
                // SAFETY: strings come from Arrow, and kernels write and cut only whole characters.
                true => Arc::new(unsafe { views.to_string_view_unchecked() }),
                false => Arc::new(views),
            };
        }
        let binary = LargeBinaryArray::from_iter(strings);
        if !data_type.is_string() {
            return Arc::new(binary);
        }
        let (offsets, bytes, nulls) = binary.into_parts();
        // SAFETY: as above.
        Arc::new(unsafe { LargeStringArray::new_unchecked(offsets, bytes, nulls) })
    }
}

/// Packs bytes that are 0 or 1 into a bitmap, eight with each multiplication.
fn flags(bytes: &[u8]) -> BooleanBuffer {
    let pack = |eight: [u8; 8]| {
        (u64::from_le_bytes(eight).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8
    };
    let (chunks, rest) = bytes.as_chunks();
    let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0));
    let packed: Vec<u8> = chunks.iter().copied().chain([last]).map(pack).collect();
    BooleanBuffer::new(packed.into(), 0, bytes.len())
}

fn widen<To: Integer>(values: &[u8], width: usize) -> Buffer {
    fn from<From: Integer, To: Integer>(values: &[From]) -> Buffer {
        Buffer::from_vec(values.iter().map(|value| To::truncated(value.widened())).collect())
    }
    match width {
        1 => from::<i8, To>(cast_slice(values)),
        2 => from::<i16, To>(cast_slice(values)),
        4 => from::<i32, To>(cast_slice(values)),
        _ => from::<i64, To>(cast_slice(values)),
    }
}
