// Skips to where one of the literals may be that a regular expression's matches start with.
#include "utf8.cuh"

// `prefilter.rs` builds this.
struct Prefilter {
    // It tests the first `prefix_bytes` of any match, if that is not zero. A byte has a bit
    // for each of those places at which it cannot be, with the last place in the lowest bit.
    u16 misfits[256];
    u16 prefix_bytes;
    // If `has_ends`, a prefix that is all ASCII starts and ends with these bytes, once `either_case` is set in its own.
    u8 ends[2], either_case[2];
    u16 has_ends;

    // Returns the first position from `at` on where a match may start, or else the end.
    DEVICE u32 candidate(String string, u32 at) const { return has_ends ? by_ends(string, at) : by_shift_or(string, at); }

    // Tests 8 positions a step within one word, and looks closer only at those that pass or are near other than ASCII.
    DEVICE u32 by_ends(String string, u32 at) const {
        u64 first = EVERY_BYTE * ends[0], first_case = EVERY_BYTE * either_case[0];
        u64 last = EVERY_BYTE * ends[1], last_case = EVERY_BYTE * either_case[1];
        NO_UNROLL for (u32 length = prefix_bytes; at + length <= string.size(); at += 8) {
            u64 starts = string.word(at), stops = string.word(at + length - 1);
            u64 others = ((starts | first_case) ^ first) | ((stops | last_case) ^ last);
            u64 hits = (starts | stops) & TOP_BITS ? TOP_BITS : (others - EVERY_BYTE) & ~others & TOP_BITS;
            NO_UNROLL for (; hits; hits &= hits - 1) {
                u32 start = at + lowest_one(hits) / 8, left = length;
                NO_UNROLL for (u64 word = string.word(start); left && !(misfits[(u8)word] >> (left - 1) & 1); word >>= 8) left--;
                if (left == 0) return least(start, string.size());
            }
        }
        return string.size();
    }

    // Unlike the DFA's, these lookups do not wait for one another.
    DEVICE u32 by_shift_or(String string, u32 at) const {
        u32 ruled_out = (1 << (prefix_bytes - 1)) - 1;
        NO_UNROLL for (; at < string.size(); at += 8, ruled_out >>= 8) {
            u64 word = string.word(at);
            UNROLL for (u32 i = 0; i < 8; i++) ruled_out |= (u32)misfits[(u8)(word >> 8 * i)] << i;
            if ((u8)~ruled_out) return least(at + lowest_one(~ruled_out) + 1 - prefix_bytes, string.size());
        }
        return string.size();
    }
};
static_assert(sizeof(Prefilter) == 2 * PREFILTER_CELLS);
