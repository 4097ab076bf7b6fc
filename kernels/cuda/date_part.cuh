// `date_part`.
#include "interval.cuh"
#include "zone.cuh"

enum class Part {
    Year, IsoYear, Quarter, Month, Week, Day, DayOfYear, Weekday, IsoWeekday,
    Hour, Minute, Second, Millisecond, Microsecond, Nanosecond,
};

template <Part PART> DEVICE i32 part_of_day(i32 day) {
    switch (PART) {
        case Part::Year: return date_of(day).year;
        case Part::IsoYear: return date_of(thursday_of(day)).year;
        case Part::Quarter: return (date_of(day).month + 2) / 3;
        case Part::Month: return date_of(day).month;
        case Part::Week: return (day_of_year(thursday_of(day)) + 6) / 7;
        case Part::Day: return date_of(day).day;
        case Part::DayOfYear: return day_of_year(day);
        case Part::Weekday: return weekday(day);
        default: return (weekday(day) + 6) % 7 + 1;
    }
}

// The parts finer than a second count the seconds too.
template <Part PART> DEVICE i64 part_of_seconds(i64 seconds, i32 nanoseconds) {
    switch (PART) {
        case Part::Millisecond: return seconds * 1000 + nanoseconds / 1000000;
        case Part::Microsecond: return seconds * 1000000 + nanoseconds / 1000;
        case Part::Nanosecond: return seconds * NANOS_PER_SECOND + nanoseconds;
        default: return seconds;
    }
}

template <Part PART> DEVICE i64 part_of_clock(u32 second, i32 nanosecond) {
    if (PART == Part::Hour) return second / 3600;
    return PART == Part::Minute ? second / 60 % 60 : part_of_seconds<PART>(second % 60, nanosecond);
}

template <Part PART> DEVICE bool date_part(i32 day, i32& out) {
    if (!in_calendar(day)) return false;
    out = part_of_day<PART>(day);
    return true;
}

template <Part PART, i64 TICK, class Zone, class T> DEVICE bool timestamp_part(i64 ticks, Zone zone, T& out) {
    Moment local;
    if (!read_clock<TICK>(ticks, zone, local)) return false;
    out = PART < Part::Hour ? part_of_day<PART>(local.day()) : part_of_clock<PART>(local.second_of_day(), local.nanosecond);
    return true;
}

template <Part PART, i64 TICK, class T> DEVICE bool time_part(i64 ticks, T& out) {
    if (ticks < 0 || ticks >= NANOS_PER_DAY / TICK) return false;
    Moment time = moment_of<TICK>(ticks);
    out = part_of_clock<PART>(time.second, time.nanosecond);
    return true;
}

template <Part PART> DEVICE i64 interval_part(i128 bits) {
    constexpr i64 MINUTE = 60 * NANOS_PER_SECOND;
    Interval interval = interval_of(bits);
    i64 rest = interval.nanoseconds % MINUTE;
    switch (PART) {
        case Part::Year: return interval.months / 12;
        case Part::Month: return interval.months % 12;
        case Part::Week: return interval.days / 7;
        case Part::Day: return interval.days;
        case Part::Hour: return interval.nanoseconds / (60 * MINUTE);
        case Part::Minute: return interval.nanoseconds / MINUTE % 60;
        default: return part_of_seconds<PART>(rest / NANOS_PER_SECOND, rest % NANOS_PER_SECOND);
    }
}

// Each part of a duration is its total length in that unit.
template <Part PART, i64 TICK, class T> DEVICE bool duration_part(i64 ticks, T& out) {
    constexpr i64 UNIT = PART == Part::Week ? 7 * NANOS_PER_DAY
        : PART == Part::Day ? NANOS_PER_DAY
        : PART == Part::Hour ? 3600 * NANOS_PER_SECOND
        : PART == Part::Minute ? 60 * NANOS_PER_SECOND
        : PART == Part::Second ? NANOS_PER_SECOND
        : PART == Part::Millisecond ? 1000000
        : PART == Part::Microsecond ? 1000 : 1;
    if constexpr (UNIT >= TICK) return narrow(ticks / (UNIT / TICK), out);
    else return narrow((i128)ticks * (TICK / UNIT), out);
}

// A month counts as 30 days.
DEVICE f64 interval_epoch(i128 bits) {
    Interval interval = interval_of(bits);
    return interval.months * 30.0 * 86400.0 + interval.days * 86400.0 + interval.nanoseconds / 1e9;
}
