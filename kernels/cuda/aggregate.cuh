// The sinks that aggregate. `p.totals` gives one row's accumulators and `p.key` its key.
//
// Groups are numbered as they appear. Group `g` has the record of `p.stride` words at
// `p.records + g * p.stride`: its key, then its accumulators from word `p.first_total` on.
#include "accumulator.cuh"
#include "pipeline.cuh"

// A slot's low half is CLAIMED while its record is being written, then FIRST_GROUP + the group.
constexpr u32 CLAIMED = 1, FIRST_GROUP = 2;
constexpr u32 REMEMBERED = CACHE_BYTES / 6 / 8, NEAR_BYTES = CACHE_BYTES / 6 * 5;

template <class P> DEVICE u64* record_of(const P& p, u32 group) { return p.records + (u64)group * p.stride; }

// The host leaves room for every row to start a group, so probing always ends.
template <class P, class K> DEVICE u32 find_or_add_group(const P& p, const K& key) {
    u32 tag = tag_of(key);
    u64 claim = (u64)tag << 32 | CLAIMED;
    for (u32 slot = home_slot(tag, p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u64* at = p.slots + slot;
        u64 entry = load_cached(at);
        if (entry == 0 && (entry = atomic_swap_if(at, 0ull, claim)) == 0) {
            u32 group = p.settled + take_number(&p.status->produced);
            u64* record = record_of(p, group);
            key.store(record);
            ROLLED for (u32 word = K::WORDS; word < p.stride; word++) record[word] = 0;
            store_release(at, claim - CLAIMED + FIRST_GROUP + group);
            return group;
        }
        if (entry >> 32 != tag) continue;
        // Groups from earlier launches need no ordering, so their reads stay in the near cache.
        if ((u32)entry - FIRST_GROUP >= p.settled) {
            while ((entry = load_acquire(at)) == claim) backoff();
        }
        u32 group = (u32)entry - FIRST_GROUP;
        if (key.is_in(record_of(p, group))) return group;
    }
}

// If this batch's keys fit in 48 bits, `p.code` gives them so, and a block remembers the groups
// that are totalled in shared memory by their codes. Finding those reads no global memory.
// An entry is the code, then 16 bits of 1 + the group.
template <u32 NEAR, class P> DEVICE u32 group_of(const P& p, typename P::At at, u64* remembered) {
    if constexpr (P::HAS_CODE) {
        u64 code = p.code(at);
        u64* slot = remembered + (code * SCATTER >> 32) / ((1ull << 32) / REMEMBERED);
        u64 entry = load_relaxed(slot);
        if (entry != 0 && entry >> 16 == code) return (u16)entry - 1;
        u32 group = find_or_add_group(p, p.key(at));
        if (entry == 0 && group < NEAR) store_relaxed(slot, code << 16 | (group + 1));
        return group;
    } else {
        return find_or_add_group(p, p.key(at));
    }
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
    SHARED typename Selection<P>::List lists[WARPS];
    for (u32 group = lane(); group < NEAR; group += WARP) near[warp()][group] = {};
    for (u32 slot = thread(); P::HAS_CODE && slot < REMEMBERED; slot += BLOCK) remembered[slot] = 0;
    sync_block();

    Selection<P> rows(p, lists);
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) {
        rows.choose(tile);
        for (u32 step = 0; step < rows.count; step += WARP) {
            u32 group = NONE;
            T totals = {};
            if (step + lane() < rows.count) {
                auto at = rows[step + lane()];
                group = group_of<NEAR>(p, at, remembered);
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
