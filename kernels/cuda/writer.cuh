// Building strings. One that is too long to be inline takes its bytes from the kernel's arena. If
// that runs out, the string comes back empty, and the host runs the kernel again with a larger one.
#include "text.cuh"

struct Arena {
    u8* bytes;
    u64 size;
    u64* used;
};

constexpr u64 MAX_TEXT_BYTES = (1u << 31) - 1;

// It first measures a string and keeps its first bytes. Then, with somewhere to write to, it writes.
struct Writer {
    u64* to;
    u64 size;
    // The first bytes while measuring, and after that those that do not yet fill a word.
    u128 held;

    DEVICE bool only_counts() const { return !to && size > INLINE_BYTES; }

    // The lowest `count` bytes. The others must be zero.
    DEVICE void put_word(u64 bytes, u32 count) {
        u32 at = to ? size % 8 : size;
        if (!only_counts()) held |= (u128)bytes << 8 * at;
        if (to && at + count >= 8) {
            to[size / 8] = (u64)held;
            held >>= 64;
        }
        size += count;
    }

    DEVICE void put(u8 byte) { put_word(byte, 1); }

    DEVICE void put(Text text) {
        u64 end = size + text.size();
        ROLLED for (u32 at = 0; size < end && !only_counts(); at += 8) {
            put_word(text.word(at), least(text.size() - at, 8u));
        }
        size = end;
    }

    DEVICE void repeat(Text text, u64 times) {
        ROLLED for (; times > 0 && text.size() > 0 && !only_counts(); times--) put(text);
        size += least(times, MAX_TEXT_BYTES) * text.size();
    }
};

// `write` is given a `Writer`, once or twice, and must put the same bytes each time.
template <class Write> DEVICE Text make_text(Arena arena, Write write) {
    Writer out = {};
    Text text = {};
    ROLLED while (true) {
        write(out);
        if (out.to) {
            if (out.size % 8) out.to[out.size / 8] = (u64)out.held;
            return text;
        }
        text = {out.size | (u64)out.held << 32, (u64)(out.held >> 32)};
        if (out.size <= INLINE_BYTES) return text;
        // Whole words, so that reading one string never touches another that is being written.
        u64 padded = (least(out.size, MAX_TEXT_BYTES + 1) + 7) / 8 * 8, at = atomic_add(arena.used, padded);
        if (at + padded > arena.size || out.size > MAX_TEXT_BYTES) return {};
        out = {(u64*)(arena.bytes + at), 0, 0};
        text.tail = (u64)out.to;
    }
}
