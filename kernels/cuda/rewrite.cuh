// Strings with parts replaced or reordered.
#include "deadline.cuh"
#include "needle.cuh"
#include "writer.cuh"

NOINLINE String with_replaced(Arena arena, String string, String needle, String replacement) {
    u32 first_found = find_next(string, needle, 0);
    if (needle.size() == 0 || first_found == string.size()) return string;
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 at = 0, found = first_found;; found = find_next(string, needle, at)) {
            out.put(string.between(at, found));
            if (found == string.size()) return;
            out.put(replacement);
            at = found + needle.size();
        }
    });
}

// `translate`: each character of `from` becomes the one at the same position in `to`, or is removed
// if there is none.
NOINLINE String translated(Arena arena, Deadline deadline, String string, String from, String to) {
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 at = 0; at < string.size() && !deadline.forbids_reading(from);) {
            u32 first = at, index = character_index(from, read_character(string, at));
            String source = string;
            if (index != NONE) source = to, first = skip_characters(to, 0, index);
            out.put(source.between(first, skip_characters(source, first, 1)));
        }
    });
}

// `overlay`: `insert` replaces `count` characters from `start`. A negative count repeats some
// characters.
NOINLINE bool overlaid(Arena arena, String string, String insert, i64 start, i64 count, String& result) {
    if (start < 1) return false;
    u32 first = skip_characters(string, 0, start - 1);
    u32 end = skip_characters(string, count < 0 ? 0 : first, count < 0 ? start - 1 + count : count);
    result = make_string(arena, [&](Writer& out) {
        out.put(string.slice(0, first));
        out.put(insert);
        out.put(string.from(end));
    });
    return true;
}

DEVICE bool overlaid(Arena arena, String string, String insert, i64 start, String& result) {
    return overlaid(arena, string, insert, start, count_characters(insert), result);
}

NOINLINE String reversed_string(Arena arena, String string) {
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 end = string.size(), count; end > 0; end -= count) {
            count = least(end, 8u);
            u64 bytes = swap_bytes(string.word(end - count)) >> 8 * (8 - count);
            if (bytes & TOP_BITS) {
                count = end - previous_character(string, end);
                bytes = low_bytes(string.word(end - count), count);
            }
            out.put_word(bytes, count);
        }
    });
}
