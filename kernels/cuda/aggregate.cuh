// What the sinks that aggregate share. `p.states` returns one row's accumulator states. A group has
// a record of `p.stride` words, in which those accumulators start at word `p.first_state`.
//
// Rows are combined at three levels, to keep atomics rare: within a warp, then in shared memory for
// the first groups, and last in the group's record in global memory.
#include "accumulator.cuh"
#include "pipeline.cuh"

// The groups in a table, and how many of them earlier launches made.
struct GroupCounts { u64 all, old; };

template <class P> DEVICE u64* record_of(const P& p, u32 group) { return p.records + (u64)group * p.stride; }

// Where a block accumulates groups by itself. That is its shared memory, unless the host has given it more
// in `p.spare`. It does that for a CPU, whose cores would otherwise pass each record's cache line back and forth.
struct BlockMemory {
    u64* words;
    u32 bytes;

    template <class P> DEVICE BlockMemory(const P& p, u64* shared) : words(shared), bytes(CACHE_BYTES) {
        if (BLOCK == 1 && p.spare) words = p.spare + (u64)block() * (p.spare_bytes / 8), bytes = p.spare_bytes;
    }

    // Returns how many groups fit, if each warp has `each` bytes of states for one.
    DEVICE u32 groups(u32 each) const { return bytes / (8 + WARPS * greatest((each + 7) / 8 * 8, 16u)); }
};

// The groups in a block's memory. Each warp has its own copy of their states, so a query with few groups
// needs no atomic until the block ends. A thread that is alone has the records to itself, and keeps no copies.
template <class T> struct BlockGroups {
    struct Group { u64 word; T of_warp[WARPS]; };
    Group* all;
    u32 count;

    DEVICE BlockGroups(BlockMemory memory) : all((Group*)memory.words), count(is_alone() ? 0 : memory.groups(sizeof(T))) {
        for (u32 word = thread(); word < count * (sizeof(Group) / 8); word += BLOCK) memory.words[word] = 0;
    }

    DEVICE T total(u32 group) const {
        T states = all[group].of_warp[0];
        NO_UNROLL for (u32 w = 1; w < WARPS; w++) states.merge(all[group].of_warp[w]);
        return states;
    }
};

// Returns the block's next tile, or NONE. The whole block calls this, with how many it has taken.
//
// A block stops once the table has more than `p.max_groups`, which leaves room for every row of the
// tiles in progress to start a group. The host learns from the tickets how far the launch got, and
// runs the rest after it has grown the table. If more kernels follow over the same rows, each has
// the first one's status as `p.leader`, and stops where that one did.
template <class P> DEVICE u32 next_tile(const P& p, u32 tiles, u32 taken) {
    SHARED u32 tile;
    sync_block();
    if (thread() == 0) {
        bool may_go_on = taken < MAX_BLOCK_TILES && (!p.counts || load_relaxed(&p.counts->all) <= p.max_groups);
        u64 ticket = may_go_on ? atomic_add(&p.status->tickets, 1ull) : NONE;
        tile = ticket < tiles && (!p.leader || ticket < p.leader->tickets) ? ticket : NONE;
    }
    sync_block();
    return tile;
}

// Tells the host how many groups there are. The block that ends last knows the final number.
template <class P> DEVICE void report_groups(const P& p) {
    sync_block();
    if (thread() == 0 && p.counts) atomic_max(&p.status->produced, load_relaxed(&p.counts->all));
}

// Warp aggregation: merges the states of lanes with the same group into the lowest such lane, and
// returns true in that lane.
template <class Group, class T> DEVICE bool merge_peers(Group group, bool is_present, T& states) {
    u32 peers = match_any(group) & ballot(is_present), rank = count_ones(peers & lanes_below());
    bool leads = rank == 0;
    u32 above = is_present ? peers & ~lanes_below() << 1 : 0;
    // This is a tree reduction. In each round, peers of even rank merge the next peer, and those of
    // odd rank drop out.
    NO_UNROLL while (ballot(above != 0)) {
        T next = shuffle(states, above ? lowest_one(above) : lane());
        if (above) states.merge(next);
        above &= ~ballot(rank & 1);
        rank /= 2;
    }
    return leads && is_present;
}

// Aggregates with no keys. There is one record, and each thread accumulates in registers.
template <class P> DEVICE void aggregate_all(const P& p) {
    typedef decltype(p.states({})) T;
    SHARED T of_warp[WARPS];
    SHARED typename Selection<P>::List lists[WARPS];
    Selection<P> rows(p, lists);
    T states = {};
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) {
        rows.choose(tile);
        rows.for_rows([&](auto at) { return p.states(at); }, [&](u32, const T& own) { states.merge(own); });
    }

    states = warp_reduce(states, [](T a, T b) { return a.merge(b), a; });
    if (lane() == 0) of_warp[warp()] = states;
    sync_block();
    if (thread() == 0) {
        NO_UNROLL for (u32 w = 1; w < WARPS; w++) states.merge(of_warp[w]);
        states.publish(p.records + p.first_state);
    }
    rows.report();
}
