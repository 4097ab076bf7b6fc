//! Decodes batches in the forms that a query's kernels were compiled for.

use arrow::datatypes::DataType;
use itertools::Itertools;
use rayon::prelude::*;

use super::RowGroupReader;
use super::column::{ColumnDecoder, Decoded, Step, fits_pages};
use super::list::ListDecoder;
use super::reader::Cursor;
use super::unpack::unpack_all;
use crate::column::{Repr, is_nested, leaves, shredded_all, value_type};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::{ColumnLoader, Forecast, Pipeline, Place};

/// Fewer rows than this are decoded sooner than other threads would wake.
const MIN_PARALLEL_ROWS: usize = 1 << 16;

/// What is expected of one column of a scan. If it is wrong, that costs only time.
#[derive(Clone)]
pub struct ParquetColumn {
    /// Its type, which must have passed [`check_type`](crate::column::check_type).
    pub data_type: DataType,
    /// Its bound and its nulls.
    pub forecast: Forecast,
    /// Whether it has few distinct values.
    pub repeats: bool,
    /// Whether a filter drops most rows before it is read.
    pub is_read_late: bool,
}

impl ParquetColumn {
    /// Returns whether it is to be decoded only for the rows that need it.
    pub fn is_paged(&self) -> bool {
        self.is_read_late
            && !is_nested(&self.data_type)
            && fits_pages(&self.data_type, self.forecast)
    }
}

/// Decodes the row groups of one scan, from any number of threads.
pub struct ParquetDecoder(Vec<FieldDecoder>);

/// Decodes one of the scan's columns, which may be nested.
struct FieldDecoder {
    data_type: DataType,
    /// A decoder for each leaf. A nested column needs them where the CPU decodes it.
    leaves: Vec<ColumnDecoder>,
    lists: Option<ListDecoder>,
}

/// Rows whose decoding has been queued.
pub struct DecodedBatch {
    /// The number of rows.
    pub rows: usize,
    /// The bytes that were sent to the device for them.
    pub sent_bytes: usize,
    /// The leaves of each column, or its lists.
    columns: Vec<Vec<Decoded>>,
}

impl ParquetDecoder {
    /// Returns a decoder whose batches start pipelines.
    pub fn new(columns: &[ParquetColumn]) -> Self {
        let decoder = |column: &ParquetColumn| {
            let own = leaves(&column.data_type)
                .into_iter()
                .zip(column.forecast.of_leaves(&column.data_type));
            let own = own.map(|(leaf, forecast)| match is_nested(&column.data_type) {
                true => ColumnDecoder::new(&leaf.data_type, forecast),
                false => ColumnDecoder::for_scan(column),
            });
            FieldDecoder::new(&column.data_type, own.collect())
        };
        Self(columns.iter().map(decoder).collect())
    }

    /// Returns a decoder whose batches are to be [loaded](Self::load) into `loaders`.
    pub fn for_cache(loaders: &[ColumnLoader]) -> Self {
        let decoder = |loader: &ColumnLoader| {
            FieldDecoder::new(
                &loader.data_type,
                loader.leaves.iter().map(ColumnDecoder::for_cache).collect(),
            )
        };
        Self(loaders.iter().map(decoder).collect())
    }

    /// Returns the type that it gives one of its columns.
    pub fn type_of(&self, column: usize) -> &DataType {
        &self.0[column].data_type
    }

    fn leaves(&self) -> impl Iterator<Item = &ColumnDecoder> {
        self.0.iter().flat_map(|field| &field.leaves)
    }

    /// Decodes the next batch of `reader`, which must have rows left. The batch has at most `max_rows`,
    /// and takes about `max_bytes` at most, besides a page or two for each column.
    pub fn decode(
        &self,
        stream: &Stream,
        reader: &mut RowGroupReader,
        max_rows: usize,
        max_bytes: usize,
    ) -> Result<DecodedBatch> {
        let row_bytes = self.leaves().map(|leaf| Repr::of(&leaf.data_type).width()).sum();
        let mut rows = reader.batch_rows(max_rows, max_bytes, row_bytes)?;
        let share = max_bytes / self.0.iter().filter(|field| field.lists.is_some()).count().max(1);
        for (field, cursor) in self.0.iter().zip(&mut reader.columns) {
            if let (Some(lists), Cursor::Pages(cursors)) = (&field.lists, cursor) {
                rows = lists.stage(stream, cursors, rows, share)?;
            }
        }
        reader.rows -= rows;
        let next =
            |(decoder, cursor): (&FieldDecoder, &mut Cursor)| decoder.next(stream, cursor, rows);
        let steps: Vec<Vec<Step>> = match rows < MIN_PARALLEL_ROWS {
            true => self.0.iter().zip(&mut reader.columns).map(next).try_collect()?,
            false => self.0.par_iter().zip(&mut reader.columns).map(next).collect::<Result<_>>()?,
        };
        let (mut sent_bytes, mut work) = (0, Vec::new());
        let mut decoded = |step: Step| {
            sent_bytes += step.sent_bytes;
            work.extend(step.work);
            step.decoded
        };
        let columns =
            steps.into_iter().map(|own| own.into_iter().map(&mut decoded).collect()).collect();
        unpack_all(stream, &work)?;
        Ok(DecodedBatch { rows, sent_bytes, columns })
    }

    /// Returns a pipeline over `batch`. All of a scan's pipelines must be made on the stream that will
    /// run them, once that has waited for the one that decoded them.
    pub fn pipeline(&self, stream: &Stream, batch: DecodedBatch) -> Result<Pipeline> {
        let columns = self.0.iter().zip(batch.columns);
        let columns = columns.map(|(decoder, decoded)| decoder.expression(stream, decoded));
        Ok(Pipeline::new(0..batch.rows, columns.try_collect()?))
    }

    /// Adds the columns of `batch` to `loaders`, on the stream that decoded them.
    pub fn load(
        &self,
        stream: &Stream,
        batch: DecodedBatch,
        loaders: &[ColumnLoader],
        place: Place,
    ) -> Result<()> {
        let rows = batch.rows;
        for ((decoder, loader), mut decoded) in self.0.iter().zip(loaders).zip(batch.columns) {
            if matches!(decoded[0], Decoded::Lists(_)) {
                let leaves = decoder.expression(stream, decoded)?.leaves().into_iter();
                let each =
                    leaves.map(|leaf| Pipeline::compute(stream, rows, leaf).map(Decoded::Values));
                decoded = each.try_collect()?;
            }
            for (leaf, decoded) in loader.leaves.iter().zip(decoded) {
                match decoded {
                    Decoded::Codes(codes) => leaf.keep(place, codes, true, rows),
                    Decoded::Values(mut values) => {
                        // Pages hold much besides their long strings.
                        values.repack_heaps(stream, rows, usize::MAX)?;
                        leaf.keep(place, values, false, rows);
                    }
                    _ => unreachable!("a cache's decoder has no paged column"),
                }
            }
        }
        Ok(())
    }
}

impl FieldDecoder {
    fn new(data_type: &DataType, leaves: Vec<ColumnDecoder>) -> Self {
        let data_type = value_type(data_type).clone();
        Self { lists: ListDecoder::new(&data_type), data_type, leaves }
    }

    fn next(&self, stream: &Stream, cursor: &mut Cursor, rows: usize) -> Result<Vec<Step>> {
        match (cursor, &self.lists) {
            (Cursor::Arrays(cursor), _) => {
                let arrays = shredded_all(&cursor.take(rows), &self.data_type)?;
                self.leaves
                    .iter()
                    .zip(arrays)
                    .map(|(leaf, arrays)| leaf.upload(stream, &arrays))
                    .collect()
            }
            (Cursor::Pages(cursors), Some(lists)) => Ok(vec![lists.next(stream, cursors, rows)?]),
            (Cursor::Pages(cursors), None) => {
                Ok(vec![self.leaves[0].next(stream, &mut cursors[0], rows)?])
            }
        }
    }

    fn expression(&self, stream: &Stream, decoded: Vec<Decoded>) -> Result<Expr> {
        let mut leaves = Vec::new();
        for (leaf, decoded) in self.leaves.iter().zip(decoded) {
            match (decoded, &self.lists) {
                (Decoded::Lists(decoded), Some(lists)) => return Ok(lists.expression(*decoded)),
                (decoded, _) => leaves.push(leaf.expression(stream, decoded)?),
            }
        }
        Ok(Expr::nested(leaves, &self.data_type))
    }
}
