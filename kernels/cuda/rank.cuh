// One round of ranking strings by MSD radix sort. A row's rank is the number of rows known to sort
// before it. Rows that are equal so far form a *tie*: they have one rank, and are adjacent in the
// list of active rows.
#include "string.cuh"

// Returns where the run that ends at `i` starts. `same` says whether an index is in that run.
template <class Same> DEVICE u32 run_start(u32 i, Same same) {
    return i - gallop(0, i, [&](u32 back) { return !same(i - back - 1); });
}

// Returns where the tie that contains index `i` starts.
template <class P> DEVICE u32 tie_start(const P& p, u32 i) {
    if (p.ranks[0] == p.ranks[i]) return 0;
    return run_start(i, [&](u32 other) { return p.ranks[other] == p.ranks[i]; });
}

// Returns one row of the tie that contains index `i`, at random.
template <class P> DEVICE u32 pivot_of(const P& p, u32 i) {
    u32 rank = p.ranks[i], start = tie_start(p, i), end = p.count;
    if (p.ranks[end - 1] != rank) end = gallop(i, end - 1, [&](u32 other) { return p.ranks[other] != rank; });
    return start + ((u64)((rank + end + 1) * 0x9E3779B9) * (end - start) >> 32);
}

// Compares each string with a pivot of its tie, over at most `p.reach` more bytes. Its *offset* orders it
// by where it parts from the pivot, as in offset-value coding, and its window has the bytes from there on.
// So a common prefix costs one round however long it is, and nested prefixes are split as by quicksort.
template <class P> DEVICE void read_windows(const P& p) {
    for_each(p.count, [&](u32 i) {
        String own = p.strings[p.rows[i]], pivot = p.strings[p.rows[pivot_of(p, i)]];
        u32 depth = p.depths[i], at = first_difference(own, pivot, depth, depth + p.reach);
        bool is_less = at < pivot.size() && (at == own.size() || own[at] < pivot[at]);
        p.offsets[i] = is_less ? at - depth : 2 * p.reach - (at - depth);
        p.windows[i] = string_window(own, at, WINDOW);
    });
}

// With the active rows sorted by rank, offset and window, splits each tie where those differ.
// Sorting moves rows within their ties only, so `p.ranks` and `p.depths` still hold.
template <class P> DEVICE void split_ties(const P& p) {
    for_each(p.count, [&](u32 i) {
        u32 rank = p.ranks[i], offset = p.offsets[i];
        u64 window = p.windows[i];
        auto ties = [&](u32 other) { return p.ranks[other] == rank && p.windows[other] == window && p.offsets[other] == offset; };
        u32 start = run_start(i, ties), old_start = tie_start(p, i), new_rank = rank + start - old_start;
        bool tied = start < i || (i + 1 < p.count && ties(i + 1));
        p.rank_of_row[p.rows[i]] = p.new_ranks[i] = new_rank;
        p.new_depths[i] = p.depths[i] + least(offset, 2 * p.reach - offset) + WINDOW;
        p.undecided[i] = tied && (u8)window > WINDOW;
    });
}
