// An enumeration sort of a few rows, in one launch. A row's position is the number of rows that
// sort before it, which a warp counts.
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
    NO_UNROLL for (u32 row = block() * WARPS + warp(); row < p.rows; row += blocks() * WARPS) {
        u32 before = 0;
        NO_UNROLL for (u32 other = lane(); other < p.rows; other += WARP) before += precedes(p, other, row);
        before = warp_sum(before);
        if (lane() == 0) p.order[before] = row;
    }
}
