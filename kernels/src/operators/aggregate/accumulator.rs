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
}

impl Accumulator {
    pub fn is_same(&self, other: &Self) -> bool {
        self.kind == other.kind
            && self
                .arguments
                .iter()
                .map(Expr::identity)
                .eq(other.arguments.iter().map(Expr::identity))
    }

    /// Returns the type of its states.
    pub fn data_type(&self) -> DataType {
        match self.kind {
            AccumulatorKind::CountRows | AccumulatorKind::CountNulls => DataType::Int64,
            _ => self.arguments[0].data_type().clone(),
        }
    }

    /// Returns how many state values it has. If there are several, each takes one word.
    pub fn states(&self) -> usize {
        self.arguments.len().max(1)
    }

    pub fn words(&self) -> usize {
        let repr = Repr::of(&self.data_type());
        match self.kind {
            AccumulatorKind::Moments | AccumulatorKind::PairMoments => self.states() + 1,
            AccumulatorKind::Min | AccumulatorKind::Max => AccumulatorKind::extreme_words(repr),
            _ => repr.width().div_ceil(8),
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
        Self { kind, arguments: states, counts: self.counts }
    }
}
