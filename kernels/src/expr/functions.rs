//! The scalar functions, each a call of one device function.

use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNano, TimeUnit};

use super::build::refuse;
use super::{Arithmetic, Expr, Failure, Op};
use crate::Unsupported;

type Built = Result<Expr, Unsupported>;

/// A field of a date or time. The names are those of `Part` in `calendar.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum DatePart {
    Year,
    IsoYear,
    Quarter,
    Month,
    /// The ISO week.
    Week,
    Day,
    DayOfYear,
    /// Sunday is 0.
    Weekday,
    /// Monday is 1.
    IsoWeekday,
    Hour,
    Minute,
    Second,
}

impl Expr {
    /// `None` unless the type is a date, or a timestamp without a zone.
    pub(crate) fn ticks_per_day(data_type: &DataType) -> Option<i64> {
        const SECONDS: i64 = 86_400;
        match data_type {
            DataType::Date32 => Some(1),
            DataType::Timestamp(TimeUnit::Second, None) => Some(SECONDS),
            DataType::Date64 | DataType::Timestamp(TimeUnit::Millisecond, None) => {
                Some(SECONDS * 1_000)
            }
            DataType::Timestamp(TimeUnit::Microsecond, None) => Some(SECONDS * 1_000_000),
            DataType::Timestamp(TimeUnit::Nanosecond, None) => Some(SECONDS * 1_000_000_000),
            _ => None,
        }
    }

    /// SQL's `LIKE`, with backslash as the escape.
    pub fn like(self, pattern: Expr) -> Built {
        if !self.data_type().is_string() || !pattern.data_type().is_string() {
            return refuse(format_args!("LIKE on {}", self.data_type()));
        }
        Ok(Self::call("like", vec![self, pattern], DataType::Boolean))
    }

    /// `count` characters, or all, from the `start`th. A negative count is an error.
    pub fn substring(self, start: Expr, count: Option<Expr>, result: &DataType) -> Built {
        let args: Vec<Expr> = [self, start].into_iter().chain(count).collect();
        let whole_numbers = args[1..].iter().all(|arg| *arg.data_type() == DataType::Int64);
        if !args[0].data_type().is_string() || !result.is_string() || !whole_numbers {
            return refuse(format_args!("a substring of {}", args[0].data_type()));
        }
        Ok(Self::try_call("substring", args, result.clone(), Failure::Error))
    }

    /// An `Int32`, or null for a date outside Arrow's calendar.
    pub fn date_part(self, part: DatePart) -> Built {
        let Some(per_day) = Self::ticks_per_day(self.data_type()) else {
            return refuse(format_args!("a date part of {}", self.data_type()));
        };
        const YEARS: u128 = 1 << 18;
        let function = format!("date_part<Part::{part:?}, {per_day}>");
        let op = Op::Call { function, failure: Some(Failure::Null), bound: Some(YEARS) };
        Ok(Self::new(op, vec![self], DataType::Int32))
    }

    /// A date or timestamp moved by `interval`. `op` is `Add` or `Subtract`.
    pub fn shift(self, op: Arithmetic, interval: IntervalMonthDayNano) -> Built {
        let data_type = self.data_type().clone();
        let per_day = Self::ticks_per_day(&data_type).filter(|_| data_type != DataType::Date64);
        let (Some(per_day), Arithmetic::Add | Arithmetic::Subtract) = (per_day, op) else {
            return refuse(format_args!("{op:?} of {data_type} and an interval"));
        };
        let parts = [interval.months.into(), interval.days.into(), interval.nanoseconds];
        let signed = |part: i64| if op == Arithmetic::Add { part } else { part.saturating_neg() };
        let args = [self].into_iter().chain(parts.map(signed).map(Self::number::<Int64Type>));
        Ok(Self::try_call(
            format!("add_interval<{per_day}>"),
            args.collect(),
            data_type,
            Failure::Error,
        ))
    }

    /// As [`Self::shift`], by a number of seconds that differs from row to row.
    pub fn shift_by_seconds(self, op: Arithmetic, seconds: Expr) -> Built {
        let (DataType::Date32, DataType::Int64, Arithmetic::Add | Arithmetic::Subtract) =
            (self.data_type(), seconds.data_type(), op)
        else {
            return refuse(format_args!("{op:?} of {} and a computed interval", self.data_type()));
        };
        let function = format!("add_seconds<{}>", if op == Arithmetic::Add { 1 } else { -1 });
        Ok(Self::try_call(function, vec![self, seconds], DataType::Date32, Failure::Error))
    }

    /// The days from `other` to `self`, both `Date32`, as an `Int64`.
    pub fn days_since(self, other: Expr) -> Built {
        let (later, earlier) = (self.cast(&DataType::Int64)?, other.cast(&DataType::Int64)?);
        Ok(later.combine(Arithmetic::Subtract, earlier))
    }
}
