// Walking the characters of a string. Malformed bytes, as may lie under a null, give nonsense but
// are safe: every step moves on, and nothing is read outside the string.
#include "text.cuh"

constexpr u64 EVERY_BYTE = 0x0101010101010101;
constexpr u64 TOP_BITS = EVERY_BYTE << 7;

// `at` must be before the end.
DEVICE u32 next_character(Text text, u32 at) {
    do at++;
    while (at < text.size() && !starts_character(text[at]));
    return at;
}

// `at` must be after the start.
DEVICE u32 previous_character(Text text, u32 at) {
    do at--;
    while (at > 0 && !starts_character(text[at]));
    return at;
}

// How many bytes of a word come before the first that is not ASCII.
DEVICE u32 leading_ascii(u64 word) { return word & TOP_BITS ? lowest_one(word & TOP_BITS) / 8 : 8; }

// The byte that lies `count` characters after byte `at`, or the end.
DEVICE u32 skip_characters(Text text, u32 at, i64 count) {
    while (count > 0 && at < text.size()) {
        u32 ascii = least<i64>(leading_ascii(text.word(at)), count);
        at = ascii ? least(at + ascii, text.size()) : next_character(text, at);
        count -= greatest(ascii, 1u);
    }
    return at;
}

DEVICE u32 count_characters(Text text) {
    u32 count = text.size();
    ROLLED for (u32 at = 0; at < text.size(); at += 8) {
        u64 word = text.word(at), continuations = (word >> 7 & ~word >> 6) & EVERY_BYTE;
        count -= continuations * EVERY_BYTE >> 56;
    }
    return count;
}

// The code point at `at`, which must be before the end and is moved past it.
DEVICE u32 read_character(Text text, u32& at) {
    u32 code = text[at++];
    if (code < 0x80) return code;
    code &= code < 0xE0 ? 0x1F : code < 0xF0 ? 0x0F : 0x07;
    ROLLED for (; at < text.size() && !starts_character(text[at]); at++) code = code << 6 | (text[at] & 0x3F);
    return code;
}

// How many characters come before the first `code`, or `NONE`.
DEVICE u32 character_index(Text text, u32 code) {
    ROLLED for (u32 at = 0, index = 0; at < text.size(); index++) {
        if (read_character(text, at) == code) return index;
    }
    return NONE;
}

DEVICE u32 count_bytes(Text text) { return text.size(); }
DEVICE i64 count_bits(Text text) { return 8ll * text.size(); }
