//! Compiles `strftime` formats to the table that `time_format.cuh` interprets.
//!
//! The table starts with the [`NAMES`], each laid out as a short string. The items of each format
//! follow, three words each, and a [`Kind::Next`] or a [`Kind::End`] closes each format.

use std::ops::RangeInclusive;

use chrono::format::{self as chrono_format, Fixed, Numeric, Pad, StrftimeItems};

use crate::expr::Expr;

const NAMES: &str = "January February March April May June July August September October November \
    December Sunday Monday Tuesday Wednesday Thursday Friday Saturday AM PM am pm";

// Where each list starts among the names.
const MONTHS: u32 = 0;
const WEEKDAYS: u32 = 12;
const UPPER_MERIDIEMS: u32 = 19;
const LOWER_MERIDIEMS: u32 = 21;

/// What an item prints or reads. The fields of the date come first, and then those of the time.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Field {
    Year,
    Century,
    YearOfCentury,
    IsoYear,
    IsoYearOfCentury,
    Quarter,
    Month,
    Day,
    DayOfYear,
    /// The week of the year, where week 1 starts on the first Sunday.
    SundayWeek,
    MondayWeek,
    IsoWeek,
    /// From 0 for Sunday.
    Weekday,
    /// From 1 for Monday.
    IsoWeekday,
    Hour,
    Hour12,
    /// 0 before noon, and 1 from then on.
    Meridiem,
    Minute,
    Second,
    Nanosecond,
    /// Seconds since 1970.
    Timestamp,
    Offset,
    None,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// The `width` bytes of the payload.
    Text,
    /// Prints as text, and reads any amount of white space.
    Space,
    /// Prints as text, and reads the `T` or the space between a date and a time.
    Separator,
    /// Up to `width` digits, padded with `fill` unless that is zero.
    Number,
    /// Up to `width` letters of a name. The payload is the index of the lowest value's name.
    Name,
    /// A fraction of a second, after `fill`. It has `width` digits, or as many as it needs if that
    /// is zero.
    Fraction,
    /// Prints `width` of the hours, minutes and seconds of an offset, with `fill` between them.
    /// Reads hours and minutes.
    Offset,
    /// Also reads `Z`, or hours alone.
    LenientOffset,
    /// Also reads `Z` or `UTC`.
    Rfc3339Offset,
    /// Prints as an offset with the parts that it needs. As the first item of a format to read by,
    /// it says that the string ends in a zone's name.
    ZoneName,
    /// Ends a format that another follows.
    Next,
    End,
}

#[derive(Clone)]
pub(super) struct Item {
    pub kind: Kind,
    pub field: Field,
    width: u8,
    fill: u8,
    payload: u32,
    /// The values that may be read.
    range: RangeInclusive<i64>,
}

impl Item {
    pub fn bare(kind: Kind) -> Self {
        Self { kind, field: Field::None, width: 0, fill: 0, payload: 0, range: 0..=0 }
    }

    fn name(field: Field, width: u8, payload: u32, range: RangeInclusive<i64>) -> Self {
        Self { field, width, payload, range, ..Self::bare(Kind::Name) }
    }

    fn fraction(fill: u8, width: u8) -> Self {
        let (field, range) = (Field::Nanosecond, 0..=999_999_999);
        Self { field, width, fill, range, ..Self::bare(Kind::Fraction) }
    }

    fn offset(kind: Kind, fill: u8, width: u8) -> Self {
        Self { field: Field::Offset, width, fill, range: i64::MIN..=i64::MAX, ..Self::bare(kind) }
    }

    fn words(&self) -> [u64; 3] {
        let head = u32::from_le_bytes([self.kind as u8, self.field as u8, self.width, self.fill]);
        let (&lowest, &highest) = (self.range.start(), self.range.end());
        [u64::from(head) | u64::from(self.payload) << 32, lowest as u64, highest as u64]
    }
}

/// Returns a format's items, or `None` if chrono rejects it.
pub(super) fn compile(format: &str) -> Option<Vec<Item>> {
    use chrono_format::Item::*;
    let mut items = Vec::new();
    for item in StrftimeItems::new(format) {
        match item {
            Literal(literal) => items.extend(text(Kind::Text, literal)),
            Space(space) => items.extend(text(Kind::Space, space)),
            Numeric(numeric, pad) => items.push(number(numeric, pad)?),
            Fixed(chrono_format::Fixed::RFC3339) => items.extend(rfc3339()?),
            Fixed(specifier) => items.push(fixed(specifier)?),
            _ => return None,
        }
    }
    Some(items)
}

/// Returns the table for formats that are tried in this order.
pub(super) fn table(formats: &[Vec<Item>]) -> Expr {
    let mut words = Vec::new();
    for name in NAMES.split(' ') {
        let bits = little_endian(name.as_bytes()) << 32 | name.len() as u128;
        words.extend([bits as u64, (bits >> 64) as u64]);
    }
    for (index, items) in formats.iter().enumerate() {
        let end = Item::bare(if index + 1 < formats.len() { Kind::Next } else { Kind::End });
        words.extend(items.iter().chain([&end]).flat_map(Item::words));
    }
    Expr::table(words.into())
}

fn little_endian(bytes: &[u8]) -> u128 {
    bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte))
}

fn text(kind: Kind, text: &str) -> impl Iterator<Item = Item> {
    text.as_bytes().chunks(size_of::<u32>()).map(move |bytes| Item {
        width: bytes.len() as u8,
        payload: little_endian(bytes) as u32,
        ..Item::bare(kind)
    })
}

fn number(numeric: Numeric, pad: Pad) -> Option<Item> {
    let years = i32::MIN.into()..=i32::MAX.into();
    let (field, width, range) = match numeric {
        Numeric::Year => (Field::Year, 4, years),
        Numeric::YearDiv100 => (Field::Century, 2, 0..=99),
        Numeric::YearMod100 => (Field::YearOfCentury, 2, 0..=99),
        Numeric::IsoYear => (Field::IsoYear, 4, years),
        Numeric::IsoYearMod100 => (Field::IsoYearOfCentury, 2, 0..=99),
        Numeric::Quarter => (Field::Quarter, 1, 1..=4),
        Numeric::Month => (Field::Month, 2, 1..=12),
        Numeric::Day => (Field::Day, 2, 1..=31),
        Numeric::Ordinal => (Field::DayOfYear, 3, 1..=366),
        Numeric::WeekFromSun => (Field::SundayWeek, 2, 0..=53),
        Numeric::WeekFromMon => (Field::MondayWeek, 2, 0..=53),
        Numeric::IsoWeek => (Field::IsoWeek, 2, 1..=53),
        Numeric::NumDaysFromSun => (Field::Weekday, 1, 0..=6),
        Numeric::WeekdayFromMon => (Field::IsoWeekday, 1, 1..=7),
        Numeric::Hour => (Field::Hour, 2, 0..=23),
        Numeric::Hour12 => (Field::Hour12, 2, 1..=12),
        Numeric::Minute => (Field::Minute, 2, 0..=59),
        Numeric::Second => (Field::Second, 2, 0..=60),
        Numeric::Nanosecond => (Field::Nanosecond, 9, 0..=999_999_999),
        Numeric::Timestamp => (Field::Timestamp, 9, 0..=i64::MAX),
        _ => return None,
    };
    let fill = match pad {
        Pad::None => 0,
        Pad::Zero => b'0',
        Pad::Space => b' ',
    };
    Some(Item { field, width, fill, range, ..Item::bare(Kind::Number) })
}

fn fixed(specifier: Fixed) -> Option<Item> {
    // chrono keeps some specifiers private, so they are known by the formats that give them.
    let is =
        |format| StrftimeItems::new(format).eq([chrono_format::Item::Fixed(specifier.clone())]);
    Some(match specifier {
        Fixed::ShortMonthName => Item::name(Field::Month, 3, MONTHS, 1..=12),
        Fixed::LongMonthName => Item::name(Field::Month, u8::MAX, MONTHS, 1..=12),
        Fixed::ShortWeekdayName => Item::name(Field::Weekday, 3, WEEKDAYS, 0..=6),
        Fixed::LongWeekdayName => Item::name(Field::Weekday, u8::MAX, WEEKDAYS, 0..=6),
        Fixed::UpperAmPm => Item::name(Field::Meridiem, 2, UPPER_MERIDIEMS, 0..=1),
        Fixed::LowerAmPm => Item::name(Field::Meridiem, 2, LOWER_MERIDIEMS, 0..=1),
        Fixed::Nanosecond => Item::fraction(b'.', 0),
        Fixed::Nanosecond3 => Item::fraction(b'.', 3),
        Fixed::Nanosecond6 => Item::fraction(b'.', 6),
        Fixed::Nanosecond9 => Item::fraction(b'.', 9),
        _ if is("%3f") => Item::fraction(0, 3),
        _ if is("%6f") => Item::fraction(0, 6),
        _ if is("%9f") => Item::fraction(0, 9),
        Fixed::TimezoneOffset => Item::offset(Kind::Offset, 0, 2),
        Fixed::TimezoneOffsetColon => Item::offset(Kind::Offset, b':', 2),
        Fixed::TimezoneOffsetDoubleColon => Item::offset(Kind::Offset, b':', 3),
        Fixed::TimezoneOffsetTripleColon => Item::offset(Kind::Offset, b':', 1),
        Fixed::TimezoneName => Item::offset(Kind::ZoneName, b':', 0),
        _ if is("%#z") => Item::offset(Kind::LenientOffset, 0, 0),
        _ => return None,
    })
}

/// Spells out `%+`, which reads white space before its punctuation but prints none.
fn rfc3339() -> Option<Vec<Item>> {
    let mut items = compile("%Y -%m -%d")?;
    items.extend(text(Kind::Separator, "T").chain(compile("%H :%M :%S%.f")?));
    for item in items.iter_mut().filter(|item| item.kind == Kind::Space) {
        *item = Item::bare(Kind::Space);
    }
    items.push(Item::offset(Kind::Rfc3339Offset, b':', 2));
    Some(items)
}
