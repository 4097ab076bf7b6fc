//! Generates the states of accumulators, and reads their results. Each kind is a type in
//! `accumulator.cuh`, `moments.cuh` or `greatest.cuh`.

use std::fmt::Display;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Value;
use crate::column::{Column, Repr};
use crate::device::abi;
use crate::expr::{Expr, Function};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum AccumulatorKind {
    /// Counts rows, and takes no value.
    CountRows,
    CountNulls,
    Sum,
    Min,
    Max,
    BitOr,
    BitXor,
    /// Count, mean and sum of squared deviations. Its arguments and its results are the C++ type's
    /// fields.
    Moments,
    PairMoments,
    /// The greatest tuple of its arguments, as in `greatest.cuh`.
    Greatest {
        reversed: u64,
    },
}

/// The C++ for one row's state of an accumulator.
pub(super) struct RowState {
    pub c_type: String,
    pub bytes: usize,
    pub code: String,
}

impl RowState {
    fn of_fields(c_type: String, bytes: usize, fields: impl Display) -> Self {
        Self { code: format!("{c_type}{{{fields}}}"), c_type, bytes }
    }
}

impl AccumulatorKind {
    /// Returns the header that has its type, if not all aggregates include that.
    pub(super) fn header(self) -> Option<&'static str> {
        match self {
            Self::Moments | Self::PairMoments => Some("moments.cuh"),
            Self::Greatest { .. } => Some("greatest.cuh"),
            _ => None,
        }
    }

    /// Returns the state of one row, for an accumulator at the record's word `at`.
    pub(super) fn state(self, at: usize, reprs: &[Repr], values: &[Value]) -> RowState {
        if let Self::Greatest { reversed } = self {
            let parts = reprs.iter().zip(values);
            let parts = parts.map(|(repr, value)| format!("({repr}){}", value.or_zero()));
            return RowState {
                c_type: format!("Greatest<{at}, {reversed}ull, {}>", reprs.iter().format(", ")),
                bytes: reprs.iter().map(|repr| repr.width().max(8)).sum(),
                code: format!("greatest_tuple<{at}, {reversed}ull>({})", parts.format(", ")),
            };
        }
        let count = |rows: &str| RowState::of_fields(format!("Sum<{at}, u32>"), 4, rows);
        let value = match values {
            [] => return count("1"),
            [value] => value,
            fields => {
                let all = fields.iter().map(Value::or_zero).format(", ");
                return RowState::of_fields(format!("{self:?}<{at}>"), 8 * fields.len(), all);
            }
        };
        let repr = reprs[0];
        let (code, valid, addend) = (&value.code, value.valid_or_true(), value.or_zero());
        let block_total = value.bound.saturating_mul((abi::MAX_BLOCK_TILES * abi::TILE) as u128);
        let word = |name: &str, word: String| RowState::of_fields(format!("{name}<{at}>"), 8, word);
        match (self, repr) {
            (Self::CountNulls, _) => count(&format!("!{valid}")),
            (Self::Sum, Repr::Float(_)) => word("FloatSum", addend),
            (Self::Sum, Repr::Int(16)) if block_total <= i64::MAX as u128 => {
                word("SmallWideSum", format!("(i64){addend}"))
            }
            (Self::Sum, Repr::Int(16)) => RowState {
                c_type: format!("WideSum<{at}>"),
                bytes: 16,
                code: format!("wide_sum<{at}>({addend})"),
            },
            (Self::Sum, _) => {
                RowState::of_fields(format!("Sum<{at}, u64>"), 8, format_args!("(u64){addend}"))
            }
            (Self::Min | Self::Max, _) if repr.width() > 8 => {
                let is_min = self == Self::Min;
                RowState {
                    c_type: format!("WideExtreme<{at}, {repr}, {is_min}>"),
                    bytes: 24,
                    code: format!("wide_extreme<{at}, {is_min}>(({repr}){code}, {valid})"),
                }
            }
            (Self::Min, _) => word("Max", format!("{valid} ? ~ordinal({code}) : 0")),
            (Self::Max, _) => word("Max", format!("{valid} ? ordinal({code}) : 0")),
            _ => word(&format!("{self:?}"), format!("(u64){addend}")),
        }
    }

    /// Returns the 8-byte words that a minimum or a maximum takes in a record. A 16-byte value
    /// needs a lock and a sort prefix besides: see `WideExtreme` in `accumulator.cuh`.
    pub fn extreme_words(repr: Repr) -> usize {
        if repr.width() > 8 { abi::WIDE_EXTREME_WORDS } else { 1 }
    }

    /// Returns the bound of a state that was within `bound`, after `rows` more values within
    /// `each`.
    pub fn grown_bound(self, bound: u128, each: u128, rows: usize) -> u128 {
        match self {
            Self::CountRows | Self::CountNulls => bound + rows as u128,
            Self::Sum => bound.saturating_add(each.saturating_mul(rows as u128)),
            Self::Min | Self::Max | Self::Greatest { .. } => bound.max(each),
            _ => u128::MAX,
        }
    }

    /// Returns an expression that decodes the result, given the state's words as a column of the
    /// value's type.
    pub fn read(self, mut words: Column) -> Expr {
        let (repr, data_type) = (words.values.repr, words.data_type.clone());
        let decoder = match self {
            Self::Min if repr.width() <= 8 => "from_complement",
            Self::Max if repr.width() <= 8 => "from_ordinal",
            _ => return Expr::stored(words),
        };
        let function = Function::common(format!("{decoder}<{repr}>"))
            .bounded(Repr::class_of(&data_type, words.bound));
        (words.data_type, words.values.repr) = (DataType::UInt64, Repr::UInt(8));
        function.of(vec![Expr::stored(words)], data_type)
    }
}
