// Looking for one string in another. In UTF-8, equal bytes are equal characters wherever they lie.
#include "utf8.cuh"

// Where `first` next comes from `at` on, before `second` unless that is zero, or else the end.
// It tests 8 places a step.
DEVICE u32 find_bytes(Text text, u32 at, u8 first, u8 second) {
    ROLLED for (; at < text.size(); at += 8) {
        u64 others = (text.word(at) ^ EVERY_BYTE * first) | (second ? text.word(at + 1) ^ EVERY_BYTE * second : 0);
        u64 hits = (others - EVERY_BYTE) & ~others & TOP_BITS;
        if (hits) return least(text.size(), at + lowest_one(hits) / 8);
    }
    return text.size();
}

DEVICE bool occurs_at(Text text, Text needle, u32 at) {
    if (needle.size() > text.size() - at) return false;
    ROLLED for (u32 done = 0; done < needle.size(); done += 8) {
        if (low_bytes(text.word(at + done), needle.size() - done) != needle.word(done)) return false;
    }
    return true;
}

// Where the needle next starts from `at` on, or else the end. It tests 8 places a step by the
// needle's first and last bytes, which seldom both match by chance.
DEVICE u32 find_next(Text text, Text needle, u32 at) {
    if (needle.size() == 0) return at;
    u32 last = needle.size() - 1;
    u64 firsts = EVERY_BYTE * (u8)needle.word(0), lasts = EVERY_BYTE * (u8)needle.word(last);
    ROLLED for (; at + last < text.size(); at += 8) {
        u64 others = (text.word(at) ^ firsts) | (text.word(at + last) ^ lasts);
        ROLLED for (u64 hits = (others - EVERY_BYTE) & ~others & TOP_BITS; hits; hits &= hits - 1) {
            u32 start = at + lowest_one(hits) / 8;
            if (start < text.size() && occurs_at(text, needle, start)) return start;
        }
    }
    return text.size();
}

// Where the needle last ends up to `end`, or else the start.
DEVICE u32 find_previous(Text text, Text needle, u32 end) {
    ROLLED for (; end >= needle.size(); end--) {
        if (occurs_at(text, needle, end - needle.size())) return end;
    }
    return 0;
}

DEVICE bool starts_with(Text text, Text needle) { return occurs_at(text, needle, 0); }

DEVICE bool ends_with(Text text, Text needle) {
    return needle.size() <= text.size() && occurs_at(text, needle, text.size() - needle.size());
}

DEVICE bool contains_text(Text text, Text needle) {
    return needle.size() == 0 || find_next(text, needle, 0) < text.size();
}

// A LIKE pattern that has only `%` as a wildcard is matched piece by piece. Each step gives where
// the next may start, or NONE.
DEVICE u32 past_prefix(Text text, Text piece) { return starts_with(text, piece) ? piece.size() : NONE; }

DEVICE u32 past_next(Text text, Text piece, u32 at) {
    u32 start = at == NONE ? text.size() : find_next(text, piece, at);
    return start < text.size() ? start + piece.size() : NONE;
}

DEVICE bool has_suffix_from(Text text, Text piece, u32 at) {
    return at != NONE && piece.size() <= text.size() - at && ends_with(text, piece);
}

// In characters, from 1. Zero if it is absent.
OUTLINED u32 position_in_text(Text text, Text needle) {
    u32 at = find_next(text, needle, 0);
    return at < text.size() || needle.size() == 0 ? count_characters(text.slice(0, at)) + 1 : 0;
}
