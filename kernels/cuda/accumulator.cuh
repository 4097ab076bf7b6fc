// Accumulators. Each is a partial state that can `merge` another, and can `publish` itself
// atomically into a group's record, from word `AT` on. All zeros is the empty state, both in these
// structs and in a record.
#include "key.cuh"

// Whether this thread is the launch's only one, as a core is that takes a part of a table.
DEVICE bool is_alone() { return BLOCK == 1 && blocks() == 1; }

// The states in a group's record. On the host `is_alone` takes a call, so a loop over rows asks once and passes it in.
struct Record {
    u64* words;
    bool is_own;

    DEVICE Record(u64* words, bool is_own = is_alone()) : words(words), is_own(is_own) {}
    DEVICE operator u64*() const { return words; }

    // Adds to one word, and returns its old value.
    DEVICE u64 add(u32 word, u64 x) const { return is_own ? (words[word] += x) - x : atomic_add(words + word, x); }
};

// A wrapping sum in one word. `T` is as narrow as the total of one block allows.
template <u32 AT, class T> struct Sum {
    T total;
    DEVICE void merge(Sum other) { total += other.total; }
    DEVICE void publish(Record record) const {
        if (total) record.add(AT, total);
    }
};

template <u32 AT> struct FloatSum {
    f64 total;
    DEVICE void merge(FloatSum other) { total += other.total; }
    DEVICE void publish(Record record) const {
        if (record.is_own) ((f64*)record.words)[AT] += total;
        else if (total != 0) atomic_add((f64*)record.words + AT, total);
    }
};

// Adds to a wrapping 128-bit sum. No atomic is that wide, so each addition to the low word passes
// its own carry to the high word.
template <u32 AT> DEVICE void publish_wide(Record record, i128 total) {
    u64 low = (u64)total, high = (u64)(total >> 64);
    if (low) high += record.add(AT, low) + low < low;
    if (high) record.add(AT + 1, high);
}

// A 128-bit sum, for a block whose own total fits in 64 bits.
template <u32 AT> struct SmallWideSum {
    i64 total;
    DEVICE void merge(SmallWideSum other) { total += other.total; }
    DEVICE void publish(Record record) const { publish_wide<AT>(record, total); }
};

template <u32 AT> struct WideSum {
    u64 low, high;
    DEVICE void merge(WideSum other) {
        low += other.low;
        high += other.high + (low < other.low);
    }
    DEVICE void publish(Record record) const { publish_wide<AT>(record, join_words(low, high)); }
};

template <u32 AT> DEVICE WideSum<AT> wide_sum(i128 x) { return {(u64)x, (u64)(x >> 64)}; }

// The maximum `ordinal`. A minimum is kept as the maximum of the complements, so that zero is empty
// for both.
template <u32 AT> struct Max {
    u64 best;
    DEVICE void merge(Max other) { best = greatest(best, other.best); }
    DEVICE void publish(u64* record) const {
        if (best && best > load_relaxed(record + AT)) atomic_max(record + AT, best);
    }
};

template <u32 AT> struct BitOr {
    u64 bits;
    DEVICE void merge(BitOr other) { bits |= other.bits; }
    DEVICE void publish(u64* record) const {
        if (bits && (bits & ~load_relaxed(record + AT))) atomic_or(record + AT, bits);
    }
};

template <u32 AT> struct BitXor {
    u64 bits;
    DEVICE void merge(BitXor other) { bits ^= other.bits; }
    DEVICE void publish(u64* record) const {
        if (bits) atomic_xor(record + AT, bits);
    }
};

// Runs `change` under a spin lock, and tells it whether it is the first to hold that lock.
template <class Change> DEVICE void locked(u64* lock, Change change) {
    constexpr u64 UNUSED = 0, FREE = 1, HELD = 2;
    u64 state;
    while ((state = load_relaxed(lock)) == HELD || atomic_cas(lock, state, HELD) != state) backoff();
    load_acquire(lock);
    change(state == UNUSED);
    store_release(lock, FREE);
}

// A word that sorts as a 16-byte value does, though it may tie, and whether only that value has it.
struct SortPrefix { u64 word; bool is_exact; };

DEVICE SortPrefix sort_prefix(i128 x) {
    i64 clamped = (i64)least(greatest(x, (i128)LOWEST<i64>), (i128)HIGHEST<i64>);
    return {ordinal(clamped), clamped != LOWEST<i64> && clamped != HIGHEST<i64>};
}

DEVICE SortPrefix sort_prefix(String x) { return {string_window(x, 0, 7), x.size() <= 7}; }

// The minimum or maximum of 16-byte values. In a record it has two words for the value, a lock
// word, and the best sort prefix so far, which rejects most rows before they take the lock.
template <u32 AT, class T, bool IS_MIN> struct WideExtreme {
    u64 words[2];
    bool present;
    static_assert(sizeof(words) == sizeof(T) && sizeof(words) / 8 + 2 == WIDE_EXTREME_WORDS);

    DEVICE bool beats(const u64* other) const {
        T own = load_field((const T*)words), theirs = load_field((const T*)other);
        return IS_MIN ? own < theirs : theirs < own;
    }

    DEVICE void merge(WideExtreme other) {
        if (other.present && (!present || other.beats(words))) *this = other;
    }

    DEVICE void publish(u64* record) const {
        if (!present) return;
        u64 *field = record + AT, *best = field + 3;
        SortPrefix own = sort_prefix(load_field((const T*)words));
        u64 score = IS_MIN ? ~own.word : own.word, known = load_relaxed(best);
        if (score < known || (score == known && known != 0 && own.is_exact)) return;
        atomic_max(best, score);
        locked(field + 2, [&](bool is_first) {
            if (is_first || beats(field)) field[0] = words[0], field[1] = words[1];
        });
    }
};

template <u32 AT, bool IS_MIN, class T> DEVICE WideExtreme<AT, T, IS_MIN> wide_extreme(T x, bool present) {
    WideExtreme<AT, T, IS_MIN> extreme = {{}, present};
    store_field(extreme.words, x);
    return extreme;
}

// A tuple of the states of all accumulators in one kernel.
template <class... Accumulators> struct States {
    DEVICE void merge(const States&) {}
    DEVICE void publish(u64*) const {}
};

template <class Only> struct States<Only> : Only {};

template <class First, class... Rest> struct States<First, Rest...> {
    First first;
    States<Rest...> rest;
    DEVICE void merge(const States& other) { first.merge(other.first), rest.merge(other.rest); }
    DEVICE void publish(Record record) const { first.publish(record), rest.publish(record); }
};

DEVICE States<> make_states() { return {}; }
template <class Only> DEVICE States<Only> make_states(Only only) { return {only}; }
template <class First, class Second, class... Rest>
DEVICE States<First, Second, Rest...> make_states(First first, Second second, Rest... rest) {
    return {first, make_states(second, rest...)};
}
