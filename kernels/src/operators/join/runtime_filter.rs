//! Runtime filters: a bitmap of the values in one build key. It is exact for integers in a narrow
//! range, and otherwise a Bloom filter with one hash function. It is small enough to stay in the
//! device's cache, and rejects most probe rows when few have a match.

use arrow::datatypes::{DataType, UInt64Type};

use crate::column::{Column, Repr, Vector};
use crate::device::{Atomic, LibraryKernel, Stream, library_kernel};
use crate::error::Result;
use crate::expr::{Comparison, Expr};
use crate::operators::key_table::{KeyRange, span_of};

/// Integers get one bit for each value in their range, if that is at most this many bits a row.
/// Such a bitmap has no false positives, and keeps neighbouring keys together.
const EXACT_BITS_PER_ROW: usize = 256;

/// A Bloom filter gets this many bits a row, or up to twice that, for about 5% false positives.
const HASHED_BITS_PER_ROW: usize = 16;
const BITS: std::ops::RangeInclusive<usize> = 1 << 14..=1 << 30;

/// The multiplier of Fibonacci hashing, as in `key.cuh`.
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;

/// A filter is built only if at most this fraction of probe rows is expected to pass.
const MAX_SELECTIVITY: f64 = 0.5;

/// The keys of an unfiltered table are assumed to use at least one in this many integers of their
/// range.
pub const USUAL_GAPS: f64 = 4.0;

library_kernel! {
    pub(crate) struct SetBits for set_bits in "runtime_filter.cuh" {
        rows: usize = "u32",
        keys: &'a Column = "AnyColumn",
        lowest: u64 = "u64",
        factor: u64 = "u64",
        shift: usize = "u32",
        last: usize = "u32",
        words: Atomic<'a> = "u32*",
    }
}

/// A filter on one key that passes every value with a match, and few others.
#[derive(Clone)]
pub struct RuntimeFilter {
    /// The key's index in the join's keys.
    pub key: usize,
    /// The fraction of probe rows that is expected to pass.
    pub selectivity: f64,
    /// The build rows, and so the most keys that it is meant to pass.
    pub rows: usize,
    /// The test, with the key as its only input.
    pub predicate: Expr,
    /// A weaker test of the key's range, by which a cached table can skip zones.
    pub within_range: Option<Expr>,
}

/// The build side's keys.
pub(super) struct Keys<'a> {
    pub columns: &'a [Column],
    pub ranges: &'a [Option<KeyRange>],
    pub rows: usize,
    /// The fraction of its table's rows that the build side has. Every probe row is assumed to
    /// match some row of the full table.
    pub share: f64,
}

impl Keys<'_> {
    /// Builds the filter for a key, if it is selective enough and `has_room` allows its bytes.
    pub fn runtime_filter(
        &self,
        stream: &Stream,
        key: usize,
        has_room: impl FnOnce(usize) -> bool,
    ) -> Result<Option<RuntimeFilter>> {
        let (column, span) = (&self.columns[key], span_of(&self.ranges[key]));
        let bits_for = |each: usize| (self.rows * each).clamp(*BITS.start(), *BITS.end());
        let exact = span.filter(|&(_, span)| span <= bits_for(EXACT_BITS_PER_ROW) as u128);
        let selectivity = match exact.map(|(_, span)| self.rows as f64 / span as f64) {
            // One column of a composite key may take all its values in a few rows, so a low share
            // says little.
            Some(density) if self.columns.len() > 1 => self.share.max(density),
            Some(density) => self.share.min(density * USUAL_GAPS),
            None => self.share,
        };
        let (lowest, factor, shift, last) = match exact {
            Some((lowest, span)) => (lowest as u64, 1, 0, span as usize),
            None => {
                let bits = bits_for(HASHED_BITS_PER_ROW).next_power_of_two();
                (0, GOLDEN_RATIO, u64::BITS - bits.ilog2(), bits - 1)
            }
        };
        let bytes = (last / 32 + 1) * 4;
        if selectivity > MAX_SELECTIVITY || !has_room(bytes) {
            return Ok(None);
        }

        let Some(words) = stream.try_allocate_atomic(&[bytes])?.and_then(|mut all| all.pop())
        else {
            return Ok(None);
        };
        let (rows, shift) = (self.rows, shift as usize);
        stream.fill(&words, 0)?;
        SetBits { rows, keys: column, lowest, factor, shift, last, words: Atomic(&words) }
            .for_each(stream, rows)?;
        let bits = Column {
            values: Vector::dense(words.clone(), Repr::Bits),
            ..Column::from_buffer(DataType::Boolean, &words)
        };
        let [lowest, factor] = [lowest, factor].map(Expr::number::<UInt64Type>);
        let args = vec![
            Expr::column(0, &column.data_type),
            lowest,
            factor,
            Expr::index(shift),
            Expr::index(last),
        ];
        let predicate = Expr::load(bits, &Expr::call("bit_of", args, DataType::UInt32));
        let within_range = self.ranges[key].clone().map(|ends| {
            let (input, [least, greatest]) =
                (Expr::column(0, &column.data_type), ends.map(Expr::constant));
            input
                .clone()
                .is(Comparison::GreaterOrEqual, least)
                .and(input.is(Comparison::LessOrEqual, greatest))
        });
        Ok(Some(RuntimeFilter { key, selectivity, rows, predicate, within_range }))
    }
}
