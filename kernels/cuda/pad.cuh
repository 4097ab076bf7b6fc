// Strings made longer by repeating something.
#include "utf8.cuh"
#include "writer.cuh"

OUTLINED bool repeated_text(Arena arena, Text text, i64 times, i64 most_bytes, Text& result) {
    times = greatest(times, 0ll);
    if ((i128)times * text.size() > most_bytes) return false;
    result = make_text(arena, [&](Writer& out) { out.repeat(text, times); });
    return true;
}

// Cut or filled to `length` characters.
template <bool AT_START> OUTLINED bool padded_text(Arena arena, Text text, i64 length, Text fill, Text& result) {
    if (length > (i64)MAX_TEXT_BYTES) return false;
    u32 present = count_characters(text), step = count_characters(fill);
    if (length <= present || step == 0) {
        result = text.slice(0, skip_characters(text, 0, length));
        return true;
    }
    u32 missing = length - present;
    Text last = fill.slice(0, skip_characters(fill, 0, missing % step));
    result = make_text(arena, [&](Writer& out) {
        if (!AT_START) out.put(text);
        out.repeat(fill, missing / step);
        out.put(last);
        if (AT_START) out.put(text);
    });
    return true;
}
