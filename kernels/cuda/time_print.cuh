// Prints dates and times in ISO 8601, as Arrow's casts do.
#include "digits.cuh"
#include "zone.cuh"

// The fields of a date, time or timestamp. `shown` says which to print.
struct Stamp {
    enum : u32 { DATE = 1, TIME = 2, OFFSET = 4 };
    u32 shown;
    i32 day;
    u32 second, nanosecond;
    i32 offset;
};

DEVICE void put_field(Writer& out, u8 before, u32 value) {
    if (before) out.put(before);
    out.put((u8)('0' + value / 10));
    out.put((u8)('0' + value % 10));
}

DEVICE void put_date(Writer& out, Date date) {
    if (date.year < 0 || date.year > 9999) out.put((u8)(date.year < 0 ? '-' : '+'));
    put_digits(out, magnitude(date.year), 4);
    put_field(out, '-', date.month);
    put_field(out, '-', date.day);
}

DEVICE void put_time(Writer& out, u8 before, u32 second, u32 fraction) {
    put_field(out, before, second / 3600);
    put_field(out, ':', second / 60 % 60);
    put_field(out, ':', second % 60);
    if (fraction == 0) return;
    u32 width = 9;
    NO_UNROLL for (; fraction % 1000 == 0; fraction /= 1000) width -= 3;
    out.put((u8)'.');
    put_digits(out, fraction, width);
}

// Writes a zone's offset, rounded to the nearest minute.
DEVICE void put_offset(Writer& out, i32 offset) {
    if (offset == 0) return out.put((u8)'Z');
    u32 minutes = ((u32)magnitude(offset) + 30) / 60;
    put_field(out, offset < 0 ? '-' : '+', minutes / 60);
    put_field(out, ':', minutes % 60);
}

NOINLINE String print_stamp(Arena arena, Stamp stamp) {
    return make_string(arena, [&](Writer& out) {
        if (stamp.shown & Stamp::DATE) put_date(out, date_of(stamp.day));
        if (stamp.shown & Stamp::TIME) put_time(out, stamp.shown & Stamp::DATE ? 'T' : 0, stamp.second, stamp.nanosecond);
        if (stamp.shown & Stamp::OFFSET) put_offset(out, stamp.offset);
    });
}

DEVICE bool print_date(Arena arena, i32 day, String& out) {
    if (!in_calendar(day)) return false;
    out = print_stamp(arena, {Stamp::DATE, day, 0, 0, 0});
    return true;
}

template <i64 TICK> DEVICE bool stamp_of_time(i64 ticks, Stamp& out) {
    constexpr i64 PER_SECOND = NANOS_PER_SECOND / TICK;
    // Arrow looks at only 32 bits of the seconds.
    u32 second = ticks / PER_SECOND;
    out = {Stamp::TIME, 0, second, (u32)(ticks % PER_SECOND * TICK), 0};
    return second < SECONDS_PER_DAY && ticks % PER_SECOND >= 0;
}

template <i64 TICK, class Zone> DEVICE bool stamp_of_timestamp(i64 ticks, Zone zone, Stamp& out) {
    Moment local;
    if (!read_clock<TICK>(ticks, zone, local)) return false;
    i32 offset = local.second - moment_of<TICK>(ticks).second;
    out = {Stamp::DATE | Stamp::TIME, local.day(), local.second_of_day(), (u32)local.nanosecond, offset};
    return true;
}

template <i64 TICK> DEVICE bool print_time(Arena arena, i64 ticks, String& out) {
    Stamp stamp;
    if (!stamp_of_time<TICK>(ticks, stamp)) return false;
    out = print_stamp(arena, stamp);
    return true;
}

template <i64 TICK, bool HAS_ZONE, class Zone> DEVICE bool print_timestamp(Arena arena, i64 ticks, Zone zone, String& out) {
    Stamp stamp;
    if (!stamp_of_timestamp<TICK>(ticks, zone, stamp)) return false;
    if (HAS_ZONE) stamp.shown |= Stamp::OFFSET;
    out = print_stamp(arena, stamp);
    return true;
}
