//! Printing and parsing by formats, against Arrow and chrono: values, nulls and failures.

use arrow::array::timezone::Tz;
use arrow::compute::cast;
use arrow::datatypes::DataType::*;
use arrow::datatypes::TimeUnit::*;
use arrow::util::display::{ArrayFormatter, DurationFormat, FormatOptions};
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, NaiveTime, TimeZone, Timelike};
use itertools::Itertools;

use super::row_by_row::{call, check};
use super::*;

const ROWS: usize = 96;
const SEED: u64 = 1;
const NEW_YORK: &str = "America/New_York";

/// Returns seconds since 1970: about a new year, about a change of the clocks or an end of some
/// range, or of any size.
fn second(rng: &mut Rng) -> i64 {
    const EDGES: [i64; 9] = [
        1_615_705_200, // New York's gap of 2021
        1_636_264_800, // and its fold
        0,
        -9_223_372_037, // the range of nanoseconds
        9_223_372_036,
        -62_167_219_200, // the years of four digits
        253_402_300_800,
        -8_334_601_228_800, // the calendar
        8_210_266_876_800,
    ];
    const YEAR: i64 = 31_556_952;
    match rng.u8(..8) {
        0 | 1 => rng.choice(EDGES).unwrap() + rng.i64(-12..12) * 1800 + rng.i64(-1..=1),
        2 | 3 => rng.i64(-10..110) * YEAR + rng.i64(-8 * 86_400..8 * 86_400),
        4 => rng.i64(..) >> rng.u32(19..64),
        _ => rng.i64(-100 * YEAR..100 * YEAR),
    }
}

/// Returns nanoseconds that end in any number of zeros.
fn fraction(rng: &mut Rng) -> u32 {
    let unit = 10u32.pow(rng.u32(..=9));
    rng.u32(..1_000_000_000) / unit * unit
}

fn values(data_type: &DataType) -> ArrayRef {
    let rng = &mut Rng::with_seed(SEED);
    let tick = match data_type {
        Date32 => 86_400_000_000_000,
        Timestamp(Second, _) | Duration(Second) => 1_000_000_000,
        Date64 | Time32(_) | Duration(Millisecond) => 1_000_000,
        Timestamp(Microsecond, _) => 1000,
        _ => 1,
    };
    let is_narrow = data_type.primitive_width() == Some(4);
    let mut value = |row| {
        let second = match data_type {
            _ if row < 2 => return [i64::MIN, i64::MAX][row] >> if is_narrow { 32 } else { 0 },
            Time32(_) | Time64(_) => rng.i64(-5000..90_000),
            Duration(_) => second(rng) >> rng.u32(..40),
            _ => second(rng),
        };
        (i128::from(second) * 1_000_000_000 + i128::from(fraction(rng))).div_euclid(tick) as i64
    };
    let ticks = Int64Array::from_iter((0..ROWS).map(|row| (row % 29 != 5).then(|| value(row))));
    cast(&cast(&ticks, if is_narrow { &Int32 } else { &Int64 }).unwrap(), data_type).unwrap()
}

fn check_printing(data_type: &DataType, formats: &[&str]) {
    let column = values(data_type);
    let plain = if *data_type == Date32 { cast(&column, &Date64).unwrap() } else { column.clone() };
    for &format in formats {
        let style =
            if format == "iso8601" { DurationFormat::ISO8601 } else { DurationFormat::Pretty };
        let options = FormatOptions::new()
            .with_datetime_format(Some(format))
            .with_time_format(Some(format))
            .with_timestamp_format(Some(format))
            .with_timestamp_tz_format(Some(format))
            .with_duration_format(style);
        let formatter = ArrayFormatter::try_new(&plain, &options).unwrap();
        let expr = call("to_char", data_type, &[format], &Utf8).unwrap();
        let printed = check(&expr, &column, format, |row| {
            Some(Arc::new(StringArray::from(vec![formatter.value(row).try_to_string().ok()?])))
        });
        assert!(printed > ROWS / 2);
    }
}

#[test]
fn every_specifier_prints_as_chrono_does() {
    let padded = |letters: &str| {
        let pads = letters.chars().cartesian_product(["", "-", "_", "0"]);
        pads.map(|(letter, pad)| format!("%{pad}{letter}")).join("|")
    };
    let time = padded("HkIlMSf") + "%p%P %.f %.3f %.6f %.9f %3f %6f %9f %R %T %X %r";
    let date = padded("YCyGgqmdejUWVwus") + "%a %A %b %B %h %D %x %F %v %c";
    let (text, offset) = ("%%%t%n\0 日本語 \u{3000}'long enough'", "%z %:z %::z %:::z %Z %+");
    check_printing(&Timestamp(Second, Some(NEW_YORK.into())), &[&date, &time, offset, text, ""]);
    check_printing(&Timestamp(Microsecond, Some("-09:30".into())), &[&date, &time, offset]);
    check_printing(&Date32, &[&date, "%F %T", "%b"]);
    check_printing(&Date64, &["%c%.f"]);
    check_printing(&Time64(Nanosecond), &[&time]);
}

#[test]
fn durations_print_in_both_styles() {
    for unit in [Second, Millisecond, Nanosecond] {
        check_printing(&Duration(unit), &["iso8601", "pretty"]);
    }
}

/// Prints random moments by `formats`, and damages about half of the strings. Some moments are leap
/// seconds, and some strings take a field from another moment.
fn strings(formats: &[&str], rng: &mut Rng) -> StringArray {
    const ZONES: [&str; 5] = [NEW_YORK, NEW_YORK, "UTC", "Asia/Kathmandu", "Etc/GMT+12"];
    const DAMAGE: [&str; 24] = [
        "",
        "",
        "",
        " ",
        " ",
        "\t",
        "\u{2003}",
        "0",
        "0",
        "1",
        "3",
        "6",
        "9",
        "99",
        "-",
        "+",
        "−",
        ":",
        ".",
        "z",
        "T",
        "é",
        "\0",
        "99999999999999999999",
    ];
    let moment = |rng: &mut Rng, zone: &str| {
        let utc = std::iter::repeat_with(|| DateTime::from_timestamp(second(rng), fraction(rng)));
        let utc = utc.flatten().next().unwrap();
        let leap = utc.with_nanosecond(utc.nanosecond() + 1_000_000_000);
        let utc = leap.filter(|_| utc.second() == 59).unwrap_or(utc);
        utc.with_timezone(&zone.parse::<chrono_tz::Tz>().unwrap())
    };
    let string = |rng: &mut Rng| {
        let (format, zone) = (rng.choice(formats).unwrap(), rng.choice(ZONES).unwrap());
        let offset = rng.choice(["%z", "%:z", "%:::z", "Z", "+9900"]).unwrap();
        let whole = rng.choice(["%+", "%+", "%F %Tz", "%Ft%T%.f utc"]).unwrap();
        let format = format.replace("%Z", zone).replace("%#z", offset).replace("%+", whole);
        let moments = [moment(rng, zone), moment(rng, zone)];
        let (items, mut string) = (StrftimeItems::new(&format).collect_vec(), String::new());
        let odd_one = rng.usize(..=4 * items.len());
        for (index, item) in items.iter().enumerate() {
            let moment = moments[usize::from(index == odd_one)];
            string += &moment.format_with_items([item].into_iter()).to_string();
        }
        for _ in 0..rng.usize(..5).saturating_sub(2) {
            let start = string.floor_char_boundary(rng.usize(..=string.len()));
            let end = string.floor_char_boundary(start + rng.usize(..2));
            string.replace_range(start..end, rng.choice(DAMAGE).unwrap());
        }
        if rng.u8(..8) == 0 { string.to_uppercase() } else { string }
    };
    // The long one gives every column the same form, and so the same kernel.
    let fixed = [None, Some(String::new()), Some("not a date, and not a time".into())];
    (0..ROWS).map(|_| Some(string(rng))).chain(fixed).collect()
}

fn fields(string: &str, format: &str) -> Option<Parsed> {
    let mut fields = Parsed::new();
    parse(&mut fields, string, StrftimeItems::new(format)).ok().map(|()| fields)
}

/// DataFusion's rules, on top of chrono's.
fn moment(string: &str, format: &str, local_zone: &str) -> Option<DateTime<Tz>> {
    let local_zone: Tz = local_zone.parse().unwrap();
    let (fields, exact) = match format.strip_suffix(" %Z").zip(string.trim_end().rsplit_once(' ')) {
        Some((format, (string, name))) => {
            let (fields, zone) = (fields(string, format)?, name.parse::<chrono_tz::Tz>().ok()?);
            let exact = fields.to_datetime_with_timezone(&zone).map(|moment| moment.fixed_offset());
            (fields, exact)
        }
        None => fields(string, format).map(|fields| (fields.clone(), fields.to_datetime()))?,
    };
    exact.ok().map(|moment| moment.with_timezone(&local_zone)).or_else(|| {
        let midnight = || Some(fields.to_naive_date().ok()?.and_time(NaiveTime::MIN));
        let local = fields.to_naive_datetime_with_offset(0).ok().or_else(midnight)?;
        local_zone.from_local_datetime(&local).single()
    })
}

/// Each list has formats to try in turn, separated by `|`.
fn check_parsing(
    name: &str,
    result: &DataType,
    lists: &[&str],
    reference: impl Fn(&str, &str) -> Option<i64>,
) {
    let rng = &mut Rng::with_seed(SEED);
    for list in lists {
        let formats = list.split('|').collect_vec();
        let (strings, expr) =
            (strings(&formats, rng), call(name, &Utf8, &formats, result).unwrap());
        let parsed = check(&expr, &(Arc::new(strings.clone()) as _), list, |row| {
            let ticks = formats.iter().find_map(|format| reference(strings.value(row), format))?;
            cast(&Int64Array::from(vec![ticks]), result).ok()
        });
        assert!(parsed > ROWS / 10, "{list}");
    }
}

#[test]
fn dates_are_parsed_as_chrono_does() {
    let lists = [
        "%F",
        "%Y%m%d|%-d/%-m/%y|%e %b %Y",
        "%A, %B %d, %Y (%a %h)",
        "%C%y-%j|%y %j %m",
        "%Y %U %w|%y/%W/%u|%Y %U %W %a",
        "%G-W%V-%u|%g %V %A|%C %G %V %u",
        "%G %V %u %y|%G %g %V %w %Y %C",
        "%F %q %j %U %W %V %G %g %u %w %y %C",
        "%Y年%m月%d日 %%|%Y-%m|%d %b",
        "%F %T %z|%s|%s %#z",
    ];
    check_parsing("to_date", &Date32, &lists, |string, format| {
        Some(moment(string, format, "UTC")?.timestamp_millis().div_euclid(86_400_000))
    });
}

#[test]
fn timestamps_are_parsed_as_chrono_does() {
    let lists = [
        "%F %T%.f",
        "%+",
        "%c|%D %r|%v %l%P",
        "%FT%T%.3f%:z|%F %R %#z",
        "%Y%m%d%H%M%S%6f|%F %T.%f|%F %R%.9f",
        "%F %H %I:%M %p|%F %I:%M %z",
        "%F %T %Z",
        "%F %T%z %Z|%F %Z",
        "%s|%s%.f %#z",
    ];
    let result = Timestamp(Microsecond, Some(NEW_YORK.into()));
    check_parsing("to_timestamp_micros", &result, &lists, |string, format| {
        Some(moment(string, format, NEW_YORK)?.timestamp_nanos_opt()? / 1000)
    });
}

#[test]
fn times_are_parsed_as_chrono_does() {
    let lists = ["%T%.f|%R", "%I:%M:%S %p|%l.%M%P|%I:%M", "%H%M%S%3f", "%F %T %z|%H"];
    check_parsing("to_time", &Time64(Nanosecond), &lists, |string, format| {
        let time = fields(string, format)?.to_naive_time().ok()?;
        Some(
            i64::from(time.num_seconds_from_midnight()) * 1_000_000_000
                + i64::from(time.nanosecond()),
        )
    });
}

#[test]
fn formats_that_the_device_lacks_are_refused() {
    let (plain, zoned) = (Timestamp(Nanosecond, None), Timestamp(Second, Some("UTC".into())));
    for (from, format) in [(&plain, "%Q"), (&plain, "%z"), (&zoned, "%#z"), (&Time32(Second), "%d")]
    {
        assert!(call("to_char", from, &[format], &Utf8).is_err(), "{format}");
    }
    for format in ["%", "%Z %F", "%F %Z ", "%F %%Z", "%s %Y", "%s %Z"] {
        assert!(call("to_timestamp", &Utf8, &["%F", format], &plain).is_err(), "{format}");
    }
    assert!(call("to_time", &Utf8, &["%T %Z"], &Time64(Nanosecond)).is_err());
    assert!(Expr::function("to_date", &[column(2), column(2)], &Date32).is_err());
}
