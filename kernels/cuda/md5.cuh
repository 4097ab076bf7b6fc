// MD5, as in RFC 1321. `constants` holds the four words of the first state, and one for each step.
#include "encoding.cuh"
#include "message_blocks.cuh"

// Runs one round of 16 steps, which take turns at rotating left by the four `SHIFT`s.
template <u32 ROUND, u32 SHIFT_A, u32 SHIFT_D, u32 SHIFT_C, u32 SHIFT_B>
DEVICE void md5_round(u32 (&state)[4], const u32 (&words)[16], const u64* sines) {
    auto step = [&](u32& a, u32 b, u32 c, u32 d, u32 i, u32 shift) {
        u32 mixed = ROUND == 0 ? (b & c) | (~b & d) : ROUND == 1 ? (b & d) | (c & ~d) : ROUND == 2 ? b ^ c ^ d : c ^ (b | ~d);
        u32 index = ROUND == 0 ? i : ROUND == 1 ? 5 * i + 1 : ROUND == 2 ? 3 * i + 5 : 7 * i;
        a = b + rotate_right(a + mixed + words[index % 16] + (u32)sines[16 * ROUND + i], 32 - shift);
    };
    u32 &a = state[0], &b = state[1], &c = state[2], &d = state[3];
    UNROLL_ON_BOTH for (u32 i = 0; i < 16; i += 4) {
        step(a, b, c, d, i, SHIFT_A);
        step(d, a, b, c, i + 1, SHIFT_D);
        step(c, d, a, b, i + 2, SHIFT_C);
        step(b, c, d, a, i + 3, SHIFT_B);
    }
}

template <bool AS_HEX> NOINLINE String md5_digest(Arena arena, String message, u64 constants) {
    const u64 *first = (const u64*)constants, *sines = first + 4;
    u32 digest[4];
    UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) digest[i] = first[i];
    for_each_message_block<u32, false>(message, [&](u32 (&words)[16]) {
        u32 state[4] = {digest[0], digest[1], digest[2], digest[3]};
        md5_round<0, 7, 12, 17, 22>(state, words, sines);
        md5_round<1, 5, 9, 14, 20>(state, words, sines);
        md5_round<2, 4, 11, 16, 23>(state, words, sines);
        md5_round<3, 6, 10, 15, 21>(state, words, sines);
        UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) digest[i] += state[i];
    });
    u64 parts[4];
    UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) parts[i] = AS_HEX ? encode_word<4>(digest[i]) : digest[i];
    return make_string(arena, [&](Writer& out) {
        UNROLL_ON_BOTH for (u32 i = 0; i < 4; i++) out.put_word(parts[i], AS_HEX ? 8 : 4);
    });
}
