// The Levenshtein distance between the characters of two strings, by Myers' bit-parallel algorithm
// in blocks.
//
// The dynamic-programming matrix has a row for each character of the longer string, and a column for
// each of the shorter. Neighbouring cells differ by at most one, so 32 such differences are two
// masks. A block of 32 rows crosses a column in a few word operations, and leaves the differences
// along its last row for the next block.
#include "deadline.cuh"
#include "utf8.cuh"
#include "writer.cuh"

struct Differences { u32 plus, minus; };

// Up to 32 characters, as a mask for each bit of their code points. This takes the place of Myers'
// table of a mask for each character, which Unicode would make too large.
struct BitPlanes {
    static constexpr u32 ASCII_BITS = 7, UNICODE_BITS = 21;
    bool is_ascii;
    u32 planes[UNICODE_BITS];

    template <class Visit> DEVICE void for_each_bit(Visit visit) const {
        UNROLL for (u32 bit = 0; bit < ASCII_BITS; bit++) visit(bit);
        if (is_ascii) return;
        UNROLL for (u32 bit = ASCII_BITS; bit < UNICODE_BITS; bit++) visit(bit);
    }

    DEVICE void set(u32 index, u32 code) {
        for_each_bit([&](u32 bit) { planes[bit] |= (code >> bit & 1) << index; });
    }

    // Returns the mask of the characters that equal `code`.
    DEVICE u32 matches(u32 code) const {
        u32 differing = 0;
        for_each_bit([&](u32 bit) { differing |= planes[bit] ^ -(code >> bit & 1); });
        return ~differing;
    }
};

// Moves a block's differences from row to row on by one column. `above` is the difference from the
// previous column in the row above the block, as bit 0. Returns that in the block's last row.
DEVICE Differences advance_column(Differences& vertical, u32 matches, Differences above) {
    u32 vertical_zero = matches | vertical.minus;
    matches |= above.minus;
    u32 horizontal_zero = (((matches & vertical.plus) + vertical.plus) ^ vertical.plus) | matches;
    Differences horizontal = {vertical.minus | ~(horizontal_zero | vertical.plus), vertical.plus & horizontal_zero};
    u32 plus = horizontal.plus << 1 | above.plus, minus = horizontal.minus << 1 | above.minus;
    vertical = {minus | ~(vertical_zero | plus), plus & vertical_zero};
    return {horizontal.plus >> 31, horizontal.minus >> 31};
}

NOINLINE u32 edit_distance(Arena arena, Deadline deadline, String a, String b) {
    // A row's differences take a word for 32 columns. Only those of long strings go to the arena.
    constexpr u32 OWN_WORDS = 4;
    u32 in_a = count_characters(a), in_b = count_characters(b), rows = greatest(in_a, in_b), columns = least(in_a, in_b);
    String longer = in_a < in_b ? b : a, shorter = in_a < in_b ? a : b;
    u32 words = (columns + 31) / 32, distance = columns;
    Differences own[OWN_WORDS];
    Differences* last_row = words <= OWN_WORDS ? own : (Differences*)arena.allocate(words);
    // The kernel will run again, with a larger arena.
    if (!last_row) return 0;
    NO_UNROLL for (u32 row = 0, in_longer = 0; row < rows; row += 32) {
        if (row && deadline.forbids_reading(shorter)) return 0;
        u32 height = least(rows - row, 32u);
        BitPlanes characters = {in_a == a.size() && in_b == b.size()};
        NO_UNROLL for (u32 i = 0; i < height; i++) characters.set(i, read_character(longer, in_longer));
        // The first row and the first column count up from zero.
        Differences vertical = {~0u, 0};
        NO_UNROLL for (u32 word = 0, in_shorter = 0; word < words; word++) {
            Differences above = row ? last_row[word] : Differences{~0u, 0}, below = {};
            NO_UNROLL for (u32 i = 0; i < least(columns - 32 * word, 32u); i++) {
                u32 matches = characters.matches(read_character(shorter, in_shorter));
                Differences last = advance_column(vertical, matches, {above.plus >> i & 1, above.minus >> i & 1});
                below = {below.plus | last.plus << i, below.minus | last.minus << i};
            }
            last_row[word] = below;
        }
        distance += count_bits_set(vertical.plus << (32 - height)) - count_bits_set(vertical.minus << (32 - height));
    }
    return distance;
}
