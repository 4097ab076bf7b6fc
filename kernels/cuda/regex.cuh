// Runs a regular expression as a table-driven DFA, which `dfa.rs` builds.
#include "prefilter.cuh"

struct Automaton {
    static constexpr u32 REJECTED = 0, ACCEPTED = 1, START = 2;
    // Each byte's equivalence class, which is its column in the table. The last column is for the
    // end of the string.
    u16 column_of[256], columns;
    Prefilter prefilter;

    // The transition table follows this struct, with a row for each state from `START` on.
    DEVICE u32 next(u32 state, u32 column) const {
        return ((const u16*)(this + 1))[(state - START) * columns + column];
    }
};
static_assert(sizeof(Automaton) == 2 * (256 + 1 + PREFILTER_CELLS));

DEVICE bool matches_regex(String string, u64 table) {
    const Automaton& automaton = *(const Automaton*)table;
    u32 state = Automaton::START;
    NO_UNROLL for (u32 at = 0; at < string.size();) {
        if (state == Automaton::START && automaton.prefilter.prefix_bytes) at = automaton.prefilter.candidate(string, at);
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
