// Decodes all the values of Parquet pages, for any number of columns in one launch. A warp takes a run.
#include "any_column.cuh"
#include "parquet.cuh"

DEVICE String string_at(const u8* at, u32 size) {
    u64 first = low_bytes(load_unaligned(at), size);
    if (size > INLINE_BYTES) return {size | first << 32, (u64)at};
    return {size | first << 32, size > 4 ? low_bytes(load_unaligned(at + 4), size - 4) : 0};
}

// Reads a two's complement number of up to 16 bytes.
DEVICE i128 big_endian_at(const u8* at, u32 size) {
    if (size == 0) return 0;
    return join_words(swap_bytes(load_unaligned(at + 8)), swap_bytes(load_unaligned(at))) >> (128 - 8 * size);
}

// An INT96 is the nanoseconds into a day, and then that day's Julian number.
DEVICE i64 int96_at(const u8* at, u64 unit) {
    constexpr i64 JULIAN_EPOCH = 2440588, DAY = 86400000000000;
    i64 day = (i32)load_unaligned(at + 8), nanoseconds = load_unaligned(at);
    return (u64)(day - JULIAN_EPOCH) * (DAY / unit) + nanoseconds / (i64)unit;
}

// Returns any value in the form that `AnyVector::set` takes.
DEVICE i128 value_of(const Page& page, u32 code) {
    if (page.stored <= STORED_BIG_ENDIAN_WORD) return page.word(code);
    const u8* at = page.values + (u64)code * page.width;
    u32 size = page.width;
    if (page.stored >= STORED_STRING) {
        at -= *(const u32*)at;
        size = load_unaligned(at - 4);
    }
    if (page.stored == STORED_STRING || page.stored == STORED_FIXED_STRING) return bit_cast<i128>(string_at(at, size));
    if (page.stored == STORED_INT96) return int96_at(at, page.unit);
    return page.stored == STORED_DAYS ? (i64)(i32)load_unaligned(at) * 86400000 : big_endian_at(at, size);
}

// This and the next return the greatest code that they met.
template <class T> DEVICE u32 unpack_words(Run run, Page page, u32 count, u8* column) {
    T* to = (T*)column + run.first;
    u32 highest = 0;
    auto packed = [&](u32 i) {
        u32 code = run.packed_code(i, page.bits);
        highest = greatest(highest, code);
        return (T)page.word(least(code, page.entries - 1));
    };
    auto counted = [&](u32 i) { return (T)page.word(run.counted_code(i)); };
    auto write = [&](u32 i, T value) { to[i] = value; };
    if (run.kind() == RUN_PACKED) in_batches<lane_rows(4), WARP>(lane(), 0, count, packed, write);
    else in_batches<lane_rows(4), WARP>(lane(), 0, count, counted, write);
    return highest;
}

DEVICE u32 unpack_run(Run run, Page page, u32 count, AnyVector to) {
    if (page.stored <= STORED_BIG_ENDIAN_WORD && to.width() <= 8) {
        if (to.width() == 8) return unpack_words<u64>(run, page, count, to.address);
        if (to.width() == 4) return unpack_words<u32>(run, page, count, to.address);
        if (to.width() == 2) return unpack_words<u16>(run, page, count, to.address);
        return unpack_words<u8>(run, page, count, to.address);
    }
    u32 highest = 0;
    NO_UNROLL for (u32 i = lane(); i < count; i += WARP) {
        u32 code = run.code(i, page.bits);
        highest = greatest(highest, code);
        to.set(run.first + i, value_of(page, least(code, page.entries - 1)));
    }
    return highest;
}

// Calls `visit` for this warp's share of a column's items. Columns start at different blocks, so that
// many short ones are spread over the grid.
template <class Visit> DEVICE void for_warp_items(u32 column, u32 items, Visit visit) {
    u64 own = (block() + column) % blocks();
    u32 end = items * (own + 1) / blocks();
    NO_UNROLL for (u32 item = items * own / blocks() + warp(); item < end; item += WARPS) visit(item);
}

// A code past its dictionary is reported in `damage`, as 1 + its column's number and then its run's first value.
template <class P> DEVICE void unpack(const P& p) {
    for (u32 index = 0; index < p.columns.count; index++) {
        const auto column = p.columns[index];
        for_warp_items(index, column.count, [&](u32 item) {
            const Run* run = column.runs + item;
            if (unpack_run(*run, run->page(), run[1].first - run->first, column.to) >= run->page().entries) {
                store_relaxed(p.damage, (index + 1ull) << 32 | run->first);
            }
        });
    }
}

template <class T, class Column> DEVICE void place_rows(const Column& column, u32 item) {
    const T* from = (const T*)column.from.address;
    T* to = (T*)column.to.address;
    u32 rank = column.ranks[item], end = least((item + 1) * RUN_VALUES, column.rows);
    NO_UNROLL for (u32 step = item * RUN_VALUES; step < end; step += 32) {
        u32 bits = 0;
        UNROLL for (u32 i = 0; i < 32; i += 8) bits |= (u32)column.validity[least(step + i, end - 1) / 8].bits << i;
        NO_UNROLL for (u32 i = lane(); i < least(32u, end - step); i += WARP) {
            // A null takes a neighbour's number, which needs no branch. It takes no string, as that would be kept alive.
            T value = from[least(rank + count_bits_set(bits & ((1u << i) - 1)), column.last)];
            to[step + i] = sizeof(T) < sizeof(String) || bits >> i & 1 ? value : T{};
        }
        rank += count_bits_set(bits);
    }
}

// Pages store no value for a null. This moves each value to its row, given how many come before each
// `RUN_VALUES` rows.
template <class P> DEVICE void place_values(const P& p) {
    for (u32 index = 0; index < p.columns.count; index++) {
        const auto column = p.columns[index];
        for_warp_items(index, (column.rows + RUN_VALUES - 1) / RUN_VALUES, [&](u32 item) {
            u32 width = column.to.width();
            if (width == 16) place_rows<String>(column, item);
            else if (width == 8) place_rows<u64>(column, item);
            else if (width == 4) place_rows<u32>(column, item);
            else if (width == 2) place_rows<u16>(column, item);
            else place_rows<u8>(column, item);
        });
    }
}
