// The general tier's sinks that aggregate. They find the group of each of a segment's rows, and then take
// the accumulators one at a time. The tables and the tickets are those of the fused sinks, so the tiers
// can take turns on one table.
//
// The first `p.variant` operands are the rows' states. Each has the number of its type among `P::Types` in
// its `low`, its word in a record in its `high`, and its size in its `form`. The code follows, or the hash
// and the parts of the key.
#include "codes.cuh"
#include "groups.cuh"
#include "primitive.cuh"

template <class... Types> struct TypeList {};

// Calls `use` with an empty state of the type that has this number.
template <class Use> DEVICE void with_type(TypeList<>, u32, Use) {}
template <class First, class... Rest, class Use> DEVICE void with_type(TypeList<First, Rest...>, u32 number, Use use) {
    if (number == 0) use(First{});
    else with_type(TypeList<Rest...>{}, number - 1, use);
}

// The groups that a block accumulates in shared memory. It has a word for each, and then for each
// accumulator every warp's copy of their states.
//
// A row's *place* is the number of its group here, or else `groups` plus the number of its record.
template <class P> struct Cache {
    const P& p;
    u64* words;
    u32 groups;

    DEVICE Cache(const P& p, BlockMemory memory, u32 most) : p(p), words(memory.words) {
        u32 bytes = 0;
        NO_UNROLL for (u32 i = 0; i < p.variant; i++) bytes += padded(p.operands[i].form);
        groups = least(memory.groups(bytes), most);
        for (u32 word = thread(); word < groups * (1 + WARPS * bytes / 8); word += BLOCK) words[word] = 0;
    }

    static DEVICE u32 padded(u32 bytes) { return (bytes + 7) / 8 * 8; }

    // Calls `use` with each accumulator's operand, and with the first warp's states of it.
    template <class Use> DEVICE void for_accumulators(Use use) const {
        u8* next = (u8*)(words + groups);
        NO_UNROLL for (u32 i = 0; i < p.variant; i++) {
            auto operand = p.operands[i];
            with_type(typename P::Types{}, operand.low, [&](auto empty) { use(operand, (decltype(empty)*)next); });
            next += WARPS * groups * padded(operand.form);
        }
    }

    template <class T> DEVICE void add(const T* states, const u32* places, u32 count, T* own, u32 word) const {
        const u32 cached = groups;
        NO_UNROLL for (u32 i = lane(); i - lane() < count; i += WARP) {
            u32 place = i < count ? places[i] : NONE;
            T state = i < count ? states[i] : T{};
            // A warp of one lane has no peers to merge with, and merges a run of rows instead.
            if (WARP == 1 && place >= cached) {
                while (i + 1 < count && places[i + 1] == place) state.merge(states[++i]);
            }
            if (merge_peers(place, i < count, state)) {
                if (place < cached) own[place].merge(state);
                else state.publish(record_of(p, place - cached) + p.first_state + word);
            }
            sync_warp();
        }
    }

    // Adds the states to their records. `record_at` gives the number of a place's, or NONE.
    template <class RecordAt> DEVICE void publish(RecordAt record_at) const {
        for (u32 place = thread(); place < groups; place += BLOCK) words[place] = record_at(place);
        for_accumulators([&](const auto& operand, auto* of_warps) {
            for (u32 place = thread(); place < groups; place += BLOCK) {
                if (words[place] == NONE) continue;
                auto total = of_warps[place];
                NO_UNROLL for (u32 w = 1; w < WARPS; w++) total.merge(of_warps[w * groups + place]);
                total.publish(record_of(p, words[place]) + p.first_state + operand.high);
            }
        });
    }
};

// `add` is given each segment. The whole block calls this.
template <class P, class Add, class RecordAt> DEVICE void accumulate_tiles(const P& p, const Cache<P>& cache, Add add, RecordAt record_at) {
    // An earlier launch over these rows has stopped short, so the host will run the rest again.
    if (load_relaxed(&p.status->tickets) < p.first_tile) return;
    Segments<P> segments(p);
    u32 taken = 0;
    for (u32 tile; (tile = next_tile(p, p.end_tile, taken)) != NONE; taken++) add(segments.of_tile(tile));
    if (taken) cache.publish(record_at);
    report_groups(p);
    segments.finish();
}

// Like `accumulate_tiles`, where `find` gives a segment's rows their places.
template <class P, class Find, class RecordAt> DEVICE void accumulate_places(const P& p, const Cache<P>& cache, Find find, RecordAt record_at) {
    SHARED u32 places[WARPS][TILE / WARPS];
    auto add = [&](Segment rows) {
        find(rows, places[warp()]);
        cache.for_accumulators([&](const auto& operand, auto* of_warps) {
            cache.add((decltype(of_warps))operand.address + rows.base, places[warp()], rows.count, of_warps + warp() * cache.groups, operand.high);
        });
    };
    accumulate_tiles(p, cache, add, record_at);
}

template <class P> DEVICE void accumulate_all(const P& p) {
    SHARED u64 memory[CACHE_BYTES / 8];
    Cache<P> cache(p, {p, memory}, 1);
    auto add = [&](Segment rows) {
        cache.for_accumulators([&](const auto& operand, auto* of_warps) {
            const auto* states = (decltype(of_warps))operand.address + rows.base;
            auto total = *of_warps;
            total = {};
            for (u32 i = lane(); i < rows.count; i += WARP) total.merge(states[i]);
            total = warp_reduce(total, [](auto a, auto b) { return a.merge(b), a; });
            if (lane() == 0) of_warps[warp()].merge(total);
        });
    };
    accumulate_tiles(p, cache, add, [](u32) { return 0u; });
}

template <class P> DEVICE void accumulate_codes(const P& p) {
    SHARED u64 memory[CACHE_BYTES / 8];
    const Cache<P> cache(p, {p, memory}, is_alone() ? 0 : p.rows);
    const BlockCodes cached = {cache.words, 1, cache.groups};
    auto record_number = [&](u64 code, u32& claims) { return p.counts ? (u32)((claim_record(p, code, claims) - p.records) / p.stride) : (u32)code; };
    auto find = [&](Segment rows, u32* places) {
        const u64* codes = segment_in<u64>(p.operands[p.variant], rows);
        u32 claims = 0;
        NO_UNROLL for (u32 i = lane(); i < rows.count; i += WARP) {
            if (is_prefetched(p) && i + PREFETCHED_ROWS < rows.count) prefetch_group(p, cached, codes[i + PREFETCHED_ROWS]);
            bool is_new = false;
            u32 place = cached.place_of(codes[i], is_new);
            // A new code takes its record at once, while the table is sure to have room.
            u32 record = place == NONE || is_new ? record_number(codes[i], claims) : 0;
            places[i] = place == NONE ? cache.groups + record : place;
        }
        count_claims(p, claims);
    };
    u32 claims = 0;
    accumulate_places(p, cache, find, [&](u32 place) { return cache.words[place] ? record_number(cache.words[place] - 1, claims) : NONE; });
}

template <class P> DEVICE void accumulate_groups(const P& p) {
    SHARED u64 memory[CACHE_BYTES / 8];
    const Cache<P> cache(p, {p, memory}, p.rows);
    u32 old_groups = p.counts->old;
    auto find = [&](Segment rows, u32* places) {
        const u64* hashes = segment_in<u64>(p.operands[p.variant], rows);
        auto key_at = [&](u32 i) { return OperandKey<P>{&p, p.variant + 1, p.operands.count - p.variant - 1, rows.base + i, hashes[i]}; };
        bool is_guessing = guesses_groups(p);
        NO_UNROLL for (u32 i = lane(); i < rows.count; i += WARP) {
            if (is_guessing && i % ROUND == 0) guess_groups(p, old_groups, least(ROUND, rows.count - i), [&](u32 own) { return key_at(i + own); }, places + i);
            u32 group = confirmed_group(p, old_groups, key_at(i), is_guessing ? places[i] : NONE);
            places[i] = group < cache.groups ? group : cache.groups + group;
        }
        sync_warp();
    };
    // An empty state publishes nothing, so a place past the last group touches no record.
    accumulate_places(p, cache, find, [](u32 place) { return place; });
}
