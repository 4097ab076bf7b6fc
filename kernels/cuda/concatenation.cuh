// Concatenates the strings of each row's frame. All of a batch's strings are copied end to end into
// one heap, each after a separator, so any frame's result is a slice of that heap. `p.offsets` is the
// prefix sum of the rows' sizes.
#include "any_column.cuh"

// A null row has no bytes, and no separator either.
template <class P> DEVICE void measure_pieces(const P& p) {
    for_each(p.rows, [&](u32 row) {
        p.sizes[row] = p.strings.is_valid(row) ? p.separator_size + as_string(p.strings.values[row]).size() : 0;
    });
}

// A thread fills a word of the heap at a time, so the work is even however long the strings are. A
// warp takes neighbouring words, so after one search each lane only steps a few rows on.
template <class P> DEVICE void copy_pieces(const P& p) {
    constexpr u32 WARP_WORDS = TILE / WARPS;
    u64 total = p.offsets[p.rows], words = (total + 7) / 8;
    for (u64 first = (u64)block() * TILE + warp() * WARP_WORDS; first < words; first += (u64)blocks() * TILE) {
        u64 at = 8 * first;
        auto has_byte = [&](u32 row) { return p.offsets[row + 1] > at; };
        u32 row = binary_search(0, p.rows - 1, has_byte);
        for (u64 i = first + lane(); i < least(first + WARP_WORDS, words); i += WARP) {
            u64 word = 0;
            NO_UNROLL for (at = 8 * i; at < least(8 * i + 8, total);) {
                row = gallop(row, p.rows - 1, has_byte);
                u32 place = at - p.offsets[row], shift = at % 8 * 8;
                if (place < p.separator_size) {
                    word |= (u64)p.separator[place] << shift;
                    at++;
                } else {
                    word |= as_string(p.strings.values[row]).word(place - p.separator_size) << shift;
                    at = p.offsets[row + 1];
                }
            }
            p.heap[i] = word;
        }
    }
}

DEVICE String string_over(const u8* bytes, u32 size) {
    if (size > INLINE_BYTES) return {size | load_unaligned(bytes) << 32, (u64)bytes};
    u128 packed = 0;
    NO_UNROLL for (u32 at = size; at-- > 0;) packed = packed << 8 | bytes[at];
    return as_string(packed << 32 | size);
}

// A frame's result leaves out its first separator.
template <class P> DEVICE void slice_frames(const P& p) {
    for_each(p.rows, [&](u32 row) {
        u64 start = p.offsets[p.starts[row]] + p.separator_size, end = p.offsets[p.ends[row]];
        p.results[row] = start < end ? string_over(p.heap + start, end - start) : String{};
    });
}
