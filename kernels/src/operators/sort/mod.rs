//! Sort and top-k.
//!
//! A [`Sorter`] buffers its input and sorts row numbers, not rows. Its output is a pipeline that
//! gathers the rows through that permutation, so the next kernel moves only the columns that it
//! reads. The sort is stable.
//!
//! ```text
//!  keys ─▶ long strings to ranks ─▶ packed words ─▶ LSD radix sort ─▶ permutation
//!    │     (`rank`)                 (`order`)       (`radix`)              ▲
//!    └──── up to 256 rows: compare all pairs (`small`) ────────────────────┘
//! ```
//!
//! With a `fetch` of k, the buffer is pruned to its best k rows whenever it has grown well past
//! that. A sample gives a threshold that few rows pass, and only those are sorted. The k-th row
//! then filters later batches inside their own kernels. For input that does not fit,
//! [`Sorter::splitters`] gives the ranges of a sample sort.

mod group_top;
mod haystack;
mod merge;
mod order;
mod radix;
mod rank;
mod small;

use arrow::array::ArrayRef;
use arrow::compute::SortOptions;
use itertools::{Itertools, izip};

use crate::column::{Batch, Column, Repr};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Arithmetic, Comparison, Expr, RowAt};
use crate::pipeline::{BufferedBatches, Pipeline};
pub use group_top::GroupTop;
pub use haystack::Haystack;
pub use merge::{Merger, split_at_last_key};
pub(crate) use order::{InvertOrder, PackWords, sorted_order};
pub(crate) use radix::{CountDigits, DifferingBits, ScatterDigits};
pub(crate) use rank::{ReadWindows, SplitTies};
pub(crate) use small::SmallSort;

/// Fewer rows than this are quicker to sort than to prune.
const MIN_PRUNED_ROWS: usize = 8192;

/// One column of an order. Floats follow IEEE 754's total order, and strings that of their bytes.
#[derive(Clone)]
pub struct SortKey {
    /// The expression to sort by.
    pub value: Expr,
    /// The direction, and where nulls go.
    pub options: SortOptions,
}

/// A sort in progress.
pub struct Sorter {
    keys: Vec<SortKey>,
    fetch: usize,
    buffered: BufferedBatches,
    /// The keys of the `fetch`th row so far. Only rows that sort before it can still be in the
    /// result.
    threshold: Option<Vec<Expr>>,
    /// That row, until [`Self::take_threshold`] has given its keys.
    unpublished: Option<Batch>,
    /// Present if the threshold is to be kept up to date, with how many keys the input is sorted by.
    sorted_keys: Option<usize>,
    is_complete: bool,
    group_top: Option<GroupTop>,
}

impl Sorter {
    /// Returns an empty sorter. With a `fetch`, its memory grows with that number and not with the
    /// input.
    pub fn new(keys: Vec<SortKey>, fetch: Option<usize>) -> Self {
        Self {
            keys,
            fetch: fetch.unwrap_or(usize::MAX),
            buffered: BufferedBatches::default(),
            threshold: None,
            unpublished: None,
            sorted_keys: None,
            is_complete: false,
            group_top: None,
        }
    }

    /// Returns what it sorts by.
    pub fn keys(&self) -> &[SortKey] {
        &self.keys
    }

    /// Returns how many rows a top-k keeps.
    pub fn fetch(&self) -> Option<usize> {
        Some(self.fetch).filter(|&fetch| fetch < usize::MAX)
    }

    /// Makes a top-k find its threshold as soon as it can, as that will spare the reading of rows.
    /// Its input is in the order of the first `sorted_keys` keys, which may be none.
    pub fn eager(self, sorted_keys: usize) -> Self {
        Self { sorted_keys: Some(sorted_keys), ..self }
    }

    /// Lets it leave out rows that are not among the first of their group.
    pub fn for_group_top(self, group_top: Option<GroupTop>) -> Self {
        Self { group_top, ..self }
    }

    /// Returns whether the order of the input shows that no later row can be in the result.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// Returns the keys of the `fetch`th row so far, if that row has changed since the last call.
    pub fn take_threshold(&mut self, stream: &Stream) -> Result<Option<Vec<ArrayRef>>> {
        let Some(row) = self.unpublished.take() else { return Ok(None) };
        let keys = self.key_values(&row.at(&Expr::position()));
        Pipeline::new(0..1, keys).to_arrays(stream).map(Some)
    }

    /// Estimates the peak memory that [`Self::finish`] would take now.
    pub fn bytes_to_finish(&self) -> usize {
        /// The radix sort double-buffers an 8-byte word and a 4-byte row number.
        const RADIX_BYTES_PER_ROW: usize = 24;
        let key_bytes = |key: &SortKey| match Repr::of(key.value.data_type()) {
            Repr::String => 48,
            repr => repr.width().min(8),
        };
        self.buffered
            .bytes_to_concat(RADIX_BYTES_PER_ROW + self.keys.iter().map(key_bytes).sum::<usize>())
    }

    /// Returns the rows that it has buffered, which are not yet sorted.
    pub fn buffered(&mut self) -> &mut BufferedBatches {
        &mut self.buffered
    }

    /// Adds rows.
    pub fn push(&mut self, stream: &Stream, mut pipeline: Pipeline) -> Result<()> {
        if let Some(threshold) = &self.threshold {
            // A row that is past the threshold in sorted keys is kept too, so that it is noticed.
            let passes = self.comes_before(&pipeline, threshold);
            pipeline.push_filter(self.is_past(&pipeline).into_iter().fold(passes, Expr::or));
        }
        let before = self.buffered.rows();
        self.buffered.append(stream, &pipeline)?;
        let last = self.buffered.last_row().filter(|_| self.buffered.rows() > before);
        if self.is_worth_pruning(stream) {
            self.prune(stream)?;
        }
        if let Some(mut last) = last.as_ref().map(Pipeline::from)
            && let Some(is_past) = self.is_past(&last)
        {
            last.push_filter(is_past);
            last.columns.clear();
            self.is_complete = !last.collect(stream)?.is_empty();
        }
        Ok(())
    }

    /// Keeps only the first `fetch` rows, the last of which becomes the threshold.
    fn prune(&mut self, stream: &Stream) -> Result<()> {
        let mut candidates = self.take_all(stream)?;
        if candidates.rows >= MIN_PRUNED_ROWS && candidates.rows / 4 >= self.fetch {
            candidates = self.candidates(stream, &candidates)?;
        }
        let order = Expr::stored(self.order_of(stream, &candidates)?);
        let mut best = Pipeline::new(0..self.fetch, candidates.at(&order)).collect(stream)?;
        best.columns.iter_mut().try_for_each(|column| column.release_heaps(stream, self.fetch))?;
        self.threshold = Some(self.key_values(&best.at(&Expr::index(self.fetch - 1))));
        self.unpublished = Some(best.slice(self.fetch - 1..self.fetch));
        self.buffered.push(best);
        Ok(())
    }

    /// Returns whether a row comes after the threshold in the keys that the input is sorted by.
    fn is_past(&self, pipeline: &Pipeline) -> Option<Expr> {
        let count = self.sorted_keys.filter(|&count| count > 0)?;
        let options = self.keys[..count].iter().map(|key| key.options);
        let (threshold, own) = (self.threshold.clone()?, self.key_values(&pipeline.columns));
        Some(Expr::precedes(izip!(threshold, own, options)))
    }

    /// Sorts the rows, and returns them in pipelines of at most `batch_rows`.
    pub fn finish(mut self, stream: &Stream, batch_rows: usize) -> Result<Vec<Pipeline>> {
        let mut all = self.take_all(stream)?;
        if let Some(top) = &self.group_top {
            all = top.candidates(stream, all)?;
        }
        let count = all.rows.min(self.fetch);
        let row = if all.rows > 1 {
            Expr::stored(self.order_of(stream, &all)?)
        } else {
            Expr::position()
        };
        Ok(Pipeline::new(0..count, all.at(&row)).split(batch_rows))
    }

    /// Returns up to `count` evenly spaced keys of the sorted rows, which split the order into
    /// ranges.
    pub fn splitters(mut self, stream: &Stream, count: usize) -> Result<Haystack> {
        let all = self.take_all(stream)?;
        let count = count.min(all.rows);
        let spacing = all.rows / count;
        let place = Expr::position()
            .combine(Arithmetic::Multiply, Expr::index(spacing))
            .plus(Expr::index(spacing / 2));
        let row = Expr::load(self.order_of(stream, &all)?, &place);
        let keys = Pipeline::new(0..count, self.key_values(&all.at(&row))).collect(stream)?;
        Ok(Haystack::new(keys, self.keys.iter().map(|key| key.options).collect()))
    }

    fn take_all(&mut self, stream: &Stream) -> Result<Batch> {
        let types = self.buffered.types();
        std::mem::take(&mut self.buffered).concat(stream, &types)
    }

    fn is_worth_pruning(&self, stream: &Stream) -> bool {
        let is_large = self.buffered.rows() >= MIN_PRUNED_ROWS
            || self.buffered.bytes() > stream.memory_pool().batch_bytes();
        let multiple = match (self.sorted_keys, &self.threshold) {
            (Some(_), None) => 1,
            (Some(_), Some(_)) => 2,
            _ if is_large => 4,
            _ => return false,
        };
        self.buffered.rows() / multiple >= self.fetch && self.fetch > 0
    }

    fn key_values(&self, columns: &[Expr]) -> Vec<Expr> {
        Expr::bind_all(&self.keys.iter().map(|key| key.value.clone()).collect_vec(), columns)
    }

    fn order_of(&self, stream: &Stream, batch: &Batch) -> Result<Column> {
        self.order_among(stream, batch.rows, &batch.at(&Expr::position()))
    }

    fn order_among(&self, stream: &Stream, count: usize, columns: &[Expr]) -> Result<Column> {
        let values = Pipeline::new(0..count, self.key_values(columns)).collect(stream)?;
        let keys = values.columns.into_iter().zip(self.keys.iter().map(|key| key.options));
        sorted_order(stream, keys.collect(), count)
    }

    /// Returns a superset of the first `fetch` rows: an evenly spaced sample, and the rows that
    /// sort before the sample's `fetch`th. Each part has about √(rows × fetch) rows.
    fn candidates(&self, stream: &Stream, batch: &Batch) -> Result<Batch> {
        let spacing = (batch.rows / self.fetch).isqrt();
        let sampled =
            |number: Expr| batch.at(&number.combine(Arithmetic::Multiply, Expr::index(spacing)));
        let order = self.order_among(stream, batch.rows / spacing, &sampled(Expr::position()))?;
        let threshold = self.key_values(&sampled(Expr::load(order, &Expr::index(self.fetch - 1))));

        let mut pipeline = Pipeline::from(batch);
        let offset = Expr::position().combine(Arithmetic::Remainder, Expr::index(spacing));
        pipeline.push_filter(
            self.comes_before(&pipeline, &threshold)
                .or(offset.is(Comparison::Equal, Expr::index(0))),
        );
        pipeline.collect(stream)
    }

    fn comes_before(&self, pipeline: &Pipeline, threshold: &[Expr]) -> Expr {
        let options = self.keys.iter().map(|key| key.options);
        Expr::precedes(izip!(
            self.key_values(&pipeline.columns),
            threshold.iter().cloned(),
            options
        ))
    }
}
