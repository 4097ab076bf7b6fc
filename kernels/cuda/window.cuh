// Aggregates over arbitrary frames with a disjoint sparse table, so a row's work does not grow with
// its frame. No float is ever subtracted, so a huge value, an infinity or a NaN affects only the
// frames that contain it.
//
// Rows are cut into spans of SPAN. A *head* is the state from the start of a span or a run up to
// some point, and a *tail* the state from some point to its end. A frame is the tail of one span,
// some whole spans, and the head of another:
//
//   spans   |........|........|........|........|
//   frame        [tail|  whole spans    |head]
//
// Level k of the table holds each span's head and tail within its aligned run of 2^k spans. So any
// range of whole spans is one tail and one head of some level, and a frame merges at most four
// states. Narrow frames have few whole spans, so they need no table, and one kernel does all of
// their work in shared memory.
//
// A launch takes any number of columns, `p.jobs`, that have the same frames. `P::State` is the state
// of some rows, which can `merge` another and is empty when zero.
#include "any_column.cuh"
#include "moments.cuh"

// These make the state of one value. `x - x` is zero, or NaN if `x` is not finite.
template <class Job> DEVICE void start(Sum<0, u64>& state, const Job&, i128 x) { state = {(u64)x}; }
template <class Job> DEVICE void start(WideSum<0>& state, const Job&, i128 x) { state = wide_sum<0>(x); }
template <class Job> DEVICE void start(FloatSum<0>& state, const Job&, i128 x) { state = {bit_cast<f64>((u64)x)}; }
template <class Job> DEVICE void start(Max<0>& state, const Job& job, i128 x) { state = {job.column.ordinal_of(x) ^ -(u64)job.is_min}; }
template <class Job> DEVICE void start(Moments<0>& state, const Job&, i128 bits) {
    f64 x = bit_cast<f64>((u64)bits);
    state = {1, x, x - x};
}
// A pair is as `paired` in `statistics.cuh` makes it.
template <class Job> DEVICE void start(PairMoments<0>& state, const Job&, i128 pair) {
    f64 y = bit_cast<f64>((u64)pair), x = bit_cast<f64>((u64)(pair >> 64));
    state = {1, y, y - y, x, x - x, (y - y) + (x - x)};
}
template <class T, bool IS_MIN, class Job> DEVICE void start(WideExtreme<0, T, IS_MIN>& state, const Job&, i128 x) {
    state = {{(u64)x, (u64)(x >> 64)}, true};
}

// Floats are never narrowed, so the states of those need not ask for their column's form.
template <class T> constexpr bool IS_OF_FLOATS = false;
template <> constexpr bool IS_OF_FLOATS<FloatSum<0>> = true;
template <> constexpr bool IS_OF_FLOATS<Moments<0>> = true;

template <class T, class Job> DEVICE T state_of_value(const Job& job, u32 row) {
    T state;
    start(state, job, IS_OF_FLOATS<T> ? (i128)((const u64*)job.column.values.address)[row] : job.column.values[row]);
    return state;
}

template <class T, class Job> DEVICE T state_of(const Job& job, u32 row) {
    return job.column.is_valid(row) ? state_of_value<T>(job, row) : T{};
}

template <class T> DEVICE void store_result(void* to, u32 row, T state) { ((u64*)to)[row] = bit_cast<u64>(state); }
DEVICE void store_result(void* to, u32 row, Moments<0> state) { ((f64*)to)[row] = state.squares; }
DEVICE void store_result(void* to, u32 row, PairMoments<0> state) { ((PairMoments<0>*)to)[row] = state; }
// Adding 0.0 turns a sum of negative zeros into a positive zero.
DEVICE void store_result(void* to, u32 row, FloatSum<0> state) { ((f64*)to)[row] = state.total + 0.0; }
DEVICE void store_result(void* to, u32 row, WideSum<0> state) { ((i128*)to)[row] = join_words(state.low, state.high); }
template <class T, bool IS_MIN> DEVICE void store_result(void* to, u32 row, WideExtreme<0, T, IS_MIN> state) {
    ((T*)to)[row] = state.present ? load_field((const T*)state.words) : T{};
}

template <class T> DEVICE T merged(T first, T second) { return first.merge(second), first; }

// Finds the least and the greatest number of rows in a frame, and how far any reaches before and
// after its own row. The least is complemented, so that each is a maximum over zeroed memory.
template <class P> DEVICE void measure_frames(const P& p) {
    u32 most[4] = {};
    for_each(p.rows, [&](u32 row) {
        u32 first = p.starts[row], end = greatest(p.ends[row], first), size = end - first;
        u32 own[] = {~size, size, size && first < row ? row - first : 0, size && end > row ? end - row - 1 : 0};
        UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) most[i] = greatest(most[i], own[i]);
    });
    UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) {
        u32 all = warp_reduce(most[i], [](u32 a, u32 b) { return greatest(a, b); });
        if (lane() == 0 && all > load_relaxed(p.measures + i)) atomic_max(p.measures + i, all);
    }
}

// Calls `visit(job, tile)` for this block's share of `tiles` tiles of each job.
template <class P, class Visit> DEVICE void for_each_tile(const P& p, u32 tiles, Visit visit) {
    for (u64 item = block(); item < (u64)tiles * p.jobs.count; item += blocks()) {
        const auto job = p.jobs[item / tiles];
        visit(job, item % tiles);
    }
}

// Computes the head and the tail within its span of each row of `spans` spans, from row `first` on.
// On a GPU, a span has one lane for each row. If a warp is narrower than a span, one lane scans it all.
template <class T, class Job> DEVICE void scan_rows(const Job& job, u32 rows, u32 first, u32 spans, T* heads, T* tails) {
    constexpr u32 LANES = WARP < SPAN ? 1 : SPAN, OWN = SPAN / LANES;
    for (u32 i = thread(); i < (spans * LANES + WARP - 1) / WARP * WARP; i += BLOCK) {
        u32 own = i * OWN, last = own + OWN - 1, place = i % LANES;
        auto any_row = [&](u32 k) { return first + own + k < rows ? state_of<T>(job, first + own + k) : T{}; };
        T head, tail;
        auto step = [&](u32 k, auto state_at) {
            if (k > 0) heads[own + k - 1] = head, tails[last - k + 1] = tail, head.merge(state_at(k)), tail.merge(state_at(OWN - 1 - k));
            else head = state_at(0), tail = state_at(OWN - 1);
        };
        if (OWN > 1 && IS_OF_FLOATS<T> && !job.column.validity.address && first + last < rows) {
            // With no nulls, each step's counts are constants, and so are their quotients.
            UNROLL_ON_BOTH for (u32 k = 0; k < OWN; k++) step(k, [&](u32 k) { return state_of_value<T>(job, first + own + k); });
        } else {
            T states[OWN];
            for (u32 k = 0; k < OWN; k++) states[k] = any_row(k);
            for (u32 k = 0; k < OWN; k++) step(k, [&](u32 k) { return states[k]; });
        }
        UNROLL for (u32 distance = 1; distance < LANES; distance *= 2) {
            T before = shuffle(head, lane() - distance), after = shuffle(tail, lane() + distance);
            if (place >= distance) head.merge(before);
            if (place + distance < LANES) tail.merge(after);
        }
        if (i / LANES < spans) heads[last] = head, tails[own] = tail;
    }
}

// Returns the state of the rows `start..=last` of one span, given the head of `last`.
template <class Job, class T> DEVICE T within_span(const Job& job, u32 start, u32 last, const T*) {
    T total = {};
    NO_UNROLL for (u32 i = start; i <= last; i++) total.merge(state_of<T>(job, i));
    return total;
}

// Sums of integers wrap around, so the difference of two heads is exact.
template <class Job> DEVICE Sum<0, u64> within_span(const Job&, u32 start, u32 last, const Sum<0, u64>* head) {
    return {head->total - (start % SPAN ? (head - (last - start + 1))->total : 0)};
}

template <class Job> DEVICE WideSum<0> within_span(const Job&, u32 start, u32 last, const WideSum<0>* head) {
    WideSum<0> before = start % SPAN ? *(head - (last - start + 1)) : WideSum<0>{};
    return {head->low - before.low, head->high - before.high - (head->low < before.low)};
}

// Aggregates the frames of the rows `first..end`. `heads` and `tails` start at row `base`, and
// `add_spans(total, from, to)` merges whole spans. A running frame's state is written to `job.next`,
// and the next batch reads it as `job.earlier`.
template <class P, class Job, class T, class AddSpans>
DEVICE void aggregate_rows(const P& p, const Job& job, u32 first, u32 end, u32 base, const T* heads, const T* tails, AddSpans add_spans) {
    for (u32 row = first + thread(); row < end; row += BLOCK) {
        u32 start = p.starts[row], stop = p.ends[row];
        T total = {};
        if (start < stop) {
            u32 last = stop - 1, from = start / SPAN + 1, to = last / SPAN;
            if (from > to) {
                total = within_span(job, start, last, heads + (last - base));
            } else {
                total = merged(tails[start - base], heads[last - base]);
                add_spans(total, from, to);
            }
        }
        if (job.next) {
            if (job.earlier && row < p.continued) total.merge(*(const T*)job.earlier);
            if (row == p.last) *(T*)job.next = total;
        }
        store_result(job.results, row, total);
    }
}

// Frames reach at most `p.before` rows before their own and `p.after` after it, NARROW_REACH in all.
template <class P> DEVICE void aggregate_narrow_frames(const P& p) {
    typedef typename P::State T;
    constexpr u32 ROOM = CACHE_BYTES / 2 / sizeof(T) / SPAN * SPAN;
    SHARED T heads[ROOM], tails[ROOM];
    // As many rows as leave room for their frames, which are widened to whole spans.
    u32 step = (ROOM - p.before - p.after - 2 * SPAN) / WARP * WARP;
    for_each_tile(p, (p.rows + NARROW_TILE - 1) / NARROW_TILE, [&](const auto& job, u32 tile) {
        u32 tile_end = least(tile * NARROW_TILE + NARROW_TILE, p.rows);
        for (u32 first = tile * NARROW_TILE; first < tile_end; first += step) {
            u32 end = least(first + step, tile_end), base = (first - least(first, p.before)) / SPAN * SPAN;
            sync_block();
            scan_rows(job, p.rows, base, (end + p.after - base + SPAN - 1) / SPAN, heads, tails);
            sync_block();
            aggregate_rows(p, job, first, end, base, heads, tails, [&](T& total, u32 from, u32 to) {
                NO_UNROLL for (u32 span = from; span < to; span++) total.merge(tails[span * SPAN - base]);
            });
        }
    });
}

// For wider frames, `job.scratch` holds each row's head, then each row's tail, and then the table. A
// level of that stores its heads and then its tails, but level 0 has one array for both.
template <class T> struct SparseTable {
    T* scratch;
    u32 spans;
    DEVICE T* row_heads() const { return scratch; }
    DEVICE T* row_tails() const { return scratch + (u64)spans * SPAN; }
    DEVICE T* heads(u32 level) const { return scratch + (u64)spans * (2 * SPAN + (level ? 2 * level - 1 : 0)); }
    DEVICE T* tails(u32 level) const { return scratch + (u64)spans * (2 * SPAN + 2 * level); }
};

template <class P, class Visit> DEVICE void for_each_table(const P& p, u32 items, Visit visit) {
    for_each_tile(p, (items + FOR_EACH_TILE - 1) / FOR_EACH_TILE, [&](const auto& job, u32 tile) {
        SparseTable<typename P::State> table = {(typename P::State*)job.scratch, (p.rows + SPAN - 1) / SPAN};
        visit(job, table, tile * FOR_EACH_TILE, least(tile * FOR_EACH_TILE + FOR_EACH_TILE, items));
    });
}

template <class P> DEVICE void scan_spans(const P& p) {
    static_assert(sizeof(typename P::State) == P::STATE_BYTES);
    for_each_table(p, p.rows, [&](const auto& job, auto table, u32 first, u32 end) {
        u32 spans = (end - first + SPAN - 1) / SPAN;
        scan_rows(job, p.rows, first, spans, table.row_heads() + first, table.row_tails() + first);
        sync_block();
        for (u32 i = thread(); i < spans; i += BLOCK) table.heads(0)[first / SPAN + i] = table.row_tails()[first + i * SPAN];
    });
}

template <class P> DEVICE void build_level(const P& p) {
    u32 half = 1u << (p.level - 1);
    for_each_table(p, (p.rows + SPAN - 1) / SPAN, [&](const auto&, auto table, u32 first, u32 end) {
        const auto *heads = table.heads(p.level - 1), *tails = table.tails(p.level - 1);
        for (u32 span = first + thread(); span < end; span += BLOCK) {
            u32 middle = (span | half) & ~(half - 1);
            auto head = heads[span], tail = tails[span];
            if (span >= middle) head.merge(heads[middle - 1]);
            else if (middle < table.spans) tail.merge(tails[middle]);
            table.heads(p.level)[span] = head, table.tails(p.level)[span] = tail;
        }
    });
}

// No frame has more whole spans than a run of the top level, `p.level`.
template <class P> DEVICE void aggregate_frames(const P& p) {
    for_each_table(p, p.rows, [&](const auto& job, auto table, u32 first, u32 end) {
        aggregate_rows(p, job, first, end, 0, table.row_heads(), table.row_tails(), [&](auto& total, u32 from, u32 to) {
            if (from + 1 == to) total.merge(table.heads(0)[from]);
            if (from + 1 < to) {
                u32 level = least(highest_one(from ^ (to - 1)), p.level);
                total.merge(merged(table.tails(level)[from], table.heads(level)[to - 1]));
            }
        });
    });
}
