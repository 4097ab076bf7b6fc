//! `date_part`, which is also `EXTRACT`.

use arrow::compute::kernels::cast_utils::IntervalUnit as Unit;
use arrow::datatypes::{DataType, Float64Type, IntervalUnit};

use super::zone::zone_of;
use super::{DAY, SECOND, tick_of};
use crate::expr::build::{Built, refuse};
use crate::expr::{Arithmetic, Expr, Failure, Function};

const HEADER: &str = "date_part.cuh";

/// Mirrors `Part` in `date_part.cuh`. The parts of a date come before those of a time, which
/// comparisons rely on.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Part {
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    DayOfYear,
    Weekday,
    IsoWeekday,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

impl Part {
    fn named(name: &str) -> Option<Self> {
        Some(match (name.parse(), name) {
            (Ok(Unit::Year), _) => Self::Year,
            (Ok(Unit::Month), _) => Self::Month,
            (Ok(Unit::Week), _) => Self::Week,
            (Ok(Unit::Day), _) => Self::Day,
            (Ok(Unit::Hour), _) => Self::Hour,
            (Ok(Unit::Minute), _) => Self::Minute,
            (Ok(Unit::Second), _) => Self::Second,
            (Ok(Unit::Millisecond), _) => Self::Millisecond,
            (Ok(Unit::Microsecond), _) => Self::Microsecond,
            (Ok(Unit::Nanosecond), _) => Self::Nanosecond,
            (_, "isoyear") => Self::IsoYear,
            (_, "qtr" | "quarter") => Self::Quarter,
            (_, "doy") => Self::DayOfYear,
            (_, "dow") => Self::Weekday,
            (_, "isodow") => Self::IsoWeekday,
            _ => return None,
        })
    }

    /// Returns the part's greatest magnitude in a date or a time.
    fn bound(self) -> u128 {
        match self {
            Self::Year | Self::IsoYear => 1 << 18,
            Self::Quarter => 4,
            Self::Month => 12,
            Self::Week => 53,
            Self::Day => 31,
            Self::DayOfYear => 366,
            Self::Weekday | Self::IsoWeekday => 7,
            Self::Hour => 23,
            Self::Minute | Self::Second => 59,
            Self::Millisecond => 60_000,
            Self::Microsecond => 60_000_000,
            Self::Nanosecond => 60_000_000_000,
        }
    }
}

pub(super) fn date_part(args: &[Expr], result: &DataType) -> Built {
    const QUOTES: [char; 2] = ['\'', '"'];
    let (Some(name), [_, value]) = (args[0].as_string(), args) else {
        return refuse("a date part that is not a constant");
    };
    let unquoted = name.strip_prefix(QUOTES).and_then(|name| name.strip_suffix(QUOTES));
    let built = match unquoted.unwrap_or(name).to_lowercase().as_str() {
        "epoch" => epoch(value),
        name => Part::named(name).and_then(|part| extract(part, value, result)),
    };
    built.map_or_else(|| refuse(format_args!("the part '{name}' of {}", value.data_type())), Ok)
}

/// A value outside the calendar has null parts.
fn extract(part: Part, value: &Expr, result: &DataType) -> Option<Expr> {
    use DataType::*;
    let (data_type, mut args) = (value.data_type(), vec![value.clone()]);
    let is_of_months = matches!(part, Part::Year | Part::Month);
    let is_of_days = matches!(part, Part::Week | Part::Day) || part >= Part::Hour;
    let of_interval = || Function::new(HEADER, format!("interval_part<Part::{part:?}>"));
    let of_ticks = |kind: &str| {
        let name = format!("{kind}_part<Part::{part:?}, {}>", tick_of(data_type)?);
        Some(Function::new(HEADER, name).failing(Failure::Null))
    };
    let zero =
        || Expr::boolean(false).converted(result.clone()).only_when(!value.clone().is_null());
    let function = match data_type {
        Date32 if part >= Part::Hour => return Some(zero()),
        Date64 if part > Part::Second => return Some(zero()),
        Date32 => Function::new(HEADER, format!("date_part<Part::{part:?}>"))
            .failing(Failure::Null)
            .bounded(part.bound()),
        Date64 | Timestamp(..) => {
            args.push(zone_of(data_type)?);
            of_ticks("timestamp")?.bounded(part.bound())
        }
        Time32(_) | Time64(_) if part >= Part::Hour => of_ticks("time")?.bounded(part.bound()),
        Duration(_) if part > Part::Second => of_ticks("duration")?.failing(Failure::Error),
        Duration(_) if is_of_days => of_ticks("duration")?,
        Interval(unit) if is_of_months && *unit != IntervalUnit::DayTime => of_interval(),
        Interval(unit) if is_of_days && *unit != IntervalUnit::YearMonth => of_interval(),
        _ => return None,
    };
    Some(function.of(args, result.clone()))
}

fn epoch(value: &Expr) -> Option<Expr> {
    let scaled = |op, by: i64| {
        value
            .clone()
            .converted(DataType::Float64)
            .combine(op, Expr::number::<Float64Type>(by as f64))
    };
    Some(match (value.data_type(), tick_of(value.data_type())) {
        (DataType::Interval(_), _) => {
            Function::new(HEADER, "interval_epoch").of(vec![value.clone()], DataType::Float64)
        }
        (DataType::Date32, _) => scaled(Arithmetic::Multiply, DAY / SECOND),
        (_, tick) => scaled(Arithmetic::Divide, SECOND / tick?),
    })
}
