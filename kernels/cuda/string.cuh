// Strings. A `String` is 16 bytes, laid out like an Arrow view but with an address:
//
//   head: length (low half), first 4 bytes (high half)
//   tail: bytes 4 to 11 if the length is at most 12, else the address of the whole string
//
// Bytes past the end are zero, so equal short strings have equal bits.
#include "basics.cuh"

DEVICE u64 low_bytes(u64 word, u32 count) { return count >= 8 ? word : word & ((1ull << 8 * count) - 1); }

struct alignas(16) String {
    u64 head, tail;

    DEVICE u32 size() const { return (u32)head; }
    DEVICE bool is_inline() const { return size() <= INLINE_BYTES; }
    DEVICE const u8* address() const { return (const u8*)tail; }

    // Returns the 8 bytes from `at` in little-endian order, with zeros past the end.
    DEVICE u64 word(u32 at) const {
        if (at >= size()) return 0;
        if (is_inline()) return at < 4 ? head >> (32 + 8 * at) | tail << (32 - 8 * at) : tail >> 8 * (at - 4);
        u32 start = least(at, size() - 8);
        return load_unaligned(address() + start) >> 8 * (at - start);
    }

    DEVICE u8 operator[](u32 at) const { return is_inline() ? (u8)word(at) : address()[at]; }

    DEVICE String slice(u32 start, u32 count) const {
        u64 first = low_bytes(word(start), count);
        if (count > INLINE_BYTES) return {count | first << 32, tail + start};
        return {count | first << 32, count > 4 ? low_bytes(word(start + 4), count - 4) : 0};
    }

    DEVICE String between(u32 start, u32 end) const { return slice(start, end - start); }
    DEVICE String from(u32 start) const { return between(start, size()); }
};
static_assert(sizeof(String) == STRING_BYTES && String{0, 1}.head == 0 && String{0, 1}.tail == 1);
static_assert(sizeof(u32) + INLINE_BYTES == STRING_BYTES);

// Returns the first position from `at` on where the two differ, or else the end of the shorter one,
// or `limit`.
DEVICE u32 first_difference(String a, String b, u32 at, u32 limit = NONE) {
    u32 end = least(limit, least(a.size(), b.size()));
    NO_UNROLL for (; at < end; at += 8) {
        u64 difference = a.word(at) ^ b.word(at);
        if (difference) return least(end, at + lowest_one(difference) / 8);
    }
    return end;
}

INLINE_IF_SMALL bool operator==(String a, String b) {
    // `b` is most often a literal, and then all rows branch alike.
    if (b.is_inline()) return ((a.head ^ b.head) | (a.tail ^ b.tail)) == 0;
    return a.head == b.head && (a.tail == b.tail || first_difference(a, b, 4) == a.size());
}

INLINE_IF_SMALL bool operator<(String a, String b) {
    u32 prefix_a = a.head >> 32, prefix_b = b.head >> 32;
    if (prefix_a != prefix_b) return swap_bytes(prefix_a) < swap_bytes(prefix_b);
    u32 at = first_difference(a, b, 4);
    return at < b.size() && (at == a.size() || a[at] < b[at]);
}

// Returns a sort key for part of a string: up to `width` bytes from `at` (at most 7), and then the
// remaining length, capped at `width` + 1. These keys sort as the strings do, except that strings
// which continue past the window may tie.
DEVICE u64 string_window(String string, u32 at, u32 width) {
    u64 bytes = swap_bytes(low_bytes(string.word(at), width));
    return bytes >> (56 - 8 * width) | least(string.size() - at, width + 1);
}

DEVICE bool starts_character(u8 byte) { return (byte & 0xC0) != 0x80; }
