// Dates and times without a zone, in the proleptic Gregorian calendar. Time is given as a count
// of ticks since 1970, with `per_day` ticks in a day.
#include "number.cuh"

// The years that Arrow's calendar covers, -262143 to 262142, in days since 1970.
constexpr i64 FIRST_DAY = -96465292, LAST_DAY = 95026236;
constexpr i64 NANOSECONDS_PER_DAY = 86400000000000;

// Years start in March and at a multiple of 400 before any date, so that the leap day comes
// last and every division is of a positive number.
constexpr i32 YEAR_ZERO = -264000;
constexpr i32 DAYS_BEFORE_1970 = 719468 + 146097 * (-YEAR_ZERO / 400);

struct Date { i32 year, month, day; };

DEVICE i64 floor_divide(i64 a, i64 b) { return a / b - (a % b < 0); }
DEVICE bool in_calendar(i64 day) { return (day >= FIRST_DAY) & (day <= LAST_DAY); }

DEVICE i32 day_of(Date date) {
    u32 year = date.year - YEAR_ZERO - (date.month < 3), month = (date.month + 9) % 12;
    u32 days = year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5;
    return (i32)days + date.day - 1 - DAYS_BEFORE_1970;
}

DEVICE Date date_of(i32 day) {
    u32 quarters = 4 * (u32)(day + DAYS_BEFORE_1970) + 3;
    u32 in_century = quarters % 146097 | 3;
    u32 year = quarters / 146097 * 100 + in_century / 1461, in_year = in_century % 1461 / 4;
    u32 month = (5 * in_year + 2) / 153;
    return {(i32)year + YEAR_ZERO + (month >= 10), (i32)(month + 2) % 12 + 1, (i32)(in_year - (153 * month + 2) / 5 + 1)};
}

// Sunday is 0.
DEVICE i32 weekday(i32 day) { return (u32)(day + DAYS_BEFORE_1970 + 3) % 7; }
DEVICE i32 day_of_year(i32 day) { return day - day_of({date_of(day).year, 1, 1}) + 1; }
// An ISO week belongs to the year of its Thursday.
DEVICE i32 thursday_of(i32 day) { return day + 3 - (weekday(day) + 6) % 7; }

enum class Part { Year, IsoYear, Quarter, Month, Week, Day, DayOfYear, Weekday, IsoWeekday, Hour, Minute, Second };

template <Part PART, i64 PER_DAY> DEVICE bool date_part(i64 ticks, i32& out) {
    // Every date is at midnight, even one outside the calendar.
    i64 whole_days = PER_DAY == 1 && PART >= Part::Hour ? 0 : floor_divide(ticks, PER_DAY);
    if (!in_calendar(whole_days)) return false;
    i32 day = whole_days;
    i32 second = PER_DAY == 1 ? 0 : wrapping_subtract(ticks, wrapping_multiply(whole_days, PER_DAY)) / greatest(PER_DAY / 86400, 1ll);
    switch (PART) {
        case Part::Year: out = date_of(day).year; break;
        case Part::IsoYear: out = date_of(thursday_of(day)).year; break;
        case Part::Quarter: out = (date_of(day).month + 2) / 3; break;
        case Part::Month: out = date_of(day).month; break;
        case Part::Week: out = (day_of_year(thursday_of(day)) + 6) / 7; break;
        case Part::Day: out = date_of(day).day; break;
        case Part::DayOfYear: out = day_of_year(day); break;
        case Part::Weekday: out = weekday(day); break;
        case Part::IsoWeekday: out = (weekday(day) + 6) % 7 + 1; break;
        case Part::Hour: out = second / 3600; break;
        case Part::Minute: out = second / 60 % 60; break;
        case Part::Second: out = second % 60; break;
    }
    return true;
}

template <i64 PER_DAY> DEVICE bool date_of_ticks(i64 ticks, i32& out) {
    out = (i32)floor_divide(ticks, PER_DAY);
    return in_calendar(floor_divide(ticks, PER_DAY));
}

// Adds months, which stop at the end of a shorter month, then days, then nanoseconds.
template <i64 PER_DAY, class T> DEVICE bool add_interval(T ticks, i64 months, i64 days, i64 nanoseconds, T& out) {
    i64 start = floor_divide(ticks, PER_DAY), day = start;
    if (!in_calendar(day)) return false;
    if (months != 0) {
        Date date = date_of(day);
        i64 month = (i64)(date.year - YEAR_ZERO) * 12 + date.month - 1 + months;
        if (month < 12 || month > -24ll * YEAR_ZERO) return false;
        auto first_of = [](u32 month) { return day_of({(i32)(month / 12) + YEAR_ZERO, (i32)(month % 12) + 1, 1}); };
        day = least(first_of(month) + date.day, first_of(month + 1)) - 1;
    }
    // A date takes whole days only, where a timestamp falls back to the start of its tick.
    constexpr i64 TICK = NANOSECONDS_PER_DAY / PER_DAY;
    i64 rest = PER_DAY == 1 ? nanoseconds / TICK : floor_divide(nanoseconds, TICK);
    i128 moved = ticks + (i128)(day + days - start) * PER_DAY + rest;
    return in_calendar(day) && in_calendar(day + days) && narrow(moved, out) && in_calendar(floor_divide(out, PER_DAY));
}

// An interval holds seconds as 64-bit nanoseconds.
template <i32 SIGN> DEVICE bool add_seconds(i32 day, i64 seconds, i32& out) {
    i64 nanoseconds;
    return narrow((i128)seconds * SIGN * 1000000000, nanoseconds) && add_interval<1>(day, 0, 0, nanoseconds, out);
}
