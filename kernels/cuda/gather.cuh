// Copies rows of any number of columns in one launch, in order or through a column of row numbers,
// and into the same form or another. This serves concatenation, a sort's output and dictionaries.
#include "any_column.cuh"

// Any index must be dense 32-bit numbers. The loop is then short, so that a core has many loads in flight.
template <class T, class Move> DEVICE void copy_words(const Move& move, u32 first, u32 end) {
    const T* from = (const T*)move.from.values.address;
    T* to = (T*)move.to.values.address;
    auto write = [&](u32 i, T value) { to[i] = value; };
    const u32* index = (const u32*)move.index.values.address;
    auto copy = [&](auto read) { in_batches<lane_rows(4), BLOCK>(thread(), first, end, read, write); };
    if (index) copy([&](u32 i) { return from[index[move.first + i]]; });
    else copy([&](u32 i) { return from[move.first + i]; });
}

template <class Move> DEVICE void copy_values(const Move& move, u32 first, u32 end) {
    const AnyVector &from = move.from.values, &to = move.to.values;
    const AnyVector& index = move.index.values;
    bool has_plain_index = !index.address || (index.width() == 4 && index.stride == 4 && !move.index.validity.address);
    if (from.form != to.form || from.stride != to.stride || !has_plain_index) {
        for (u32 i = first + thread(); i < end; i += BLOCK) {
            u32 row = row_at(move.index, move.first + i);
            to.set(i, row == NONE ? 0 : from[row]);
        }
    } else if (to.width() >= 8) {
        if (to.width() == 16) copy_words<String>(move, first, end);
        else copy_words<u64>(move, first, end);
    } else if (to.width() >= 2) {
        if (to.width() == 4) copy_words<u32>(move, first, end);
        else copy_words<u16>(move, first, end);
    } else {
        copy_words<u8>(move, first, end);
    }
}

template <class P> DEVICE void gather(const P& p) {
    for (u64 item = block(); item < (u64)p.tiles * p.moves.count; item += blocks()) {
        const auto move = p.moves[item / p.tiles];
        u32 first = item % p.tiles * GATHER_TILE, end = least(first + GATHER_TILE, move.rows);
        copy_values(move, first, end);
        for (u32 i = first + thread(); move.to.validity.address && i < end; i += BLOCK) {
            u32 row = row_at(move.index, move.first + i);
            move.to.validity.address[i] = row != NONE && move.from.is_valid(row);
        }
    }
}
