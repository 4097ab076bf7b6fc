// The SHA-2 hashes, as in FIPS 180-4. SHA-224 and SHA-256 have words of 32 bits, and SHA-384 and
// SHA-512 of 64. `constants` holds the eight words of the first state, and one for each round.
#include "message_blocks.cuh"
#include "writer.cuh"

// The standard's functions named by a capital and by a small sigma.
template <u32 A, u32 B, u32 C, class Word> DEVICE Word big_sigma(Word x) { return rotate_right(x, A) ^ rotate_right(x, B) ^ rotate_right(x, C); }
template <u32 A, u32 B, u32 C, class Word> DEVICE Word small_sigma(Word x) { return rotate_right(x, A) ^ rotate_right(x, B) ^ x >> C; }

DEVICE u32 big_sigma0(u32 x) { return big_sigma<2, 13, 22>(x); }
DEVICE u32 big_sigma1(u32 x) { return big_sigma<6, 11, 25>(x); }
DEVICE u32 small_sigma0(u32 x) { return small_sigma<7, 18, 3>(x); }
DEVICE u32 small_sigma1(u32 x) { return small_sigma<17, 19, 10>(x); }
DEVICE u64 big_sigma0(u64 x) { return big_sigma<28, 34, 39>(x); }
DEVICE u64 big_sigma1(u64 x) { return big_sigma<14, 18, 41>(x); }
DEVICE u64 small_sigma0(u64 x) { return small_sigma<1, 8, 7>(x); }
DEVICE u64 small_sigma1(u64 x) { return small_sigma<19, 61, 6>(x); }

// `words` is a ring of the message schedule's latest 16 words.
template <class Word> DEVICE void sha2_compress(Word (&digest)[8], Word (&words)[16], const u64* round_constants) {
    constexpr u32 ROUNDS = sizeof(Word) == 4 ? 64 : 80;
    Word a = digest[0], b = digest[1], c = digest[2], d = digest[3], e = digest[4], f = digest[5], g = digest[6], h = digest[7];
    NO_UNROLL for (u32 round = 0; round < ROUNDS; round += 16) {
        UNROLL_ON_BOTH for (u32 i = 0; i < 16; i++) {
            if (round > 0) words[i] += small_sigma0(words[(i + 1) % 16]) + words[(i + 9) % 16] + small_sigma1(words[(i + 14) % 16]);
            Word first = h + big_sigma1(e) + ((e & f) ^ (~e & g)) + (Word)round_constants[round + i] + words[i];
            Word second = big_sigma0(a) + ((a & b) ^ (a & c) ^ (b & c));
            h = g, g = f, f = e, e = d + first;
            d = c, c = b, b = a, a = first + second;
        }
    }
    digest[0] += a, digest[1] += b, digest[2] += c, digest[3] += d;
    digest[4] += e, digest[5] += f, digest[6] += g, digest[7] += h;
}

template <class Word, u32 BYTES> NOINLINE String sha2_digest(Arena arena, String message, u64 constants) {
    const u64* first = (const u64*)constants;
    Word digest[8];
    UNROLL_ON_BOTH for (u32 i = 0; i < 8; i++) digest[i] = first[i];
    for_each_message_block<Word, true>(message, [&](Word (&words)[16]) { sha2_compress(digest, words, first + 8); });
    return make_string(arena, [&](Writer& out) {
        UNROLL_ON_BOTH for (u32 i = 0; i < BYTES / sizeof(Word); i++) out.put_word(swap_bytes(digest[i]), sizeof(Word));
    });
}
