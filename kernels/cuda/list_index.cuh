// Turns SQL's positions in a list into indices. They count from 1, or from -1 at the end.
#include "basics.cuh"

// A list with 32-bit offsets refuses any position that does not fit one.
template <bool IS_LARGE> DEVICE bool fits_offset(i64 position) { return IS_LARGE || position == (i32)position; }

template <bool IS_LARGE> DEVICE bool index_of_position(u32 length, i64 position, u32& out) {
    i64 index = position < 0 ? position + length : position - 1;
    out = index >= 0 && index < length ? index : NONE;
    return fits_offset<IS_LARGE>(position);
}

// Gives a slice's first index in the low half of `out`, and its number of elements in the high half.
template <bool IS_LARGE> DEVICE bool plan_slice(u32 length, i64 from, i64 to, i64 stride, u64& out) {
    out = 0;
    if (length == 0) return true;
    if (!fits_offset<IS_LARGE>(from) || !fits_offset<IS_LARGE>(to)) return false;
    i64 first = greatest(from < 0 ? from + length : from - 1, 0ll), last = to < 0 ? to + length : least<i64>(to, length) - 1;
    if (first >= length || last < 0) return true;
    if (stride == 0) return false;
    if (stride < 0 ? first < last : first > last) return true;
    out = first | (u64)((last - first) / stride + 1) << 32;
    return fits_offset<IS_LARGE>(stride);
}

DEVICE u32 high_half(u64 word) { return word >> 32; }
