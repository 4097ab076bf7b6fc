//! The operators. Each constructor refuses the types that the generator has no code for.

use std::ops::Not;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::compute::sort_limit;
use arrow::datatypes::DataType;

use super::{Arithmetic, Comparison, Expr, Failure, Op, Zeros};
use crate::codegen::can_cast;
use crate::column::{Repr, check_type};
use crate::{Result, Unsupported};

type Built = Result<Expr, Unsupported>;

pub(super) fn refuse(what: impl std::fmt::Display) -> Built {
    Err(Unsupported(format!("{what} is not supported")))
}

/// Whether values of the two types can be compared and mixed as they are.
fn alike(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Decimal128(_, left), DataType::Decimal128(_, right)) => left == right,
        (DataType::Timestamp(left, _), DataType::Timestamp(right, _)) => left == right,
        _ => left == right || (left.is_string() && right.is_string()),
    }
}

impl Expr {
    /// Column `index` of the rows that the expression is applied to.
    pub fn input(index: usize, data_type: &DataType) -> Built {
        check_type(data_type)?;
        Ok(Self::new(Op::Input(index), vec![], data_type.clone()))
    }

    /// The value of an array of one row. It is a kernel argument, never part of the source.
    pub fn literal(value: ArrayRef) -> Built {
        check_type(value.data_type())?;
        Ok(Self::constant(value))
    }

    /// A literal that is not known until the query runs.
    pub fn parameter(
        data_type: &DataType,
        value: impl Fn() -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Built {
        check_type(data_type)?;
        Ok(Self::new(Op::Literal(Arc::new(value)), vec![], data_type.clone()))
    }

    /// `result` is the type that Arrow gives the operation.
    pub fn arithmetic(self, op: Arithmetic, other: Expr, result: &DataType) -> Built {
        let types = [self.data_type(), other.data_type(), result];
        let is_decimal = |data_type: &&DataType| matches!(data_type, DataType::Decimal128(_, 0..));
        let supported = match types {
            [
                DataType::Decimal128(_, left),
                DataType::Decimal128(_, right),
                DataType::Decimal128(_, scale),
            ] => {
                types.iter().all(is_decimal)
                    && match op {
                        Arithmetic::Multiply => *scale == left + right,
                        Arithmetic::Divide => (0..=38).contains(&(scale - left + right)),
                        _ => scale == left.max(right),
                    }
            }
            [left, right, _] => left == right && left == result && left.is_numeric(),
        };
        if !supported {
            return refuse(format_args!("{op:?} of {} and {}", types[0], types[1]));
        }
        Ok(Self::new(Op::Arithmetic(op), vec![self, other], result.clone()))
    }

    /// Unary minus.
    pub fn negate(self) -> Built {
        let data_type = self.data_type().clone();
        if !data_type.is_numeric() {
            return refuse(format_args!("negating {data_type}"));
        }
        Ok(Self::new(Op::Negate, vec![self], data_type))
    }

    /// A comparison of two values of one type.
    pub fn compare(self, comparison: Comparison, zeros: Zeros, other: Expr) -> Built {
        if !alike(self.data_type(), other.data_type()) {
            return refuse(format_args!(
                "comparing {} with {}",
                self.data_type(),
                other.data_type()
            ));
        }
        Ok(Self::new(Op::Compare(comparison, zeros), vec![self, other], DataType::Boolean))
    }

    /// SQL's `IN` for a list of constants.
    pub fn in_list(self, list: &dyn Array) -> Built {
        let present = list.len() - list.logical_null_count();
        if present == 0 && !list.is_empty() {
            return Ok(Self::null(&DataType::Boolean));
        }
        if !alike(self.data_type(), list.data_type()) {
            return refuse(format_args!("a list of {} for {}", list.data_type(), self.data_type()));
        }
        let nulls_last = arrow::compute::SortOptions::default().nulls_last();
        let sorted = sort_limit(list, Some(nulls_last), Some(present))
            .map_err(|why| Unsupported(why.to_string()))?;
        let found = Self::new(Op::In(sorted), vec![self], DataType::Boolean);
        Ok(if present < list.len() { found.or(Self::null(&DataType::Boolean)) } else { found })
    }

    /// Three-valued. `other` raises no error where `self` is false.
    pub fn and(self, other: Expr) -> Self {
        Self::new(Op::And, vec![self, other], DataType::Boolean)
    }

    /// Three-valued. `other` raises no error where `self` is true.
    pub fn or(self, other: Expr) -> Self {
        Self::new(Op::Or, vec![self, other], DataType::Boolean)
    }

    /// Never null itself.
    pub fn is_null(self) -> Self {
        Self::new(Op::IsNull, vec![self], DataType::Boolean)
    }

    /// The result of the first arm whose condition is true. No other arm raises an error.
    pub fn case(arms: Vec<(Expr, Expr)>, default: Option<Expr>, result: &DataType) -> Built {
        check_type(result)?;
        let fit = |value: Expr| match value.data_type() {
            data_type if alike(data_type, result) => Ok(value),
            _ => value.cast(result),
        };
        let mut args = Vec::new();
        for (condition, value) in arms {
            args.extend([condition.cast(&DataType::Boolean)?, fit(value)?]);
        }
        args.push(default.map_or_else(|| Ok(Self::null(result)), fit)?);
        Ok(Self::new(Op::Case, args, result.clone()))
    }

    /// Fails for a value out of range.
    pub fn cast(self, to: &DataType) -> Built {
        self.convert(to, Failure::Error)
    }

    /// Gives null for a value out of range.
    pub fn try_cast(self, to: &DataType) -> Built {
        self.convert(to, Failure::Null)
    }

    fn convert(self, to: &DataType, failure: Failure) -> Built {
        check_type(to)?;
        match self.data_type() {
            from if from == to => Ok(self),
            DataType::Null => Ok(Self::null(to)),
            from if Repr::of(from) == Repr::Text && Repr::of(to) == Repr::Text => {
                Ok(self.retyped(to))
            }
            // Arrow fails here even in a TRY_CAST.
            DataType::Timestamp(_, None) if *to == DataType::Date32 => {
                Ok(Self::new(Op::Cast(Failure::Error), vec![self], to.clone()))
            }
            from if can_cast(from, to) => Ok(Self::new(Op::Cast(failure), vec![self], to.clone())),
            from => refuse(format_args!("a cast from {from} to {to}")),
        }
    }
}

impl Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Op::Not, vec![self], DataType::Boolean)
    }
}
