// Strings with parts replaced or reordered.
#include "needle.cuh"
#include "writer.cuh"

OUTLINED Text with_replaced(Arena arena, Text text, Text needle, Text replacement) {
    u32 first_found = find_next(text, needle, 0);
    if (needle.size() == 0 || first_found == text.size()) return text;
    return make_text(arena, [&](Writer& out) {
        ROLLED for (u32 at = 0, found = first_found;; found = find_next(text, needle, at)) {
            out.put(text.between(at, found));
            if (found == text.size()) return;
            out.put(replacement);
            at = found + needle.size();
        }
    });
}

// Each character of `from` becomes the one at its place in `to`, or goes if there is none.
OUTLINED Text translated(Arena arena, Text text, Text from, Text to) {
    return make_text(arena, [&](Writer& out) {
        ROLLED for (u32 at = 0; at < text.size();) {
            u32 first = at, index = character_index(from, read_character(text, at));
            Text source = text;
            if (index != NONE) source = to, first = skip_characters(to, 0, index);
            out.put(source.between(first, skip_characters(source, first, 1)));
        }
    });
}

// `insert` takes the place of `count` characters from `start`. A negative count repeats some.
OUTLINED bool overlaid(Arena arena, Text text, Text insert, i64 start, i64 count, Text& result) {
    if (start < 1) return false;
    u32 first = skip_characters(text, 0, start - 1);
    u32 end = skip_characters(text, count < 0 ? 0 : first, count < 0 ? start - 1 + count : count);
    result = make_text(arena, [&](Writer& out) {
        out.put(text.slice(0, first));
        out.put(insert);
        out.put(text.from(end));
    });
    return true;
}

DEVICE bool overlaid(Arena arena, Text text, Text insert, i64 start, Text& result) {
    return overlaid(arena, text, insert, start, count_characters(insert), result);
}

OUTLINED Text reversed_text(Arena arena, Text text) {
    return make_text(arena, [&](Writer& out) {
        ROLLED for (u32 end = text.size(), count; end > 0; end -= count) {
            count = least(end, 8u);
            u64 bytes = swap_bytes(text.word(end - count)) >> 8 * (8 - count);
            if (bytes & TOP_BITS) {
                count = end - previous_character(text, end);
                bytes = low_bytes(text.word(end - count), count);
            }
            out.put_word(bytes, count);
        }
    });
}
