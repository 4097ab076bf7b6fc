//! Turns the repetition and definition levels of a page into the lengths of lists and the nulls in them.
//!
//! A page has an *entry* for each element, and one for each list that has none. A repetition level of 0
//! starts a row. The definition level counts the optional and repeated fields that are present.

use std::collections::VecDeque;

use arrow::array::NullBufferBuilder;
use arrow::buffer::{BooleanBuffer, NullBuffer};
use itertools::Itertools;

use super::hybrid::{listed, validity};
use super::{Parsed, ensure};

/// The definition levels of a column that is within one list.
#[derive(Clone, Copy)]
pub struct ListLevels {
    /// The least level of a list that is not null.
    pub list: u8,
    /// The least level of an element.
    pub element: u8,
    /// The least level of an element that is not a null struct.
    pub present: u8,
}

/// The lists of the pages that have been staged. The last may go on in the next page.
#[derive(Default)]
pub(super) struct Lists {
    pub lengths: VecDeque<u32>,
    pub null_lists: Nulls,
    /// The elements that are null structs.
    pub null_structs: Nulls,
    /// The rows that the current chunk has had.
    pub chunk_rows: usize,
}

/// The numbers of the nulls in a queue of values. They are few in most columns.
#[derive(Default)]
pub(super) struct Nulls {
    numbers: VecDeque<usize>,
    added: usize,
    taken: usize,
}

impl Nulls {
    /// Adds `count` values, among which `nulls` are null.
    fn add(&mut self, count: usize, nulls: impl Iterator<Item = usize>) {
        self.numbers.extend(nulls.map(|number| self.added + number));
        self.added += count;
    }

    /// Removes `count` values, and returns their nulls if they have any.
    pub fn take(&mut self, count: usize) -> Option<NullBuffer> {
        let mut nulls = NullBufferBuilder::new_with_len(count);
        while let Some(number) = self.numbers.pop_front_if(|number| *number < self.taken + count) {
            nulls.set_bit(number - self.taken, false);
        }
        self.taken += count;
        nulls.finish()
    }
}

impl Lists {
    /// Adds a page of `count` entries, and returns whether each of its elements has a value.
    pub fn add(
        &mut self,
        [repetitions, definitions]: [&[u8]; 2],
        count: usize,
        levels: ListLevels,
        max_level: u8,
    ) -> Parsed<BooleanBuffer> {
        let mut definitions = listed::<u8>(definitions, max_level.ilog2() as usize + 1, count)?;
        definitions.truncate(count);
        let greatest = definitions.iter().copied().max().unwrap_or(0);
        ensure(greatest <= max_level, "a definition level is past the column's depth")?;
        let starts =
            (!&validity(repetitions, 1, count)?).set_indices().chain([count]).collect_vec();

        let (continued, rows) = (starts[0], starts.len() - 1);
        if continued > 0 {
            let open = self.lengths.back_mut().filter(|open| self.chunk_rows > 0 && **open > 0);
            let open = open.ok_or("a page continues a list that has not started")?;
            *open = open.checked_add(continued as u32).ok_or("a list is too long")?;
        }
        let mut elements = continued;
        self.lengths.extend(starts.windows(2).map(|ends| {
            let length = (ends[1] - ends[0]) * usize::from(definitions[ends[0]] >= levels.element);
            elements += length;
            length as u32
        }));
        self.null_lists
            .add(rows, starts[..rows].iter().positions(|&start| definitions[start] < levels.list));
        self.chunk_rows += rows;

        // Narrow sums let the compiler count many levels at once.
        let at_least = |least: u8| {
            let part = |levels: &[u8]| levels.iter().map(|&own| u8::from(own >= least)).sum::<u8>();
            definitions.chunks(128).map(|levels| usize::from(part(levels))).sum::<usize>()
        };
        ensure(at_least(levels.element) == elements, "its levels contradict each other")?;
        if at_least(max_level) == elements {
            self.null_structs.add(elements, std::iter::empty());
            return Ok(BooleanBuffer::new_set(elements));
        }
        definitions.retain(|&own| own >= levels.element);
        self.null_structs.add(elements, definitions.iter().positions(|&own| own < levels.present));
        Ok(BooleanBuffer::collect_bool(elements, |element| definitions[element] == max_level))
    }
}
