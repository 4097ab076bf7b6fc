// The padding that MD5 and SHA-2 share. A message is followed by a set bit, zeros, and its length in
// bits, so that it fills whole blocks of 16 words.
#include "string.cuh"

// Calls `compress` with each block. The loops over a block's words are unrolled, here and in the
// callers, so that the words stay in registers.
template <class Word, bool IS_BIG_ENDIAN, class Compress> DEVICE void for_each_message_block(String message, Compress compress) {
    constexpr u32 BLOCK_BYTES = 16 * sizeof(Word), LENGTH_BYTES = 2 * sizeof(Word);
    u32 last = (message.size() + LENGTH_BYTES) / BLOCK_BYTES * BLOCK_BYTES;
    u64 bits = 8ull * message.size();
    NO_UNROLL for (u32 start = 0; start <= last; start += BLOCK_BYTES) {
        Word words[16];
        UNROLL_ON_BOTH for (u32 at = 0; at < BLOCK_BYTES; at += 8) {
            u32 left = message.size() - (start + at), index = at / sizeof(Word);
            u64 bytes = message.word(start + at) | (left < 8 ? 0x80ull << 8 * left : 0);
            if (at == BLOCK_BYTES - 8 && start == last) bytes = IS_BIG_ENDIAN ? swap_bytes(bits) : bits;
            words[index] = IS_BIG_ENDIAN ? swap_bytes((Word)bytes) : (Word)bytes;
            if constexpr (sizeof(Word) == 4) words[index + 1] = IS_BIG_ENDIAN ? swap_bytes((u32)(bytes >> 32)) : bytes >> 32;
        }
        compress(words);
    }
}

template <class Word> DEVICE Word rotate_right(Word x, u32 count) { return x >> count | x << (8 * sizeof(Word) - count); }
