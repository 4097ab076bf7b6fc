// Prints durations in Arrow's two styles.
#include "calendar.cuh"
#include "digits.cuh"
#include "literal.cuh"

struct DurationParts { bool is_negative; u64 seconds; u32 fraction, fraction_digits; };

// Writes `1 days 2 hours 3 mins 4.500 secs`. Each part that is not zero has the sign.
DEVICE void put_duration_in_words(Writer& out, DurationParts parts) {
    NO_UNROLL for (u32 i = 0; i < 4; i++) {
        u32 unit = i == 0 ? SECONDS_PER_DAY : i == 1 ? 3600 : i == 2 ? 60 : 1;
        u64 count = parts.seconds / unit;
        parts.seconds %= unit;
        if (parts.is_negative && (count || (i == 3 && parts.fraction))) out.put((u8)'-');
        put_digits(out, count, 1);
        if (i == 3 && parts.fraction_digits) {
            out.put((u8)'.');
            put_digits(out, parts.fraction, parts.fraction_digits);
        }
        out.put(i == 0 ? literal(" days ") : i == 1 ? literal(" hours ") : i == 2 ? literal(" mins ") : literal(" secs"));
    }
}

// Writes `PT93784.5S`, or `P0D` for zero.
DEVICE void put_iso_duration(Writer& out, DurationParts parts) {
    if (!parts.seconds && !parts.fraction) return out.put(literal("P0D"));
    out.put(parts.is_negative ? literal("-PT") : literal("PT"));
    put_digits(out, parts.seconds, 1);
    if (parts.fraction) {
        NO_UNROLL for (; parts.fraction % 10 == 0; parts.fraction /= 10) parts.fraction_digits--;
        out.put((u8)'.');
        put_digits(out, parts.fraction, parts.fraction_digits);
    }
    out.put((u8)'S');
}

template <i64 TICK, bool IS_ISO> NOINLINE String print_duration(Arena arena, i64 ticks) {
    constexpr u64 PER_SECOND = NANOS_PER_SECOND / TICK;
    constexpr u32 DIGITS = TICK == 1 ? 9 : TICK == 1000 ? 6 : TICK == 1000000 ? 3 : 0;
    // chrono's durations hold as many milliseconds as an `i64` does.
    constexpr u128 MAX_NANOSECONDS = (u128)HIGHEST<i64> * 1000000;
    u64 size = magnitude(ticks);
    DurationParts parts = {ticks < 0, size / PER_SECOND, (u32)(size % PER_SECOND), DIGITS};
    return make_string(arena, [&](Writer& out) {
        if ((u128)size * TICK > MAX_NANOSECONDS) out.put((u8)'<'), out.put(literal("invalid>"));
        else if (IS_ISO) put_iso_duration(out, parts);
        else put_duration_in_words(out, parts);
    });
}
