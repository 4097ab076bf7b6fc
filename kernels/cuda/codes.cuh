// The sink that aggregates by keys that fit in one word, the *code* that `p.code` returns.
//
// The records are the table itself, and start as zeros. So a row touches one cache line, and no
// thread waits for another or needs a fence.
//
// - With no `p.counts`, the table is *direct*: the code is the number of the record.
// - Otherwise it has 2^`p.slot_bits` records, with open addressing and linear probing. One
//   compare-and-swap of 1 + the code into its first word claims a record. The code of all ones would
//   look empty there, so it has one more record after the others.
#include "aggregate.cuh"

constexpr u64 LAST_CODE = ~0ull;

// Each table has its own odd `factor`. Groups come out in the order of their hashes, and would
// otherwise pile up in the next table that they went into.
DEVICE u32 hash_of_code(u64 code, u64 factor) {
    u64 hash = code * factor;
    return (hash ^ hash >> 32) * GOLDEN_RATIO >> 32;
}

DEVICE u32 home_record(u64 code, u64 factor, u32 slot_bits) { return home_slot(hash_of_code(code, factor), slot_bits); }

// Returns a code's record in a hashed table, and adds one to `claims` if that is new.
template <class P> DEVICE u64* claim_record(const P& p, u64 code, u32& claims, bool alone = is_alone()) {
    bool is_last = code == LAST_CODE;
    u64 word = code + 1 + is_last;
    for (u32 slot = is_last ? 1u << p.slot_bits : home_record(code, p.factor, p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u64* record = record_of(p, slot);
        u64 held = load_cached(record);
        if (held == 0 && alone) *record = word;
        else if (held == 0) held = atomic_cas(record, 0ull, word);
        claims += held == 0;
        if (held == 0 || held == word) return record;
    }
}

template <class P> DEVICE u64* find_record(const P& p, u64 code, u32& claims, bool alone = is_alone()) {
    return p.counts ? claim_record(p, code, claims, alone) : record_of(p, code);
}

// Adds the records that the warp's lanes have claimed to the table's groups. The whole warp calls this.
template <class P> DEVICE void count_claims(const P& p, u32 claims) {
    if (ballot(claims != 0) && (claims = warp_sum(claims)) && lane() == 0) atomic_add(&p.counts->all, (u64)claims);
}

// The codes of the groups in a block's memory, as a small hash table of words that are `stride` apart.
struct BlockCodes {
    u64* words;
    u32 stride, count;

    // Small codes never collide with one another, and Fibonacci hashing keeps consecutive ones apart. Shared
    // memory has too few places for the collisions of a random hash.
    DEVICE u32 home(u64 code) const { return code < count ? code : (code * GOLDEN_RATIO >> 32) * count >> 32; }

    // Returns a code's place, or NONE if other codes came first. `is_new` says that it has only now been given one.
    DEVICE u32 place_of(u64 code, bool& is_new) const {
        constexpr u32 MAX_PROBES = 3;
        if (code == LAST_CODE || (BLOCK == 1 && count == 0)) return NONE;
        NO_UNROLL for (u32 probes = 0, place = home(code); probes < MAX_PROBES; probes++) {
            u64 held = load_relaxed(words + place * stride);
            if (held == 0) held = shared_cas(words + place * stride, 0, code + 1);
            if ((is_new = held == 0) || held == code + 1) return place;
            place = place + 1 < count ? place + 1 : 0;
        }
        return NONE;
    }
};

template <class P> DEVICE bool is_prefetched(const P& p) { return PREFETCHES && p.slot_bits > LARGE_TABLE_BITS; }

template <class P> DEVICE void prefetch_group(const P& p, const BlockCodes& cached, u64 code) {
    const u64* home = p.spare ? cached.words + cached.home(code) * cached.stride
                              : record_of(p, p.counts ? home_record(code, p.factor, p.slot_bits) : code);
    // The group, or the next one that is probed, often reaches into the next cache line.
    prefetch(home), prefetch(home + 5);
}

// Adds `count` rows to the many groups in a core's spare memory, and gives `add` those whose group is not at its home.
// A mispredicted branch would throw away the loads that are in flight, so the others take none.
template <class T, class RowAt, class Add>
DEVICE void add_at_home(const BlockGroups<T>& cached, const BlockCodes& codes, u32 count, RowAt row_at, Add add) {
    constexpr u32 SPAN = 128;
    typename BlockGroups<T>::Group ignored = {}, *homes[SPAN];
    decltype(row_at(0)) span[SPAN];
    u8 missed[SPAN];
    for (u32 first = 0; first < count; first += SPAN) {
        u32 rows = least(SPAN, count - first), misses = 0;
        for (u32 r = 0; r < rows; r++) {
            span[r] = row_at(first + r);
            homes[r] = cached.all + codes.home(span[r].code);
            prefetch(homes[r]), prefetch(&homes[r]->word + 2);
        }
        for (u32 r = 0; r < rows; r++) {
            bool is_there = (homes[r]->word == span[r].code + 1) & (span[r].code != LAST_CODE);
            decltype(&ignored) choices[] = {&ignored, homes[r]};
            choices[is_there]->of_warp[0].merge(span[r].states);
            missed[misses] = r, misses += !is_there;
        }
        for (u32 miss = 0; miss < misses; miss++) add(span[missed[miss]], true);
    }
}

// The first groups that a lane meets in a direct table of a few records. It keeps their states in registers,
// and so merges nothing with other lanes until the kernel ends.
template <u32 COUNT, class T> struct LaneGroups {
    u32 words[COUNT + 1] = {};
    T states[COUNT + 1] = {};

    // Each returns whether it took the row. A word is 1 + a code.
    DEVICE bool add_to_known(u32 word, const T& more) {
        bool is_known = false;
        UNROLL for (u32 i = 0; i != COUNT; i++) {
            if (words[i] == word) states[i].merge(more), is_known = true;
        }
        return is_known;
    }

    DEVICE bool add_as_new(u32 word, const T& first) {
        if (COUNT == 0 || words[0] != 0) return false;
        words[COUNT] = word, states[COUNT] = first;
        shift();
        return true;
    }

    // Registers cannot be indexed, so groups come in at one end and leave at the other.
    DEVICE void shift() {
        UNROLL for (u32 i = 0; i != COUNT; i++) words[i] = words[i + 1], states[i] = states[i + 1];
    }
};

template <class P> DEVICE void aggregate_codes(const P& p) {
    typedef decltype(p.states({})) T;
    struct Row { u64 code; T states; };
    constexpr u32 ROWS = least(lane_rows(P::SINK_ROWS), greatest(96u / (u32)sizeof(Row), 1u));
    constexpr u32 LANE_GROUPS = P::HAS_FEW_GROUPS ? least(FEW_GROUPS, LANE_GROUP_BYTES / (u32)(4 + sizeof(T))) : 0;
    SHARED u64 memory[CACHE_BYTES / 8];
    SHARED typename Selection<P>::List lists[WARPS];
    const BlockGroups<T> cached({p, memory});
    const BlockCodes codes = {&cached.all->word, sizeof(*cached.all) / 8, cached.count};
    LaneGroups<LANE_GROUPS, T> own;

    // A warp of one lane has no peers to merge with. It merges a run of rows with one code, and
    // publishes them together.
    Row run = {};
    u64* run_record = nullptr;
    u32 claims = 0;
    const bool alone = is_alone();
    auto add = [&](Row row, bool is_present) {
        if (WARP == 1 && run_record && run.code == row.code) run.states.merge(row.states);
        else if (merge_peers(row.code, is_present, row.states)) {
            bool is_new = false;
            u32 place = codes.place_of(row.code, is_new);
            // A new code takes its record at once, while the table is sure to have room.
            u64* record = place == NONE || is_new ? find_record(p, row.code, claims, alone) : nullptr;
            if (place != NONE) cached.all[place].of_warp[warp()].merge(row.states);
            else if (WARP > 1 || alone) row.states.publish(Record(record + p.first_state, alone));
            else {
                if (run_record) run.states.publish(Record(run_record + p.first_state, false));
                run = row, run_record = record;
            }
        }
        sync_warp();
    };

    Selection<P> rows(p, lists);
    auto row_at = [&](u32 slot) {
        auto at = rows[slot];
        return Row{p.code(at), p.states(at)};
    };
    for (u32 taken = 0, tile; (tile = next_tile(p, rows.tiles(), taken)) != NONE; taken++) {
        rows.choose(tile);
        if (BLOCK == 1 && p.spare) add_at_home(cached, codes, rows.count, row_at, add);
        else NO_UNROLL for (u32 step = 0; step < rows.count; step += ROWS * WARP) {
            if (is_prefetched(p) && step + PREFETCHED_ROWS < rows.count) prefetch_group(p, codes, p.code(rows[step + PREFETCHED_ROWS]));
            Row batch[ROWS];
            UNROLL for (u32 r = 0; r < ROWS; r++) batch[r] = row_at(least(step + r * WARP + lane(), rows.count - 1));
            NO_UNROLL for (u32 r = 0; r < ROWS && step + r * WARP < rows.count; r++) {
                Row row = batch[0];
                // Registers cannot be indexed, so the other rows move up.
                UNROLL for (u32 i = 1; i < ROWS; i++) batch[i - 1] = batch[i];
                bool is_left = step + r * WARP + lane() < rows.count;
                if constexpr (LANE_GROUPS != 0) {
                    is_left &= !own.add_to_known(is_left ? (u32)row.code + 1 : NONE, row.states);
                    if (!ballot(is_left)) continue;
                    is_left = is_left && !own.add_as_new((u32)row.code + 1, row.states);
                }
                add(row, is_left);
            }
        }
        count_claims(p, claims);
        claims = 0;
    }

    if constexpr (LANE_GROUPS != 0) {
        NO_UNROLL for (u32 i = 0; i < LANE_GROUPS; i++, own.shift()) add({own.words[0] - 1, own.states[0]}, own.words[0] != 0);
        sync_block();
    }
    if (run_record) run.states.publish(run_record + p.first_state);
    for (u32 place = thread(); place < cached.count; place += BLOCK) {
        u64 word = cached.all[place].word;
        if (word) cached.total(place).publish(find_record(p, word - 1, claims) + p.first_state);
    }
    report_groups(p);
    rows.report();
}
