// Runs a regular expression as a table-driven DFA, which `regex.rs` builds.
#include "string.cuh"

struct Automaton {
    static constexpr u32 REJECTED = 0, ACCEPTED = 1, START = 2;
    // Each byte's equivalence class, which is its column in the table. The last column is for the
    // end of the string.
    u16 column_of[256];
    // A prefilter over the first `prefix_bytes` of any match, if that is not zero. A byte has a bit
    // for each of those places at which it cannot be, with the last place in the lowest bit.
    u16 misfits[256];
    u16 columns, prefix_bytes;

    // The transition table follows this struct, with a row for each state from `START` on.
    DEVICE u32 next(u32 state, u32 column) const {
        return ((const u16*)(this + 1))[(state - START) * columns + column];
    }

    // Returns the first position from `at` on where a match may start, or else the end. This is
    // Shift-Or, a word at a time. Unlike the DFA's, its lookups do not wait for one another.
    DEVICE u32 candidate(String string, u32 at) const {
        u32 ruled_out = (1 << (prefix_bytes - 1)) - 1;
        NO_UNROLL for (; at < string.size(); at += 8, ruled_out >>= 8) {
            u64 word = string.word(at);
            UNROLL for (u32 i = 0; i < 8; i++) ruled_out |= (u32)misfits[(u8)(word >> 8 * i)] << i;
            if ((u8)~ruled_out) return least(at + lowest_one(~ruled_out) + 1 - prefix_bytes, string.size());
        }
        return string.size();
    }
};
static_assert(sizeof(Automaton) == 2 * AUTOMATON_HEADER_CELLS);

DEVICE bool matches_regex(String string, u64 table) {
    const Automaton& automaton = *(const Automaton*)table;
    u32 state = Automaton::START;
    NO_UNROLL for (u32 at = 0; at < string.size();) {
        if (state == Automaton::START && automaton.prefix_bytes) at = automaton.candidate(string, at);
        u64 word = string.word(at);
        NO_UNROLL for (u32 end = least(at + 8, string.size()); at < end; at++, word >>= 8) {
            state = automaton.next(state, automaton.column_of[(u8)word]);
            if (state < Automaton::START) return state == Automaton::ACCEPTED;
        }
    }
    return automaton.next(state, automaton.columns - 1) == Automaton::ACCEPTED;
}

// For the automaton of a reversed expression, whose every match ends with the string.
DEVICE bool matches_regex_backwards(String string, u64 table) {
    const Automaton& automaton = *(const Automaton*)table;
    u32 state = Automaton::START;
    NO_UNROLL for (u32 end = string.size(); state >= Automaton::START; end--) {
        state = automaton.next(state, end > 0 ? automaton.column_of[string[end - 1]] : automaton.columns - 1);
    }
    return state == Automaton::ACCEPTED;
}
