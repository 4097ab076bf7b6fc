// The accumulator of `first_value` and `last_value`: the greatest of some tuples, whose last part is
// only carried along. A tuple starts with a rank from 1 to 3, or with zero if it does not count. Each
// bit of `REVERSED` makes one part compare the other way round.
//
// In a record, the parts are followed by a lock word, and by the best score so far, which rejects
// most rows before they take the lock.
#include "accumulator.cuh"

template <class T> DEVICE T part_at(const u64* words) {
    if constexpr (sizeof(T) > 8) return load_field((const T*)words);
    else return bit_cast<T>(words[0]);
}

template <class T> DEVICE u64* store_part(u64* words, T part) {
    if constexpr (sizeof(T) > 8) store_field(words, part);
    else copy_bytes(words, &part, sizeof(T));
    return words + (sizeof(T) + 7) / 8;
}

template <u64 REVERSED, class T, class... Rest> DEVICE bool tuple_beats(const u64* own, const u64* other) {
    if constexpr (sizeof...(Rest) == 0) return false;
    else {
        constexpr u32 STEP = (sizeof(T) + 7) / 8;
        auto a = comparable(part_at<T>(own)), b = comparable(part_at<T>(other));
        if (a == b) return tuple_beats<REVERSED / 2, Rest...>(own + STEP, other + STEP);
        return REVERSED % 2 ? a < b : b < a;
    }
}

template <class T> DEVICE u64 leading_bits(T part) {
    if constexpr (sizeof(T) > 8) return sort_prefix(part).word;
    else return ordinal(part);
}

template <u32 AT, u64 REVERSED, class Rank, class Lead, class... Rest> struct Greatest {
    static constexpr u32 WORDS = (1 + (sizeof(Lead) + 7) / 8) + (((sizeof(Rest) + 7) / 8) + ...);
    u64 words[WORDS];

    DEVICE bool beats(const u64* other) const { return tuple_beats<REVERSED, Rank, Lead, Rest...>(words, other); }

    DEVICE void merge(const Greatest& other) {
        if (other.beats(words)) *this = other;
    }

    DEVICE void publish(u64* record) const {
        u64 *field = record + AT, *best = field + WORDS + 1;
        u64 lead = leading_bits(part_at<Lead>(words + 1)), score = words[0] << 62 | (REVERSED & 2 ? ~lead : lead) >> 2;
        if (words[0] == 0 || score < load_relaxed(best)) return;
        locked(field + WORDS, [&](bool) {
            if (!beats(field)) return;
            UNROLL for (u32 word = 0; word < WORDS; word++) field[word] = words[word];
            store_relaxed(best, score);
        });
    }
};

template <u32 AT, u64 REVERSED, class... Parts> DEVICE Greatest<AT, REVERSED, Parts...> greatest_tuple(Parts... parts) {
    Greatest<AT, REVERSED, Parts...> tuple = {};
    u64* next = tuple.words;
    ((next = store_part(next, parts)), ...);
    return tuple;
}

// Returns whether any row counted, and the best one's value is not null. See `first_or_last` in `planner.rs`.
DEVICE bool has_value(u64 rank, u64 number) { return rank != 0 && number % 2 == 0; }
