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

// Stores `read(i)` for this lane's share of `count` values, several at a time so that their loads overlap.
template <class T, class Read> DEVICE void store_each(T* to, u32 count, Read read) {
    constexpr u32 AT_ONCE = 4;
    u32 i = lane();
    NO_UNROLL for (; i + (AT_ONCE - 1) * WARP < count; i += AT_ONCE * WARP) {
        T values[AT_ONCE];
        UNROLL_ON_BOTH for (u32 r = 0; r < AT_ONCE; r++) values[r] = read(i + r * WARP);
        UNROLL_ON_BOTH for (u32 r = 0; r < AT_ONCE; r++) (to + i)[r * WARP] = values[r];
    }
    NO_UNROLL for (; i < count; i += WARP) to[i] = read(i);
}

// This and the next two return false if a code is past its dictionary. `word` gives a code's value.
template <class T, class Word> DEVICE bool unpack_with(Run run, Page page, u32 count, T* to, Word word) {
    bool is_sound = true;
    auto packed = [&](u32 i) {
        u32 code = run.packed_code(i, page.bits);
        if (UNLIKELY(code >= page.entries)) is_sound = false, code = 0;
        return word(code);
    };
    if (run.kind() == RUN_PACKED) store_each(to, count, packed);
    else store_each(to, count, [&](u32 i) { return word(run.codes + i); });
    return is_sound;
}

template <class T> DEVICE bool unpack_words(Run run, Page page, u32 count, u8* column) {
    T* to = (T*)column + run.first;
    if (run.kind() == RUN_REPEATED) {
        T value = page.word(run.codes);
        NO_UNROLL for (u64 i = lane(); i < count; i += WARP) to[i] = value;
        return true;
    }
    // A little-endian value that does not widen needs no sign, and this is by far the commonest case.
    if (page.stored == STORED_WORD && sizeof(T) <= page.width) {
        return unpack_with(run, page, count, to, [&](u64 code) { return (T)load_unaligned(page.values + code * page.width); });
    }
    return unpack_with(run, page, count, to, [&](u32 code) { return (T)page.word(code); });
}

DEVICE bool unpack_run(Run run, Page page, u32 count, AnyVector to) {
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
    return highest < page.entries;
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
            if (!unpack_run(*run, run->page(), run[1].first - run->first, column.to)) {
                store_relaxed(p.damage, (index + 1ull) << 32 | run->first);
            }
        });
    }
}

template <class T, class Column> DEVICE void place_rows(const Column& column, u32 item) {
    const T* from = (const T*)column.from.address;
    T* to = (T*)column.to.address;
    u32 end = least((item + 1) * RUN_VALUES, column.rows);
    u64 rank = column.ranks[item];
    NO_UNROLL for (u32 step = item * RUN_VALUES; step < end; step += 32) {
        u32 bits = 0;
        UNROLL for (u32 i = 0; i < 32; i += 8) bits |= (u32)column.validity[least(step + i, end - 1) / 8].bits << i;
        auto place = [&](u32 i) {
            u32 valid = bits >> (i - lane()) & (~0u >> (32 - WARP));
            // A null takes a neighbour's number, which needs no branch. It takes no string, as that would be kept alive.
            T value = from[least(rank + count_ones(valid & lanes_below()), (u64)column.last)];
            to[(u64)step + i] = sizeof(T) < sizeof(String) || valid >> lane() & 1 ? value : T{};
            rank += count_ones(valid);
        };
        if (end - step >= 32) { UNROLL_ON_BOTH for (u32 i = 0; i < 32; i += WARP) place(i + lane()); }
        else NO_UNROLL for (u32 i = lane(); i < end - step; i += WARP) place(i);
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
