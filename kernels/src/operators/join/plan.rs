//! The description of a join.

use arrow::datatypes::DataType;

use crate::expr::Expr;

/// The type of a join. The left side is the build side, and the right side probes it.
///
/// Inner and outer joins return the left columns and then the right. Semi and anti joins return one
/// side's columns. Mark joins return one side's columns and then whether the row has a match.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    LeftSemi,
    LeftAnti,
    LeftMark,
    RightSemi,
    RightAnti,
    RightMark,
}

/// What a null key matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Nulls {
    /// As in SQL's `=`.
    MatchNothing,
    /// As in `IS NOT DISTINCT FROM`.
    MatchEachOther,
    /// As in `NOT IN`, for a left anti join with one key: a null might be any value.
    MatchAnything,
}

/// A join. With no keys, every row is a candidate for every other.
#[derive(Clone)]
pub struct JoinPlan {
    /// The type of the join.
    pub kind: JoinKind,
    /// The equality keys, over the left and the right columns. The two sides of a key have one
    /// type.
    pub keys: Vec<(Expr, Expr)>,
    /// What null keys match.
    pub nulls: Nulls,
    /// The join filter, over the left columns and then the right.
    pub condition: Option<Expr>,
    /// The same condition in another form, if binary search can answer part of it.
    pub band: Option<Band>,
    /// Whether to count matches in place of returning them. Each right row then comes once, with
    /// nulls as the left columns and an `Int64` count at the end. This is for an inner or a right
    /// join whose band is its whole condition.
    pub only_counts: bool,
    /// The types of the left columns.
    pub left_types: Vec<DataType>,
    /// The types of the right columns.
    pub right_types: Vec<DataType>,
}

/// A value of the left side that must lie within limits from the right side.
#[derive(Clone)]
pub struct Band {
    /// The value, over the left columns.
    pub point: Expr,
    /// Its lower limit.
    pub lower: Option<BandEnd>,
    /// Its upper limit.
    pub upper: Option<BandEnd>,
    /// If the points start intervals: their ends, over the left columns, and the value over the right
    /// columns that an end must reach. `lower` is then absent, and `rest` still has that test.
    pub reach: Option<(Expr, Expr)>,
    /// The rest of the condition.
    pub rest: Option<Expr>,
}

/// One end of a [`Band`].
#[derive(Clone)]
pub struct BandEnd {
    /// The limit, over the right columns and of the point's type.
    pub value: Expr,
    /// Whether the point may equal it.
    pub is_inclusive: bool,
}

impl JoinPlan {
    /// Returns the columns of one side, 0 for the left, that decide which rows match.
    pub fn tested_columns(&self, side: usize) -> Vec<usize> {
        let (tested, left) = (Expr::inputs_of(&self.condition).into_iter(), self.left_types.len());
        let tested = tested.filter(|&column| usize::from(column >= left) == side);
        let keys = self.keys.iter().map(|(left, right)| [left, right][side]);
        tested.map(|column| column - side * left).chain(Expr::inputs_of(keys)).collect()
    }

    /// Returns the same join over other columns, with its types still to be changed. `sides` give each
    /// side's old columns from its new ones, and `pairs` those of both sides together.
    pub fn bind(&self, [left, right]: &[Vec<Expr>; 2], pairs: &[Expr]) -> Self {
        let end = |end: &BandEnd| BandEnd { value: end.value.bind(right), ..*end };
        let band = self.band.as_ref().map(|band| Band {
            point: band.point.bind(left),
            lower: band.lower.as_ref().map(end),
            upper: band.upper.as_ref().map(end),
            reach: band.reach.as_ref().map(|(end, value)| (end.bind(left), value.bind(right))),
            rest: band.rest.as_ref().map(|rest| rest.bind(pairs)),
        });
        let keys = self.keys.iter().map(|keys| (keys.0.bind(left), keys.1.bind(right)));
        let condition = self.condition.as_ref().map(|condition| condition.bind(pairs));
        Self { keys: keys.collect(), condition, band, ..self.clone() }
    }

    /// Returns the same join with its sides exchanged, if it has such a form, and for pairs the projection
    /// that gives their columns the old order again.
    pub fn swapped(&self) -> Option<(Self, Option<Vec<Expr>>)> {
        use JoinKind::*;
        if self.band.is_some() || self.only_counts || self.nulls == Nulls::MatchAnything {
            return None;
        }
        let mirrors =
            [(Left, Right), (LeftSemi, RightSemi), (LeftAnti, RightAnti), (LeftMark, RightMark)];
        let mirror = mirrors
            .into_iter()
            .flat_map(|(a, b)| [(a, b), (b, a)])
            .find(|(kind, _)| *kind == self.kind);
        let left = (self.right_types.len()..).zip(&self.left_types);
        let old = left.chain(self.right_types.iter().enumerate());
        let old: Vec<Expr> = old.map(|(index, data_type)| Expr::column(index, data_type)).collect();
        let swapped = Self {
            kind: mirror.map_or(self.kind, |(_, mirror)| mirror),
            keys: self.keys.iter().map(|(left, right)| (right.clone(), left.clone())).collect(),
            condition: self.condition.as_ref().map(|condition| condition.bind(&old)),
            left_types: self.right_types.clone(),
            right_types: self.left_types.clone(),
            ..self.clone()
        };
        Some((swapped, self.kind.gives_pairs().then_some(old)))
    }

    /// Returns the input that an output column comes from: the side, 0 for the left, and its
    /// column. Returns `None` if the column may be padded with nulls, or is a mark.
    pub fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        use JoinKind::*;
        let (left, right) = (self.left_types.len(), self.right_types.len());
        match self.kind {
            Inner | Left | LeftSemi | LeftAnti | LeftMark if column < left => Some((0, column)),
            Inner | Right if column >= left => Some((1, column - left)),
            RightSemi | RightAnti | RightMark if column < right => Some((1, column)),
            _ => None,
        }
    }
}

impl JoinKind {
    /// Whether the output is in the order of the probe side.
    pub fn keeps_probe_order(self) -> bool {
        !self.marks_build_rows()
    }

    pub(super) fn gives_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Right | Self::Full)
    }

    /// Whether the join emits build rows at its end, depending on whether they had a match.
    pub(super) fn marks_build_rows(self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::LeftSemi | Self::LeftAnti | Self::LeftMark)
    }

    /// Whether a probe row with no match is in the output.
    pub fn keeps_unmatched_probe_rows(self) -> bool {
        matches!(self, Self::Right | Self::Full | Self::RightAnti | Self::RightMark)
    }
}
