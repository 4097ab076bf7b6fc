// Parts of a string, chosen by counting characters or by trimming them.
#include "deadline.cuh"
#include "utf8.cuh"

// Characters count from 1. A start before that uses up part of the count.
DEVICE bool substring(String string, i64 start, i64 count, String& out) {
    if (count < 0 || (u64)start == 1ull << 63) return false;
    u32 first = skip_characters(string, 0, start - 1);
    out = string.between(first, skip_characters(string, first, start < 1 ? count + (start - 1) : count));
    return true;
}

DEVICE bool substring(String string, i64 start, String& out) {
    if ((u64)start == 1ull << 63) return false;
    out = string.from(skip_characters(string, 0, start - 1));
    return true;
}

// In these two, a negative count says how many characters to leave out at the other end.
DEVICE String leftmost(String string, i64 count) {
    return string.slice(0, skip_characters(string, 0, count < 0 ? count_characters(string) + count : count));
}

DEVICE String rightmost(String string, i64 count) {
    i64 skipped = count < 0 ? -greatest(count, -(i64)NONE) : count_characters(string) - count;
    return string.from(skip_characters(string, 0, skipped));
}

template <bool START, bool END, class Test> DEVICE String trim_while(String string, Test unwanted) {
    u32 first = 0, end = string.size();
    if (START) {
        for (u32 at = 0; at < end && unwanted(read_character(string, at));) first = at;
    }
    while (END && end > first) {
        u32 last = greatest(first, previous_character(string, end)), at = last;
        if (!unwanted(read_character(string, at))) break;
        end = last;
    }
    return string.between(first, end);
}

template <bool START, bool END> NOINLINE String trim_string(String string) {
    return trim_while<START, END>(string, [](u32 code) { return code == ' '; });
}

template <bool START, bool END> NOINLINE String trim_string(Deadline deadline, String string, String unwanted) {
    return trim_while<START, END>(string, [&](u32 code) {
        return !deadline.forbids_reading(unwanted) && character_index(unwanted, code) != NONE;
    });
}
