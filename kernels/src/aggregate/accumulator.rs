//! One running value per group: its place in the group's record, the code that adds a row to it,
//! and how it is read back. The device side is `accumulator.cuh`.

use arrow::datatypes::DataType;

use crate::codegen::Value;
use crate::column::{Column, Repr};
use crate::expr::{Expr, Op};

/// Sums take one word if they fit for this many rows, or for the batch if it has more. A floor
/// keeps small batches on the kernel of large ones.
const ASSUMED_ROWS: usize = 1 << 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fold {
    Sum,
    Least,
    Greatest,
}

pub(super) enum Accumulator {
    Rows,
    Nulls(Expr),
    /// Null where the accumulators numbered `rows` and `nulls` are equal.
    Fold {
        fold: Fold,
        value: Expr,
        rows: usize,
        nulls: usize,
    },
}

impl Accumulator {
    pub fn argument(&self) -> Option<&Expr> {
        match self {
            Self::Rows => None,
            Self::Nulls(value) | Self::Fold { value, .. } => Some(value),
        }
    }

    fn fold(&self) -> Option<Fold> {
        match self {
            Self::Fold { fold, .. } => Some(*fold),
            _ => None,
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.fold() == other.fold()
            && self.argument().map(Expr::identity) == other.argument().map(Expr::identity)
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Fold { value, .. } => value.data_type().clone(),
            _ => DataType::Int64,
        }
    }

    fn is_wide(&self) -> bool {
        Repr::of(&self.data_type()).width() > 8
    }

    pub fn words(&self) -> usize {
        match (self.is_wide(), self.fold()) {
            (false, _) => 1,
            (true, Some(Fold::Sum)) => 2,
            (true, _) => 4,
        }
    }

    /// One row's share, for a record's word `at`. `None` if no row of this batch has one.
    pub fn code(&self, at: usize, value: Option<&Value>, rows: usize) -> Option<String> {
        let Some(value) = value else {
            return Some(format!("Sum<{at}, u32>{{1}}"));
        };
        let Some(fold) = self.fold() else {
            return value.valid.as_ref().map(|valid| format!("Sum<{at}, u32>{{!{valid}}}"));
        };
        let (repr, addend) = (Repr::of(&self.data_type()), value.or_zero());
        let (code, valid) = (&value.code, value.valid_or_true());
        let fits_a_word =
            value.bound.saturating_mul(rows.max(ASSUMED_ROWS) as u128) <= i64::MAX as u128;
        Some(match (fold, repr) {
            (Fold::Sum, Repr::Float(_)) => format!("FloatSum<{at}>{{{addend}}}"),
            (Fold::Sum, Repr::Int(16)) if fits_a_word => {
                format!("SmallWideSum<{at}>{{(i64){addend}}}")
            }
            (Fold::Sum, Repr::Int(16)) => format!("wide_sum<{at}>({addend})"),
            (Fold::Sum, _) => format!("Sum<{at}, u64>{{(u64){addend}}}"),
            _ if self.is_wide() => {
                format!("wide_extreme<{at}, {}>(({repr}){code}, {valid})", fold == Fold::Least)
            }
            (Fold::Least, _) => format!("Greatest<{at}>{{{valid} ? ~ordinal({code}) : 0}}"),
            (Fold::Greatest, _) => format!("Greatest<{at}>{{{valid} ? ordinal({code}) : 0}}"),
        })
    }

    /// The bound after `rows` more rows, given that before.
    pub fn grown_bound(&self, bound: u128, value: Option<&Value>, rows: usize) -> u128 {
        let grown = match (self.fold(), value) {
            (Some(Fold::Sum), Some(value)) => {
                bound.saturating_add(value.bound.saturating_mul(rows as u128))
            }
            (Some(_), Some(value)) => bound.max(value.bound),
            _ => bound + rows as u128,
        };
        grown.min(Repr::of(&self.data_type()).loosest())
    }

    /// Its value, given its words as a column of its own type.
    pub fn read(&self, mut field: Column) -> Expr {
        let decoder = match self.fold() {
            Some(Fold::Least) if !self.is_wide() => "from_complement",
            Some(Fold::Greatest) if !self.is_wide() => "from_ordinal",
            _ => return Expr::stored(field),
        };
        let function = format!("{decoder}<{}>", field.values.repr);
        let op = Op::Call { function, failure: None, bound: Some(field.bound) };
        field.data_type = DataType::UInt64;
        field.values.repr = Repr::UInt(8);
        Expr::new(op, vec![Expr::stored(field)], self.data_type())
    }
}
