// The fields of a string that a delimiter divides.
#include "needle.cuh"

struct StringField {
    u32 first, end;
};

// Finds a field, counting from 1 or backwards from -1. A missing field is empty and lies at the far
// end. The delimiter must not be empty, and the number must not be zero.
NOINLINE StringField find_field(String string, String delimiter, i64 number) {
    if (number > 0) {
        for (u32 first = 0;;) {
            u32 end = find_next(string, delimiter, first);
            if (--number == 0) return {first, end};
            if (end == string.size()) return {end, end};
            first = end + delimiter.size();
        }
    }
    for (u32 end = string.size();;) {
        u32 first = find_previous(string, delimiter, end);
        if (++number == 0) return {first, end};
        if (first == 0) return {0, 0};
        end = first - delimiter.size();
    }
}

DEVICE bool split_part(String string, String delimiter, i64 number, String& out) {
    if (number == 0) return false;
    StringField field = {0, number == 1 || number == -1 ? string.size() : 0};
    if (delimiter.size() > 0) field = find_field(string, delimiter, number);
    out = string.between(field.first, field.end);
    return true;
}

// `substr_index`: returns the first `count` fields, or the last ones if it is negative.
DEVICE String outer_fields(String string, String delimiter, i64 count) {
    if (count == 0 || delimiter.size() == 0) return {};
    StringField field = find_field(string, delimiter, count);
    return string.between(count > 0 ? 0 : field.first, count > 0 ? field.end : string.size());
}

// `find_in_set`: returns which of a list's comma-separated fields is `wanted`, from 1, or zero if
// none is.
DEVICE u32 position_in_list(String wanted, String list) {
    for (u32 first = 0, number = 1; first <= list.size(); number++) {
        u32 end = find_byte(list, first, ',');
        if (end - first == wanted.size() && occurs_at(list, wanted, first)) return number;
        first = end + 1;
    }
    return 0;
}
