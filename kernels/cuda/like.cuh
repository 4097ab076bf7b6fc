// SQL's LIKE and ILIKE, with backslash as the escape. The `%`s cut a pattern into pieces. The first
// and the last are matched at the string's ends, and each other one at its earliest place after the
// one before, so nothing is ever taken back.
//
// `folds` is zero for LIKE. ILIKE compares character with character, so "ß" is not "ss".
#include "deadline.cuh"
#include "needle.cuh"
#include "unicode.cuh"

// Returns the smallest character that differs from `code` only in case. The table `folds` has zero
// where that is `code` itself.
DEVICE u32 fold_case(u32 code, u64 folds) {
    if (code < 0x80) return is_ascii_letter(code) ? code & ~0x20 : code;
    u32 folded = property_of(code, folds);
    return folded ? folded : code;
}

struct Piece {
    u32 end;
    bool is_literal;
};

DEVICE Piece piece_from(String pattern, u32 first) {
    Piece piece = {first, true};
    NO_UNROLL for (u32& at = piece.end; at < pattern.size() && pattern[at] != '%';) {
        piece.is_literal &= pattern[at] != '_' && pattern[at] != '\\';
        at += pattern[at] == '\\' && at + 1 < pattern.size() ? 2 : 1;
    }
    return piece;
}

DEVICE bool is_same_character(u32 a, u32 b, u64 folds) { return a == b || (folds && fold_case(a, folds) == fold_case(b, folds)); }

// Returns where the piece ends if it matches from `at`, or else NONE.
NOINLINE u32 past_piece(String string, u32 at, String piece, u64 folds) {
    for (u32 step = 0; step < piece.size();) {
        if (at == string.size()) return NONE;
        u32 wanted = read_character(piece, step), found = read_character(string, at);
        if (wanted == '_') continue;
        if (wanted == '\\' && step < piece.size()) wanted = read_character(piece, step);
        if (!is_same_character(found, wanted, folds)) return NONE;
    }
    return at;
}

// Matches the first and the last piece, and leaves what lies between them in both strings.
DEVICE bool strip_ends(String& string, String& pattern, u64 folds) {
    u32 first = piece_from(pattern, 0).end, start = past_piece(string, 0, pattern.slice(0, first), folds);
    u32 last = pattern.size(), end = string.size();
    if (start == NONE || first == last) return pattern = {}, start == end;
    NO_UNROLL while (last > first + 1) {
        u32 step = previous_character(pattern, last), before = step;
        NO_UNROLL while (before > first && pattern[before - 1] == '\\') before--;
        bool is_escaped = (step - before) % 2;
        if (pattern[step] == '%' && !is_escaped) break;
        if (end <= start) return false;
        last = step - is_escaped;
        u32 at = end = previous_character(string, end), wanted = read_character(pattern, step);
        if ((wanted != '_' || is_escaped) && !is_same_character(read_character(string, at), wanted, folds)) return false;
    }
    if (end < start || last <= first) return false;
    string = string.between(start, end), pattern = pattern.between(first + 1, last);
    return true;
}

// Returns what the inner pieces must be found in, which is nothing if an end does not match.
DEVICE String between_ends(String string, String pattern, u64 folds) { return strip_ends(string, pattern, folds) ? string : String{}; }

// An inner piece that is not a plain needle is tried at each character. Constant patterns avoid that
// by an automaton: see `like.rs`.
DEVICE bool like(Deadline deadline, String string, String pattern, u64 folds) {
    if (!strip_ends(string, pattern, folds)) return false;
    u32 at = 0;
    NO_UNROLL for (u32 step = 0; step < pattern.size() && at != NONE;) {
        Piece piece = piece_from(pattern, step);
        String text = pattern.between(step, piece.end);
        step = piece.end + 1;
        if (piece.is_literal && !folds) {
            if (text.size()) at = past_next(string, text, at);
            continue;
        }
        u32 start = at;
        NO_UNROLL while ((at = past_piece(string, start, text, folds)) == NONE && start < string.size() && !deadline.forbids_reading(text)) {
            start = next_character(string, start);
        }
    }
    return at != NONE;
}
