//! Reads a column's pages in order, and hands out its rows in batches of any size.
//!
//! A page is staged once. If a batch ends within it, it stays on the device for the next, as does the
//! chunk's dictionary.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::{BooleanBufferBuilder, UInt32Array};
use arrow::buffer::BooleanBuffer;

use super::levels::Lists;
use super::list::Shape;
use super::page::{Page, Shared};
use super::runs::{PageRuns, Run, Values};
use super::{Chunk, ChunkLayout, damaged};
use crate::column::{Dictionary, MAX_ROWS};
use crate::device::abi::STRING_BYTES;
use crate::device::{Buffer, Stream};
use crate::error::{Error, Result};

/// The device loads whole words, so it may read this far past a page's last value.
const PADDING_BYTES: usize = 24;

const MISCOUNTED: &str = "its pages do not have the rows of its row group";

pub(super) struct PageCursor {
    waiting: VecDeque<Page>,
    /// The rows that are staged and not yet taken, and their values. Each page has its last run first.
    validity: BooleanBuffer,
    staged: VecDeque<PageRuns>,
    /// For each group of staged pages, the rows that it has left, and its memory with that of the dictionary
    /// that came before it.
    page_buffers: VecDeque<(usize, Vec<Buffer>)>,
    dictionary_buffer: Option<Buffer>,
    dictionary: Option<Values>,
    bound: u128,
    sent_bytes: usize,
    /// For a column within a list, its staged lists. The rows above are then their elements.
    lists: Lists,
    /// How many entries its pages have for each row.
    entries_per_row: f64,
    layout: Option<Arc<ChunkLayout>>,
}

/// Some rows of a column, whose pages are on their way to the device.
pub(super) struct StagedRows {
    pub validity: BooleanBuffer,
    pub pages: Vec<PageRuns>,
    /// The memory that the pages point into.
    pub buffers: Vec<Buffer>,
    pub bound: u128,
    pub sent_bytes: usize,
}

impl PageCursor {
    pub fn new(chunks: Vec<Chunk>) -> Self {
        let layouts = chunks.iter().filter_map(|chunk| Some(&chunk.pages.first()?.layout));
        let (layout, rows) =
            (layouts.clone().next().cloned(), layouts.map(|own| own.rows as f64).sum::<f64>());
        let waiting: VecDeque<Page> = chunks.into_iter().flat_map(|chunk| chunk.pages).collect();
        Self {
            entries_per_row: waiting.iter().map(Page::rows).sum::<usize>() as f64 / rows,
            waiting,
            layout,
            lists: Lists::default(),
            sent_bytes: 0,
            validity: BooleanBuffer::new_set(0),
            staged: VecDeque::new(),
            page_buffers: VecDeque::new(),
            dictionary_buffer: None,
            dictionary: None,
            bound: 0,
        }
    }

    /// Returns the pages that must be staged before `rows` rows can be taken.
    fn needed(&self, rows: usize) -> impl Iterator<Item = &Page> {
        let mut ready = self.validity.len();
        self.waiting.iter().take_while(move |page| {
            ready += page.rows();
            ready - page.rows() < rows
        })
    }

    /// Returns about how much memory `rows` rows need beyond what any row would. Lists are bounded
    /// [as they are staged](Self::stage_lists).
    pub fn bytes_for(&self, rows: usize) -> usize {
        if self.layout.as_ref().is_some_and(|layout| layout.list.is_some()) {
            return 0;
        }
        self.needed(rows).skip(self.needed(1).count()).map(Page::memory).sum()
    }

    /// Stages and removes the next `rows` rows. Their bound is at least `known`.
    pub fn take(
        &mut self,
        stream: &Stream,
        rows: usize,
        known: u128,
        interning: Option<&Dictionary>,
    ) -> Result<StagedRows> {
        self.bound = self.bound.max(known);
        if self.validity.len() < rows {
            self.stage(stream, self.needed(rows).count(), interning)?;
        }
        Ok(self.take_staged(rows))
    }

    /// Stages `rows` lists, or as many as fit in about `bytes`, and returns how many that is. It is at
    /// least one. The bound of their elements is at least `known`.
    pub fn stage_lists(
        &mut self,
        stream: &Stream,
        rows: usize,
        bytes: usize,
        known: u128,
    ) -> Result<usize> {
        self.bound = self.bound.max(known);
        let mut room = bytes.saturating_sub(self.validity.len() * STRING_BYTES);
        while let Some(next) = self.waiting.front() {
            // A list is known to have ended only once the next has started.
            let complete = self.lists.lengths.len().saturating_sub(1);
            if complete >= rows || (complete > 0 && next.memory() > room) {
                return Ok(complete.min(rows));
            }
            let entries = (rows + 1 - complete) as f64 * self.entries_per_row;
            let fitting = self.needed(self.validity.len() + entries as usize).take_while(|page| {
                let fits = page.memory() <= room;
                room = room.saturating_sub(page.memory());
                fits
            });
            self.stage(stream, fitting.count().max(1), None)?;
        }
        if self.lists.lengths.len() < rows { Err(self.damaged(MISCOUNTED)) } else { Ok(rows) }
    }

    /// Removes the next `rows` lists, which have been staged, and their elements.
    pub fn take_lists(&mut self, rows: usize) -> Result<(Shape, StagedRows)> {
        let lengths = UInt32Array::new(
            self.lists.lengths.drain(..rows).collect(),
            self.lists.null_lists.take(rows),
        );
        let elements = lengths.values().iter().map(|&length| length as usize).sum::<usize>();
        if elements > MAX_ROWS / 16 {
            return Err(Error::TooLarge(format!(
                "{rows} lists have {elements} elements, which is too many for the device: SET gpu.enabled = false for this query"
            )));
        }
        let is_present = self.lists.null_structs.take(elements);
        Ok((Shape { lengths, is_present }, self.take_staged(elements)))
    }

    /// Returns the error for damage in the chunk that was staged last.
    pub fn damaged(&self, why: &str) -> Error {
        damaged(self.layout.as_ref().map_or("a column", |layout| &layout.place), why)
    }

    /// Removes `rows` staged rows.
    fn take_staged(&mut self, rows: usize) -> StagedRows {
        let validity = self.validity.slice(0, rows);
        self.validity = self.validity.slice(rows, self.validity.len() - rows);
        let (mut buffers, mut wanted) = (Vec::new(), rows);
        while let Some((left, memory)) =
            self.page_buffers.front_mut().filter(|(left, _)| wanted > 0 || *left == 0)
        {
            buffers.extend_from_slice(memory);
            (*left, wanted) = (left.saturating_sub(wanted), wanted.saturating_sub(*left));
            self.page_buffers.pop_front_if(|(left, _)| *left == 0);
        }
        let pages = self.take_values(validity.count_set_bits());
        StagedRows {
            validity,
            pages,
            buffers,
            bound: self.bound,
            sent_bytes: std::mem::take(&mut self.sent_bytes),
        }
    }

    /// Decompresses the next `count` pages into one buffer, and starts to send it.
    fn stage(
        &mut self,
        stream: &Stream,
        count: usize,
        interning: Option<&Dictionary>,
    ) -> Result<()> {
        let size = |page: &Page| page.staged_bytes(interning.is_some());
        let bytes: usize = self.waiting.iter().take(count).map(size).sum();
        let mut staging = stream.stage(bytes + PADDING_BYTES)?;
        let (mut address, mut memory) = (staging.device_address(), staging.as_mut::<u8>());
        let (mut validity, mut has_dictionary) = (BooleanBufferBuilder::new(0), false);
        validity.append_buffer(&self.validity);
        for _ in 0..count {
            let page = self.waiting.pop_front().expect("it has so many");
            let own = memory.split_off_mut(..size(&page)).expect("sized for all pages");
            let shared = Shared {
                dictionary: &mut self.dictionary,
                interning,
                bound: &mut self.bound,
                lists: &mut self.lists,
            };
            let mut staged = page.stage(own, address, shared);
            let is_last =
                self.waiting.front().is_none_or(|next| !Arc::ptr_eq(&next.layout, &page.layout));
            if is_last
                && page.layout.list.is_some()
                && std::mem::take(&mut self.lists.chunk_rows) != page.layout.rows
            {
                staged = staged.and(Err(MISCOUNTED.into()));
            }
            self.layout = Some(page.layout.clone());
            address += own.len() as u64;
            let Some(staged) = staged.map_err(|why| damaged(&page.layout.place, why))? else {
                has_dictionary = true;
                continue;
            };
            staged.validity.iter().for_each(|piece| validity.append_buffer(piece));
            if let Some(mut values) = staged.values.filter(|values| !values.runs.is_empty()) {
                values.runs.reverse();
                self.staged.push_back(values);
            }
        }
        let rows = validity.len() - self.validity.len();
        self.validity = validity.finish();
        let buffer = staging.send()?;
        self.sent_bytes += buffer.len();
        self.page_buffers
            .push_back((rows, self.dictionary_buffer.iter().chain([&buffer]).cloned().collect()));
        if has_dictionary {
            self.dictionary_buffer = Some(buffer);
        }
        Ok(())
    }

    fn take_values(&mut self, mut count: usize) -> Vec<PageRuns> {
        let mut taken = Vec::new();
        while count > 0 {
            let page = self.staged.front_mut().expect("each valid row has a value");
            let mut runs = Vec::with_capacity(page.runs.len().min(count));
            while let Some(run) = page.runs.last_mut().filter(|_| count > 0) {
                let part = Run { count: run.count.min(count), ..*run };
                *run = Run {
                    codes: run.codes.skip(part.count, page.bits),
                    count: run.count - part.count,
                };
                page.runs.pop_if(|run| run.count == 0);
                count -= part.count;
                runs.push(part);
            }
            let (layout, listed) = (page.layout.clone(), page.listed.clone());
            taken.push(PageRuns { layout, listed, runs, ..*page });
            self.staged.pop_front_if(|page| page.runs.is_empty());
        }
        taken
    }
}
