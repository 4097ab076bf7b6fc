// Finds the date and time that parsed fields describe, by the rules of chrono and DataFusion.
#include "time_format.cuh"
#include "zone.cuh"

// The fields that a string gave. The hour is held as `Meridiem` and an `Hour12` from 0 to 11, and
// any day of the week as `Weekday`.
struct GivenFields {
    u32 present;
    // The spans of the zone that the string named, or zero.
    u64 zone;
    // A warp's lanes all index this alike, so its accesses coalesce.
    i64 values[(u32)TimeField::None];

    DEVICE bool has(TimeField field) const { return present >> (u32)field & 1; }
    DEVICE i64 operator[](TimeField field) const { return has(field) ? values[(u32)field] : 0; }

    // Returns false if the field already has another value.
    DEVICE bool set(TimeField field, i64 value) {
        if (has(field)) return values[(u32)field] == value;
        present |= 1u << (u32)field;
        values[(u32)field] = value;
        return true;
    }
};

// Returns the year that is given in full, or else by its last two digits. Without a century, those
// mean 1970 to 2069.
DEVICE i64 given_year(const GivenFields& given, TimeField full, TimeField of_century, bool has_century) {
    if (given.has(full)) return given[full];
    return given[of_century] + (has_century ? 100 * given[TimeField::Century] : given[of_century] < 70 ? 2000 : 1900);
}

// Computes a day from the first set of fields that is complete. A field that is too large for its
// month or year runs on into the next.
DEVICE bool propose_day(const GivenFields& given, i32& day) {
    using F = TimeField;
    bool has_year = given.has(F::Year) || given.has(F::YearOfCentury), has_weekday = given.has(F::Weekday);
    if (given.has(F::Century) && !has_year) return false;
    bool by_month = given.has(F::Month) && given.has(F::Day), by_sunday = given.has(F::SundayWeek);
    bool by_week = has_weekday && (by_sunday || given.has(F::MondayWeek));
    bool is_iso = !(has_year && (by_month || given.has(F::DayOfYear) || by_week));
    if (is_iso && !((given.has(F::IsoYear) || given.has(F::IsoYearOfCentury)) && given.has(F::IsoWeek) && has_weekday)) return false;
    i64 year = is_iso ? given_year(given, F::IsoYear, F::IsoYearOfCentury, false) : given_year(given, F::Year, F::YearOfCentury, given.has(F::Century));
    if (year < FIRST_YEAR - 1 || year > LAST_YEAR + 1) return false;
    i32 new_year = day_of({(i32)year, 1, 1}), since_monday = (given[F::Weekday] + 6) % 7;
    if (is_iso) day = thursday_of(new_year + 3) - 3 + 7 * (given[F::IsoWeek] - 1) + since_monday;
    else if (by_month) day = day_of({(i32)year, (i32)given[F::Month], (i32)given[F::Day]});
    else if (given.has(F::DayOfYear)) day = new_year + given[F::DayOfYear] - 1;
    else if (by_sunday) day = new_year + (7 - weekday(new_year)) % 7 + 7 * (given[F::SundayWeek] - 1) + given[F::Weekday];
    else day = new_year + (8 - weekday(new_year)) % 7 + 7 * (given[F::MondayWeek] - 1) + since_monday;
    return in_calendar(day);
}

// The proposed day must have every field that was given, which also rejects one that ran on.
DEVICE bool resolve_day(const GivenFields& given, i32& day) {
    if (!propose_day(given, day)) return false;
    Date date = date_of(day);
    NO_UNROLL for (u32 rest = given.present & ((1u << (u32)TimeField::Hour) - 1); rest; rest &= rest - 1) {
        TimeField field = (TimeField)lowest_one(rest);
        if (date_field(field, day, date) != given[field]) return false;
    }
    // Two digits never stand for a negative year.
    if (given.has(TimeField::YearOfCentury) && date.year < 0) return false;
    return !given.has(TimeField::IsoYearOfCentury) || date_field(TimeField::IsoYear, day, date) >= 0;
}

// A leap second is represented as second 59 with an extra second of nanoseconds.
DEVICE bool resolve_time(const GivenFields& given, Moment& out) {
    using F = TimeField;
    if (!given.has(F::Meridiem) || !given.has(F::Hour12) || !given.has(F::Minute)) return false;
    if (given.has(F::Nanosecond) && !given.has(F::Second)) return false;
    i64 minutes = (given[F::Meridiem] * 12 + given[F::Hour12]) * 60 + given[F::Minute];
    out = {minutes * 60 + least(given[F::Second], 59ll), (i32)(given[F::Nanosecond] + given[F::Second] / 60 * NANOS_PER_SECOND)};
    return true;
}

// Finds the one offset that the string's own offset and zone allow for a local time.
DEVICE bool resolve_offset(const GivenFields& given, Moment local, i32& offset) {
    bool has_offset = given.has(TimeField::Offset);
    offset = given[TimeField::Offset];
    if (!given.zone) return has_offset && magnitude(offset) < SECONDS_PER_DAY;
    LocalOffsets possible = offsets_at_local(given.zone, local.second);
    if (has_offset) return possible.count > 0 && (offset == possible.earlier || offset == possible.later);
    offset = possible.earlier;
    return possible.count == 1;
}

// DataFusion ignores what it cannot use: an incomplete time is midnight, and without a usable
// offset the time is local to `zone`.
template <class Zone> DEVICE bool resolve_moment(const GivenFields& given, Zone zone, Moment& out) {
    Moment local = {};
    i32 day, offset;
    if (given.has(TimeField::Timestamp)) {
        out = local = {given[TimeField::Timestamp], (i32)given[TimeField::Nanosecond]};
        if (!local.in_calendar()) return false;
        offset = given[TimeField::Offset];
        if (magnitude(offset) < SECONDS_PER_DAY && local.plus(offset).in_calendar()) return true;
    } else {
        if (!resolve_day(given, day)) return false;
        bool has_time = resolve_time(given, local);
        local = local.plus(day * SECONDS_PER_DAY);
        if (has_time && resolve_offset(given, local, offset) && (out = local.plus(-offset)).in_calendar()) return true;
    }
    return from_local_time(zone, local, out);
}
