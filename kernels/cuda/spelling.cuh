// Short words that are part of the source.
#include "text.cuh"

// For at most 8 letters. It folds to a constant.
template <u32 SIZE> DEVICE Text spelled(const char (&letters)[SIZE]) {
    u64 word = 0;
    UNROLL for (u32 i = 0; i < SIZE - 1; i++) word |= (u64)letters[i] << 8 * i;
    return {(SIZE - 1) | word << 32, word >> 32};
}

// Whether `text` is the first `least_size` or more letters of `word`, in either case.
DEVICE bool abbreviates(Text text, Text word, u32 least_size) {
    constexpr u64 LOWER_CASE = 0x2020202020202020;
    if (text.size() < least_size || text.size() > word.size()) return false;
    return low_bytes((text.word(0) | LOWER_CASE) ^ word.word(0), text.size()) == 0;
}
