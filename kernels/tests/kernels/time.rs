//! Dates and times, row by row against Arrow and chrono: values, nulls and failures.

use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow::array::timezone::Tz;
use arrow::compute::kernels::numeric;
use arrow::compute::{CastOptions, DatePart, cast, cast_with_options, concat, date_part};
use arrow::datatypes::DataType::*;
use arrow::datatypes::TimeUnit::{self, *};
use arrow::datatypes::{IntervalDayTime, IntervalMonthDayNano, IntervalUnit};
use arrow::error::ArrowError;
use chrono::{DateTime, Datelike, Days, Months, NaiveTime, Offset, TimeDelta, TimeZone, Timelike};

use super::*;

const ROWS: usize = 400;
const SECOND: i64 = 1_000_000_000;
const INTERVAL: DataType = Interval(IntervalUnit::MonthDayNano);

type Outcome = std::result::Result<ArrayRef, ArrowError>;

/// Expressions that share one kernel. Each has a mask, which chooses the rows it is computed for.
#[derive(Default)]
struct Checks {
    columns: Vec<ArrayRef>,
    exprs: Vec<Expr>,
    /// The mask's column, the values under it, and the rows that must fail.
    expected: Vec<(usize, ArrayRef, Vec<usize>)>,
}

impl Checks {
    fn input(&mut self, column: &ArrayRef) -> Expr {
        self.columns.push(column.clone());
        Expr::input(self.columns.len() - 1, column.data_type()).unwrap()
    }

    /// `reference` gives one row's result. A row that makes Arrow panic is left out.
    fn add(&mut self, expr: Expr, reference: impl Fn(usize) -> Outcome) {
        let outcomes: Vec<_> =
            (0..ROWS).map(|row| catch_unwind(AssertUnwindSafe(|| reference(row)))).collect();
        let results: Vec<_> = outcomes.iter().map(|row| row.as_ref().ok()?.as_ref().ok()).collect();
        let null = new_null_array(expr.data_type(), 1);
        let values: Vec<_> = results.iter().map(|row| row.unwrap_or(&null).as_ref()).collect();
        let values = concat(&values).unwrap();
        assert!(values.null_count() < ROWS);
        let failing = (0..ROWS).filter(|&row| matches!(outcomes[row], Ok(Err(_))));
        self.expected.push((self.columns.len(), values, failing.collect()));
        let mask = self.input(&mask(|row| results[row].is_some()));
        self.exprs.push(expr.only_when(mask));
    }

    fn cast(&mut self, column: &ArrayRef, to: &DataType, safe: bool) {
        let value = self.input(column);
        let expr = if safe { value.try_cast(to) } else { value.cast(to) };
        let options = CastOptions { safe, ..Default::default() };
        self.add(expr.unwrap(), |row| cast_with_options(&column.slice(row, 1), to, &options));
    }

    fn sum(&mut self, left: &ArrayRef, op: Arithmetic, right: &ArrayRef) {
        let kernel = if op == Arithmetic::Add { numeric::add } else { numeric::sub };
        let result = kernel(&left.slice(0, 0), &right.slice(0, 0)).unwrap();
        let expr = self.input(left).arithmetic(op, self.input(right), result.data_type());
        self.add(expr.unwrap(), |row| kernel(&left.slice(row, 1), &right.slice(row, 1)));
    }

    fn run(self) {
        let stream = stream();
        let compute = |columns: &[ArrayRef]| {
            let columns = columns.iter().map(|column| ("", column.clone(), true));
            let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
            collect_checked(&stream, upload(&stream, &batch).project(&self.exprs))
        };
        let types: Vec<_> = self.exprs.iter().map(|expr| expr.data_type().clone()).collect();
        let actual = fetch(&stream, [Pipeline::from(&compute(&self.columns).unwrap())], &types);
        let mut masked = self.columns.clone();
        self.expected.iter().for_each(|(at, ..)| masked[*at] = mask(|_| false));
        for (actual, (at, expected, failing)) in actual.columns().iter().zip(&self.expected) {
            let input = |row| self.columns[at - 1].slice(row, 1);
            for row in 0..ROWS {
                assert_eq!(&actual.slice(row, 1), &expected.slice(row, 1), "{:?}", input(row));
            }
            for &row in failing.iter().step_by(failing.len() / 4 + 1) {
                let mut columns = masked.clone();
                columns[*at] = mask(|other| other == row);
                assert!(compute(&columns).is_err(), "{:?} to {}", input(row), actual.data_type());
            }
        }
    }
}

fn mask(chosen: impl Fn(usize) -> bool) -> ArrayRef {
    Arc::new(BooleanArray::from_iter((0..ROWS).map(chosen)))
}

fn string(string: &str) -> Expr {
    Expr::literal(Arc::new(StringArray::from(vec![string]))).unwrap()
}

fn zoned(unit: TimeUnit, zone: &str) -> DataType {
    Timestamp(unit, Some(zone.into()))
}

fn typed(ticks: impl IntoIterator<Item = Option<i64>>, data_type: &DataType) -> ArrayRef {
    let width = if data_type.primitive_width() == Some(4) { Int32 } else { Int64 };
    cast(&cast(&Int64Array::from_iter(ticks), &width).unwrap(), data_type).unwrap()
}

/// Of any magnitude up to so many bits.
fn number(rng: &mut Rng, bits: u32) -> i64 {
    (if rng.u8(..8) == 0 { [i64::MIN, i64::MAX][rng.usize(..2)] } else { rng.i64(..) })
        >> (64 - if rng.u8(..8) == 0 { bits } else { rng.u32(1..=bits) })
}

/// Values of every size. Half the dates and timestamps are near the edges of the calendar, or
/// about a day, a month or no time from when the clocks change.
fn values(data_type: &DataType, seed: u64) -> ArrayRef {
    const EDGES: [i64; 7] = [
        1_615_705_200, // New York's gap of 2021
        1_636_264_800, // and its fold
        1_541_300_400, // midnight is skipped in Sao Paulo
        1_550_368_800, // and is put off
        0,
        -8_334_601_228_800,
        8_210_266_876_800,
    ];
    let rng = &mut Rng::with_seed(seed);
    let near_edge = |rng: &mut Rng| {
        let days = rng.choice([0, 0, 0, 1, -1, 28, -31]).unwrap();
        let second = rng.choice(EDGES).unwrap() + days * 86_400 + rng.i64(-12..12) * 1800;
        let nanosecond = i128::from(second) * i128::from(SECOND) + rng.i128(-1..=1);
        let tick = match data_type {
            Date32 => 86_400 * SECOND,
            Timestamp(Second, _) => SECOND,
            Date64 | Timestamp(Millisecond, _) => 1_000_000,
            Timestamp(Microsecond, _) => 1_000,
            Timestamp(Nanosecond, _) => 1,
            _ => return None,
        };
        i64::try_from(nanosecond.div_euclid(tick.into())).ok().filter(|_| rng.bool())
    };
    let bits = 8 * data_type.primitive_width().unwrap() as u32;
    let ticks = (0..ROWS)
        .map(|row| (row % 29 > 0).then(|| near_edge(rng).unwrap_or_else(|| number(rng, bits))));
    typed(ticks, data_type)
}

fn intervals(unit: IntervalUnit, seed: u64) -> ArrayRef {
    let rng = &mut Rng::with_seed(seed);
    let mut field = |bits| if rng.u8(..4) == 0 { number(rng, bits) } else { rng.i64(-1..=1) };
    let rows = 0..ROWS;
    match unit {
        IntervalUnit::YearMonth => {
            Arc::new(IntervalYearMonthArray::from_iter_values(rows.map(|_| field(32) as i32)))
        }
        IntervalUnit::DayTime => Arc::new(IntervalDayTimeArray::from_iter_values(
            rows.map(|_| IntervalDayTime::new(field(32) as i32, field(32) as i32)),
        )),
        IntervalUnit::MonthDayNano => Arc::new(IntervalMonthDayNanoArray::from_iter_values(
            rows.map(|_| IntervalMonthDayNano::new(field(32) as i32, field(32) as i32, field(64))),
        )),
    }
}

#[test]
fn parts_are_arrows() {
    use DatePart::*;
    let all = [
        ("year", Year),
        ("isoyear", YearISO),
        ("quarter", Quarter),
        ("'MON'", Month),
        ("week", Week),
        ("days", Day),
        ("doy", DayOfYear),
        ("dow", DayOfWeekSunday0),
        ("isodow", DayOfWeekMonday1),
        ("hour", Hour),
        ("minute", Minute),
        ("second", Second),
    ];
    let groups = [
        vec![values(&Date32, 1), values(&zoned(TimeUnit::Second, "America/New_York"), 2)],
        vec![values(&Date64, 3), values(&zoned(TimeUnit::Nanosecond, "-03:30"), 4)],
        vec![
            values(&Time32(TimeUnit::Millisecond), 5),
            values(&Duration(TimeUnit::Microsecond), 6),
            intervals(IntervalUnit::MonthDayNano, 7),
            intervals(IntervalUnit::DayTime, 8),
        ],
    ];
    for columns in groups {
        let mut checks = Checks::default();
        for (column, (name, part)) in itertools::iproduct!(&columns, all) {
            let built = Expr::function("date_part", &[string(name), checks.input(column)], &Int32);
            assert_eq!(built.is_ok(), date_part(column, part).is_ok());
            if let Ok(expr) = built {
                checks.add(expr, |row| date_part(&column.slice(row, 1), part));
            }
        }
        checks.run();
    }
}

#[test]
fn intervals_move_dates_and_timestamps() {
    let groups = [
        [Date32, Date64, Timestamp(Nanosecond, None), zoned(Millisecond, "+05:45")],
        [
            zoned(Second, "America/New_York"),
            zoned(Nanosecond, "America/New_York"),
            zoned(Microsecond, "America/Sao_Paulo"),
            zoned(Second, "UTC"),
        ],
    ];
    for types in groups {
        let mut checks = Checks::default();
        for (seed, data_type) in (0..).zip(&types) {
            let (start, by) =
                (values(data_type, seed), intervals(IntervalUnit::MonthDayNano, seed));
            checks.sum(&by, Arithmetic::Add, &start);
            checks.sum(&start, Arithmetic::Subtract, &by);
        }
        let start = values(&types[0], 9);
        checks.sum(&start, Arithmetic::Add, &intervals(IntervalUnit::YearMonth, 9));
        checks.sum(&start, Arithmetic::Subtract, &intervals(IntervalUnit::DayTime, 9));
        checks.run();
    }
}

#[test]
fn lengths_of_time_overflow_where_arrows_do() {
    let mut checks = Checks::default();
    let (instant, length) = (zoned(Second, "Asia/Tokyo"), Duration(Second));
    checks.sum(&values(&instant, 1), Arithmetic::Subtract, &values(&instant, 2));
    checks.sum(&values(&length, 3), Arithmetic::Add, &values(&instant, 4));
    let units = [IntervalUnit::YearMonth, IntervalUnit::DayTime, IntervalUnit::MonthDayNano];
    let pairs = units.map(|unit| [1, 2].map(|seed| intervals(unit, seed)));
    for [left, right] in pairs.into_iter().chain([[5, 6].map(|seed| values(&length, seed))]) {
        checks.sum(&left, Arithmetic::Add, &right);
        let negated = checks.input(&left).negate().unwrap();
        checks.add(negated, |row| numeric::neg(&left.slice(row, 1)));
    }
    checks.run();
}

#[test]
fn casts_are_arrows() {
    let new_york = |unit| zoned(unit, "America/New_York");
    let pairs = [
        (Date32, Date64),
        (Date64, Date32),
        (Date32, Timestamp(Nanosecond, None)),
        (Date32, zoned(Microsecond, "America/Sao_Paulo")),
        (Date64, new_york(Second)),
        (Timestamp(Second, None), new_york(Nanosecond)),
        (Timestamp(Nanosecond, None), zoned(Nanosecond, "+09:00")),
        (new_york(Microsecond), zoned(Second, "Asia/Tokyo")),
        (new_york(Second), Date32),
        (new_york(Second), Date64),
        (new_york(Microsecond), Time32(Millisecond)),
        (Timestamp(Millisecond, None), Time64(Nanosecond)),
        (Time32(Second), Time32(Millisecond)),
        (Time32(Millisecond), Time64(Nanosecond)),
        (Time64(Microsecond), Time32(Second)),
        (Duration(Second), Duration(Microsecond)),
        (Duration(Millisecond), INTERVAL),
        (Int32, Interval(IntervalUnit::YearMonth)),
        (Int32, Date64),
        (Int64, Date32),
        (Time32(Second), Int64),
        (Float64, new_york(Second)),
        (Duration(Second), Int16),
        (new_york(Second), Decimal128(12, 2)),
    ];
    for (pairs, safe) in itertools::iproduct!(pairs.chunks(12), [false, true]) {
        let mut checks = Checks::default();
        for (seed, (from, to)) in (0..).zip(pairs) {
            checks.cast(&values(from, seed), to, safe);
        }
        checks.cast(&intervals(IntervalUnit::MonthDayNano, 1), &Duration(Microsecond), safe);
        checks.cast(&intervals(IntervalUnit::DayTime, 2), &INTERVAL, safe);
        let decimals = cast(&values(&Int64, 3), &Decimal128(25, 3)).unwrap();
        checks.cast(&decimals, &Timestamp(Millisecond, None), safe);
        checks.run();
    }
}

#[test]
fn values_print_as_in_arrow() {
    let mut checks = Checks::default();
    let types = [
        Date32,
        Date64,
        Time32(Second),
        Time64(Microsecond),
        Timestamp(Nanosecond, None),
        zoned(Microsecond, "America/New_York"),
        zoned(Second, "Europe/London"),
        zoned(Millisecond, "+05:45"),
    ];
    for (seed, data_type) in (0..).zip(types) {
        checks.cast(&values(&data_type, seed), &Utf8, true);
    }
    checks.run();
}

/// One of each list of pieces, joined. One string in three has a character changed.
fn strings(seed: u64, pieces: &[&[&str]]) -> ArrayRef {
    let rng = &mut Rng::with_seed(seed);
    let mut string = || {
        let chosen = pieces.iter().flat_map(|choices| rng.choice(*choices).unwrap().chars());
        let mut characters: Vec<_> = chosen.collect();
        if rng.u8(..3) == 0 {
            let (at, removed) = (rng.usize(..characters.len()), rng.usize(..2));
            let added = rng.choice(['0', '6', '9', '-', '+', ':', '.', ' ', 'é', '\0']);
            characters.splice(at..at + removed, added.filter(|_| rng.u8(..4) > 0));
        }
        String::from_iter(characters)
    };
    Arc::new(StringArray::from_iter_values((0..ROWS).map(|_| string())))
}

#[test]
fn strings_are_read_as_in_arrow() {
    let days = ["2021-03-14", "2021-11-07", "1969-12-31", "1677-09-21", "0000-02-29", "9999-12-31"];
    let times = ["T02:30:00", " 01:30:00.5", "t23:59:60", "T001243", " 00:12:43.1452241920000001"];
    let offsets = ["", "", "Z", "z", "+05", "-0330", "+23:59", "\t -00:99", "\u{2003}\u{a0}+01:00"];
    let names = [" UTC", "America/New_York", " America/Argentina/ComodRivadavia", " GB", " utc"];
    let years = ["2020", "1900", "+2024", "-0004", "+5881580", "-5877641", "+00000002000"];
    let clocks = ["0:00", "9:05", "12:59:60", "23:59:59.1234567891", "11:00:07.5", "24:00"];
    let counts = ["7", "86400", "2147483648", "9223372036854775808", "99999999999999999999"];
    let mut checks = Checks::default();
    let stamps = [strings(1, &[&days, &times, &offsets]), strings(2, &[&days, &times, &names])];
    for stamps in &stamps {
        for to in [Date32, Date64, Timestamp(Nanosecond, None), zoned(Second, "America/New_York")] {
            checks.cast(stamps, &to, true);
        }
    }
    for dates in [
        strings(3, &[&years, &["-02-29", "-7-11", "-06-23", "-1-1", "-12-1", "1231", "-+1-001"]]),
        strings(4, &[&days]),
    ] {
        for to in [Date32, Date64, zoned(Microsecond, "+01:00")] {
            checks.cast(&dates, &to, true);
        }
    }
    let clocks = strings(5, &[&clocks, &["", "", " AM", " pm"]]);
    for times in [clocks, strings(6, &[&["", "-", "+"], &counts])] {
        checks.cast(&times, &Time64(Nanosecond), true);
        checks.cast(&times, &Time32(Second), true);
    }
    checks.cast(&stamps[0], &Timestamp(Millisecond, None), false);
    checks.run();
}

/// Fails if a new release of the zones has a span or a year that the probes pass over.
#[test]
fn every_zone_has_arrows_offsets() {
    let rng = &mut Rng::with_seed(1);
    let mut strings = Vec::new();
    for zone in chrono_tz::TZ_VARIANTS {
        let offset = |second| zone.timestamp_opt(second, 0).unwrap().offset().fix();
        let [mut before, mut after] = [-6_000_000_000, rng.i64(-3_000_000_000..6_000_000_000)];
        let mut seconds = vec![before, after];
        while after - before > 1 {
            let middle = before.midpoint(after);
            *if offset(middle) == offset(after) { &mut after } else { &mut before } = middle;
        }
        for local in [before, after].map(|at| after + i64::from(offset(at).local_minus_utc())) {
            seconds.extend([local - 1, local]);
        }
        let local = |second| DateTime::from_timestamp(second, 0).unwrap().naive_utc();
        strings.extend(seconds.into_iter().map(|second| format!("{} {zone}", local(second))));
    }
    let (strings, to) = (Arc::new(StringArray::from(strings)) as ArrayRef, Timestamp(Second, None));
    let parsed = Expr::input(0, &Utf8).unwrap().try_cast(&to).unwrap();
    let expected = cast(&strings, &to).unwrap();
    assert_eq!(&evaluate(&parsed, &[strings]).unwrap(), &expected);
}

fn ticks(column: &ArrayRef, row: usize) -> Option<i64> {
    cast(&column.slice(row, 1), &Int64).unwrap().as_primitive::<Int64Type>().iter().next()?
}

fn start_of(period: &str, moment: DateTime<Tz>) -> Option<i64> {
    let (date, zone) = (moment.date_naive(), moment.timezone());
    let first = match period {
        "week" => date - Days::new(date.weekday().num_days_from_monday().into()),
        "month" => date.with_day(1)?,
        "quarter" => date.with_day(1)?.with_month0(date.month0() / 3 * 3)?,
        "year" => date.with_ordinal(1)?,
        _ => date,
    };
    let hour = if period == "hour" { moment.hour() } else { 0 };
    let local = first.and_time(NaiveTime::from_hms_opt(hour, 0, 0)?);
    let (starts, hours) = (zone.from_local_datetime(&local), TimeDelta::hours(3));
    let own = starts.earliest().filter(|start| start.offset().fix() == moment.offset().fix());
    let past_gap = || Some(zone.from_local_datetime(&(local - hours)).single()? + hours);
    own.or(starts.latest()).or_else(past_gap)?.timestamp_nanos_opt()
}

#[test]
fn truncation_follows_local_time() {
    let mut checks = Checks::default();
    let zones = [(Nanosecond, 1, "America/Sao_Paulo"), (Second, SECOND, "America/New_York")];
    let periods = ["hour", "day", "week", "month", "quarter", "year"];
    for ((unit, tick, zone), period) in itertools::iproduct!(zones, periods) {
        let (data_type, zone) = (zoned(unit, zone), zone.parse::<Tz>().unwrap());
        let column = values(&data_type, 1);
        let expr =
            Expr::function("date_trunc", &[string(period), checks.input(&column)], &data_type);
        let start = |ticks: i64| start_of(period, zone.timestamp_nanos(ticks.checked_mul(tick)?));
        checks.add(expr.unwrap(), |row| {
            let start =
                ticks(&column, row).map(|ticks| start(ticks).ok_or(ArrowError::DivideByZero));
            Ok(typed([start.transpose()?.map(|start| start / tick)], &data_type))
        });
    }
    checks.run();
}

#[test]
fn a_bin_starts_at_or_before_its_values() {
    // The last day of a long month, at noon.
    let origin = DateTime::from_timestamp(1_612_094_400, 0).unwrap();
    let data_type = Timestamp(Microsecond, None);
    let (column, mut checks) = (values(&data_type, 1), Checks::default());
    for (months, days, nanoseconds) in [(0, 0, 7), (0, 3, SECOND), (1, 0, 0), (50, 0, 0)] {
        let start = |bin: i64| {
            let by = Months::new(bin.unsigned_abs() as u32 * months as u32);
            if bin < 0 { origin - by } else { origin + by }
        };
        let bin = |ticks: i64| {
            let (at, from) = (ticks.checked_mul(1000)?, origin.timestamp_nanos_opt()?);
            if months == 0 {
                let (distance, stride) =
                    (at.checked_sub(from)?, days * 86_400 * SECOND + nanoseconds);
                return Some(from + distance.checked_sub(distance.rem_euclid(stride))?);
            }
            let moment = DateTime::from_timestamp_nanos(at);
            let late = i64::from((moment.year() - origin.year()) * 12 / months) + 13;
            (-9999..late).rev().map(start).find(|start| *start <= moment)?.timestamp_nanos_opt()
        };
        let stride = IntervalMonthDayNano::new(months, days as i32, nanoseconds);
        let args = [
            Expr::literal(Arc::new(IntervalMonthDayNanoArray::from(vec![stride]))).unwrap(),
            checks.input(&column),
            Expr::literal(typed([origin.timestamp_nanos_opt()], &Timestamp(Nanosecond, None)))
                .unwrap(),
        ];
        checks.add(Expr::function("date_bin", &args, &data_type).unwrap(), |row| {
            Ok(typed([ticks(&column, row).and_then(bin).map(|start| start / 1000)], &data_type))
        });
    }
    checks.run();
}
