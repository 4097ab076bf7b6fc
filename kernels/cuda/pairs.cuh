// Joins whose build keys repeat. A counting sort lists the build rows key by key. A prefix sum
// numbers the pairs of a probe batch, so that any range of them can be expanded with even work per
// thread (load-balanced search).
#include "basics.cuh"

// Counts each leader's rows, and gives every row a rank among them. A warp makes one atomic
// addition per key.
template <class P> DEVICE void rank_members(const P& p) {
    for_each((p.rows + WARP - 1) / WARP * WARP, [&](u32 row) {
        u32 leader = row < p.rows ? p.leaders[row] : NONE;
        u32 peers = match_any(leader), rank = count_ones(peers & lanes_below()), before = 0;
        if (rank == 0 && leader != NONE) before = atomic_add(p.sizes + leader, count_ones(peers));
        before = shuffle(before, lowest_one(peers));
        if (leader != NONE) p.ranks[row] = before + rank;
    });
}

template <class P> DEVICE void list_members(const P& p) {
    for_each(p.rows, [&](u32 row) {
        u32 leader = p.leaders[row];
        if (leader != NONE) p.members[p.starts[leader] + p.ranks[row]] = row;
    });
}

// Writes `p.count` pairs from number `p.first` on. Probe row `r` has the pairs from
// `p.pair_starts[r]`, with the listed rows from `p.firsts[r]` up to `p.ends[r]`, then with NONE.
// A warp takes neighbouring pairs, so after one search each lane only steps a few rows on.
template <class P> DEVICE void expand_pairs(const P& p) {
    constexpr u32 WARP_PAIRS = TILE / WARPS;
    for (u32 start = block() * TILE + warp() * WARP_PAIRS; start < p.count; start += blocks() * TILE) {
        u64 pair = p.first + start;
        auto has_pair = [&](u32 row) { return p.pair_starts[row + 1] > pair; };
        u32 probe = binary_search(0, p.probe_rows - 1, has_pair);
        for (u32 i = start + lane(); i < least(start + WARP_PAIRS, p.count); i += WARP) {
            pair = p.first + i;
            probe = gallop(probe, p.probe_rows - 1, has_pair);
            u32 member = p.firsts[probe] + (u32)(pair - p.pair_starts[probe]);
            p.probe_of[i] = probe;
            p.build_of[i] = member < p.ends[probe] ? member : NONE;
        }
    }
}
