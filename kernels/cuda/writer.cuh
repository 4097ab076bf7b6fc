// Builds strings. One that is too long to be inline takes its bytes from the kernel's arena, a bump
// allocator. If that runs out, the string comes back empty, and the host runs the kernel again with
// a larger arena.
#include "string.cuh"

struct Arena {
    u8* bytes;
    u64 size;
    u64* used;

    // Returns null if the words do not fit.
    DEVICE u64* allocate(u64 words) const {
        u64 at = bump_allocate(used, 8 * words);
        return at + 8 * words > size ? nullptr : (u64*)(bytes + at);
    }
};

constexpr u64 MAX_STRING_BYTES = (1u << 31) - 1;

// Builds a string in two passes. While `to` is null, it measures the string and keeps its first
// bytes. Once `to` is set, it writes the bytes there.
struct Writer {
    u64* to;
    u64 size;
    // While measuring, this holds the first bytes. While writing, it holds those that do not yet
    // fill a word.
    u128 pending;

    DEVICE bool only_counts() const { return !to && size > INLINE_BYTES; }

    // Appends the lowest `count` bytes of a word. Its other bytes must be zero.
    DEVICE void put_word(u64 bytes, u32 count) {
        u32 at = to ? size % 8 : size;
        if (!only_counts()) pending |= (u128)bytes << 8 * at;
        if (to && at + count >= 8) {
            to[size / 8] = (u64)pending;
            pending >>= 64;
        }
        size += count;
    }

    DEVICE void put(u8 byte) { put_word(byte, 1); }

    DEVICE void put(String string) {
        u64 end = size + string.size();
        NO_UNROLL for (u32 at = 0; size < end && !only_counts(); at += 8) {
            put_word(string.word(at), least(string.size() - at, 8u));
        }
        size = end;
    }

    DEVICE void repeat(String string, u64 times) {
        NO_UNROLL for (; times > 0 && string.size() > 0 && !only_counts(); times--) put(string);
        size += least(times, MAX_STRING_BYTES) * string.size();
    }
};

// Returns the string that `write` puts. That is called once or twice, and must put the same bytes
// each time.
template <class Write> DEVICE String make_string(Arena arena, Write write) {
    Writer out = {};
    String string = {};
    NO_UNROLL while (true) {
        write(out);
        if (out.to) {
            if (out.size % 8) out.to[out.size / 8] = (u64)out.pending;
            return string;
        }
        string = {out.size | (u64)out.pending << 32, (u64)(out.pending >> 32)};
        if (out.size <= INLINE_BYTES) return string;
        // Allocate whole words, so that reading one string never touches another that is being
        // written.
        u64* words = arena.allocate((least(out.size, MAX_STRING_BYTES + 1) + 7) / 8);
        if (!words || out.size > MAX_STRING_BYTES) return {};
        out = {words, 0, 0};
        string.tail = (u64)out.to;
    }
}
