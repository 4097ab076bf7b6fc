//! Printing and parsing by constant `strftime` formats.
//!
//! A format that fails for every value is refused, which leaves its error to DataFusion.

use arrow::datatypes::DataType::{self, *};
use arrow::datatypes::{TimeUnit, UInt64Type};
use itertools::Itertools;

use super::format::{Field, Item, Kind, compile, table};
use super::zone::{directory, zone_of};
use super::{is_time, refuse_types, tick_of};
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};

/// What `to_time` tries if it is given no format.
const TIME_FORMATS: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];

fn constant(format: &Expr) -> Result<&str, Unsupported> {
    let why = || Unsupported::Expression("a time format that is null or not a constant".into());
    format.as_string().ok_or_else(why)
}

pub(super) fn to_char(args: &[Expr], result: &DataType) -> Built {
    let [value, format] = args else { return refuse_types("to_char", args) };
    let (from, format) = (value.data_type(), constant(format)?);
    let value = match from {
        Date32 => value.clone().cast(&Timestamp(TimeUnit::Second, None))?,
        _ => value.clone(),
    };
    let (Some(tick), Some(zone)) = (tick_of(value.data_type()), zone_of(from)) else {
        return refuse_types("to_char", args);
    };
    if let Duration(_) = from {
        let name = format!("print_duration<{tick}, {}>", format.eq_ignore_ascii_case("ISO8601"));
        let function = Function::new("duration_print.cuh", name).building_string();
        return Ok(function.of(vec![value], result.clone()));
    }
    let Some(items) = compile(format).filter(|items| items.iter().all(|item| prints(item, from)))
    else {
        return refuse(format_args!("printing {from} by the format {format:?}"));
    };
    let (name, args) = match is_time(from) {
        true => (format!("format_time<{tick}>"), vec![value, table(&[items])]),
        false => (format!("format_timestamp<{tick}>"), vec![value, table(&[items]), zone]),
    };
    let function = Function::new("strftime.cuh", name).building_string().failing(Failure::Error);
    Ok(function.of(args, result.clone()))
}

/// Whether values of a type have what the item prints. A date has the time of its midnight.
fn prints(item: &Item, from: &DataType) -> bool {
    match item.field {
        Field::None => true,
        Field::Offset => matches!(from, Timestamp(_, Some(_))) && item.kind != Kind::LenientOffset,
        field => !is_time(from) || (Field::Hour..=Field::Nanosecond).contains(&field),
    }
}

/// Reads the first argument by the first of the others that fits it. `to` is a `Date32`, or a time
/// or a timestamp in nanoseconds.
pub(super) fn parse(args: &[Expr], to: &DataType) -> Built {
    let (string, formats) = (args[0].clone(), &args[1..]);
    let Some(zone) = zone_of(to).filter(|_| string.data_type().is_string()) else {
        return refuse_types(&format!("parsing a {to} out"), args);
    };
    let formats = match formats {
        [] => TIME_FORMATS.to_vec(),
        _ => formats.iter().map(constant).try_collect()?,
    };
    let compiled = formats.iter().map(|format| {
        let why = || Unsupported::Expression(format!("parsing a {to} by the format {format:?}"));
        items_to_read(format, to).ok_or_else(why)
    });
    let formats: Vec<_> = compiled.try_collect()?;
    // The directory is large, and is uploaded for each launch.
    let directory = match formats.iter().flatten().any(|item| item.kind == Kind::ZoneName) {
        true => directory(),
        false => Expr::number::<UInt64Type>(0),
    };
    let name = match to {
        Date32 => "parse_by_formats<ParsedAs::Date>",
        Time64(_) => "parse_by_formats<ParsedAs::Time>",
        _ => "parse_by_formats<ParsedAs::Timestamp>",
    };
    let function = Function::new("strptime.cuh", name).failing(Failure::Error);
    Ok(function.of(vec![string, table(&formats), directory, zone], to.clone()))
}

/// Returns `None` for a format that the device cannot read by.
fn items_to_read(format: &str, to: &DataType) -> Option<Vec<Item>> {
    // DataFusion itself handles a zone's name at the end, and rejects these letters elsewhere.
    let before_zone = format.strip_suffix(" %Z").filter(|_| !is_time(to));
    let rest = before_zone.unwrap_or(format);
    let mut items = compile(rest).filter(|_| !rest.contains("%Z"))?;
    // The device does not reconcile a count of seconds with other fields that say the same.
    let has = |field| items.iter().any(|item| item.field == field);
    let says_the_same = |item: &Item| item.field < Field::Nanosecond;
    if has(Field::Timestamp) && (before_zone.is_some() || items.iter().any(says_the_same)) {
        return None;
    }
    if before_zone.is_some() {
        items.insert(0, Item::bare(Kind::ZoneName));
    }
    Some(items)
}
