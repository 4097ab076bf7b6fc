// The fields of a string that a delimiter divides.
#include "needle.cuh"

struct TextField {
    u32 first, end;
};

// Fields count from 1, or backwards from -1. One that is missing is empty, at the far end.
// Neither the delimiter may be empty nor the number zero.
OUTLINED TextField find_field(Text text, Text delimiter, i64 number) {
    if (number > 0) {
        for (u32 first = 0;;) {
            u32 end = find_next(text, delimiter, first);
            if (--number == 0) return {first, end};
            if (end == text.size()) return {end, end};
            first = end + delimiter.size();
        }
    }
    for (u32 end = text.size();;) {
        u32 first = find_previous(text, delimiter, end);
        if (++number == 0) return {first, end};
        if (first == 0) return {0, 0};
        end = first - delimiter.size();
    }
}

DEVICE bool split_part(Text text, Text delimiter, i64 number, Text& out) {
    if (number == 0) return false;
    TextField field = {0, number == 1 || number == -1 ? text.size() : 0};
    if (delimiter.size() > 0) field = find_field(text, delimiter, number);
    out = text.between(field.first, field.end);
    return true;
}

// The first `count` fields, or the last ones if it is negative.
DEVICE Text outer_fields(Text text, Text delimiter, i64 count) {
    if (count == 0 || delimiter.size() == 0) return {};
    TextField field = find_field(text, delimiter, count);
    return text.between(count > 0 ? 0 : field.first, count > 0 ? field.end : text.size());
}

// Which of a list's comma-separated fields is `wanted`, from 1. Zero if none is.
DEVICE u32 position_in_list(Text wanted, Text list) {
    for (u32 first = 0, number = 1; first <= list.size(); number++) {
        u32 end = find_bytes(list, first, ',', 0);
        if (end - first == wanted.size() && occurs_at(list, wanted, first)) return number;
        first = end + 1;
    }
    return 0;
}
