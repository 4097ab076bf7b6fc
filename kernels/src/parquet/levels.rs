//! Turns the repetition and definition levels of a page into the lengths of lists and the nulls in them.
//!
//! A page has an *entry* for each element, and one for each list that has none. A repetition level of 0
//! starts a row. The definition level counts the optional and repeated fields that are present.

use std::collections::VecDeque;

use arrow::buffer::BooleanBuffer;

use super::hybrid::listed;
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
    pub is_valid: VecDeque<bool>,
    /// For each element, if they are structs that may be null.
    pub is_present: VecDeque<bool>,
    /// The rows that the current chunk has had.
    pub chunk_rows: usize,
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
        let repetitions = listed::<u8>(repetitions, 1, count)?;
        let definitions = listed::<u8>(definitions, max_level.ilog2() as usize + 1, count)?;
        let (repetitions, definitions) = (&repetitions[..count], &definitions[..count]);
        let greatest = definitions.iter().copied().max().unwrap_or(0);
        ensure(greatest <= max_level, "a definition level is past the column's depth")?;

        let mut starts = memchr::memchr_iter(0, repetitions).peekable();
        let continued = starts.peek().copied().unwrap_or(count);
        if continued > 0 {
            let open = self.lengths.back_mut().filter(|open| self.chunk_rows > 0 && **open > 0);
            let open = open.ok_or("a page continues a list that has not started")?;
            *open = open.checked_add(continued as u32).ok_or("a list is too long")?;
        }
        let mut elements = continued;
        while let Some(start) = starts.next() {
            let (level, end) = (definitions[start], starts.peek().copied().unwrap_or(count));
            let length = if level < levels.element { 0 } else { end - start };
            self.lengths.push_back(length as u32);
            self.is_valid.push_back(level >= levels.list);
            (elements, self.chunk_rows) = (elements + length, self.chunk_rows + 1);
        }

        let at_least =
            |least: u8| definitions.iter().map(|&own| usize::from(own >= least)).sum::<usize>();
        ensure(at_least(levels.element) == elements, "its levels contradict each other")?;
        let of_elements = || definitions.iter().filter(|&&own| own >= levels.element);
        if levels.present > levels.element {
            self.is_present.extend(of_elements().map(|&own| own >= levels.present));
        }
        Ok(match at_least(max_level) == elements {
            true => BooleanBuffer::new_set(elements),
            false => of_elements().map(|&own| own == max_level).collect(),
        })
    }
}
