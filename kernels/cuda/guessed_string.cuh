// Builds a string whose size costs as much to find as its bytes do.
#include "writer.cuh"

// A writer that goes back to measuring once it has more than `room` bytes.
struct BoundedWriter {
    Writer out;
    u64 room;

    // Appends the bytes of `string` from `start` to `end`.
    DEVICE void put(String string, u32 start, u32 end) {
        u64 size = out.size + (end - start);
        if (size > room) out.to = nullptr;
        NO_UNROLL for (u32 at = start; at < end && !out.only_counts(); at += 8) {
            out.put_word(low_bytes(string.word(at), end - at), least(end - at, 8u));
        }
        out.size = size;
    }
};

// Like `make_string`, but `write` is called a second time only if it puts more than `room` bytes.
// Its second argument says whether this is that time.
template <class Write> DEVICE String make_guessed_string(Arena arena, u64 room, Write write) {
    NO_UNROLL for (bool is_again = false;; is_again = true) {
        // If the arena is full this still measures the string, so that the host learns all that it needs.
        u64* words = room > INLINE_BYTES ? arena.allocate((least(room, MAX_STRING_BYTES + 1) + 7) / 8) : nullptr;
        if (room > MAX_STRING_BYTES) return {};
        BoundedWriter writer = {{words}, room};
        write(writer, is_again);
        const Writer& out = writer.out;
        if (out.to) {
            if (out.size % 8) out.to[out.size / 8] = (u64)out.pending;
            // The slice reads the first bytes back, and is inline if the string turned out short.
            return String{greatest<u64>(out.size, INLINE_BYTES + 1), (u64)out.to}.slice(0, out.size);
        }
        if (out.size <= INLINE_BYTES) return {out.size | (u64)out.pending << 32, (u64)(out.pending >> 32)};
        if (out.size <= room) return {};
        room = out.size;
    }
}
