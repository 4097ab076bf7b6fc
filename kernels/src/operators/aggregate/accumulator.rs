//! An accumulator keeps one running state per group. This file sizes it in the group's record.

use arrow::datatypes::DataType;

use crate::codegen::AccumulatorKind;
use crate::column::Repr;
use crate::expr::Expr;

#[derive(Clone)]
pub(super) struct Accumulator {
    pub kind: AccumulatorKind,
    pub arguments: Vec<Expr>,
    /// The indices of the states that count its rows and its nulls. Its result is null where they
    /// are equal.
    pub counts: Option<[usize; 2]>,
    /// The feeder whose rows its arguments read, or `None` for the input's.
    pub feeder: Option<usize>,
}

impl Accumulator {
    pub fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.feeder) == (other.kind, other.feeder)
            && self
                .arguments
                .iter()
                .map(Expr::identity)
                .eq(other.arguments.iter().map(Expr::identity))
    }

    /// Returns the type of each of its states, which lie one after another in whole words.
    pub fn state_types(&self) -> Vec<DataType> {
        match self.kind {
            AccumulatorKind::CountRows | AccumulatorKind::CountNulls => vec![DataType::Int64],
            _ => self.arguments.iter().map(|argument| argument.data_type().clone()).collect(),
        }
    }

    pub fn states(&self) -> usize {
        self.arguments.len().max(1)
    }

    /// Returns the words that follow its states: a lock, and perhaps a score that spares taking it.
    pub fn extra_words(&self) -> usize {
        match self.kind {
            AccumulatorKind::Moments | AccumulatorKind::PairMoments => 1,
            AccumulatorKind::Greatest { .. } => 2,
            AccumulatorKind::Min | AccumulatorKind::Max => {
                let repr = Repr::of(self.arguments[0].data_type());
                AccumulatorKind::extreme_words(repr) - repr.width().div_ceil(8)
            }
            _ => 0,
        }
    }

    /// Returns the accumulator that merges states of this one.
    pub fn merging(&self, states: Vec<Expr>) -> Self {
        let kind = if matches!(self.kind, AccumulatorKind::CountRows | AccumulatorKind::CountNulls)
        {
            AccumulatorKind::Sum
        } else {
            self.kind
        };
        Self { kind, arguments: states, counts: self.counts, feeder: None }
    }
}
