// Finds the middle values of each row's frame with a wavelet matrix, in one step for each bit of a
// row number, however wide the frame is.
//
// Each row starts with its value's rank. Level by level, from the highest bit down, the matrix records
// that bit of each rank, and then moves the ranks that have a zero before the others, in a stable
// order. A range of one level is thus two ranges of the next: its zeros and its ones. Counting the
// zeros tells which of them has the k-th smallest rank, and so gives one bit of that.
#include "basics.cuh"

// For 32 places of a level: which have a zero, and how many zeros come before them. A level's last
// cell lies wholly past its rows, and so has the total.
struct alignas(8) Cell {
    u32 zeros, before;
    DEVICE u32 zeros_before(u32 place) const { return before + count_bits_set(zeros & ((1u << place % 32) - 1)); }
};

// A warp takes a cell.
template <class P> DEVICE void mark_zeros(const P& p) {
    for_each((u64)p.cells * WARP, [&](u64 item) {
        u32 cell = item / WARP, zeros = 0;
        for (u32 first = 0; first < 32; first += WARP) {
            u32 place = cell * 32 + first + lane();
            zeros |= ballot(place < p.rows && !(p.ranks[place] >> p.bit & 1)) << first;
        }
        if (lane() == 0) p.zeros[cell] = zeros, p.counts[cell] = count_bits_set(zeros);
    });
}

// Writes a level's cells, given the prefix sum of their counts, and the ranks of the next level.
template <class P> DEVICE void split_level(const P& p) {
    for_each(p.cells * 32ull, [&](u32 place) {
        Cell cell = {p.zeros[place / 32], (u32)p.before[place / 32]};
        if (place % 32 == 0) p.level[place / 32] = cell;
        u32 zeros = cell.zeros_before(place);
        if (place < p.rows) p.next[cell.zeros >> place % 32 & 1 ? zeros : p.before[p.cells] + place - zeros] = p.ranks[place];
    });
}

// Returns the `k`th smallest rank of the rows `start..end`, from 0. The matrix has level 0 first.
template <class P> DEVICE u32 kth_rank(const P& p, u32 start, u32 end, u32 k) {
    u32 rank = 0;
    NO_UNROLL for (u32 bit = p.levels; bit-- > 0;) {
        const Cell* level = p.matrix + (u64)bit * p.cells;
        u32 to_start = level[start / 32].zeros_before(start), to_end = level[end / 32].zeros_before(end);
        u32 all = level[p.cells - 1].before, zeros = to_end - to_start;
        bool is_one = k >= zeros;
        start = is_one ? all + start - to_start : to_start;
        end = is_one ? all + end - to_end : to_end;
        k -= is_one ? zeros : 0;
        rank = 2 * rank + is_one;
    }
    return rank;
}

// Writes the rows that have each frame's two middle values. Nulls have the highest ranks, and
// `p.values` is the prefix sum of the rows that are not null, if any are.
template <class P> DEVICE void find_middles(const P& p) {
    for_each(p.rows, [&](u32 row) {
        u32 start = p.starts[row], end = greatest(p.ends[row], start);
        u32 count = p.values ? p.values[end] - p.values[start] : end - start;
        u32 low = count ? p.order[kth_rank(p, start, end, (count - 1) / 2)] : 0;
        p.lows[row] = low;
        p.highs[row] = count % 2 || !count ? low : p.order[kth_rank(p, start, end, count / 2)];
    });
}
