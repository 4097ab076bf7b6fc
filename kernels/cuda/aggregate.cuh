// The sinks that aggregate. `p.totals` gives one row's accumulators and `p.key` its key.
#include "accumulator.cuh"
#include "groups.cuh"

constexpr u32 REMEMBERED = CACHE_BYTES / 6 / 8, NEAR_BYTES = CACHE_BYTES / 6 * 5;

// If this batch's keys fit in 48 bits, `p.code` gives them so, and a block remembers the groups
// that are totalled in shared memory by their codes. Finding those reads no global memory.
// An entry is the code, then 16 bits of 1 + the group.
template <u32 NEAR, class P> DEVICE u32 group_of(const P& p, typename P::At at, u32 guess, u64* remembered) {
    u64 code = p.code(at), *slot = remembered + (code * SCATTER >> 32) / ((1ull << 32) / REMEMBERED);
    u64 entry = P::HAS_CODE && guess == NONE ? load_relaxed(slot) : 0;
    if (entry != 0 && entry >> 16 == code) return (u16)entry - 1;
    auto key = p.key(at);
    if (guess != NONE && key.is_in(record_of(p, guess))) return guess;
    u32 group = find_or_add_group(p, key);
    if (P::HAS_CODE && entry == 0 && group < NEAR) store_relaxed(slot, code << 16 | (group + 1));
    return group;
}

// Merges the totals of lanes with the same group into the lowest of them, which gets true.
template <class T> DEVICE bool merge_peers(u32 group, T& totals) {
    u32 peers = lanes_with_same(group), rank = count_ones(peers & lanes_below());
    bool leads = rank == 0;
    u32 above = group == NONE ? 0 : peers & ~lanes_below() << 1;
    // Each round, peers of even rank take in the next peer and those of odd rank drop out.
    ROLLED while (ballot(above != 0)) {
        T next = shuffle(totals, above ? lowest_one(above) : lane());
        if (above) totals.merge(next);
        above &= ~ballot(rank & 1);
        rank /= 2;
    }
    return leads && group != NONE;
}

// The first groups are totalled in shared memory. Each warp has its own copy of them, so a few
// groups cost no atomic at all until the block ends.
template <class P> DEVICE void aggregate_groups(const P& p) {
    typedef decltype(p.totals({})) T;
    constexpr u32 NEAR = NEAR_BYTES / WARPS / (sizeof(T) < 16 ? 16 : sizeof(T));
    SHARED T near[WARPS][NEAR];
    SHARED u64 remembered[P::HAS_CODE ? REMEMBERED : 1];
    SHARED u32 guesses[WARPS][ROUND];
    SHARED typename Selection<P>::List lists[WARPS];
    for (u32 group = lane(); group < NEAR; group += WARP) near[warp()][group] = {};
    for (u32 slot = thread(); P::HAS_CODE && slot < REMEMBERED; slot += BLOCK) remembered[slot] = 0;
    sync_block();

    Selection<P> rows(p, lists);
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) {
        rows.choose(tile);
        bool guessing = has_many_groups(p);
        for (u32 step = 0; step < rows.count; step += WARP) {
            if (guessing && step % ROUND == 0) {
                guess_groups(p, least(ROUND, rows.count - step), [&](u32 i) { return p.key(rows[step + i]); }, guesses[warp()]);
            }
            u32 group = NONE;
            T totals = {};
            if (step + lane() < rows.count) {
                auto at = rows[step + lane()];
                group = group_of<NEAR>(p, at, guessing ? guesses[warp()][step % ROUND + lane()] : NONE, remembered);
                totals = p.totals(at);
            }
            if (merge_peers(group, totals)) {
                if (group < NEAR) near[warp()][group].merge(totals);
                else totals.publish(record_of(p, group) + p.first_total);
            }
            sync_warp();
        }
    }

    sync_block();
    for (u32 group = thread(); group < NEAR; group += BLOCK) {
        T totals = near[0][group];
        ROLLED for (u32 w = 1; w < WARPS; w++) totals.merge(near[w][group]);
        totals.publish(record_of(p, group) + p.first_total);
    }
    rows.report();
}

// With no keys there is one record, and threads total in registers.
template <class P> DEVICE void aggregate_all(const P& p) {
    typedef decltype(p.totals({})) T;
    SHARED T of_warp[WARPS];
    SHARED typename Selection<P>::List lists[WARPS];
    Selection<P> rows(p, lists);
    T totals = {};
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) {
        rows.choose(tile);
        for (u32 i = lane(); i < rows.count; i += WARP) totals.merge(p.totals(rows[i]));
    }

    totals = warp_reduce(totals, [](T a, T b) { return a.merge(b), a; });
    if (lane() == 0) of_warp[warp()] = totals;
    sync_block();
    if (thread() == 0) {
        ROLLED for (u32 w = 1; w < WARPS; w++) totals.merge(of_warp[w]);
        totals.publish(p.records + p.first_total);
    }
    rows.report();
}
