// A merge sort of a few rows, by one block in one launch. In each round, a row finds its place among
// the rows of the neighbouring run by a binary search.
#include "any_column.cuh"

// Returns whether row `a` sorts before row `b`. Of two rows that tie, the earlier comes first.
template <class P> DEVICE bool precedes(const P& p, u32 a, u32 b) {
    NO_UNROLL for (u32 i = 0; i < p.keys.count; i++) {
        const auto key = p.keys[i];
        bool has_a = key.column.is_valid(a), has_b = key.column.is_valid(b);
        if (has_a != has_b) return has_b == key.nulls_first;
        i32 order = has_a ? key.column.compare(key.column.values[a], key.column.values[b]) : 0;
        if (order != 0) return (order < 0) != key.descending;
    }
    return a < b;
}

template <class P> DEVICE void small_sort(const P& p) {
    SHARED u16 orders[2][SMALL_SORT_ROWS];
    u32 side = 0;
    for (u32 i = thread(); i < p.rows; i += BLOCK) orders[0][i] = i;
    NO_UNROLL for (u32 run = 1; run < p.rows; run *= 2, side ^= 1) {
        sync_block();
        NO_UNROLL for (u32 i = thread(); i < p.rows; i += BLOCK) {
            u32 row = orders[side][i], other = least((i / run ^ 1) * run, p.rows);
            u32 later = binary_search(other, least(other + run, p.rows), [&](u32 at) { return precedes(p, row, orders[side][at]); });
            orders[side ^ 1][i / (2 * run) * 2 * run + i % run + (later - other)] = row;
        }
    }
    sync_block();
    for (u32 i = thread(); i < p.rows; i += BLOCK) p.order[i] = orders[side][i];
}
