// Builds a join's runtime filter: a bitmap in which the bit of each build key is set.
#include "any_column.cuh"

template <class P> DEVICE void set_bits(const P& p) {
    for_each(p.rows, [&](u32 row) {
        if (!p.keys.is_valid(row)) return;
        i128 key = p.keys.key(row);
        u32 bit = bit_of(p.keys.kind == KIND_STRING ? word_of(as_string(key)) : (u64)key, p.lowest, p.factor, p.shift, p.last);
        if (!(load_relaxed(p.words + bit / 32) >> bit % 32 & 1)) atomic_or(p.words + bit / 32, 1u << bit % 32);
    });
}
