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
DEVICE u32 home_record(u64 code, u64 factor, u32 slot_bits) {
    u64 hash = code * factor;
    return home_slot((u32)((hash ^ hash >> 32) * GOLDEN_RATIO >> 32), slot_bits);
}

// Returns a code's record in a hashed table, and adds one to `claims` if that is new.
template <class P> DEVICE u64* claim_record(const P& p, u64 code, u32& claims) {
    bool is_last = code == LAST_CODE;
    u64 word = code + 1 + is_last;
    for (u32 slot = is_last ? 1u << p.slot_bits : home_record(code, p.factor, p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u64* record = record_of(p, slot);
        u64 held = load_cached(record);
        if (held == 0) held = atomic_cas(record, 0ull, word);
        claims += held == 0;
        if (held == 0 || held == word) return record;
    }
}

template <class P> DEVICE u64* find_record(const P& p, u64 code, u32& claims) {
    return p.counts ? claim_record(p, code, claims) : record_of(p, code);
}

// Adds the records that the warp's lanes have claimed to the table's groups. The whole warp calls this.
template <class P> DEVICE void count_claims(const P& p, u32 claims) {
    if (ballot(claims != 0) && (claims = warp_sum(claims)) && lane() == 0) atomic_add(&p.counts->all, (u64)claims);
}

// How many rows ahead a record is prefetched, in a table that is too large for the caches.
constexpr u32 PREFETCHED_ROWS = 16, LARGE_TABLE_BITS = 16;

template <class P> DEVICE bool is_prefetched(const P& p) { return PREFETCHES && p.slot_bits > LARGE_TABLE_BITS; }

template <class P> DEVICE void prefetch_record(const P& p, u64 code) {
    const u64* home = record_of(p, p.counts ? home_record(code, p.factor, p.slot_bits) : code);
    // The record, or the next one that is probed, often reaches into the next cache line.
    prefetch(home), prefetch(home + 7);
}

// Returns where a block accumulates a code in shared memory, or NONE if other codes came first.
// `is_new` says that it has only now been given the place. Small codes never collide with one another.
DEVICE u32 shared_place(u64* words, u32 groups, u64 code, bool& is_new) {
    constexpr u32 MAX_PROBES = 3;
    u32 place = code < groups ? code : (code * GOLDEN_RATIO >> 32) * groups >> 32;
    NO_UNROLL for (u32 probes = 0; probes < MAX_PROBES && code != LAST_CODE; probes++) {
        u64 held = load_relaxed(words + place);
        if (held == 0) held = shared_cas(words + place, 0, code + 1);
        if ((is_new = held == 0) || held == code + 1) return place;
        place = place + 1 < groups ? place + 1 : 0;
    }
    return NONE;
}

template <class P> DEVICE void aggregate_codes(const P& p) {
    typedef decltype(p.states({})) T;
    struct Row { u64 code; T states; };
    constexpr u32 GROUPS = SHARED_GROUPS<T>, ROWS = least(lane_rows(P::SINK_ROWS), greatest(96u / (u32)sizeof(Row), 1u));
    SHARED SharedStates<T> shared;
    SHARED u64 shared_words[GROUPS];
    SHARED typename Selection<P>::List lists[WARPS];
    shared.clear();
    for (u32 place = thread(); place < GROUPS; place += BLOCK) shared_words[place] = 0;

    Selection<P> rows(p, lists);
    for (u32 taken = 0, tile; (tile = next_tile(p, rows.tiles(), taken)) != NONE; taken++) {
        rows.choose(tile);
        u32 claims = 0;
        // A warp of one lane has no peers to merge with. It merges a run of rows with one code, and
        // publishes them together.
        Row run = {};
        u64* run_record = nullptr;
        NO_UNROLL for (u32 step = 0; step < rows.count; step += ROWS * WARP) {
            if (is_prefetched(p) && step + PREFETCHED_ROWS < rows.count) prefetch_record(p, p.code(rows[step + PREFETCHED_ROWS]));
            Row batch[ROWS];
            UNROLL for (u32 r = 0; r < ROWS; r++) {
                auto at = rows[least(step + r * WARP + lane(), rows.count - 1)];
                batch[r] = {p.code(at), p.states(at)};
            }
            NO_UNROLL for (u32 r = 0; r < ROWS && step + r * WARP < rows.count; r++) {
                Row row = batch[0];
                // Registers cannot be indexed, so the other rows move up.
                UNROLL for (u32 i = 1; i < ROWS; i++) batch[i - 1] = batch[i];
                if (WARP == 1 && run_record && run.code == row.code) run.states.merge(row.states);
                else if (merge_peers(row.code, step + r * WARP + lane() < rows.count, row.states)) {
                    bool is_new = false;
                    u32 place = shared_place(shared_words, GROUPS, row.code, is_new);
                    // A new code takes its record at once, while the table is sure to have room.
                    u64* record = place == NONE || is_new ? find_record(p, row.code, claims) : nullptr;
                    if (place != NONE) shared.of_warp[warp()][place].merge(row.states);
                    else if (WARP > 1) row.states.publish(record + p.first_state);
                    else {
                        if (run_record) run.states.publish(run_record + p.first_state);
                        run = row, run_record = record;
                    }
                }
                sync_warp();
            }
        }
        if (run_record) run.states.publish(run_record + p.first_state);
        count_claims(p, claims);
    }

    for (u32 place = thread(), claims = 0; place < GROUPS; place += BLOCK) {
        if (shared_words[place]) shared.total(place).publish(find_record(p, shared_words[place] - 1, claims) + p.first_state);
    }
    report_groups(p);
    rows.report();
}
