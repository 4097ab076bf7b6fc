// Splits a string into a list, and joins a list into a string.
#include "list.cuh"
#include "needle.cuh"

// Calls `visit` with each field of `string` until that returns false. With no delimiter, each character
// is a field.
template <class Visit> DEVICE void for_each_field(String string, bool has_delimiter, String delimiter, Visit visit) {
    NO_UNROLL for (u32 at = 0, end = 0; end < string.size(); at = end + delimiter.size()) {
        if (!has_delimiter) end = next_character(string, at);
        else if (delimiter.size() == 1) end = find_byte(string, at, delimiter[0]);
        else end = delimiter.size() ? find_next(string, delimiter, at) : string.size();
        if (!visit(at, end)) return;
    }
}

NOINLINE String field_sizes(Arena arena, String string, bool has_delimiter, String delimiter) {
    return make_string(arena, [&](Writer& out) {
        for_each_field(string, has_delimiter, delimiter, [&](u32 start, u32 end) { return out.put_word(end - start, 4), true; });
    });
}

// Returns the bytes of the fields that have these sizes, or if `NULLS` whether each equals the `marker`.
template <bool NULLS> NOINLINE String field_pieces(Arena arena, String string, String sizes, String delimiter, String marker) {
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 index = 0, at = 0; index < sizes.size() / 4; index++) {
            u32 size = element<u32>(sizes, index);
            if (NULLS) out.put(fixed_range<1>(string, at, size) == marker);
            else out.put(fixed_range<1>(string, at, size));
            at += size + delimiter.size();
        }
    });
}

DEVICE u32 count_fields(String sizes) { return sizes.size() / 4; }

// Gives the field at `index`, if there are so many.
NOINLINE bool field_at(String string, bool has_delimiter, String delimiter, u32 index, String& out) {
    bool is_found = false;
    for_each_field(string, has_delimiter, delimiter, [&](u32 start, u32 end) {
        if ((is_found = index-- == 0)) out = string.between(start, end);
        return !is_found;
    });
    return is_found;
}

// Removes the delimiter that was put before the first element, if there was any element.
DEVICE String without_leading(String joined, String delimiter) { return joined.from(least(delimiter.size(), joined.size())); }

DEVICE u32 half_of(u32 step) { return step / 2; }
