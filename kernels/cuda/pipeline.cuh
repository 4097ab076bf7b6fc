// What every fused kernel shares: selecting a tile's rows, counting them and reporting failures.
//
// The generated `P` has the fields of `SourceFields` in `codegen/program.rs`, and `select`, which runs
// one stage of the filters and join probes for one row. The sink adds the methods that it calls for
// each selected row, `P::SINK_ROWS` rows a lane at once.
#include "column.cuh"
#include "frame.cuh"
#include "key.cuh"

// What a kernel reports to the host. `pipeline/status.rs` has the same struct.
struct Status {
    u64 failure;       // 1 + the number of the expression that failed first
    u64 operands[8];   // its operands, 128 bits each
    u64 string_bytes;  // the arena bytes that built strings asked for
    u64 tickets;       // tiles handed out
    u64 produced;      // rows or groups, as the sink counts them
    u64 deadline;      // see `deadline.cuh`
    u64 counters[16];  // rows that passed each counted point
};

// NVRTC has no `offsetof`, so the offsets are checked on a `Status` whose words hold their numbers.
constexpr Status NUMBERED = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13};
static_assert(sizeof(Status) == 8 * STATUS_WORDS && NUMBERED.failure == 0 && NUMBERED.operands[0] == STATUS_OPERANDS);
static_assert(NUMBERED.string_bytes == STATUS_STRING_BYTES && NUMBERED.tickets == STATUS_TICKETS);
static_assert(NUMBERED.produced == STATUS_PRODUCED && NUMBERED.deadline == STATUS_DEADLINE);
static_assert(NUMBERED.counters[0] == STATUS_COUNTERS);

DEVICE i128 operand(String string) { return join_words(string.head, string.tail); }

INLINE_IF_SMALL void fail(Status* status, u32 expression, i128 a = 0, i128 b = 0, i128 c = 0, i128 d = 0) {
    if (load_relaxed(&status->failure) || atomic_cas(&status->failure, 0ull, expression + 1ull)) return;
    i128 operands[] = {a, b, c, d};
    UNROLL for (u32 i = 0; i < 8; i++) status->operands[i] = (u64)(operands[i / 2] >> i % 2 * 64);
}

// Many rows may set one flag, so it is tested first, and all but the first few only read it.
DEVICE void set_flag(u8* flags, u32 index) {
    if (!load_relaxed(flags + index)) store_relaxed(flags + index, (u8)1);
}

// A row in flight. `index[0]` is its position in the source, and the rest are carried values, such
// as the build rows that it joined.
template <u32 WIDTH> struct Cursor { u32 index[WIDTH]; };

template <u32 NUMBER> struct Stage {};

// The indices that a cursor has after a stage, the rows that a lane takes through it at once, and whether
// `P::look_ahead` prefetches the slot that it starts by probing.
struct StageShape { u32 width, rows; bool looks_ahead; };

struct RowRange { u32 first, count; };

// Returns this warp's share of a tile of `size` source rows.
template <class P> DEVICE RowRange rows_of_warp(const P& p, u32 size, u32 tile) {
    u32 before = least(tile * size + warp() * (size / WARPS), p.rows);
    return {p.start + before, least(size / WARPS, p.rows - before)};
}

// Returns no rows if their zones are skipped.
template <class P> DEVICE RowRange unskipped(const P& p, RowRange rows) {
    auto is_skipped = [&](u32 row) { return load(p.skipped_zones, row >> p.zone_bits); };
    bool are_skipped = p.skipped_zones && rows.count && is_skipped(rows.first) && is_skipped(rows.first + rows.count - 1);
    return {rows.first, are_skipped ? 0 : rows.count};
}

// Lists `first` plus the number of each vote that is 1, for a warp of one lane, and returns how many there are.
// It reads `votes` up to a multiple of 64.
DEVICE u32 list_votes(const u8* votes, u32 rows, u32 first, u32* list) {
    // The product has the lowest bit of each byte of a word in its highest byte.
    constexpr u64 LOWEST_BITS = 0x0101010101010101, GATHER_BITS = 0x0102040810204080;
    u32 count = 0;
    for (u32 step = 0; step < rows; step += 64) {
        u64 mask = 0;
        for (u32 i = 0; i < 64; i += 8) mask |= (load_unaligned(votes + step + i) & LOWEST_BITS) * GATHER_BITS >> 56 << i;
        if (rows - step < 64) mask &= (1ull << (rows - step)) - 1;
        for (; mask; mask &= mask - 1) list[count++] = first + step + lowest_one(mask);
    }
    return count;
}

// A selection vector: the rows of one warp's share of a tile that are still alive. It is compacted
// in order after each stage, so that the next stage and the sink run with full warps however few
// rows pass.
template <class P> struct Selection {
    static constexpr u32 WARP_ROWS = P::TILE / WARPS;
    typedef u32 List[P::WIDTH][P::STAGES ? WARP_ROWS : 1];

    const P& p;
    List& list;
    u32 first = 0, count = 0;
    u32 counters[P::COUNTERS + 1] = {};

    DEVICE Selection(const P& p, List (&lists)[WARPS]) : p(p), list(lists[warp()]) {}

    DEVICE u32 tiles() const { return (p.rows + P::TILE - 1) / P::TILE; }

    DEVICE void choose(u32 tile) {
        RowRange own = rows_of_warp(p, P::TILE, tile);
        first = own.first;
        count = own.count;
        if constexpr (P::STAGES != 0) {
            count = unskipped(p, own).count;
            sync_warp();
            run_from<0, 0>();
        }
    }

    DEVICE typename P::At operator[](u32 slot) const { return cursor<P::STAGES ? P::WIDTH : 0>(slot); }

    // Returns the cursor in `slot`, of which the first `LISTED` indices are in the list so far.
    template <u32 LISTED> DEVICE typename P::At cursor(u32 slot) const {
        typename P::At at = {{first + slot}};
        UNROLL for (u32 i = 0; i != LISTED; i++) at.index[i] = list[i][slot];
        return at;
    }

    template <u32 STAGE, u32 LISTED> DEVICE void run_from() {
        constexpr u32 KNOWN = P::shape(STAGE).width, ROWS = lane_rows(P::shape(STAGE).rows);
        u32 rows = count;
        count = 0;
        if constexpr (WARP == 1 && LISTED == 0 && KNOWN == 1 && P::shape(STAGE).rows > 1) run_vectorised(rows);
        else NO_UNROLL for (u32 step = 0; step < rows; step += ROWS * WARP) {
            typename P::At at[ROWS] = {};
            bool chosen[ROWS];
            if constexpr (PREFETCHES && P::shape(STAGE).looks_ahead) p.look_ahead(Stage<STAGE>{}, cursor<LISTED>(least(step + PREFETCHED_ROWS, rows - 1)));
            // A stage that takes several rows has no branch, so that all their loads are in flight
            // together. It is run on the last row again in place of those past the end.
            UNROLL for (u32 r = 0; r < ROWS; r++) {
                u32 slot = step + r * WARP + lane();
                if (ROWS == 1) chosen[r] = slot < rows && p.select(Stage<STAGE>{}, at[r] = cursor<LISTED>(slot), true, counters);
                else chosen[r] = p.select(Stage<STAGE>{}, at[r] = cursor<LISTED>(least(slot, rows - 1)), slot < rows, counters);
            }
            if (LISTED != 0) sync_warp();
            UNROLL for (u32 r = 0; r < ROWS; r++) {
                u32 votes = ballot(chosen[r]), slot = count + count_ones(votes & lanes_below());
                if (BRANCHLESS_STORES || chosen[r]) {
                    UNROLL for (u32 i = 0; i < KNOWN; i++) list[i][slot] = at[r].index[i];
                }
                count += count_ones(votes);
            }
        }
        sync_warp();
        if constexpr (STAGE + 1 < P::STAGES) run_from<STAGE + 1, KNOWN>();
    }

    // Runs a first stage that has no branch, for a warp of one lane. The tests have a loop to
    // themselves, so that the compiler can use vector registers in place of lanes.
    DEVICE void run_vectorised(u32 rows) {
        u8 votes[WARP_ROWS];
        for (u32 row = first, end = first + rows; row < end; row++) {
            typename P::At at = {{row}};
            votes[(u64)row - first] = p.select(Stage<0>{}, at, true, counters);
        }
        count = list_votes(votes, rows, first, list[0]);
    }

    // Calls `use(slot, read(cursor))` for each of this lane's selected rows.
    template <class Read, class Use> DEVICE void for_rows(Read read, Use use) const {
        in_batches<lane_rows(P::SINK_ROWS), WARP>(lane(), 0, count, [&](u32 slot) { return read((*this)[slot]); }, use);
    }

    // Adds the block's row counts to `Status`. The whole block calls this once, at its end.
    DEVICE void report() const {
        if (P::COUNTERS == 0) return;
        SHARED u32 sums[P::COUNTERS + 1][WARPS];
        UNROLL for (u32 i = 0; i != P::COUNTERS; i++) {
            u32 sum = warp_sum(counters[i]);
            if (lane() == 0) sums[i][warp()] = sum;
        }
        sync_block();
        for (i32 i = thread(); i < (i32)P::COUNTERS; i += BLOCK) {
            u64 sum = 0;
            for (u32 w = 0; w < WARPS; w++) sum += sums[i][w];
            if (sum) atomic_add(&p.status->counters[i], sum);
        }
    }
};

// The sink that does nothing, for steps that are run for their effects.
template <class P> DEVICE void discard(const P& p) {
    SHARED typename Selection<P>::List lists[WARPS];
    Selection<P> rows(p, lists);
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) rows.choose(tile);
    rows.report();
}
