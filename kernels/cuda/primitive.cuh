// The primitives of the general tier. Each computes one statement of a fused kernel for many rows, and
// keeps its results in temporary columns. `codegen/general/mod.rs` explains the tier.
//
// A temporary has a *slot* for each tile that is in progress, and a warp has a *segment* of that slot. A
// filter compacts each segment in place, so no primitive waits for another warp or for the host.
//
// `P` has the fields of `SourceFields` and of `GeneralFields`.
#include "accumulator.cuh"
#include "any_column.cuh"
#include "pipeline.cuh"

struct Segment {
    u32 first;  // the source row that it starts with, until a filter has run
    u32 count;
    u32 base;   // where it starts in a temporary
    u32* kept;  // the rows that the filters so far have kept, and then those at each counted point
};

template <class P> DEVICE Segment segment_of(const P& p, u32 tile, u32 slot) {
    u32 number = slot * WARPS + warp(), *kept = p.kept + (u64)number * KEPT_WORDS;
    RowRange rows = unskipped(p, rows_of_warp(p, p.tile, tile));
    return {rows.first, p.is_selected ? *kept : rows.count, number * (p.tile / WARPS), kept};
}

// The entry point of a kernel whose `P::run` has some primitives.
template <class P> DEVICE void primitives(const P& p) {
    // A sink that calls it gives the tile and the slot in place of a grid.
    if constexpr (SINK_CALLS_PRIMITIVES) p.run(segment_of(p, block(), blocks()));
    else for (u32 tile = p.first_tile + block(); tile < p.end_tile; tile += blocks()) p.run(segment_of(p, tile, tile - p.first_tile));
}

template <class T, class Operand> DEVICE T* segment_in(const Operand& temporary, Segment rows) { return (T*)temporary.address + rows.base; }
template <class T, class Operand> DEVICE T constant_in(const Operand& operand) { return bit_cast<T>(join_words(operand.low, operand.high)); }

// An operand with no address has one value in all rows.
template <class T, class Operand> DEVICE T value_in(const Operand& operand, u32 at) {
    return operand.address ? ((const T*)operand.address)[at] : constant_in<T>(operand);
}

// The row's position in the source, as the type of a statement's parameter.
struct SourceRow {
    u32 number;
    DEVICE operator u32() const { return number; }
};

// How a statement's parameter gets its operand. One that is taken by value is an input, from a temporary
// or a literal. So a primitive is the same for both.
template <class T, bool IS_LIGHT> struct Parameter {
    // A loop that the host should vectorise cannot test for a literal, so that is written out first.
    static constexpr bool SPREADS = WARP == 1 && IS_LIGHT && sizeof(T) <= sizeof(u64);
    const T* values;
    T constant;

    template <class Operand> DEVICE Parameter(const Operand& operand, Segment rows, u64* spare)
        : values(operand.address ? segment_in<T>(operand, rows) : nullptr), constant(constant_in<T>(operand)) {
        if constexpr (SPREADS) {
            if (values) return;
            T own = constant;
            for (u64 i = 0; i < rows.count; i++) ((T*)spare)[i] = own;
            values = (T*)spare;
        }
    }

    DEVICE T at(u64 i, u32) const { return SPREADS || values ? values[i] : constant; }
};

template <class T, bool IS_LIGHT> struct Parameter<T&, IS_LIGHT> {
    T* results;
    template <class Operand> DEVICE Parameter(const Operand& operand, Segment rows, u64*) : results(segment_in<T>(operand, rows)) {}
    DEVICE T& at(u64 i, u32) const { return results[i]; }
};

// A field of the fused kernel, such as the address of a column.
template <class T, bool IS_LIGHT> struct Parameter<const T&, IS_LIGHT> {
    T field;
    template <class Operand> DEVICE Parameter(const Operand& operand, Segment, u64*) : field(constant_in<T>(operand)) {}
    DEVICE T at(u64, u32) const { return field; }
};

template <bool IS_LIGHT> struct Parameter<SourceRow, IS_LIGHT> {
    template <class Operand> DEVICE Parameter(const Operand&, Segment, u64*) {}
    DEVICE SourceRow at(u64, u32 row) const { return {row}; }
};

// Runs a statement for up to `ROWS` of a lane's rows. Each call reads its row before it makes the next,
// so all their loads are in flight together.
template <u32 ROWS> struct LaneRows {
    template <class Statement, class... Parameters> static DEVICE void from(u32 i, Segment rows, Statement statement, Parameters... parameters) {
        auto after_the_rest = [&](auto&&... values) {
            if constexpr (ROWS > 1) {
                if (i + WARP < rows.count) LaneRows<ROWS - 1>::from(i + WARP, rows, statement, parameters...);
            }
            statement(values...);
        };
        after_the_rest(parameters.at(i, rows.first + i)...);
    }
};

template <u32 ROWS, class Statement, class... Parameters> DEVICE void for_rows(Segment rows, Statement statement, Parameters... parameters) {
    if constexpr (WARP == 1) {
        INDEPENDENT for (u32 row = rows.first, end = row + rows.count; row < end; row++) statement(parameters.at((u64)row - rows.first, row)...);
    } else {
        NO_UNROLL for (u32 i = lane(); i < rows.count; i += ROWS * WARP) LaneRows<ROWS>::from(i, rows, statement, parameters...);
    }
}

template <u32... NUMBERS> struct Numbers {};
template <class First, class Second> struct Joined;
template <u32... FIRST, u32... SECOND> struct Joined<Numbers<FIRST...>, Numbers<SECOND...>> {
    typedef Numbers<FIRST..., (u32)sizeof...(FIRST) + SECOND...> All;
};

// The numbers below `COUNT`. A loop may have more operands than a compiler lets templates nest, so this halves.
template <u32 COUNT> struct Counting : Joined<typename Counting<COUNT / 2>::All, typename Counting<COUNT - COUNT / 2>::All> {};
template <> struct Counting<1> { typedef Numbers<0> All; };

// Gives each parameter of a lambda the operand of its number.
template <class Method> struct Signature;
template <class Statement, class... Types> struct Signature<void (Statement::*)(Types...) const> {
    typedef typename Counting<sizeof...(Types)>::All Places;

    template <bool IS_LIGHT, class P, u32... PLACES> static DEVICE void run(const P& p, Segment rows, Statement statement, Numbers<PLACES...>) {
        u64 spare[sizeof...(Types)][WARP == 1 && IS_LIGHT ? TILE : 1];
        for_rows<IS_LIGHT ? 4 : 1>(rows, statement, Parameter<Types, IS_LIGHT>(p.operands[PLACES], rows, spare[PLACES])...);
    }
};

// Runs a statement for each row of a segment. A light one is a few instructions, and is unrolled.
template <bool IS_LIGHT, class P, class Statement> DEVICE void each_row(const P& p, Segment rows, Statement statement) {
    typedef Signature<decltype(&Statement::operator())> Own;
    Own::template run<IS_LIGHT>(p, rows, statement, typename Own::Places{});
}

// Compacts a segment to the rows for which the first operand is true, and notes their number at the counted
// point in its `low`. Each other operand is a new index of the cursors, and has the old one in its `low`.
// If that is null, it is the rows' positions.
template <class P> DEVICE void select_rows(const P& p, Segment rows) {
    const u8* votes = segment_in<u8>(p.operands[0], rows);
    u32 *listed = segment_in<u32>(p.operands[1], rows), origin = p.operands[1].low ? 0 : rows.first, count = 0;
    if constexpr (WARP == 1) count = list_votes(votes, rows.count, origin, listed);
    else NO_UNROLL for (u32 i = lane(); i - lane() < rows.count; i += WARP) {
        bool is_chosen = i < rows.count && votes[i];
        u32 chosen = ballot(is_chosen);
        if (is_chosen) listed[count + count_ones(chosen & lanes_below())] = origin + i;
        count += count_ones(chosen);
    }
    sync_warp();
    // The first index takes the list's place, and so comes last.
    NO_UNROLL for (u32 index = p.operands.count - 1; index > 0 && p.operands[index].low; index--) {
        const u32* from = (const u32*)p.operands[index].low + rows.base;
        u32* to = segment_in<u32>(p.operands[index], rows);
        for (u32 i = lane(); i < count; i += WARP) to[i] = from[listed[i] - origin];
    }
    if (lane() == 0) rows.kept[0] = rows.kept[1 + p.operands[0].low] = count;
}

// Reports failure number `low` of the first operand, if that is true in some row. The others explain it.
template <class P> DEVICE void report_failure(const P& p, Segment rows) {
    const u8* has_failed = segment_in<u8>(p.operands[0], rows);
    u8 any = 0;
    for (u32 i = lane(); i < rows.count; i += WARP) any |= has_failed[i];
    if (!any) return;
    u32 row = lane();
    while (!has_failed[row]) row += WARP;
    auto bits = [&](u32 index) -> i128 {
        if (index >= p.operands.count) return 0;
        auto operand = p.operands[index];
        AnyVector values = {(u8*)operand.address, (u32)operand.form % FORM_SIGNED, (u32)operand.form};
        if (values.address) return values[rows.base + row];
        return values.width() <= 8 ? (i128)(i64)operand.low : constant_in<i128>(operand);
    };
    fail(p.status, p.operands[0].low, bits(1), bits(2), bits(3), bits(4));
}

// A key whose parts are `count` operands from number `first` on, at one place in their temporaries. It has
// the hash and the words of the `Key` of the same parts.
template <class P> struct OperandKey {
    const P* p;
    u32 first, count, at;
    u64 hash;

    DEVICE u64 mixed(u64) const { return hash; }

    template <class Use> DEVICE auto with_part(u32 index, Use use) const {
        auto operand = p->operands[first + index];
        if (operand.form % FORM_SIGNED <= 8) return use(value_in<u64>(operand, at));
        return operand.form & FORM_SIGNED ? use(value_in<i128>(operand, at)) : use(value_in<String>(operand, at));
    }

    DEVICE bool is_in(const u64* record) const {
        auto is_next = [&](auto part) { return record += sizeof(part) / 8, part == load_field((const decltype(part)*)record - 1); };
        NO_UNROLL for (u32 i = 0; i < count; i++) {
            if (!with_part(i, is_next)) return false;
        }
        return true;
    }

    DEVICE u64* store(u64* record) const {
        NO_UNROLL for (u32 i = 0; i < count; i++) record = with_part(i, [&](auto part) { return store_field(record, part), record + sizeof(part) / 8; });
        return record;
    }
};

// A row of a join's build side, whose key columns are `count` pairs of operands from number `first` on.
struct BuildRow { u32 first, count, row; };

template <class P> DEVICE bool operator==(const OperandKey<P>& key, BuildRow build) {
    // If nulls match, the key starts with words that have a byte for each column's validity.
    u32 validity_words = key.count - build.count;
    NO_UNROLL for (u32 i = 0; i < build.count; i++) {
        auto values = key.p->operands[build.first + 2 * i], validity = key.p->operands[build.first + 2 * i + 1];
        AnyColumn column = {{(u8*)values.address, (u32)values.low, (u32)values.form}, {(u8*)validity.address, (u32)validity.low, (u32)validity.form}, (u32)values.high};
        if (validity_words && (value_in<u64>(key.p->operands[key.first + i / 8], key.at) >> i % 8 * 8 & 1) != column.is_valid(build.row)) return false;
        i128 theirs = column.key(build.row);
        if (!key.with_part(validity_words + i, [&](auto part) { return part == bit_cast<decltype(part)>(theirs); })) return false;
    }
    return true;
}

// Probes a hashed join table. The first operand takes the build rows, and has the slots and their bits. The
// second is the keys' hashes, and has the numbers of their parts and of their columns. Those follow.
template <class P> DEVICE void probe_hashed(const P& p, Segment rows) {
    auto table = p.operands[0], hashes = p.operands[1];
    const u64* slots = (const u64*)table.low;
    u32 bits = table.high, parts = hashes.low, columns = hashes.high;
    auto key_at = [&](u32 i) {
        OperandKey<P> key = {&p, 2, parts, rows.base + i, segment_in<u64>(hashes, rows)[i]};
        if (PREFETCHES) prefetch(slots + home_slot(tag_of(key), bits));
        return key;
    };
    in_batches<PREFETCHES ? 16 : 1, WARP>(lane(), 0, rows.count, key_at, [&](u32 i, const OperandKey<P>& key) {
        segment_in<u32>(table, rows)[i] = find_hashed(slots, bits, key, [&](u32 row) { return BuildRow{2 + parts, columns, row}; });
    });
}

// What the general sinks share: it gives a tile's segment once the primitives have run on it, and counts rows.
template <class P> struct Segments {
    static constexpr u32 OWN_COUNTERS = (STATUS_WORDS - STATUS_COUNTERS + WARP - 1) / WARP;
    const P& p;
    u32 counters[OWN_COUNTERS] = {};

    DEVICE Segments(const P& p) : p(p) {}

    DEVICE Segment of_tile(u32 tile) {
        if constexpr (SINK_CALLS_PRIMITIVES) {
            for (u32 i = 0; i < p.call_count; i++) call_kernel(p.calls + (u64)i * p.call_words, tile, block());
        }
        Segment rows = segment_of(p, tile, SINK_CALLS_PRIMITIVES ? block() : tile - p.first_tile);
        UNROLL for (u32 i = 0; i < OWN_COUNTERS; i++) {
            if (i * WARP + lane() < p.counters) counters[i] += rows.kept[1 + i * WARP + lane()];
        }
        return rows;
    }

    // Adds the counts to `Status`, and hands back the tickets of tiles that a later launch will take.
    DEVICE void finish() const {
        UNROLL for (u32 i = 0; i < OWN_COUNTERS; i++) {
            if (counters[i]) atomic_add(&p.status->counters[i * WARP + lane()], (u64)counters[i]);
        }
        if (thread() != 0 || (u64)p.end_tile * p.tile >= p.rows) return;
        for (u64 taken; (taken = load_relaxed(&p.status->tickets)) > p.end_tile;) atomic_cas(&p.status->tickets, taken, (u64)p.end_tile);
    }
};
