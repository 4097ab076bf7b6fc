//! Dates, times, timestamps, durations and intervals.

mod arithmetic;
mod bin;
mod cast;
mod convert;
mod format;
mod formatted;
mod part;
mod zone;

use arrow::datatypes::{DataType, TimeUnit};
use itertools::Itertools;

use super::Builder;
use crate::expr::Expr;
use crate::expr::build::{Built, refuse};
pub(crate) use arithmetic::{arithmetic, negate};
pub(crate) use cast::cast;
pub(crate) use zone::has_fixed_offset;

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[
    ("date_bin", bin::date_bin),
    ("date_part", part::date_part),
    ("date_trunc", bin::date_trunc),
    ("from_unixtime", convert::from_unixtime),
    ("make_date", convert::make_date),
    ("make_time", convert::make_time),
    ("to_char", formatted::to_char),
    ("to_date", convert::to_date),
    ("to_local_time", convert::to_local_time),
    ("to_time", convert::to_time),
    ("to_timestamp", convert::to_timestamp),
    ("to_timestamp_micros", convert::to_timestamp_in_unit),
    ("to_timestamp_millis", convert::to_timestamp_in_unit),
    ("to_timestamp_nanos", convert::to_timestamp_in_unit),
    ("to_timestamp_seconds", convert::to_timestamp_in_unit),
    ("to_unixtime", convert::to_unixtime),
];

// Lengths of time, in nanoseconds.
const MICROSECOND: i64 = 1_000;
const MILLISECOND: i64 = 1_000_000;
const SECOND: i64 = 1_000_000_000;
const DAY: i64 = 86_400 * SECOND;

/// Returns a temporal type's *tick*: the length of the unit that it counts, in nanoseconds.
fn tick_of(data_type: &DataType) -> Option<i64> {
    use DataType::*;
    Some(match data_type {
        Date32 => DAY,
        Date64 => MILLISECOND,
        Time32(unit) | Time64(unit) | Timestamp(unit, _) | Duration(unit) => match unit {
            TimeUnit::Second => SECOND,
            TimeUnit::Millisecond => MILLISECOND,
            TimeUnit::Microsecond => MICROSECOND,
            TimeUnit::Nanosecond => 1,
        },
        _ => return None,
    })
}

fn is_time(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Time32(_) | DataType::Time64(_))
}

fn refuse_types(name: &str, args: &[Expr]) -> Built {
    refuse(format_args!("{name} of ({})", args.iter().map(Expr::data_type).join(", ")))
}
