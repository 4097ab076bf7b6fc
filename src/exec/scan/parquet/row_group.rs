//! Fetches the wanted pages of a row group, and hands each column to the device or to the `parquet` crate.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, UInt32Array};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::Field;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion::parquet::DecodeResult;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{
    ParquetRecordBatchReader, RowSelection, RowSelectionPolicy,
};
use datafusion::parquet::arrow::push_decoder::ParquetPushDecoderBuilder;
use datafusion::parquet::basic::CompressionCodec;
use datafusion::parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_cuda_kernels::{
    self as kernels, Chunk, ChunkLayout, Codec, ColumnSource, RowGroupReader, damaged,
};
use itertools::Itertools;

use super::column::{FileColumn, LeafFormat, evaluate};
use super::file::RowGroup;

/// The rows that the `parquet` crate decodes at a time.
const CPU_BATCH_ROWS: usize = 8192;

/// Some neighbouring pages of a chunk.
struct Segment {
    first_row: usize,
    range: Range<u64>,
    bytes: Bytes,
}

pub(super) struct Fetched {
    pub group: RowGroup,
    /// The segments of each leaf.
    leaves: BTreeMap<usize, Vec<Segment>>,
}

type Arrays = Box<dyn Iterator<Item = kernels::Result<ArrayRef>> + Send>;

impl RowGroup {
    pub fn rows(&self) -> usize {
        self.wanted.iter().map(Range::len).sum()
    }

    /// Keeps only its first `rows` wanted rows.
    pub fn truncate(&mut self, mut rows: usize) {
        self.wanted.retain_mut(|range| {
            range.end = range.start + range.len().min(rows);
            rows -= range.len();
            range.start < range.end
        });
    }

    fn metadata(&self) -> &RowGroupMetaData {
        self.file.metadata.metadata().row_group(self.index)
    }

    pub fn is_whole(&self) -> bool {
        self.rows() == self.metadata().num_rows() as usize
    }

    /// Returns whether a dynamic filter has ruled it out since its file was opened.
    pub fn is_ruled_out(&self) -> bool {
        self.file.pruner.rules_out(&self.file.metadata, self.index)
    }

    /// Returns the columns to read.
    pub(super) fn columns(&self) -> impl Iterator<Item = (&FileColumn, &Field)> {
        let all = self.file.columns.iter().zip(&self.file.scan.fields).enumerate();
        all.filter(|(index, _)| self.only.as_ref().is_none_or(|only| only.contains(index)))
            .map(|(_, column)| column)
    }

    fn leaves(&self) -> impl Iterator<Item = usize> {
        self.columns().flat_map(|(column, _)| column.leaves()).copied()
    }

    /// Returns the bytes that one of the scan's columns has for a row once it is decompressed, by the footer.
    pub fn row_bytes(&self, column: usize) -> usize {
        let chunks =
            self.file.columns[column].leaves().iter().map(|&leaf| self.metadata().column(leaf));
        let bytes =
            chunks.map(|chunk| chunk.uncompressed_size() as usize).fold(0, usize::saturating_add);
        bytes / (self.metadata().num_rows() as usize).max(1)
    }

    /// Returns the size of the chunks that it reads, by the footer.
    pub fn compressed_bytes(&self) -> usize {
        let sizes =
            self.leaves().map(|leaf| self.metadata().column(leaf).compressed_size() as usize);
        sizes.fold(0, usize::saturating_add)
    }

    /// Returns the wanted rows, unless they are all of them.
    fn selection(&self) -> Option<RowSelection> {
        let rows = self.metadata().num_rows() as usize;
        (!self.is_whole())
            .then(|| RowSelection::from_consecutive_ranges(self.wanted.iter().cloned(), rows))
    }

    /// Returns where a leaf's wanted pages are. Only an offset index tells them from the others.
    fn segments(&self, leaf: usize, selection: Option<&RowSelection>) -> Result<Vec<Segment>> {
        let (chunk, file_bytes) =
            (self.metadata().column(leaf), self.file.readers.file.object_meta.size);
        let segment = |first_row: i64, start: i64, size: i64| {
            let range = start as u64..start.wrapping_add(size) as u64;
            if first_row < 0 || range.start > range.end || range.end > file_bytes {
                return exec_err!(
                    "the column {} lies outside the file, which may be cut short",
                    chunk.column_path()
                );
            }
            Ok(Segment { first_row: first_row as usize, range, bytes: Bytes::new() })
        };
        let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
        let index = self.file.metadata.metadata().offset_index();
        let pages = index
            .and_then(|index| index.get(self.index)?.get(leaf))
            .map(|index| index.page_locations());
        let Some((selection, pages)) = selection.zip(pages) else {
            return Ok(vec![segment(0, start, chunk.compressed_size())?]);
        };
        let dictionary = pages.first().filter(|first| first.offset != start);
        let dictionary =
            dictionary.map(|first| segment(0, start, first.offset.wrapping_sub(start)));
        let mut wanted = selection.scan_ranges(pages).into_iter().peekable();
        let pages = pages
            .iter()
            .filter(|page| wanted.next_if(|range| range.start == page.offset as u64).is_some());
        let pages = pages.map(|page| {
            segment(page.first_row_index, page.offset, page.compressed_page_size.into())
        });
        dictionary.into_iter().chain(pages).collect()
    }

    /// Returns `None` if a dynamic filter has ruled it out by now.
    pub(super) async fn fetch(self) -> Result<Option<Fetched>> {
        let (file, selection) = (&self.file, self.selection());
        // A load must give the rows that it was told of.
        if self.only.is_none() && self.is_ruled_out() {
            return Ok(None);
        }
        let mut leaves = BTreeMap::new();
        for leaf in self.leaves() {
            leaves.insert(leaf, self.segments(leaf, selection.as_ref())?);
        }
        let ranges = leaves.values().flatten().map(|segment| segment.range.clone()).collect_vec();
        if !ranges.is_empty() {
            let mut reader = file.readers.take()?;
            let fetched = reader.get_byte_ranges(ranges).await?;
            file.readers.put_back(reader);
            leaves
                .values_mut()
                .flatten()
                .zip(fetched)
                .for_each(|(segment, bytes)| segment.bytes = bytes);
        }
        Ok(Some(Fetched { group: self, leaves }))
    }
}

/// Returns readers for the rows of `groups`, in order. Neighbours share one, and so share batches, if the
/// device decodes the same columns of them. A page that needs over `page_bytes` is left to the CPU.
pub(super) fn readers(
    groups: Vec<Fetched>,
    page_bytes: usize,
) -> kernels::Result<Vec<RowGroupReader>> {
    let mut readers: Vec<(Vec<ColumnSource>, usize)> = Vec::new();
    for fetched in groups.into_iter().map(Arc::new) {
        let (columns, rows) = (fetched.group.columns(), fetched.group.rows());
        let sources: Vec<_> = columns
            .map(|(column, field)| fetched.source(column, field, page_bytes))
            .try_collect()?;
        let is_alike = |(earlier, _): &&mut (Vec<ColumnSource>, _)| {
            earlier
                .iter()
                .map(ColumnSource::is_chunks)
                .eq(sources.iter().map(ColumnSource::is_chunks))
        };
        match readers.last_mut().filter(is_alike) {
            Some((earlier, total)) => {
                earlier.iter_mut().zip(sources).for_each(|(earlier, more)| earlier.append(more));
                *total += rows;
            }
            None => readers.push((sources, rows)),
        }
    }
    Ok(readers.into_iter().map(|(columns, rows)| RowGroupReader::new(columns, rows)).collect())
}

impl Fetched {
    pub fn bytes(&self) -> usize {
        self.leaves.values().flatten().map(|segment| segment.bytes.len()).sum()
    }

    /// Decodes the wanted rows of each column on the CPU.
    pub fn arrays(self) -> kernels::Result<Vec<Vec<ArrayRef>>> {
        let this = Arc::new(self);
        let columns = this.group.columns().map(|(column, field)| match column {
            FileColumn::Constant(value) => {
                Ok(vec![take(value, &UInt32Array::from(vec![0; this.group.rows()]), None)?])
            }
            FileColumn::Stored { expr, leaves, .. } => this.on_cpu(expr, leaves, field)?.collect(),
        });
        columns.collect()
    }

    fn place(&self, field: &Field) -> String {
        let RowGroup { file, index, .. } = &self.group;
        format!("the column {} in row group {index} of {}", field.name(), file.readers.file.path())
    }

    fn layout(&self, leaf: usize, field: &Field) -> kernels::Result<ChunkLayout> {
        layout_of(
            self.group.metadata().column(leaf),
            &self.place(field),
            self.group.metadata(),
            field,
        )
    }

    fn segments(&self, leaf: usize) -> Vec<(usize, Buffer)> {
        self.leaves[&leaf]
            .iter()
            .map(|page| (page.first_row, Buffer::from(page.bytes.clone())))
            .collect()
    }

    fn source(
        self: &Arc<Self>,
        column: &FileColumn,
        field: &Field,
        page_bytes: usize,
    ) -> kernels::Result<ColumnSource> {
        let RowGroup { file, wanted, .. } = &self.group;
        let (expr, leaves, formats) = match column {
            FileColumn::Stored { expr, leaves, formats } => (expr, leaves, formats),
            FileColumn::Constant(value) => {
                return Ok(ColumnSource::Chunks(vec![vec![Chunk::constant(
                    value,
                    self.group.rows(),
                )?]]));
            }
        };
        let objection = match formats {
            Ok(formats) if formats[0].list.is_some() && self.group.selection().is_some() => {
                "only some of its lists are wanted".into()
            }
            Ok(formats) => {
                let chunks =
                    leaves.iter().zip(formats).map(|(&leaf, &LeafFormat { values, list })| {
                        let layout = self.layout(leaf, field)?;
                        let layout = ChunkLayout {
                            list,
                            is_nullable: layout.is_nullable || list.is_some(),
                            ..layout
                        };
                        Chunk::parse(layout, values, self.segments(leaf), wanted)
                    });
                let chunks: Vec<Chunk> = chunks.try_collect()?;
                match chunks.iter().find_map(|chunk| chunk.objection(page_bytes)) {
                    Some(objection) => objection,
                    None => {
                        return Ok(ColumnSource::Chunks(
                            chunks.into_iter().map(|chunk| vec![chunk]).collect(),
                        ));
                    }
                }
            }
            Err(objection) => objection.clone(),
        };
        file.scan.count_cpu_rows(field.name(), &objection, self.group.rows());
        Ok(ColumnSource::Arrays(vec![self.on_cpu(expr, leaves, field)?]))
    }

    /// Decodes a column as its arrays are asked for.
    fn on_cpu(
        self: &Arc<Self>,
        expr: &PhysicalExprRef,
        leaves: &[usize],
        field: &Field,
    ) -> kernels::Result<Arrays> {
        for &leaf in leaves {
            self.layout(leaf, field)?.check_sizes(&self.segments(leaf))?;
        }
        let (this, place) = (self.clone(), self.place(field));
        let (expr, leaves, field) = (expr.clone(), leaves.to_vec(), field.clone());
        let (mut reader, mut left) = (None, self.group.rows());
        let mut next = move || -> Result<Option<ArrayRef>> {
            if left == 0 {
                return Ok(None);
            }
            let reader = match &mut reader {
                Some(reader) => reader,
                none => none.insert(this.cpu_reader(&leaves)?),
            };
            let miscounted =
                || exec_datafusion_err!("its pages do not have the rows of its row group");
            let batch = reader.next().ok_or_else(miscounted)??;
            left = left.checked_sub(batch.num_rows()).ok_or_else(miscounted)?;
            let array = evaluate(&expr, &batch, this.group.file.metadata.schema(), &field)?;
            if !field.is_nullable() && array.null_count() > 0 {
                return exec_err!("it has a null, but the table declares it NOT NULL");
            }
            Ok(Some(array))
        };
        // The crate panics on some damaged pages.
        Ok(Box::new(std::iter::from_fn(move || {
            let outcome = catch_unwind(AssertUnwindSafe(&mut next));
            let outcome = outcome.unwrap_or_else(|_| exec_err!("a page cannot be decoded"));
            outcome.map_err(|why| damaged(&place, why.message())).transpose()
        })))
    }

    fn cpu_reader(&self, leaves: &[usize]) -> Result<ParquetRecordBatchReader> {
        let metadata = &self.group.file.metadata;
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(metadata.clone())
            .with_row_groups(vec![self.group.index])
            .with_projection(ProjectionMask::leaves(
                metadata.parquet_schema(),
                leaves.iter().copied(),
            ))
            .with_row_selection_policy(RowSelectionPolicy::Selectors);
        // The crate caps this at the rows that the footer gives the whole file, which old writers left at zero.
        if metadata.metadata().file_metadata().num_rows() > 0 {
            builder = builder.with_batch_size(CPU_BATCH_ROWS);
        }
        if let Some(selection) = self.group.selection() {
            builder = builder.with_row_selection(selection);
        }
        let mut decoder = builder.build()?;
        for segment in leaves.iter().flat_map(|leaf| &self.leaves[leaf]) {
            decoder.push_range(segment.range.clone(), segment.bytes.clone())?;
        }
        match decoder.try_next_reader()? {
            DecodeResult::Data(reader) => Ok(reader),
            _ => exec_err!("its offset index does not match its pages"),
        }
    }
}

fn layout_of(
    chunk: &ColumnChunkMetaData,
    place: &str,
    group: &RowGroupMetaData,
    field: &Field,
) -> kernels::Result<ChunkLayout> {
    let codec = match chunk.compression_codec() {
        CompressionCodec::UNCOMPRESSED => Codec::Uncompressed,
        CompressionCodec::SNAPPY => Codec::Snappy,
        CompressionCodec::GZIP => Codec::Gzip,
        CompressionCodec::BROTLI => Codec::Brotli,
        CompressionCodec::LZ4 => Codec::Lz4,
        CompressionCodec::LZ4_RAW => Codec::Lz4Raw,
        CompressionCodec::ZSTD => Codec::Zstd,
        CompressionCodec::LZO => return Err(damaged(place, "DataFusion does not read LZO")),
    };
    Ok(ChunkLayout {
        place: place.into(),
        codec,
        max_level: chunk.column_descr().max_def_level() as u8,
        list: None,
        is_nullable: field.is_nullable(),
        rows: group.num_rows() as usize,
        uncompressed_bytes: chunk.uncompressed_size().try_into().unwrap_or(0),
    })
}
