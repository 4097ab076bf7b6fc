// Finds the parts of a number that is written out.
#include "space.cuh"
#include "text.cuh"

// Rust's `trim_ascii`, which leaves vertical tabs.
DEVICE Text without_ascii_spaces(Text text) {
    auto is_space = [](u8 byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r' && byte != '\v'); };
    u32 start = 0, end = text.size();
    ROLLED while (start < end && is_space(text[start])) start++;
    ROLLED while (start < end && is_space(text[end - 1])) end--;
    return text.slice(start, end - start);
}

// Rust's `trim`.
DEVICE Text without_unicode_spaces(Text text) {
    u32 start = 0, end = text.size();
    ROLLED while (u32 width = space_width(text, start)) start += width;
    ROLLED for (u32 at = end; at > start;) {
        if (!starts_character(text[--at])) continue;
        if (!space_width(text, at)) break;
        end = at;
    }
    return text.slice(start, end - start);
}

// A sign, digits, a point and more digits, from the start of a string. Each may be missing.
struct Numeral {
    Text text;
    bool negative;
    // Byte positions. Without a point, `point` is `end`.
    u32 first, point, end;

    DEVICE explicit Numeral(Text text) : text(text) {
        u8 sign = (u8)text.word(0);
        negative = sign == '-';
        first = negative || sign == '+';
        point = end_of_digits(first);
        end = (u8)text.word(point) == '.' ? end_of_digits(point + 1) : point;
    }

    DEVICE u32 end_of_digits(u32 at) const {
        ROLLED while (at < text.size() && (u8)(text[at] - '0') < 10) at++;
        return at;
    }

    DEVICE i64 whole_digits() const { return point - first; }
    DEVICE i64 fraction_digits() const { return end - point - (end > point); }
    DEVICE bool has_digits() const { return whole_digits() + fraction_digits() > 0; }

    // The digit that counts tens to the power `place`.
    DEVICE u32 digit(i64 place) const {
        i64 at = (i64)point - place - (place >= 0);
        return at >= first && at < end ? text[(u32)at] - '0' : 0;
    }
};
