// Appends a batch's column to buffers in Arrow's layout. A batch may start within a word that the
// launch for the one before it has begun, and left zero past its own end.
#include "any_column.cuh"

DEVICE u32 string_size(const AnyColumn& column, u32 row) {
    return column.kind == KIND_STRING && column.is_valid(row) ? as_string(column.values[row]).size() : 0;
}

// Adds the number of nulls to `p.totals[0]`, and the bytes of the strings to `p.totals[1]`.
template <class P> DEVICE void measure_column(const P& p) {
    u64 nulls = 0, bytes = 0;
    for_each(p.rows, [&](u32 row) { nulls += !p.column.is_valid(row), bytes += string_size(p.column, row); });
    nulls = warp_sum(nulls), bytes = warp_sum(bytes);
    if (lane() == 0) atomic_add(p.totals, nulls), atomic_add(p.totals + 1, bytes);
}

// Writes a bit for each row, from bit `p.skipped` on. With no `p.flags`, every bit is set.
template <class P> DEVICE void pack_bits(const P& p) {
    constexpr u32 TILE_WORDS = FOR_EACH_TILE / 32;
    u32 words = (p.skipped + p.rows + 31) / 32;
    for (u32 first = block() * TILE_WORDS; first < words; first += blocks() * TILE_WORDS) {
        NO_UNROLL for (u32 word = first + warp(); word < least(first + TILE_WORDS, words); word += WARPS) {
            u32 bits = 0;
            NO_UNROLL for (u32 bit = 0; bit < 32; bit += WARP) {
                // Before the first row, this wraps around to past the last.
                u32 row = word * 32 + bit + lane() - p.skipped;
                bits |= ballot(row < p.rows && (!p.flags.address || p.flags[row])) << bit;
            }
            if (lane() == 0) p.bitmap[word] = word == 0 && p.skipped ? p.bitmap[0] | bits : bits;
        }
    }
}

template <class P> DEVICE void size_strings(const P& p) {
    for_each(p.rows, [&](u32 row) { p.sizes[row] = string_size(p.column, row); });
}

// Writes where each string ends, and the strings from byte `p.base` on. A thread puts one word of the
// output together, so the stores are coalesced and the work is even whatever the strings' lengths.
template <class P> DEVICE void pack_strings(const P& p) {
    for_each(p.rows, [&](u32 row) { p.ends.set(row, p.base + p.starts[row + 1]); });
    u64 first = p.base / 8, stop = p.base + p.starts[p.rows];
    u32 row = 0;
    for_each((stop + 7) / 8 - first, [&](u64 index) {
        u64 at = greatest((first + index) * 8, p.base), end = least((first + index + 1) * 8, stop);
        u64 word = at % 8 ? p.bytes[first] : 0;
        NO_UNROLL for (; at < end; at = p.base + p.starts[row + 1]) {
            row = gallop(row, p.rows - 1, [&](u32 i) { return p.base + p.starts[i + 1] > at; });
            word |= as_string(p.column.values[row]).word(at - p.base - p.starts[row]) << 8 * (at % 8);
        }
        p.bytes[first + index] = word;
    });
}
