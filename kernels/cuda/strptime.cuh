// Reads dates and times by formats, and accepts exactly what chrono does.
#include "literal.cuh"
#include "time_fields.cuh"
#include "time_parse.cuh"

// Skips a word of ASCII letters, in any case.
DEVICE bool skip_letters(TimeReader& in, String word) {
    constexpr u64 CASE_BITS = 0x2020202020202020;
    NO_UNROLL for (u32 at = 0; at < word.size(); at += 8) {
        if (low_bytes((in.string.word(in.at + at) ^ word.word(at)) & ~CASE_BITS, word.size() - at)) return false;
    }
    in.at += word.size();
    return true;
}

// Skips the lowest `count` bytes of a word.
DEVICE bool skip_bytes(TimeReader& in, u32 bytes, u32 count) {
    bool found = in.string.size() - in.at >= count && low_bytes(in.string.word(in.at), count) == bytes;
    in.at += found ? count : 0;
    return found;
}

// Padding is optional. A year with a sign, or a count of seconds, may have any number of digits.
DEVICE i64 read_number(TimeReader& in, const FormatItem& item) {
    in.skip_spaces();
    i32 sign = item.lowest < 0 ? in.sign() : 0;
    i64 size = least(in.number(1, sign || item.field == TimeField::Timestamp ? NONE : item.width), 1ull << 62);
    return sign < 0 ? -size : size;
}

// A name's first three letters always do. Returns a value past the highest if no name matches.
DEVICE i64 read_name(TimeReader& in, const FormatTable* table, const FormatItem& item) {
    i64 value = item.lowest;
    NO_UNROLL while (value <= item.highest && !skip_letters(in, table->name(item, value, 3))) value++;
    if (value <= item.highest && item.width > 3) skip_letters(in, table->name(item, value, item.width).from(3));
    return value;
}

DEVICE i64 read_fraction(TimeReader& in, const FormatItem& item) {
    if (item.width == 0) return in.fraction();
    if (item.fill) in.at++;
    return in.number(item.width, item.width) * fraction_unit(item.width);
}

DEVICE i64 read_offset(TimeReader& in, const FormatItem& item) {
    constexpr u32 MINUS_SIGN = 0x9288E2;
    in.skip_spaces();
    if (item.kind == FormatItem::Rfc3339Offset && skip_letters(in, literal("UTC"))) return 0;
    if (item.kind != FormatItem::Offset && (in.skip('Z') || in.skip('z'))) return 0;
    i32 sign = skip_bytes(in, MINUS_SIGN, 3) ? -1 : in.sign(), hours = in.pair();
    NO_UNROLL do in.skip_spaces();
    while (in.skip(':'));
    i32 minutes = item.kind == FormatItem::LenientOffset && in.ended() ? 0 : in.pair();
    in.ok &= sign != 0 && minutes < 60;
    return sign * (hours * 3600 + minutes * 60);
}

DEVICE void read_field(TimeReader& in, const FormatTable* table, const FormatItem& item, GivenFields& given) {
    // A fraction that starts with a point is optional.
    if (item.kind == FormatItem::Fraction && item.fill && (u8)in.string.word(in.at) != item.fill) return;
    i64 value = item.kind == FormatItem::Number ? read_number(in, item)
        : item.kind == FormatItem::Name ? read_name(in, table, item)
        : item.kind == FormatItem::Fraction ? read_fraction(in, item) : read_offset(in, item);
    in.ok &= value >= item.lowest && value <= item.highest;
    TimeField field = item.field;
    if (field == TimeField::Hour) in.ok &= given.set(TimeField::Meridiem, value >= 12);
    if (field == TimeField::Hour || field == TimeField::Hour12) field = TimeField::Hour12, value = (u32)value % 12;
    if (field == TimeField::IsoWeekday) field = TimeField::Weekday, value = (u32)value % 7;
    in.ok &= given.set(field, value);
}

// Cuts off what follows the last space, apart from trailing white space, and returns the zone of
// that name. Returns zero, and cuts nothing, if there is no such space.
DEVICE u64 split_off_zone(TimeReader& in, u64 directory) {
    u32 latest_space = NONE, space = NONE, end = 0;
    NO_UNROLL for (u32 at = 0; at < in.string.size();) {
        if (in.string[at] == ' ') latest_space = at;
        u32 width = space_width(in.string, at);
        at += greatest(width, 1u);
        if (width == 0) space = latest_space, end = at;
    }
    if (space == NONE) return 0;
    u64 zone = find_zone((const u64*)directory, in.string.between(space + 1, end));
    in.string = in.string.slice(0, space);
    in.ok &= zone != 0;
    return zone;
}

// Reads a whole string by the format that starts at `next`, and leaves `next` at the item that ends
// that format.
DEVICE bool read_fields(String string, const FormatTable* table, const FormatItem*& next, u64 directory, GivenFields& given) {
    TimeReader in = {string};
    bool ends_in_zone = next->kind == FormatItem::ZoneName;
    given.present = 0;
    given.zone = ends_in_zone ? split_off_zone(in, directory) : 0;
    NO_UNROLL for (next += ends_in_zone; next->kind < FormatItem::Next; next++) {
        if (!in.ok) continue;
        FormatItem item = *next;
        if (item.kind == FormatItem::Text) in.ok = skip_bytes(in, item.payload, item.width);
        else if (item.kind == FormatItem::Space) in.skip_spaces();
        else if (item.kind == FormatItem::Separator) in.ok = in.skip('T') || in.skip('t') || in.skip(' ');
        else read_field(in, table, item, given);
    }
    // A name that no space precedes is ignored.
    if (ends_in_zone && !given.zone) {
        in.skip_spaces();
        NO_UNROLL while (!in.ended() && !space_width(in.string, in.at)) in.at++;
    }
    return in.ok && in.ended();
}

enum class ParsedAs { Date, Time, Timestamp };

// Returns days or nanoseconds, by the first format that gives a value.
template <ParsedAs AS, class Zone> NOINLINE ParsedTicks read_by_formats(String string, const FormatTable* table, u64 directory, Zone zone) {
    GivenFields given;
    NO_UNROLL for (const FormatItem* next = table->items();; next++) {
        Moment moment;
        if (read_fields(string, table, next, directory, given) && (AS == ParsedAs::Time ? resolve_time(given, moment) : resolve_moment(given, zone, moment))) {
            // A leap second before midnight counts as the next day.
            if (AS == ParsedAs::Date) return {moment.plus(moment.nanosecond / NANOS_PER_SECOND).day(), true};
            if (i64 ticks; ticks_of<1>(moment, ticks)) return {ticks, true};
        }
        if (next->kind == FormatItem::End) return {};
    }
}

// `directory` is needed only if a format ends in a zone's name. `zone` applies if the string has no
// offset.
template <ParsedAs AS, class Zone, class T> DEVICE bool parse_by_formats(String string, u64 table, u64 directory, Zone zone, T& out) {
    ParsedTicks parsed = read_by_formats<AS>(string, (const FormatTable*)table, directory, zone);
    out = parsed.ticks;
    return parsed.ok;
}
