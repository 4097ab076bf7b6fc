//! Reads a column's pages in order, and hands out its rows in batches of any size.
//!
//! A page is staged once. If a batch ends within it, it stays on the device for the next, as does the
//! chunk's dictionary.

use std::collections::VecDeque;

use arrow::array::BooleanBufferBuilder;
use arrow::buffer::BooleanBuffer;

use super::page::{Page, Shared};
use super::runs::{PageRuns, Run, Values};
use super::{Chunk, damaged};
use crate::column::Dictionary;
use crate::device::{Buffer, Stream};
use crate::error::Result;

/// The device loads whole words, so it may read this far past a page's last value.
const PADDING_BYTES: usize = 24;

pub(super) struct PageCursor {
    waiting: VecDeque<Page>,
    /// The rows that are staged and not yet taken, and their values. Each page has its last run first.
    validity: BooleanBuffer,
    staged: VecDeque<PageRuns>,
    /// The memory of the last staged page, and that of the dictionary.
    page_buffer: Option<Buffer>,
    dictionary_buffer: Option<Buffer>,
    dictionary: Option<Values>,
    bound: u128,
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
        Self {
            waiting: chunks.into_iter().flat_map(|chunk| chunk.pages).collect(),
            validity: BooleanBuffer::new_set(0),
            staged: VecDeque::new(),
            page_buffer: None,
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

    /// Returns about how much memory `rows` rows need beyond what any row would.
    pub fn bytes_for(&self, rows: usize) -> usize {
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
        let mut buffers: Vec<_> =
            self.page_buffer.iter().chain(&self.dictionary_buffer).cloned().collect();
        let mut sent_bytes = 0;
        if self.validity.len() < rows {
            let buffer = self.stage(stream, self.needed(rows).count(), interning)?;
            sent_bytes = buffer.len();
            buffers.push(buffer);
        }
        let validity = self.validity.slice(0, rows);
        self.validity = self.validity.slice(rows, self.validity.len() - rows);
        self.page_buffer.take_if(|_| self.validity.is_empty());
        let pages = self.take_values(validity.count_set_bits());
        Ok(StagedRows { validity, pages, buffers, bound: self.bound, sent_bytes })
    }

    /// Decompresses the next `count` pages into one buffer, and starts to send it.
    fn stage(
        &mut self,
        stream: &Stream,
        count: usize,
        interning: Option<&Dictionary>,
    ) -> Result<Buffer> {
        let size = |page: &Page| page.staged_bytes(interning.is_some());
        let bytes: usize = self.waiting.iter().take(count).map(size).sum();
        let mut staging = stream.stage(bytes + PADDING_BYTES)?;
        let (mut address, mut memory) = (staging.device_address(), staging.as_mut::<u8>());
        let (mut validity, mut has_dictionary) = (BooleanBufferBuilder::new(0), false);
        validity.append_buffer(&self.validity);
        for page in self.waiting.drain(..count) {
            let own = memory.split_off_mut(..size(&page)).expect("sized for all pages");
            let shared =
                Shared { dictionary: &mut self.dictionary, interning, bound: &mut self.bound };
            let staged = page.stage(own, address, shared);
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
        self.validity = validity.finish();
        let buffer = staging.send()?;
        self.page_buffer = Some(buffer.clone());
        if has_dictionary {
            self.dictionary_buffer = Some(buffer.clone());
        }
        Ok(buffer)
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
