// Finds the matches of a regular expression and their groups with a tagged DFA, which `tagged.rs`
// builds and explains. It steps by characters, and its transitions note positions in registers.
#include "prefilter.cuh"
#include "unicode.cuh"

// How a state passes over the characters that change nothing, 8 bytes at a time.
struct Skip {
    enum Method : u8 { NEVER, TO_EXIT, TO_PREFIX, BEFORE_PREFIX };
    // The characters that end the state's loop, for `TO_EXIT`, are a few ranges of ASCII. Adding these
    // to a byte sets its top bit if it is from a range's start on, or past its end.
    static constexpr u32 RANGES = 3;
    u8 from[RANGES], past[RANGES];
    // The top bit, if anything other than ASCII may end the loop too.
    u8 others;
    Method method;

    // Returns the position from `at` on where the automaton must go on.
    DEVICE u32 end(String string, u32 at, const Prefilter& prefilter) const {
        if (method == TO_EXIT) return next_exit(string, at);
        u32 start = prefilter.candidate(string, at);
        // Assertions need the character before a match, so the automaton reads that too.
        return method == BEFORE_PREFIX && start > at ? greatest(at, previous_character(string, start)) : start;
    }

    DEVICE u32 next_exit(String string, u32 at) const {
        NO_UNROLL for (; at < string.size(); at += 8) {
            u64 word = string.word(at), ascii = word & ~TOP_BITS, hits = 0;
            UNROLL for (u32 i = 0; i < RANGES; i++) hits |= (ascii + EVERY_BYTE * from[i]) & ~(ascii + EVERY_BYTE * past[i]);
            hits = (hits & ~word & TOP_BITS) | (word & EVERY_BYTE * others);
            if (hits) return least(at + lowest_one(hits) / 8, string.size());
        }
        return string.size();
    }
};

// Cells of 32 bits follow this struct. Each state has its `Skip` and then a row of transitions,
// and is known by the offset of that row. A transition has the next state in its low half. Its high
// half is the offset of an action, or zero if there is nothing to do but take the next character.
//
// An action's first cell has the number of moves in its high half. If a match ends here, its low half
// may be the state from which to search for the next. Each further cell is a move, from the register
// in its high half to that in its low half.
struct TaggedAutomaton {
    static constexpr u32 REJECTED = 0, ACCEPTED = 1, START = 2;
    // The registers that hold `NONE` and the current position.
    static constexpr u32 UNSET = TAG_REGISTERS - 2, HERE = TAG_REGISTERS - 1;

    u8 listed_columns[LISTED_CODE_POINTS];
    Prefilter prefilter;
    // The column for the end of the string.
    u16 last_column;
    // The offsets of the actions, and of the table for `property_of` with the other code points' columns.
    u16 actions;
    u32 other_columns;

    DEVICE const u32* cells() const { return (const u32*)(this + 1); }
    DEVICE const Skip& skip(u32 state) const { return ((const Skip*)(cells() + state))[-1]; }

    DEVICE u32 column_of(u32 code) const {
        return code < LISTED_CODE_POINTS ? listed_columns[code] : property_of(code, (u64)(cells() + other_columns));
    }
};
static_assert(sizeof(TaggedAutomaton) == LISTED_CODE_POINTS + sizeof(Prefilter) + 8 && sizeof(Skip) == 4 * TaggedAutomaton::START);

struct Matches {
    // Where the next search starts.
    u32 state, at;
    // After a match, these start with the position of each tag, or `NONE` for one that it did not pass.
    u32 registers[TAG_REGISTERS];

    DEVICE Matches() { rewind(); }
    DEVICE void rewind() { state = TaggedAutomaton::START, at = 0; }
};

// Finds the next match. An automaton that was built for the first match finds no other.
NOINLINE bool next_match(String string, u64 table, Matches& matches) {
    const TaggedAutomaton& automaton = *(const TaggedAutomaton*)table;
    u32 state = matches.state, at = matches.at;
    matches.state = TaggedAutomaton::REJECTED;
    matches.registers[TaggedAutomaton::UNSET] = NONE;
    // This has the next few bytes, or else is zero.
    u64 word = 0;
    NO_UNROLL while (state >= TaggedAutomaton::START) {
        if (!word) word = string.word(at);
        u32 here = at, column;
        if (at == string.size()) column = automaton.last_column;
        else if (word & 0x80) column = automaton.column_of(read_character(string, at)), word = 0;
        else column = automaton.listed_columns[(u8)word], word >>= 8, at++;
        u32 transition = automaton.cells()[state + column];
        state = (u16)transition;
        if (transition == state) continue;

        const u32* action = automaton.cells() + automaton.actions + (transition >> 16);
        if ((u16)*action) matches.state = (u16)*action, matches.at = here;
        matches.registers[TaggedAutomaton::HERE] = here;
        NO_UNROLL for (u32 moves = *action >> 16; moves > 0; moves--) {
            u32 move = *++action;
            matches.registers[(u16)move] = matches.registers[move >> 16];
        }
        if (state >= TaggedAutomaton::START && automaton.skip(state).method != Skip::NEVER) {
            at = automaton.skip(state).end(string, at, automaton.prefilter), word = 0;
        }
    }
    return state == TaggedAutomaton::ACCEPTED;
}
