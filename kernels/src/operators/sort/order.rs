//! Computes a sort's permutation from normalised keys. Each key becomes unsigned *digits* that sort
//! as it does and are no wider than its bound needs. The digits are packed into 64-bit words
//! (`sort_words.cuh`), which are radix sorted from the least significant to the most.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;

use super::radix::{WORD_TYPES, sort_by_word, word_variant};
use super::rank::{WINDOW, rank_strings};
use super::small::{is_small, small_sort};
use crate::column::{Column, Repr, Vector};
use crate::device::{Buffer, LibraryKernel, List, Stream, abi, fields, library_kernel};
use crate::error::Result;

fields! {
    /// A part of a key, as an unsigned number of `bits` bits.
    #[derive(Clone, Copy)]
    pub(crate) struct Digit {
        column: &'a Column = "AnyColumn",
        bits: usize = "u32",
        is_reversed: bool = "bool",
        /// Whether it only says that the key is not null.
        is_validity: bool = "bool",
        /// The bytes of a string, or the bits of an integer's magnitude.
        size: usize = "u32",
        /// Which word of a wide integer it is.
        word: usize = "u32",
    }
}

library_kernel! {
    pub(crate) struct PackWords for pack_words in "sort_words.cuh" with WORD_TYPES {
        rows: usize = "u32",
        digits: List<Digit<'a>> = "Digit",
        is_first: bool = "bool",
        order: &'a Buffer = "u32*",
        words: &'a Buffer = "Word*",
    }
}

library_kernel! {
    pub(crate) struct InvertOrder for invert_order in "places.cuh" {
        rows: usize = "u32",
        order: &'a Buffer = "const u32*",
        places: &'a Buffer = "u32*",
    }
}

fn bit_length(value: u128) -> usize {
    (u128::BITS - value.leading_zeros()) as usize
}

/// Returns the digits of a key, most significant first.
fn digits_of(column: &Column, options: SortOptions) -> impl Iterator<Item = Digit<'_>> {
    let digit = |bits, size, word| Digit {
        column,
        bits,
        is_reversed: options.descending,
        is_validity: false,
        size,
        word,
    };
    let digits = match Repr::of(&column.data_type) {
        Repr::String => vec![digit(8 * column.bound as usize + 8, column.bound as usize, 0)],
        Repr::Float(width) => vec![digit(8 * width, 0, 0)],
        signed @ Repr::Int(_) => {
            let size = bit_length(column.bound.min(signed.highest()));
            (0..=size / 64)
                .rev()
                .map(|word| digit((size + 1 - 64 * word).min(64), size, word))
                .collect()
        }
        _ => vec![digit(bit_length(column.bound).max(1), 0, 0)],
    };
    let validity = Digit { is_reversed: !options.nulls_first, is_validity: true, ..digit(1, 0, 0) };
    column.validity.as_ref().map(|_| validity).into_iter().chain(digits)
}

fn bits_of(word: &[Digit]) -> usize {
    word.iter().map(|digit| digit.bits).sum()
}

fn pack<'a>(digits: impl Iterator<Item = Digit<'a>>) -> Vec<Vec<Digit<'a>>> {
    let mut words: Vec<Vec<Digit>> = Vec::new();
    for digit in digits {
        match words.last_mut() {
            Some(last) if bits_of(last) + digit.bits <= 64 => last.push(digit),
            _ => words.push(vec![digit]),
        }
    }
    words
}

/// Returns the numbers of `rows` rows in sorted order, as a `UInt32` column. The sort is stable.
pub(crate) fn sorted_order(
    stream: &Stream,
    mut keys: Vec<(Column, SortOptions)>,
    rows: usize,
) -> Result<Column> {
    if is_small(stream, rows) {
        return small_sort(stream, &keys, rows);
    }
    for (key, _) in &mut keys {
        if Repr::of(&key.data_type) == Repr::String && key.bound > WINDOW {
            *key = rank_strings(stream, key, rows)?;
        }
    }
    let digits = keys.iter().flat_map(|(key, options)| digits_of(key, *options));
    let mut order = stream.allocate(rows * 4)?;
    for (index, word) in pack(digits).into_iter().rev().enumerate() {
        let words =
            Vector::allocate(stream, Repr::UInt(if bits_of(&word) <= 32 { 4 } else { 8 }), rows)?;
        let digits = List::new(stream, word)?;
        PackWords { rows, digits, is_first: index == 0, order: &order, words: &words.buffer }
            .launch_variant(stream, word_variant(&words), rows.div_ceil(abi::FOR_EACH_TILE))?;
        order = sort_by_word(stream, words, order, rows)?;
    }
    Ok(Column::from_buffer(DataType::UInt32, &order))
}
