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
    u8* to;
    u64 size;
    u128 start;

    DEVICE bool only_counts() const { return !to && size > INLINE_BYTES; }

    DEVICE void put(u8 byte) {
        if (to) to[size] = byte;
        else if (size < INLINE_BYTES) start |= (u128)byte << 8 * size;
        size++;
    }

    DEVICE void put(Text text) {
        u64 end = size + text.size();
        ROLLED for (u32 at = 0; size < end && !only_counts(); at++) put(text[at]);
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
    Text text;
    ROLLED while (true) {
        write(out);
        if (out.to) return text;
        text = {out.size | (u64)out.start << 32, (u64)(out.start >> 32)};
        if (out.size <= INLINE_BYTES) return text;
        // Whole words, so that reading one string never touches another that is being written.
        u64 padded = (least(out.size, MAX_TEXT_BYTES + 1) + 7) / 8 * 8, at = atomic_add(arena.used, padded);
        if (at + padded > arena.size || out.size > MAX_TEXT_BYTES) return {};
        out = {arena.bytes + at, 0, 0};
        text.tail = (u64)out.to;
    }
}
