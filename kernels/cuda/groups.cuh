// The sink that aggregates by keys of any width, which `p.key` returns. A hash table with open
// addressing and linear probing leads from keys to groups.
//
// Groups are numbered as they appear, and a group's record starts with its key.
#include "aggregate.cuh"

// A slot's low half is CLAIMED while its record is being written, then FIRST_GROUP + the group.
constexpr u32 CLAIMED = 1, FIRST_GROUP = 2;

// Advances `slot` to the first one that has `tag` and returns its entry, or claims an empty slot
// and returns zero.
template <class P> DEVICE u64 find_or_claim(const P& p, u32 tag, u32& slot) {
    for (;; slot = next_slot(slot, p.slot_bits)) {
        u64 entry = load_cached(p.slots + slot);
        if (entry == 0) entry = atomic_cas(p.slots + slot, 0ull, (u64)tag << 32 | CLAIMED);
        if (entry == 0 || entry >> 32 == tag) return entry;
    }
}

template <class P, class K> DEVICE void start_group(const P& p, const K& key, u32 claimed_slot, u32 group) {
    u64 *record = record_of(p, group), *at = p.slots + claimed_slot;
    NO_UNROLL for (u32 word = key.store(record) - record; word < p.stride; word++) record[word] = 0;
    store_release(at, (u64)tag_of(key) << 32 | (FIRST_GROUP + group));
}

// Returns the group of a slot that had `entry`, with its record ready to read, or NONE if the slot
// is still only claimed. Groups from earlier launches need no acquire, so their reads can hit the
// L1 cache.
template <class P> DEVICE u32 group_in(const P& p, u32 old_groups, u32 slot, u64 entry) {
    return (u32)((u32)entry - FIRST_GROUP < old_groups ? entry : load_acquire(p.slots + slot)) - FIRST_GROUP;
}

template <class P, class K> DEVICE u32 find_or_add_group(const P& p, u32 old_groups, const K& key) {
    u32 tag = tag_of(key), group;
    for (u32 slot = home_slot(tag, p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u64 entry = find_or_claim(p, tag, slot);
        if (entry == 0) {
            start_group(p, key, slot, group = aggregated_increment(&p.counts->all));
            return group;
        }
        while ((group = group_in(p, old_groups, slot, entry)) == NONE) backoff();
        if (key.is_in(record_of(p, group))) return group;
    }
}

// With more groups than this, the table no longer fits the nearest caches, and new groups are
// common.
constexpr u32 MANY_GROUPS = 1 << 14;
constexpr u32 ROUND = 64;

template <class P> DEVICE bool guesses_groups(const P& p) { return PREFETCHES && load_relaxed(&p.counts->all) > MANY_GROUPS; }

// Returns a key's group, given a guess at it or NONE.
template <class P, class K> DEVICE u32 confirmed_group(const P& p, u32 old_groups, const K& key, u32 guess) {
    return guess != NONE && key.is_in(record_of(p, guess)) ? guess : find_or_add_group(p, old_groups, key);
}

// Batched probing, with which a device that prefetches overlaps its cache misses. It gives each of
// `count` rows, at most ROUND, its likely group or NONE, judging by tags alone. All their slots are
// read before any of their records, and the groups that they start take neighbouring records with
// one atomic addition. The whole warp calls this, and it never waits.
template <class P, class KeyAt> DEVICE void guess_groups(const P& p, u32 old_groups, u32 count, KeyAt key_at, u32* guesses) {
    NO_UNROLL for (u32 i = lane(); i < count; i += WARP) {
        guesses[i] = tag_of(key_at(i));
        prefetch(p.slots + home_slot(guesses[i], p.slot_bits));
    }
    u64 claimers = 0;
    u32 claims = 0;
    NO_UNROLL for (u32 i = lane(); i < count; i += WARP) {
        u32 slot = home_slot(guesses[i], p.slot_bits);
        u64 entry = find_or_claim(p, guesses[i], slot);
        guesses[i] = entry ? group_in(p, old_groups, slot, entry) : slot;
        if (entry) prefetch(record_of(p, guesses[i]));
        else claimers |= 1ull << i, claims++;
    }

    u32 running = warp_inclusive_sum(claims), first = 0;
    if (lane() == WARP - 1 && running) first = atomic_add(&p.counts->all, (u64)running);
    u32 group = shuffle(first, WARP - 1) + running - claims;
    NO_UNROLL for (; claimers; claimers &= claimers - 1) {
        u32 i = lowest_one(claimers);
        start_group(p, key_at(i), guesses[i], group);
        guesses[i] = group++;
    }
    sync_warp();
}

template <class P> DEVICE void aggregate_groups(const P& p) {
    typedef decltype(p.states({})) T;
    SHARED u64 memory[CACHE_BYTES / 8];
    SHARED u32 guesses[WARPS][PREFETCHES ? ROUND : 1];
    SHARED typename Selection<P>::List lists[WARPS];
    const BlockGroups<T> cached({p, memory});

    Selection<P> rows(p, lists);
    u32 old_groups = p.counts->old;
    for (u32 taken = 0, tile; (tile = next_tile(p, rows.tiles(), taken)) != NONE; taken++) {
        rows.choose(tile);
        bool is_guessing = guesses_groups(p);
        for (u32 step = 0; step < rows.count; step += WARP) {
            if (is_guessing && step % ROUND == 0) {
                guess_groups(p, old_groups, least(ROUND, rows.count - step), [&](u32 i) { return p.key(rows[step + i]); }, guesses[warp()]);
            }
            u32 group = NONE;
            T states = {};
            if (step + lane() < rows.count) {
                auto at = rows[step + lane()];
                group = confirmed_group(p, old_groups, p.key(at), is_guessing ? guesses[warp()][step % ROUND + lane()] : NONE);
                states = p.states(at);
            }
            if (merge_peers(group, group != NONE, states)) {
                if (group < cached.count) cached.all[group].of_warp[warp()].merge(states);
                else states.publish(record_of(p, group) + p.first_state);
            }
            sync_warp();
        }
    }

    for (u32 group = thread(); group < cached.count; group += BLOCK) cached.total(group).publish(record_of(p, group) + p.first_state);
    report_groups(p);
    rows.report();
}
