// The functions that count, locate, extract and replace the matches of a regular expression.
#include "guessed_string.cuh"
#include "tagged_dfa.cuh"

// Returns the text of a group whose start and end are this tag and the next, or else an empty string.
DEVICE String group_text(String string, const Matches& matches, u32 tag) {
    u32 start = matches.registers[tag];
    return start == NONE ? String{} : string.between(start, matches.registers[tag + 1]);
}

DEVICE bool has_match(String string, u64 table) {
    Matches matches;
    return next_match(string, table, matches);
}

// Returns the byte position of a character that is counted from 1, or `NONE` if even the end comes before it.
DEVICE u32 search_start(String string, i64 start) {
    u32 at = skip_characters(string, 0, start - 1);
    return at == string.size() && start - 1 > count_characters(string) ? NONE : at;
}

// `regexp_count`.
NOINLINE i64 count_matches(String string, u64 table, i64 start) {
    u32 at = search_start(string, start), count = 0;
    if (at == NONE) return 0;
    String rest = string.from(at);
    NO_UNROLL for (Matches matches; next_match(rest, table, matches);) count++;
    return count;
}

// `regexp_instr`: the position of the first tag in match number `nth`, or else 0.
NOINLINE i64 match_position(String string, u64 table, i64 start, i64 nth) {
    u32 at = search_start(string, start);
    if (at == NONE) return 0;
    String rest = string.from(at);
    Matches matches;
    NO_UNROLL do {
        if (!next_match(rest, table, matches)) return 0;
    } while (--nth > 0);
    return matches.registers[0] == NONE ? 0 : start + count_characters(rest.slice(0, matches.registers[0]));
}

// The same two, for numbers that are not known to be positive.
DEVICE bool count_matches(String string, u64 table, i64 start, i64& result) {
    if (start < 1) return false;
    result = count_matches(string, table, start);
    return true;
}

DEVICE bool match_position(String string, u64 table, i64 start, i64 nth, i64& result) {
    if (start < 1 || nth < 1) return false;
    result = match_position(string, table, start, nth);
    return true;
}

// A span is a group's start and end, in the low and high halves of a word.
DEVICE u64 span_of(const Matches& matches, u32 tag) { return matches.registers[tag] | (u64)matches.registers[tag + 1] << 32; }

// These fail if there is no match. The second gives the spans of several groups as the bytes of a string.
DEVICE bool only_span(String string, u64 table, u64& result) {
    Matches matches;
    if (!next_match(string, table, matches)) return false;
    result = span_of(matches, 0);
    return true;
}

NOINLINE bool all_spans(Arena arena, String string, u64 table, u32 groups, String& result) {
    Matches matches;
    if (!next_match(string, table, matches)) return false;
    result = make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 group = 0; group < groups; group++) out.put_word(span_of(matches, 2 * group), 8);
    });
    return true;
}

DEVICE u64 nth_span(String spans, u32 index) { return spans.word(8 * index); }

// Fails for a group that took no part in the match.
DEVICE bool spanned_text(String string, u64 span, String& result) {
    if (span >> 32 > string.size()) return false;
    result = string.between((u32)span, span >> 32);
    return true;
}

// `regexp_replace`, where a match is the whole string and its replacement is one group.
DEVICE String replaced_by_group(String string, u64 table) {
    Matches matches;
    return next_match(string, table, matches) ? group_text(string, matches, 0) : string;
}

// A reference to the group with this tag, which goes before byte `at` of a replacement's own text.
struct GroupReference {
    u32 at, tag;
};

// `regexp_replace`. The first two tags are the match's own. The references end with one whose tag is `NONE`.
NOINLINE String with_matches_replaced(Arena arena, String string, u64 table, String text, u64 references) {
    const GroupReference* first = (const GroupReference*)references;
    Matches matches;
    if (!next_match(string, table, matches)) return string;
    bool is_only_match = matches.state == TaggedAutomaton::REJECTED;
    if (is_only_match && text.size() == 0) {
        // Where only one part is left, it is a slice of the string.
        u32 start = matches.registers[0], end = matches.registers[1];
        bool is_at_start = start == 0, is_at_end = end == string.size();
        if (first->tag == NONE) {
            if (is_at_start || is_at_end) return is_at_start ? string.from(end) : string.slice(0, start);
        } else if (is_at_start && is_at_end && first[1].tag == NONE) {
            return group_text(string, matches, first->tag);
        }
    }
    // This is the result's size if there is no other match. Any others get a quarter as much again.
    u64 room = (u64)string.size() - (matches.registers[1] - matches.registers[0]) + text.size();
    NO_UNROLL for (const GroupReference* reference = first; reference->tag != NONE; reference++) {
        room += matches.registers[reference->tag + 1] - matches.registers[reference->tag];
    }
    if (!is_only_match && room > INLINE_BYTES) room = least(room + room / 4, MAX_STRING_BYTES);
    return make_guessed_string(arena, room, [&](BoundedWriter& out, bool is_again) {
        if (is_again) matches.rewind(), next_match(string, table, matches);
        u32 copied = 0;
        NO_UNROLL do {
            // The unmatched text comes first, and then each group. A piece of `text` follows each of them.
            u32 start = copied, end = matches.registers[0];
            NO_UNROLL for (u32 i = 0, at = 0;; at = first[i++].at) {
                out.put(string, start, end);
                out.put(text, at, first[i].at);
                if (first[i].tag == NONE) break;
                start = matches.registers[first[i].tag], end = matches.registers[first[i].tag + 1];
            }
            copied = matches.registers[1];
        } while (!is_only_match && next_match(string, table, matches));
        out.put(string, copied, string.size());
    });
}
