// Parts of a string, chosen by counting characters or by trimming them.
#include "utf8.cuh"

// Characters count from 1. A start before that uses up part of the count.
DEVICE bool substring(Text text, i64 start, i64 count, Text& out) {
    if (count < 0 || (u64)start == 1ull << 63) return false;
    u32 first = skip_characters(text, 0, start - 1);
    out = text.between(first, skip_characters(text, first, start < 1 ? count + (start - 1) : count));
    return true;
}

DEVICE bool substring(Text text, i64 start, Text& out) {
    if ((u64)start == 1ull << 63) return false;
    out = text.from(skip_characters(text, 0, start - 1));
    return true;
}

// In these two, a negative count says how many characters to leave out at the other end.
DEVICE Text leftmost(Text text, i64 count) {
    return text.slice(0, skip_characters(text, 0, count < 0 ? count_characters(text) + count : count));
}

DEVICE Text rightmost(Text text, i64 count) {
    i64 skipped = count < 0 ? -greatest(count, -(i64)NONE) : count_characters(text) - count;
    return text.from(skip_characters(text, 0, skipped));
}

template <bool START, bool END, class Test> DEVICE Text trim_while(Text text, Test unwanted) {
    u32 first = 0, end = text.size();
    if (START) {
        for (u32 at = 0; at < end && unwanted(read_character(text, at));) first = at;
    }
    while (END && end > first) {
        u32 last = greatest(first, previous_character(text, end)), at = last;
        if (!unwanted(read_character(text, at))) break;
        end = last;
    }
    return text.between(first, end);
}

template <bool START, bool END> OUTLINED Text trim_text(Text text) {
    return trim_while<START, END>(text, [](u32 code) { return code == ' '; });
}

template <bool START, bool END> OUTLINED Text trim_text(Text text, Text unwanted) {
    return trim_while<START, END>(text, [&](u32 code) { return character_index(unwanted, code) != NONE; });
}
