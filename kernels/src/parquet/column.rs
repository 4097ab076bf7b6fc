//! Decodes one flat column.
//!
//! It comes out in one of three forms. Which is chosen while the query is planned, and changes
//! only if the data does not fit it:
//!
//! | Form | On the device | For |
//! |---|---|---|
//! | values | As an upload would give them | Most columns |
//! | codes | An `Int16` for each row, into a dictionary that the scan shares | Strings that repeat |
//! | pages | The pages themselves. The query's kernel decodes only the rows that it needs | Numbers that a selective filter does not read |

use std::slice;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::buffer::BooleanBuffer;
use arrow::datatypes::{DataType, UInt32Type};
use itertools::Itertools;
use parking_lot::Mutex;

use super::ParquetColumn;
use super::cursor::{PageCursor, StagedRows};
use super::entries::{Entries, MAX_ENTRIES};
use super::list::DecodedLists;
use super::runs::{Origins, PageRuns, RunTable, Wanted};
use super::unpack::{Placing, Unpacking};
use crate::column::{
    Column, Dictionary, PagedColumn, Repr, Vector, encoded, merge_heaps, upload_bits,
    upload_column, value_type,
};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, Failure, Function, Op};
use crate::pipeline::{Forecast, LeafLoader};

/// Up to this length, all of a column's strings are expected to be as long as its forecast says.
const EXACT_LENGTH: u128 = 3;

pub(super) fn fits_pages(data_type: &DataType, forecast: Forecast) -> bool {
    let repr = Repr::in_register(data_type, forecast.bound);
    repr != Repr::Bool && repr.width() <= 8
}

/// Uploads a word for each 32 rows, with their validity bits and the number of values before them.
fn upload_ranks(stream: &Stream, is_valid: &BooleanBuffer) -> Result<Column> {
    let chunks = is_valid.bit_chunks();
    let halves = chunks.iter_padded().flat_map(|word| [word as u32, (word >> 32) as u32]);
    let words = halves
        .scan(0, |rank, bits| Some([bits, std::mem::replace(rank, *rank + bits.count_ones())]));
    let words = stream.upload(bytemuck::cast_slice(&words.collect_vec()))?;
    Ok(Column::from_buffer(DataType::UInt64, &words))
}

/// Returns the number of a row's value among those in the pages, which hold none for a null.
fn value_index(ranks: Column) -> Expr {
    let row = Expr::position();
    let word = Function::new("parquet.cuh", "rank_word").of(vec![row.clone()], DataType::UInt32);
    let index = Function::new("parquet.cuh", "value_index").failing(Failure::Null);
    index.of(vec![Expr::load(ranks, &word), row], DataType::UInt32)
}

pub(super) struct ColumnDecoder {
    pub data_type: DataType,
    /// It only widens, so later batches reuse earlier kernels.
    forecast: Mutex<Forecast>,
    is_paged: bool,
    /// Whether it keeps values at their full width, as the elements of lists are.
    is_wide: bool,
    /// The dictionary that strings are looked up in, until it is full.
    dictionary: Option<Arc<Dictionary>>,
    /// The least bound of the codes, and the bound of the strings that they stand for.
    code_bound: u128,
    entry_bound: u128,
    entries: Mutex<Option<Entries>>,
}

pub(super) enum Decoded {
    Values(Column),
    Codes(Column),
    /// With a table of `value_index` in `parquet.cuh`, if it may have nulls.
    Pages(PagedColumn, Origins, Option<Column>),
    /// All the leaves of a column of lists.
    Lists(Box<DecodedLists>),
}

/// One column of a batch, and the work that is still to be queued for it.
pub(super) struct Step {
    pub decoded: Decoded,
    pub work: Vec<Unpacking>,
    pub sent_bytes: usize,
}

impl ColumnDecoder {
    pub fn new(data_type: &DataType, mut forecast: Forecast) -> Self {
        // Booleans are not measured.
        forecast.widen((Repr::of(data_type) == Repr::Bool).into(), false);
        Self {
            data_type: value_type(data_type).clone(),
            forecast: Mutex::new(forecast),
            is_paged: false,
            is_wide: false,
            dictionary: None,
            code_bound: 0,
            entry_bound: 0,
            entries: Mutex::default(),
        }
    }

    pub fn for_scan(column: &ParquetColumn) -> Self {
        let (bound, is_string) =
            (column.forecast.bound, Repr::of(&column.data_type) == Repr::String);
        let entry_bound = if bound <= EXACT_LENGTH { bound } else { Repr::String.loosest() };
        Self {
            is_paged: column.is_paged(),
            dictionary: (is_string && column.repeats)
                .then(|| Entries::dictionary(entry_bound).into()),
            code_bound: MAX_ENTRIES as u128 - 1,
            entry_bound,
            ..Self::new(&column.data_type, column.forecast)
        }
    }

    pub fn for_cache(loader: &LeafLoader) -> Self {
        Self {
            dictionary: loader.dictionary.clone(),
            ..Self::new(&loader.data_type, Forecast::default())
        }
    }

    pub fn for_elements(data_type: &DataType) -> Self {
        Self { is_wide: true, ..Self::new(data_type, Forecast::of_type(data_type, false)) }
    }

    fn repr(&self, data_type: &DataType, bound: u128) -> Repr {
        if self.is_wide { Repr::of(data_type) } else { Repr::narrowest(data_type, bound) }
    }

    /// Returns the bound up to which values need not be measured. A float has none to measure.
    pub fn known_bound(&self) -> u128 {
        if self.data_type.is_floating() { u128::MAX } else { self.forecast.lock().bound }
    }

    fn interning(&self) -> Option<&Dictionary> {
        self.dictionary.as_deref().filter(|dictionary| !dictionary.is_full())
    }

    pub fn next(&self, stream: &Stream, cursor: &mut PageCursor, rows: usize) -> Result<Step> {
        let interning = self.interning();
        self.unpack(stream, cursor.take(stream, rows, self.known_bound(), interning)?, interning)
    }

    fn widened(&self, bound: u128, has_nulls: bool) -> Forecast {
        let mut forecast = self.forecast.lock();
        forecast.widen(Repr::class_of(&self.data_type, bound), has_nulls);
        *forecast
    }

    /// Uploads arrays that the CPU has decoded.
    pub fn upload(&self, stream: &Stream, arrays: &[ArrayRef]) -> Result<Step> {
        let arrays: Vec<_> = arrays.iter().map(encoded).try_collect()?;
        let codes = self.interning().and_then(|dictionary| dictionary.encode(&arrays));
        let known = self.forecast.lock().bound;
        let mut column = match &codes {
            Some(codes) => {
                upload_column(stream, &DataType::Int16, slice::from_ref(codes), self.code_bound)?
            }
            None => upload_column(stream, &self.data_type, &arrays, known)?,
        };
        let bound = if codes.is_some() { 0 } else { column.bound };
        if self.widened(bound, column.validity.is_some()).has_nulls {
            column.allow_nulls(stream, arrays.iter().map(|array| array.len()).sum())?;
        }
        let sent_bytes = column.bytes();
        let decoded =
            if codes.is_some() { Decoded::Codes(column) } else { Decoded::Values(column) };
        Ok(Step { decoded, work: Vec::new(), sent_bytes })
    }

    pub fn unpack(
        &self,
        stream: &Stream,
        staged: StagedRows,
        interning: Option<&Dictionary>,
    ) -> Result<Step> {
        let StagedRows { validity: is_valid, pages, mut buffers, bound, sent_bytes } = staged;
        let (rows, count) = (is_valid.len(), is_valid.count_set_bits());
        let forecast = self.widened(bound, count < rows);
        let interning = interning.filter(|_| pages.iter().all(|page| page.values.codes.is_some()));
        let stays_paged = self.is_paged
            && fits_pages(&self.data_type, forecast)
            && pages.iter().all(PageRuns::has_words);
        let (wanted, data_type, bound) = match interning {
            Some(dictionary) => (
                Wanted::Codes,
                DataType::Int16,
                self.code_bound.max(dictionary.len().saturating_sub(1) as u128),
            ),
            None if stays_paged => (Wanted::LateValues, self.data_type.clone(), forecast.bound),
            None => (Wanted::Values, self.data_type.clone(), forecast.bound),
        };
        let table = RunTable::upload(stream, &pages, wanted)?;
        let sent_bytes = sent_bytes + table.bytes;
        merge_heaps(&mut buffers, []);
        if stays_paged {
            let column = PagedColumn { hints: table.hints, buffers, bound, range: None };
            let ranks = forecast.has_nulls.then(|| upload_ranks(stream, &is_valid)).transpose()?;
            return Ok(Step {
                decoded: Decoded::Pages(column, table.origins, ranks),
                work: Vec::new(),
                sent_bytes,
            });
        }

        let repr = self.repr(&data_type, bound);
        let to = Vector::allocate(stream, repr, rows)?;
        let mut column =
            Column { values: to.clone(), bound, ..Column::from_buffer(data_type, &to.buffer) };
        if column.has_long_strings() {
            column.heaps = buffers.clone();
        }
        let (mut values, mut placing) = (to.clone(), None);
        if count < rows {
            let validity = upload_bits(stream, [is_valid.clone()].into_iter())?;
            values = match count {
                // The kernel reads a value for a null too.
                0 => Vector::dense(stream.zeroed(repr.width())?, repr),
                _ => Vector::allocate(stream, repr, count)?,
            };
            placing = Some(Placing::new(stream, &is_valid, validity.buffer.clone(), to)?);
            column.validity = Some(validity);
        } else if forecast.has_nulls {
            column.allow_nulls(stream, rows)?;
        }
        let decoded =
            if interning.is_some() { Decoded::Codes(column) } else { Decoded::Values(column) };
        Ok(Step { decoded, work: vec![Unpacking { table, buffers, values, placing }], sent_bytes })
    }

    pub fn expression(&self, stream: &Stream, decoded: Decoded) -> Result<Expr> {
        match decoded {
            Decoded::Values(column) => Ok(Expr::stored(column)),
            Decoded::Lists(_) => unreachable!("lists have a decoder of their own"),
            Decoded::Codes(codes) => {
                let mut entries = self.entries.lock();
                let entries = match &mut *entries {
                    Some(entries) => entries,
                    none => none.insert(Entries::new(stream, &self.data_type, self.entry_bound)?),
                };
                let dictionary = self.dictionary.as_ref().expect("the codes are from it");
                Ok(Expr::load(entries.updated(stream, dictionary)?, &Expr::stored(codes)))
            }
            Decoded::Pages(column, origins, ranks) => {
                let explain = move |row: &[ArrayRef]| {
                    origins
                        .past_dictionary(row[0].as_primitive::<UInt32Type>().value(0) as usize)
                        .into()
                };
                let (row, data_type) =
                    (ranks.map_or(Expr::position(), value_index), &self.data_type);
                let value = Expr::new(Op::Decode(column), vec![row.clone()], data_type.clone());
                Ok(Expr::new(Op::Explained(Arc::new(explain)), vec![row, value], data_type.clone()))
            }
        }
    }
}
