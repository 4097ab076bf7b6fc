// `strftime` formats, as the table of items that `time/format.rs` compiles them to. The types here
// mirror those of that file, which explains them.
#include "calendar.cuh"
#include "string.cuh"

enum class TimeField : u8 {
    Year, Century, YearOfCentury, IsoYear, IsoYearOfCentury, Quarter, Month, Day, DayOfYear,
    SundayWeek, MondayWeek, IsoWeek, Weekday, IsoWeekday,
    Hour, Hour12, Meridiem, Minute, Second, Nanosecond,
    Timestamp, Offset, None,
};

struct FormatItem {
    enum Kind : u8 { Text, Space, Separator, Number, Name, Fraction, Offset, LenientOffset, Rfc3339Offset, ZoneName, Next, End };
    Kind kind;
    TimeField field;
    u8 width, fill;
    u32 payload;
    i64 lowest, highest;
};

struct FormatTable {
    String names[12 + 7 + 2 + 2];

    DEVICE const FormatItem* items() const { return (const FormatItem*)(this + 1); }

    // Returns the name of a value, cut to `most` letters.
    DEVICE String name(const FormatItem& item, i64 value, u32 most) const {
        String whole = names[item.payload + (value - item.lowest)];
        return whole.slice(0, least(whole.size(), most));
    }
};

// Returns a field that comes before `Hour`. `date` is the date of `day`.
NOINLINE i32 date_field(TimeField field, i32 day, Date date) {
    if (field == TimeField::IsoYear || field == TimeField::IsoYearOfCentury || field == TimeField::IsoWeek) {
        day = thursday_of(day);
        date = date_of(day);
    }
    i32 days_before = day - day_of({date.year, 1, 1}), since_sunday = weekday(day), since_monday = (since_sunday + 6) % 7;
    switch (field) {
        case TimeField::Year: case TimeField::IsoYear: return date.year;
        case TimeField::Century: return floor_divide(date.year, 100);
        case TimeField::YearOfCentury: case TimeField::IsoYearOfCentury: return floor_remainder(date.year, 100);
        case TimeField::Quarter: return (date.month + 2) / 3;
        case TimeField::Month: return date.month;
        case TimeField::Day: return date.day;
        case TimeField::DayOfYear: return days_before + 1;
        case TimeField::SundayWeek: return (days_before + 7 - since_sunday) / 7;
        case TimeField::MondayWeek: return (days_before + 7 - since_monday) / 7;
        case TimeField::IsoWeek: return days_before / 7 + 1;
        case TimeField::Weekday: return since_sunday;
        default: return since_monday + 1;
    }
}

// Returns the nanoseconds in the last digit of a fraction of a second that has so many digits.
DEVICE u32 fraction_unit(u32 digits) { return digits == 3 ? 1000000 : digits == 6 ? 1000 : 1; }
