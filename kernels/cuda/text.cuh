// Strings. A `Text` is 16 bytes, laid out like an Arrow view but with an address:
//
//   head: length (low half), first 4 bytes (high half)
//   tail: bytes 4 to 11 if the length is at most 12, else the address of the whole string
//
// Bytes past the end are zero, so equal short strings have equal bits.
#include "basics.cuh"

constexpr u32 INLINE_BYTES = 12;

DEVICE u64 low_bytes(u64 word, u32 count) { return count >= 8 ? word : word & ((1ull << 8 * count) - 1); }

struct alignas(16) Text {
    u64 head, tail;

    DEVICE u32 size() const { return (u32)head; }
    DEVICE bool is_inline() const { return size() <= INLINE_BYTES; }
    DEVICE const u8* address() const { return (const u8*)tail; }

    // The 8 bytes from `at`, the first one lowest, and zeros past the end.
    DEVICE u64 word(u32 at) const {
        if (at >= size()) return 0;
        if (is_inline()) return at < 4 ? head >> (32 + 8 * at) | tail << (32 - 8 * at) : tail >> 8 * (at - 4);
        u32 start = least(at, size() - 8);
        return load_unaligned(address() + start) >> 8 * (at - start);
    }

    DEVICE u8 operator[](u32 at) const { return is_inline() ? (u8)word(at) : address()[at]; }

    DEVICE Text slice(u32 start, u32 count) const {
        u64 first = low_bytes(word(start), count);
        if (count > INLINE_BYTES) return {count | first << 32, tail + start};
        return {count | first << 32, count > 4 ? low_bytes(word(start + 4), count - 4) : 0};
    }
};

// The first byte from `at` on where the two differ, or the end of the shorter one, or `limit`.
DEVICE u32 first_difference(Text a, Text b, u32 at, u32 limit = NONE) {
    u32 end = least(limit, least(a.size(), b.size()));
    ROLLED for (; at < end; at += 8) {
        u64 difference = a.word(at) ^ b.word(at);
        if (difference) return least(end, at + lowest_one(difference) / 8);
    }
    return end;
}

DEVICE bool operator==(Text a, Text b) {
    if (a.head != b.head) return false;
    return a.tail == b.tail || (!a.is_inline() && first_difference(a, b, 4) == a.size());
}

DEVICE bool operator<(Text a, Text b) {
    u32 prefix_a = a.head >> 32, prefix_b = b.head >> 32;
    if (prefix_a != prefix_b) return swap_bytes(prefix_a) < swap_bytes(prefix_b);
    u32 at = first_difference(a, b, 4);
    return at < b.size() && (at == a.size() || a[at] < b[at]);
}

// Up to `width` bytes from `at` (at most 7), then how many there are, counting to `width` + 1.
// These integers sort as the strings do, up to strings that go on past the window.
DEVICE u64 text_window(Text text, u32 at, u32 width) {
    u64 bytes = swap_bytes(low_bytes(text.word(at), width));
    return bytes >> (56 - 8 * width) | least(text.size() - at, width + 1);
}

DEVICE bool starts_character(u8 byte) { return (byte & 0xC0) != 0x80; }

// The byte that lies `count` characters after byte `at`, or the end.
DEVICE u32 skip_characters(Text text, u32 at, i64 count) {
    for (; count > 0 && at < text.size(); count--) {
        do at++;
        while (at < text.size() && !starts_character(text[at]));
    }
    return at;
}

// Characters count from 1. A start before that uses up part of the count.
DEVICE bool substring(Text text, i64 start, i64 count, Text& out) {
    if (count < 0 || (u64)start == 1ull << 63) return false;
    u32 first = skip_characters(text, 0, start - 1);
    u32 end = skip_characters(text, first, start < 1 ? count + (start - 1) : count);
    out = text.slice(first, end - first);
    return true;
}

DEVICE bool substring(Text text, i64 start, Text& out) {
    return substring(text, (u64)start == 1ull << 63 ? start : greatest(start, 1ll), text.size(), out);
}

// Where `first` next comes from `at` on, before `second` unless that is zero, or else the end.
// It tests 8 places a step.
DEVICE u32 find_bytes(Text text, u32 at, u8 first, u8 second) {
    constexpr u64 ONES = 0x0101010101010101;
    ROLLED for (; at < text.size(); at += 8) {
        u64 others = (text.word(at) ^ ONES * first) | (second ? text.word(at + 1) ^ ONES * second : 0);
        u64 hits = (others - ONES) & ~others & ONES << 7;
        if (hits) return least(text.size(), at + lowest_one(hits) / 8);
    }
    return text.size();
}

// SQL's LIKE. After a mismatch only the last `%` needs to take more of the text.
DEVICE bool like(Text text, Text pattern) {
    u32 at = 0, step = 0, retry_at = 0, retry_step = NONE;
    while (true) {
        if (step < pattern.size()) {
            u8 wanted = pattern[step];
            if (wanted == '%') {
                retry_step = ++step;
                retry_at = at;
                if (step == pattern.size()) return true;
                continue;
            }
            bool after_wildcard = step++ == retry_step, any = wanted == '_';
            if (wanted == '\\' && step < pattern.size()) wanted = pattern[step++];
            if (after_wildcard && !any) {
                u8 next = (u8)pattern.word(step);
                at = retry_at = find_bytes(text, at, wanted, next == '%' || next == '_' || next == '\\' ? 0 : next);
            }
            if (at == text.size()) return false;
            if (any || text[at] == wanted) {
                at = any ? skip_characters(text, at, 1) : at + 1;
                continue;
            }
        } else if (at == text.size()) {
            return true;
        }
        if (retry_step == NONE) return false;
        at = retry_at = skip_characters(text, retry_at, 1);
        step = retry_step;
    }
}
