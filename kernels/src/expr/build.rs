//! Public constructors of expressions. Each refuses the types that the code generator does not
//! support.

use std::ops::Not;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, UInt64Array, make_comparator};
use arrow::compute::{SortOptions, is_not_null, sort_limit, take};
use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use itertools::Itertools;

use super::functions::{numerals, string, time};
use super::{Arithmetic, Comparison, Expr, Failure, Op, Zeros, digits_of, nested_cast, route};

use crate::column::{Repr, check_key, check_type, is_in_row_format, value_type, values_of};
use crate::error::{Result, Unsupported};

pub(crate) type Built = Result<Expr, Unsupported>;

pub(crate) fn refuse(what: impl std::fmt::Display) -> Built {
    Err(Unsupported::Expression(what.to_string()))
}

/// Returns whether values of the two types can be compared and mixed without a cast.
fn alike(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Decimal128(_, left), DataType::Decimal128(_, right)) => left == right,
        (DataType::Timestamp(left, _), DataType::Timestamp(right, _)) => left == right,
        _ => left == right || (is_bytes(left) && is_bytes(right)),
    }
}

fn is_bytes(data_type: &DataType) -> bool {
    Repr::of(data_type) == Repr::String && !is_in_row_format(data_type)
}

fn is_number(data_type: &DataType) -> bool {
    data_type.is_numeric() && !is_in_row_format(data_type)
}

/// Returns the distinct keys that are not null in sorted order, the first result of each, and
/// whether that is not null.
fn lookup_table(keys: &dyn Array, results: &dyn Array) -> Result<[ArrayRef; 3], ArrowError> {
    let keys = values_of(keys)?;
    let order = make_comparator(&keys, &keys, SortOptions::default())?;
    let rows = (0..keys.len()).filter(|&row| keys.is_valid(row)).sorted_by(|&a, &b| order(a, b));
    let rows = UInt64Array::from_iter_values(
        rows.dedup_by(|&a, &b| order(a, b).is_eq()).map(|row| row as u64),
    );
    let results = take(&values_of(results)?, &rows, None)?;
    Ok([take(&keys, &rows, None)?, results.clone(), Arc::new(is_not_null(&results)?)])
}

impl Expr {
    /// Refers to column `index` of the pipeline that the expression is applied to.
    pub fn input(index: usize, data_type: &DataType) -> Built {
        check_type(data_type)?;
        Ok(Self::column(index, data_type))
    }

    /// Returns a literal, from an array of one value. It becomes a kernel argument, never part of
    /// the source.
    pub fn literal(value: ArrayRef) -> Built {
        check_type(value.data_type())?;
        values_of(&value).and_then(|value| Self::nested_constant(&value)).or_else(refuse)
    }

    /// Returns a literal whose value is fetched when a kernel is launched.
    pub fn parameter(
        data_type: &DataType,
        value: impl Fn() -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Built {
        check_type(data_type)?;
        Ok(Self::new(Op::Parameter(Arc::new(value)), vec![], data_type.clone()))
    }

    /// Applies an arithmetic operator. `result` is the type that Arrow gives the operation.
    pub fn arithmetic(self, op: Arithmetic, other: Expr, result: &DataType) -> Built {
        let result = value_type(result);
        if let Some(temporal) = time::arithmetic(&self, op, &other, result, Failure::Error) {
            return Ok(temporal);
        }
        let types = [self.data_type(), other.data_type(), result];
        let supported = match types.map(|data_type| Some(digits_of(data_type)?.1)) {
            [Some(left @ 0..), Some(right @ 0..), Some(scale @ 0..)] => match op {
                Arithmetic::Multiply => scale == left + right,
                Arithmetic::Divide => (0..=38).contains(&(scale - left + right)),
                _ => scale == left.max(right),
            },
            [None, None, None] => types == [result; 3] && is_number(result),
            _ => false,
        };
        if !supported {
            return refuse(format_args!("{op:?} of {} and {}", types[0], types[1]));
        }
        Ok(Self::new(Op::Arithmetic(op), vec![self, other], result.clone()))
    }

    /// Unary minus.
    pub fn negate(self) -> Built {
        let data_type = self.data_type().clone();
        if !is_number(&data_type) {
            return time::negate(&self)
                .map_or_else(|| refuse(format_args!("negating {data_type}")), Ok);
        }
        Ok(Self::new(Op::Negate, vec![self], data_type))
    }

    /// Compares two values of one type.
    pub fn compare(self, comparison: Comparison, zeros: Zeros, other: Expr) -> Built {
        if let Some(equality) = self.nested_equality(comparison, &other) {
            return Ok(equality);
        }
        check_key(self.data_type())?;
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
        check_key(list.data_type())?;
        let list = match values_of(list) {
            Ok(list) => list,
            Err(why) => return refuse(why),
        };
        let present = list.len() - list.logical_null_count();
        if present == 0 && !list.is_empty() {
            return Ok(Self::null(&DataType::Boolean));
        }
        if !alike(self.data_type(), list.data_type()) {
            return refuse(format_args!("a list of {} for {}", list.data_type(), self.data_type()));
        }
        let nulls_last = SortOptions::default().nulls_last();
        let sorted = sort_limit(&list, Some(nulls_last), Some(present))
            .map_err(|why| Unsupported::Expression(format!("a list that does not sort ({why})")))?;
        let found = Self::new(Op::In(sorted), vec![self], DataType::Boolean);
        Ok(if present < list.len() { found.or(Self::null(&DataType::Boolean)) } else { found })
    }

    /// A `CASE` over constants, as a table that is searched, so that its size costs no code. It
    /// returns the result for the first of `keys` that equals the value, and else `default`.
    pub fn mapped(
        self,
        keys: &dyn Array,
        results: &dyn Array,
        default: Option<Expr>,
        result: &DataType,
    ) -> Built {
        check_key(keys.data_type()).and(check_type(results.data_type()))?;
        let table = lookup_table(keys, results).map_err(|why| {
            Unsupported::Expression(format!("a CASE whose values do not sort ({why})"))
        })?;
        let [keys, results, validity] = table;
        if !alike(self.data_type(), keys.data_type())
            || keys.data_type().is_floating()
            || keys.is_empty()
            || results.data_type().is_null()
            || results.data_type().is_nested()
        {
            return refuse(format_args!(
                "looking up {} among {}",
                self.data_type(),
                keys.data_type()
            ));
        }
        let (index, has_nulls) =
            (Self::new(Op::Find(keys), vec![self], DataType::UInt32), results.null_count() > 0);
        let element = |values: ArrayRef| {
            Self::new(Op::Element(values.clone()), vec![index.clone()], values.data_type().clone())
        };
        let found = element(results).only_if(has_nulls, || element(validity));
        Self::case(vec![(!index.clone().is_null(), found)], default, result)
    }

    /// SQL's three-valued `AND`. `other` raises no error in rows where `self` is false.
    pub fn and(self, other: Expr) -> Self {
        Self::new(Op::And, vec![self, other], DataType::Boolean)
    }

    /// SQL's three-valued `OR`. `other` raises no error in rows where `self` is true.
    pub fn or(self, other: Expr) -> Self {
        Self::new(Op::Or, vec![self, other], DataType::Boolean)
    }

    /// SQL's `IS NULL`. The result is never null.
    pub fn is_null(self) -> Self {
        Self::new(Op::IsNull, vec![self.head()], DataType::Boolean)
    }

    /// SQL's `CASE`: the result of the first arm whose condition is true. No other arm raises an
    /// error.
    pub fn case(arms: Vec<(Expr, Expr)>, default: Option<Expr>, result: &DataType) -> Built {
        check_type(result)?;
        let result = value_type(result);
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

    /// SQL's `CAST`, which fails for a value out of range.
    pub fn cast(self, to: &DataType) -> Built {
        self.convert(to, Failure::Error)
    }

    /// SQL's `TRY_CAST`, which returns null for a value out of range.
    pub fn try_cast(self, to: &DataType) -> Built {
        self.convert(to, Failure::Null)
    }

    pub(super) fn convert(self, to: &DataType, failure: Failure) -> Built {
        check_type(to)?;
        let (from, to) = (self.data_type(), value_type(to));
        if from == to {
            return Ok(self);
        }
        let refused = || refuse(format_args!("a cast from {from} to {to}"));
        if from.is_null() {
            return Ok(Self::null(to));
        } else if from.is_nested() || to.is_nested() {
            return nested_cast::cast(&self, to, failure);
        } else if is_in_row_format(from) || is_in_row_format(to) {
            return refused();
        }
        let special = time::cast(&self, to, failure)
            .or_else(|| numerals::cast(&self, to, failure))
            .or_else(|| string::cast(&self, to, failure));
        if let Some(cast) = special {
            return Ok(cast);
        }
        match from {
            _ if (from.is_string() && to.is_string())
                || (is_bytes(from)
                    && matches!(
                        to,
                        DataType::Binary | DataType::LargeBinary | DataType::BinaryView
                    )) =>
            {
                Ok(self.retyped(to))
            }
            from if route(from, to).is_some() => {
                Ok(Self::new(Op::Cast(failure), vec![self], to.clone()))
            }
            _ => refused(),
        }
    }
}

impl Not for Expr {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(Op::Not, vec![self], DataType::Boolean)
    }
}
