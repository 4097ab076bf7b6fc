// Packs fields of normalised keys into the words that a radix sort orders. `sort/order.rs` lays them
// out.
#include "any_column.cuh"

// Returns `digit.bits` bits that sort as that part of the key does, in ascending order.
template <class Digit> DEVICE u64 digit_of(const Digit& digit, u32 row) {
    const AnyColumn& column = digit.column;
    if (digit.is_validity) return column.is_valid(row);
    if (!column.is_valid(row)) return 0;
    i128 value = column.values[row];
    if (column.kind == KIND_SIGNED || column.kind == KIND_WIDE) return biased_word(value, digit.size, digit.word);
    return column.kind == KIND_STRING ? string_window(as_string(value), 0, digit.size) : column.ordinal_of(value);
}

// The first word of a sort has no `p.order` to follow, and writes the rows' own numbers there.
template <class P> DEVICE void pack_words(const P& p) {
    typedef typename P::Word Word;
    for (u64 first = (u64)block() * FOR_EACH_TILE; first < p.rows; first += (u64)blocks() * FOR_EACH_TILE) {
        u32 end = least(first + FOR_EACH_TILE, (u64)p.rows);
        for (u32 i = first + thread(); p.is_first && i < end; i += BLOCK) p.order[i] = i;
        NO_UNROLL for (u32 d = 0; d < p.digits.count; d++) {
            const auto digit = p.digits[d];
            u64 flipped = digit.is_reversed ? ~0ull >> (64 - digit.bits) : 0;
            for (u32 i = first + thread(); i < end; i += BLOCK) {
                p.words[i] = (d ? p.words[i] << digit.bits : 0) | (Word)(digit_of(digit, p.order[i]) ^ flipped);
            }
        }
    }
}
