// Splits a string into a list, and joins a list into a string.
#include "list.cuh"
#include "needle.cuh"

// Returns the nulls, the sizes or the bytes of the fields of `string`, as `PART` is 0, 1 or 2. With no
// delimiter, each character is a field. A field that equals the `marker` is null.
template <u32 PART> NOINLINE String split_fields(Arena arena, String string, bool has_delimiter, String delimiter, bool has_marker, String marker) {
    return make_string(arena, [&](Writer& out) {
        bool has_more = string.size() > 0;
        NO_UNROLL for (u32 at = 0, end; has_more; at = end + delimiter.size()) {
            if (has_delimiter) end = delimiter.size() ? find_next(string, delimiter, at) : string.size();
            else end = next_character(string, at);
            has_more = end < string.size();
            String field = string.between(at, end);
            if (PART == 0) out.put(has_marker && field == marker);
            if (PART == 1) out.put_word(field.size(), 4);
            if (PART == 2) out.put(field);
        }
    });
}

// Removes the delimiter that was put before the first element, if there was any element.
DEVICE String without_leading(String joined, String delimiter) { return joined.from(least(delimiter.size(), joined.size())); }

DEVICE u32 half_of(u32 step) { return step / 2; }
