// Crochemore and Perrin's two-way string matching, which takes linear time and no memory.
#include "string.cuh"

// A string's bytes, from its start or from its end.
struct Directed {
    String string;
    bool is_backwards;

    DEVICE u8 operator[](u32 at) const { return string[is_backwards ? string.size() - 1 - at : at]; }
};

// Where a needle is cut in two, and the period of the right part.
struct Factorisation { u32 split, period; };

// Finds the suffix that sorts last, by the order of bytes or by its reverse.
DEVICE Factorisation greatest_suffix(Directed needle, bool is_reversed) {
    Factorisation best = {0, 1};
    NO_UNROLL for (u32 rival = 1, matched = 0; rival + matched < needle.string.size();) {
        u8 theirs = needle[rival + matched], own = needle[best.split + matched];
        if (theirs == own) {
            if (++matched == best.period) rival += matched, matched = 0;
        } else if ((theirs < own) != is_reversed) {
            rival += matched + 1, matched = 0, best.period = rival - best.split;
        } else {
            best = {rival++, 1}, matched = 0;
        }
    }
    return best;
}

// Returns how many bytes come before the needle's first occurrence, or after its last, or else NONE.
NOINLINE u32 two_way_search(String haystack, String wanted, bool is_backwards) {
    Directed text = {haystack, is_backwards}, needle = {wanted, is_backwards};
    Factorisation one = greatest_suffix(needle, false), other = greatest_suffix(needle, true);
    auto [split, period] = one.split > other.split ? one : other;
    u32 size = wanted.size();
    bool is_periodic = true;
    NO_UNROLL for (u32 i = 0; i < split; i++) is_periodic &= needle[i] == needle[i + period];
    if (!is_periodic) period = greatest(split, size - split) + 1;

    // After a shift by the needle's period, its first `known` bytes need no second look.
    NO_UNROLL for (u32 at = 0, known = 0; (u64)at + size <= haystack.size();) {
        u32 i = greatest(split, known);
        NO_UNROLL while (i < size && needle[i] == text[at + i]) i++;
        if (i < size) {
            at += i - split + 1, known = 0;
            continue;
        }
        NO_UNROLL for (i = split; i > known && needle[i - 1] == text[at + i - 1];) i--;
        if (i <= known) return at;
        at += period, known = is_periodic ? size - period : 0;
    }
    return NONE;
}
