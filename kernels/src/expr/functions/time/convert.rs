//! The functions that make one temporal type from another, or from numbers. Most are casts.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::TimeUnit;

use super::cast::HEADER;
use super::zone::zone_of;
use super::{formatted, refuse_types, tick_of};
use crate::expr::build::Built;
use crate::expr::{Expr, Failure, Function};

/// Returns the only argument and its type. Further arguments would be formats.
fn lone(args: &[Expr]) -> Option<(Expr, &DataType)> {
    let [value] = args else { return None };
    Some((value.clone(), value.data_type()))
}

pub(super) fn from_unixtime(args: &[Expr], result: &DataType) -> Built {
    args[0].clone().cast(result)
}

/// A string is refused, since it is read in the session's zone. A caller that knows the zone can
/// use `to_timestamp_seconds`.
pub(super) fn to_unixtime(args: &[Expr], result: &DataType) -> Built {
    match lone(args) {
        Some((value, Date32 | Date64 | Timestamp(..))) => {
            value.cast(&Timestamp(TimeUnit::Second, None))?.cast(result)
        }
        Some((value, from)) if from.is_integer() || from.is_floating() => value.cast(result),
        _ => refuse_types("to_unixtime", args),
    }
}

/// A numeric argument is a count of seconds.
pub(super) fn to_timestamp(args: &[Expr], result: &DataType) -> Built {
    match lone(args) {
        Some((value, from)) if from.is_integer() => {
            value.cast(&Timestamp(TimeUnit::Second, None))?.cast(result)
        }
        Some((value, from)) if from.is_floating() => {
            Ok(Function::new(HEADER, "nanoseconds_of_float").of(vec![value], result.clone()))
        }
        Some((_, from)) if from.is_decimal() => refuse_types("to_timestamp", args),
        _ => to_timestamp_in_unit(args, result),
    }
}

/// A numeric argument is a count of the result's unit.
pub(super) fn to_timestamp_in_unit(args: &[Expr], result: &DataType) -> Built {
    match (lone(args), result) {
        (Some((value, from)), Timestamp(_, zone)) if from.is_string() => {
            value.cast(&Timestamp(TimeUnit::Nanosecond, zone.clone()))?.cast(result)
        }
        (None, Timestamp(_, zone)) => {
            formatted::parse(args, &Timestamp(TimeUnit::Nanosecond, zone.clone()))?.cast(result)
        }
        (Some((value, from)), _) if from.is_numeric() || matches!(from, Timestamp(..)) => {
            value.cast(result)
        }
        _ => refuse_types("to_timestamp", args),
    }
}

pub(super) fn to_date(args: &[Expr], result: &DataType) -> Built {
    match lone(args) {
        Some((value, from)) if from.is_numeric() => value.cast(&Int64)?.cast(result),
        Some((value, _)) => value.cast(result),
        None => formatted::parse(args, result),
    }
}

pub(super) fn to_time(args: &[Expr], result: &DataType) -> Built {
    match lone(args) {
        Some((value, Timestamp(..))) => value.cast(result),
        _ => formatted::parse(args, result),
    }
}

pub(super) fn to_local_time(args: &[Expr], result: &DataType) -> Built {
    let (value, from) = (args[0].clone(), args[0].data_type());
    match (from, tick_of(from), zone_of(from)) {
        (Timestamp(_, None), ..) => Ok(value),
        (Timestamp(..), Some(tick), Some(zone)) => {
            let function = Function::new(HEADER, format!("to_local_time<{tick}>"));
            Ok(function.failing(Failure::Error).of(vec![value, zone], result.clone()))
        }
        _ => refuse_types("to_local_time", args),
    }
}

pub(super) fn make_date(args: &[Expr], result: &DataType) -> Built {
    from_fields("make_date", args, result)
}

pub(super) fn make_time(args: &[Expr], result: &DataType) -> Built {
    from_fields("make_time", args, result)
}

fn from_fields(name: &str, args: &[Expr], result: &DataType) -> Built {
    if args.len() != 3 || args.iter().any(|field| *field.data_type() != Int32) {
        return refuse_types(name, args);
    }
    Ok(Function::new(HEADER, name).failing(Failure::Error).of(args.to_vec(), result.clone()))
}
