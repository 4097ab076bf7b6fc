//! Dates and times.

use std::str::FromStr;

use arrow::array::AsArray;
use arrow::compute::kernels::cast_utils::IntervalUnit;
use arrow::datatypes::{DataType, Int64Type, IntervalMonthDayNanoType, TimeUnit};

use super::Builder;
use crate::expr::build::{Built, refuse};
use crate::expr::{Arithmetic, Expr, Failure, Function};

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[("date_part", date_part)];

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

fn date_part(args: &[Expr], _: &DataType) -> Built {
    let name = args[0].as_constant().and_then(|name| name.as_string_opt::<i32>());
    let name = name.map_or("", |name| name.value(0)).trim_matches(['\'', '"']).to_lowercase();
    let part = match (IntervalUnit::from_str(&name), name.as_str()) {
        (Ok(IntervalUnit::Year), _) => "Year",
        (Ok(IntervalUnit::Month), _) => "Month",
        (Ok(IntervalUnit::Week), _) => "Week",
        (Ok(IntervalUnit::Day), _) => "Day",
        (Ok(IntervalUnit::Hour), _) => "Hour",
        (Ok(IntervalUnit::Minute), _) => "Minute",
        (Ok(IntervalUnit::Second), _) => "Second",
        (_, "isoyear") => "IsoYear",
        (_, "qtr" | "quarter") => "Quarter",
        (_, "doy") => "DayOfYear",
        (_, "dow") => "Weekday",
        (_, "isodow") => "IsoWeekday",
        _ => return refuse(format_args!("the date part '{name}'")),
    };
    let Some(per_day) = ticks_per_day(args[1].data_type()) else {
        return refuse(format_args!("a date part of {}", args[1].data_type()));
    };
    const YEARS: u128 = 1 << 18;
    let function = Function::new("calendar.cuh", format!("date_part<Part::{part}, {per_day}>"));
    Ok(function.failing(Failure::Null).bounded(YEARS).of(vec![args[1].clone()], DataType::Int32))
}

pub(crate) fn arithmetic(
    left: &Expr,
    op: Arithmetic,
    right: &Expr,
    result: &DataType,
    failure: Failure,
) -> Option<Expr> {
    if op == Arithmetic::Subtract && [left, right].map(Expr::data_type) == [&DataType::Date32; 2] {
        let days = |date: &Expr| date.clone().converted(DataType::Int64);
        return Some(days(left).combine(op, days(right)));
    }
    let interval = right.as_constant()?.as_primitive_opt::<IntervalMonthDayNanoType>()?.value(0);
    let per_day = ticks_per_day(result).filter(|_| *result != DataType::Date64)?;
    let parts = [interval.months.into(), interval.days.into(), interval.nanoseconds];
    let signed = |part: i64| if op == Arithmetic::Add { part } else { part.saturating_neg() };
    let args = [left.clone()].into_iter().chain(parts.map(signed).map(Expr::number::<Int64Type>));
    let function = Function::new("calendar.cuh", format!("add_interval<{per_day}>"));
    Some(function.failing(failure).of(args.collect(), result.clone()))
}

pub(crate) fn negate(_: &Expr) -> Option<Expr> {
    None
}

pub(crate) fn cast(_: &Expr, _: &DataType, _: Failure) -> Option<Expr> {
    None
}
