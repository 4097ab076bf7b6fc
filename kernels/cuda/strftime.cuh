// Prints dates and times by a format, as chrono does.
#include "time_format.cuh"
#include "time_print.cuh"

DEVICE i64 field_of(TimeField field, Stamp stamp, Date date) {
    u32 hour = stamp.second / 3600;
    switch (field) {
        case TimeField::Hour: return hour;
        case TimeField::Hour12: return (hour + 11) % 12 + 1;
        case TimeField::Meridiem: return hour / 12;
        case TimeField::Minute: return stamp.second / 60 % 60;
        case TimeField::Second: return stamp.second % 60;
        case TimeField::Nanosecond: return stamp.nanosecond;
        case TimeField::Timestamp: return stamp.day * SECONDS_PER_DAY + stamp.second - stamp.offset;
        case TimeField::Offset: return stamp.offset;
        default: return date_field(field, stamp.day, date);
    }
}

DEVICE void put_padded(Writer& out, const FormatItem& item, i64 value) {
    u32 width = item.width;
    u8 sign = value < 0 ? '-' : 0;
    if (item.field == TimeField::Century) {
        // chrono keeps a byte of the century, and prints all its tens as one character.
        value = (u8)value, sign = 0;
        if (value > 99) return put_field(out, 0, value);
    } else if (item.lowest < 0 && (value < 0 || value > 9999)) {
        // Such a year always has a sign, which is no part of its width.
        sign = value < 0 ? '-' : '+';
        width++;
    }
    Digits digits = {};
    digits.prepend(magnitude(value), item.fill == '0' ? width - (sign != 0) : 0);
    NO_UNROLL for (u32 size = digits.count + (sign != 0); item.fill && size < width; size++) out.put(item.fill);
    if (sign) out.put(sign);
    digits.move_to(out, digits.count);
}

DEVICE void put_fraction(Writer& out, const FormatItem& item, u32 nanosecond) {
    if (item.width == 0 && nanosecond == 0) return;
    u32 width = item.width ? item.width : nanosecond % 1000 ? 9 : nanosecond % 1000000 ? 6 : 3;
    if (item.fill) out.put(item.fill);
    put_digits(out, nanosecond / fraction_unit(width), width);
}

DEVICE void put_offset(Writer& out, const FormatItem& item, i32 offset) {
    u32 seconds = magnitude(offset), parts = item.width ? item.width : seconds % 60 ? 3 : 2;
    // Minutes are rounded, but hours are not.
    if (parts == 2) seconds += 30;
    NO_UNROLL for (u32 part = 0, unit = 3600; part < parts; part++, unit /= 60) {
        put_field(out, part ? item.fill : offset < 0 ? '-' : '+', seconds / unit % 60);
    }
}

NOINLINE String format_stamp(Arena arena, Stamp stamp, const FormatTable* table) {
    Date date = date_of(stamp.day);
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (const FormatItem* next = table->items(); next->kind != FormatItem::End; next++) {
            FormatItem item = *next;
            if (item.field == TimeField::None) {
                out.put_word(item.payload, item.width);
                continue;
            }
            i64 value = field_of(item.field, stamp, date);
            if (item.kind == FormatItem::Number) put_padded(out, item, value);
            else if (item.kind == FormatItem::Name) out.put(table->name(item, value, item.width));
            else if (item.kind == FormatItem::Fraction) put_fraction(out, item, value);
            else put_offset(out, item, value);
        }
    });
}

template <i64 TICK> DEVICE bool format_time(Arena arena, i64 ticks, u64 table, String& out) {
    Stamp stamp;
    if (!stamp_of_time<TICK>(ticks, stamp)) return false;
    out = format_stamp(arena, stamp, (const FormatTable*)table);
    return true;
}

template <i64 TICK, class Zone> DEVICE bool format_timestamp(Arena arena, i64 ticks, u64 table, Zone zone, String& out) {
    Stamp stamp;
    if (!stamp_of_timestamp<TICK>(ticks, zone, stamp)) return false;
    out = format_stamp(arena, stamp, (const FormatTable*)table);
    return true;
}
