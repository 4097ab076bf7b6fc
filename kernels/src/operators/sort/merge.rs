//! Work on rows that come sorted: merging several inputs, and finding where a key ends.
//!
//! A [`Merger`] always reads the input whose last key so far is the least. No later row can sort before
//! that key, so the rows up to it are sorted together and let go. That takes the same few launches
//! however many inputs there are.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use arrow::array::{ArrayRef, make_comparator};
use itertools::izip;

use super::{SortKey, Sorter};
use crate::column::Batch;
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, RowAt};
use crate::pipeline::{BufferedBatches, Pipeline};

/// A merge in progress. It keeps the order of each input's ties.
pub struct Merger {
    keys: Vec<SortKey>,
    batch_rows: usize,
    /// The inputs that have not ended, each with the last key that it gave.
    inputs: BTreeMap<usize, Option<LastKey>>,
    buffered: BufferedBatches,
    /// How many of the buffered rows were retained from the last step.
    retained: usize,
}

struct LastKey {
    on_device: Batch,
    on_host: Vec<ArrayRef>,
}

fn values_of(keys: &[SortKey]) -> Vec<Expr> {
    keys.iter().map(|key| key.value.clone()).collect()
}

fn precedes(keys: &[SortKey], first: Vec<Expr>, second: Vec<Expr>) -> Expr {
    Expr::precedes(izip!(first, second, keys.iter().map(|key| key.options)))
}

impl Merger {
    /// Returns a merger of so many inputs, which gives pipelines of at most `batch_rows`.
    pub fn new(keys: Vec<SortKey>, inputs: usize, batch_rows: usize) -> Self {
        let inputs = (0..inputs).map(|input| (input, None)).collect();
        Self { keys, batch_rows, inputs, buffered: BufferedBatches::default(), retained: 0 }
    }

    /// Returns the input to read next, or `None` once all have ended.
    pub fn next_input(&self) -> Result<Option<usize>> {
        let mut least: Option<(usize, &LastKey)> = None;
        for (&input, last) in &self.inputs {
            let Some(last) = last else { return Ok(Some(input)) };
            if least.map_or(Ok(true), |(_, other)| self.comes_first(last, other))? {
                least = Some((input, last));
            }
        }
        Ok(least.map(|(input, _)| input))
    }

    fn comes_first(&self, first: &LastKey, second: &LastKey) -> Result<bool> {
        for (first, second, key) in izip!(&first.on_host, &second.on_host, &self.keys) {
            match make_comparator(first, second, key.options)?(0, 0) {
                Ordering::Equal => {}
                order => return Ok(order.is_lt()),
            }
        }
        Ok(false)
    }

    /// Adds an input's next rows, or with `None` ends it. Returns any rows whose place is now known.
    pub fn push(
        &mut self,
        stream: &Stream,
        input: usize,
        rows: Option<Pipeline>,
    ) -> Result<Vec<Pipeline>> {
        match rows {
            Some(rows) => self.append(stream, input, &rows)?,
            None => _ = self.inputs.remove(&input),
        }
        // Waiting for as many new rows as retained ones keeps the total work linear.
        let is_worth_it = self.buffered.rows() > 2 * self.retained;
        match self.next_input()?.map(|least| &self.inputs[&least]) {
            Some(Some(least)) if is_worth_it => self.release(stream, Some(least.on_device.clone())),
            Some(_) => Ok(Vec::new()),
            None => self.release(stream, None),
        }
    }

    fn append(&mut self, stream: &Stream, input: usize, rows: &Pipeline) -> Result<()> {
        let before = self.buffered.rows();
        self.buffered.append(stream, rows)?;
        if let Some(last) = self.buffered.last_row().filter(|_| self.buffered.rows() > before) {
            let on_device =
                Pipeline::from(&last).project(&values_of(&self.keys)).collect(stream)?;
            let on_host = Pipeline::from(&on_device).to_arrays(stream)?;
            self.inputs.insert(input, Some(LastKey { on_device, on_host }));
        }
        Ok(())
    }

    /// Sorts the rows up to `bound`, or all of them, and retains the others.
    fn release(&mut self, stream: &Stream, bound: Option<Batch>) -> Result<Vec<Pipeline>> {
        if self.buffered.rows() == 0 {
            return Ok(Vec::new());
        }
        let types = self.buffered.types();
        let mut ready = Pipeline::from(&std::mem::take(&mut self.buffered).concat(stream, &types)?);
        if let Some(bound) = bound {
            let own = Expr::bind_all(&values_of(&self.keys), &ready.columns);
            let (is_later, mut later) =
                (precedes(&self.keys, bound.at(&Expr::index(0)), own), ready.clone());
            later.push_filter(is_later.clone());
            ready.push_filter(!is_later);
            self.buffered.append(stream, &later)?;
        }
        self.retained = self.buffered.rows();
        let mut sorter = Sorter::new(self.keys.clone(), None);
        sorter.push(stream, ready)?;
        if sorter.buffered.rows() == 0 {
            Ok(Vec::new())
        } else {
            sorter.finish(stream, self.batch_rows)
        }
    }
}

/// Splits rows that are sorted by `keys` where their last key begins. The first part is empty if they all
/// have one key.
pub fn split_at_last_key(
    stream: &Stream,
    rows: &Pipeline,
    keys: &[SortKey],
) -> Result<[Pipeline; 2]> {
    let batch = rows.collect(stream)?;
    let mut earlier = Pipeline::from(&batch);
    if let Some(last) = batch.rows.checked_sub(1) {
        let [own, last] = [Expr::position(), Expr::index(last)]
            .map(|row| Expr::bind_all(&values_of(keys), &batch.at(&row)));
        earlier.push_filter(precedes(keys, own, last));
    }
    earlier.columns.clear();
    let count = earlier.collect(stream)?.rows;
    Ok([Pipeline::slice(&batch, 0, count), Pipeline::slice(&batch, count, usize::MAX)])
}
