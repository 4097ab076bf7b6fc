// Substring search. It compares bytes, which is safe because UTF-8 never matches in the middle of a
// character.
#include "two_way.cuh"
#include "utf8.cuh"

// Returns the first position from `at` on that has `byte`, or else the end. It tests 8 positions a
// step within one word (SWAR).
DEVICE u32 find_byte(String string, u32 at, u8 byte) {
    NO_UNROLL for (; at < string.size(); at += 8) {
        u64 others = string.word(at) ^ EVERY_BYTE * byte, hits = (others - EVERY_BYTE) & ~others & TOP_BITS;
        if (hits) return least(string.size(), at + lowest_one(hits) / 8);
    }
    return string.size();
}

DEVICE bool occurs_at(String string, String needle, u32 at) {
    if (needle.size() > string.size() - at) return false;
    NO_UNROLL for (u32 done = 0; done < needle.size(); done += 8) {
        if (low_bytes(string.word(at + done), needle.size() - done) != needle.word(done)) return false;
    }
    return true;
}

// Returns where the needle next starts from `at` on, or else the end. It tests 8 positions a step
// against the needle's first and last bytes, which seldom both match by chance. If they do so
// often that a long needle would take more than linear time, it changes to the two-way search.
template <bool MAY_BE_LONG = true> DEVICE u32 find_next(String string, String needle, u32 at) {
    if (needle.size() == 0) return at;
    u32 last = needle.size() - 1, paid_for = at;
    u64 firsts = EVERY_BYTE * (u8)needle.word(0), lasts = EVERY_BYTE * (u8)needle.word(last);
    auto hits_in = [&](u64 starts, u64 ends) {
        u64 others = (starts ^ firsts) | (ends ^ lasts);
        return (others - EVERY_BYTE) & ~others & TOP_BITS;
    };
    NO_UNROLL for (; at + last < string.size(); at += 8) {
        // Far from the end, the string is not inline and a word needs no mask.
        NO_UNROLL for (; at + last + 16 < string.size(); at += 16) {
            const u8 *starts = string.address() + at, *ends = starts + last;
            if (hits_in(load_unaligned(starts), load_unaligned(ends)) | hits_in(load_unaligned(starts + 8), load_unaligned(ends + 8))) break;
        }
        NO_UNROLL for (u64 hits = hits_in(string.word(at), string.word(at + last)); hits; hits &= hits - 1) {
            u32 start = at + lowest_one(hits) / 8;
            if (start < string.size() && occurs_at(string, needle, start)) return start;
            // Each false alarm is paid for by some progress, and the first few are on credit.
            if (MAY_BE_LONG && last >= SHORT_NEEDLE && (paid_for += last / 8) > at + last) {
                u32 skipped = two_way_search(string.from(at), needle, false);
                return skipped == NONE ? string.size() : at + skipped;
            }
        }
    }
    return string.size();
}

// Returns where the last occurrence of the needle up to `end` ends, or else zero.
DEVICE u32 find_previous(String string, String needle, u32 end) {
    if (needle.size() > SHORT_NEEDLE) {
        u32 skipped = two_way_search(string.slice(0, end), needle, true);
        return skipped == NONE ? 0 : end - skipped;
    }
    NO_UNROLL for (; end >= needle.size(); end--) {
        if (occurs_at(string, needle, end - needle.size())) return end;
    }
    return 0;
}

DEVICE bool starts_with(String string, String needle) { return occurs_at(string, needle, 0); }

DEVICE bool ends_with(String string, String needle) {
    return needle.size() <= string.size() && occurs_at(string, needle, string.size() - needle.size());
}

DEVICE bool contains_string(String string, String needle) {
    return needle.size() == 0 || find_next(string, needle, 0) < string.size();
}

// A LIKE pattern whose only wildcard is `%` is matched piece by piece. Each step returns where the
// next may start, or NONE.
DEVICE u32 past_prefix(String string, String piece) { return starts_with(string, piece) ? piece.size() : NONE; }

template <bool MAY_BE_LONG = true> DEVICE u32 past_next(String string, String piece, u32 at) {
    u32 start = at == NONE ? string.size() : find_next<MAY_BE_LONG>(string, piece, at);
    return start < string.size() ? start + piece.size() : NONE;
}

DEVICE bool has_suffix_from(String string, String piece, u32 at) {
    return at != NONE && piece.size() <= string.size() - at && ends_with(string, piece);
}

// `strpos`: returns the needle's position in characters, from 1, or zero if it is absent.
NOINLINE u32 position_in_string(String string, String needle) {
    u32 at = find_next(string, needle, 0);
    return at < string.size() || needle.size() == 0 ? count_characters(string.slice(0, at)) + 1 : 0;
}
