// SQL's LIKE and ILIKE, with backslash as the escape. The `%`s cut a pattern into pieces. The first
// and the last are matched at the string's ends, and each other one at its earliest place after the
// one before, so nothing is ever taken back.
//
// `folds` is zero for LIKE. ILIKE compares character with character, so "ß" is not "ss".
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
    u32 first, end, characters;
    bool is_literal;
};

DEVICE Piece piece_from(String pattern, u32 first) {
    Piece piece = {first, first, 0, true};
    NO_UNROLL for (u32& at = piece.end; at < pattern.size() && pattern[at] != '%'; piece.characters++) {
        piece.is_literal &= pattern[at] != '_' && pattern[at] != '\\';
        at = next_character(pattern, at + (pattern[at] == '\\' && at + 1 < pattern.size()));
    }
    return piece;
}

// Returns where the piece ends if it matches from `at`, or else NONE.
NOINLINE u32 past_piece(String string, u32 at, String piece, u64 folds) {
    for (u32 step = 0; step < piece.size();) {
        if (at == string.size()) return NONE;
        u32 wanted = read_character(piece, step), found = read_character(string, at);
        if (wanted == '_') continue;
        if (wanted == '\\' && step < piece.size()) wanted = read_character(piece, step);
        if (found != wanted && !(folds && fold_case(found, folds) == fold_case(wanted, folds))) return NONE;
    }
    return at;
}

// Matches the first and the last piece, and leaves what lies between them in both strings.
DEVICE bool strip_ends(String& string, String& pattern, u64 folds) {
    Piece first = piece_from(pattern, 0), last = first;
    NO_UNROLL while (last.end < pattern.size()) last = piece_from(pattern, last.end + 1);
    u32 start = past_piece(string, 0, pattern.slice(0, first.end), folds), end = string.size();
    if (start == NONE || last.first == 0) return pattern = {}, start == end;
    NO_UNROLL for (u32 left = last.characters; left > 0; left--) {
        if (end <= start) return false;
        end = previous_character(string, end);
    }
    if (end < start || past_piece(string, end, pattern.from(last.first), folds) == NONE) return false;
    string = string.between(start, end), pattern = pattern.between(first.end + 1, last.first);
    return true;
}

// Returns what the inner pieces must be found in, which is nothing if an end does not match.
DEVICE String between_ends(String string, String pattern, u64 folds) { return strip_ends(string, pattern, folds) ? string : String{}; }

// An inner piece that is not a plain needle is tried at each character. Constant patterns avoid that
// by an automaton: see `like.rs`.
DEVICE bool like(String string, String pattern, u64 folds) {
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
        NO_UNROLL while ((at = past_piece(string, start, text, folds)) == NONE && start < string.size()) start = next_character(string, start);
    }
    return at != NONE;
}
