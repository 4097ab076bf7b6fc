// Parses booleans, integers and decimals as Arrow does.
#include "numeral.cuh"
#include "spelling.cuh"
#include "whole.cuh"

// Out of every type's range.
constexpr i128 NOT_A_NUMBER = HIGHEST<i128>;

// Gives 0, 1 or `NONE`.
OUTLINED u32 boolean_in(Text padded) {
    Text text = without_unicode_spaces(padded);
    auto is = [&](Text word, u32 least_size) { return abbreviates(text, word, least_size); };
    if (text.head == spelled("1").head || is(spelled("true"), 1) || is(spelled("yes"), 1) || is(spelled("on"), 2)) return 1;
    if (text.head == spelled("0").head || is(spelled("false"), 1) || is(spelled("no"), 1) || is(spelled("off"), 2)) return 0;
    return NONE;
}

DEVICE bool parse_boolean(Text text, bool& out) {
    u32 value = boolean_in(text);
    out = value == 1;
    return value != NONE;
}

// The numeral times ten to `scale`, with halves rounded away from zero.
DEVICE i128 scaled_value(Numeral numeral, i32 scale) {
    if (!numeral.has_digits() || numeral.end != numeral.text.size()) return NOT_A_NUMBER;
    u128 size = 0;
    ROLLED for (i64 place = numeral.whole_digits() - 1; place >= -scale; place--) {
        if (size >= HIGHEST<i128> / 10) return NOT_A_NUMBER;
        size = size * 10 + numeral.digit(place);
    }
    size += numeral.digit(-scale - 1) >= 5;
    return numeral.negative ? -(i128)size : (i128)size;
}

OUTLINED i128 integer_in(Text text) {
    Numeral numeral(without_ascii_spaces(text));
    return numeral.point == numeral.end ? scaled_value(numeral, 0) : NOT_A_NUMBER;
}

template <class T> DEVICE bool parse_integer(Text text, T& out) { return narrow(integer_in(text), out); }

// Arrow holds the fraction's digits, and the power of ten that it drops, in signed 256-bit integers.
DEVICE bool fraction_fits(Numeral numeral, i32 scale) {
    constexpr i64 WIDEST = 77;
    i64 count = numeral.fraction_digits();
    if (count < WIDEST) return true;
    if (count - scale >= WIDEST) return false;
    const char* highest = "57896044618658097711785492504343953926634992332820282019728792003956564819967";
    ROLLED for (i64 i = 0; i < count; i++) {
        u32 digit = numeral.digit(-1 - i), limit = i < count - WIDEST ? 0 : highest[i - (count - WIDEST)] - '0';
        if (digit != limit) return digit < limit;
    }
    return true;
}

OUTLINED i128 decimal_in(Text text, i32 scale) {
    Numeral numeral(without_unicode_spaces(text));
    return fraction_fits(numeral, scale) ? scaled_value(numeral, scale) : NOT_A_NUMBER;
}

template <i32 PRECISION, i32 SCALE, class T> DEVICE bool parse_decimal(Text text, T& out) {
    i128 value = decimal_in(text, SCALE);
    return magnitude(value) < (u128)ten_to(PRECISION) && narrow(value, out);
}
