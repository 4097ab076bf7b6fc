// Parquet pages as the host describes them in `parquet/runs.rs`. A value is found in two steps: its
// run gives a code, and the code is an index into the page's values. Those are a dictionary's, or
// the page's own if it is PLAIN. The host has checked every address and length, but no packed code.
#include "basics.cuh"

struct Page {
    const u8* values;
    u32 entries;  // how many values there are, which is at least one
    u32 width;    // the bytes from one to the next
    u32 stored;   // how each is stored
    u32 bits;     // the width of a packed code
    u64 unit;     // for INT96, the nanoseconds in the result's unit

    // Returns a value that is stored as a word, sign-extended. Unsigned ones are truncated again later.
    DEVICE i64 word(u32 code) const {
        u64 word = load_unaligned(values + (u64)code * width);
        u32 spare = 64 - 8 * width;
        return (i64)(stored == STORED_BIG_ENDIAN_WORD ? swap_bytes(word) : word << spare) >> spare;
    }
};

// It ends where the next run starts.
struct Run {
    u64 codes;  // the address, in bits, of its packed codes, or else its first code
    u32 first;  // the number of its first value
    u32 link;   // the bytes back to its page, plus its kind

    DEVICE u32 kind() const { return link % 4; }
    DEVICE const Page& page() const { return *(const Page*)((const u8*)this - (link - kind())); }

    DEVICE u32 packed_code(u32 index, u32 bits) const {
        u64 at = codes + index * bits;
        return load_unaligned((const u8*)(at / 8)) >> at % 8 & ((1ull << bits) - 1);
    }

    DEVICE u32 counted_code(u32 index) const { return (u32)codes + (kind() == RUN_CONSECUTIVE ? index : 0); }
    DEVICE u32 code(u32 index, u32 bits) const { return kind() == RUN_PACKED ? packed_code(index, bits) : counted_code(index); }
};
static_assert(sizeof(Page) == PAGE_BYTES && sizeof(Run) == RUN_BYTES);

// A rank word has the validity bits of 32 rows, and above them the number of values before those.
DEVICE u32 rank_word(u32 row) { return row / 32; }

// Finds the number of a row's value, or returns false for a null.
DEVICE bool value_index(u64 word, u32 row, u32& index) {
    index = (u32)(word >> 32) + count_bits_set((u32)word & ((1u << row % 32) - 1));
    return word >> row % 32 & 1;
}

// Decodes one value of a column of words. `hints` has the address of the run in which each
// `HINT_ROWS` values start. Returns false if its code is past its dictionary.
template <class T> DEVICE bool decode_row(const u64* hints, u32 row, T& value) {
    const Run* run = (const Run*)hints[row / HINT_ROWS];
    NO_UNROLL while (run[1].first <= row) run++;
    const Page& page = run->page();
    u32 code = run->code(row - run->first, page.bits);
    i128 bits = page.word(least(code, page.entries - 1));
    value = bit_cast<T>(bits);
    return code < page.entries;
}
