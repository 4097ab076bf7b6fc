// Group and join keys, and the lookup of a key in a join's table.
//
// A key is a list of parts, each a `u64`, an `i128` or a `String`. In a record they lie one after
// another, in whole words.
#include "column.cuh"

// The multiplier of Fibonacci hashing. Consecutive integers land far apart in the product's top
// bits.
constexpr u64 GOLDEN_RATIO = 0x9E3779B97F4A7C15;

// One round of XXH64. A difference in one word is spread over the hash before the next is added.
DEVICE u64 mix(u64 hash, u64 part) {
    hash += part * 0xC2B2AE3D27D4EB4F;
    return (hash << 31 | hash >> 33) * 0x9E3779B185EBCA87;
}
DEVICE u64 mix(u64 hash, i128 part) { return mix(mix(hash, (u64)part), (u64)(part >> 64)); }

DEVICE u64 mix(u64 hash, String part) {
    hash = mix(hash, part.head);
    if (part.is_inline()) return mix(hash, part.tail);
    NO_UNROLL for (u32 at = 4; at < part.size(); at += 8) hash = mix(hash, part.word(at));
    return hash;
}

template <class T> DEVICE u64 key_part(T x) { return (u64)x; }
DEVICE u64 key_part(f32 x) { return bit_cast<u32>(plain_zero(x)); }
DEVICE u64 key_part(f64 x) { return bit_cast<u64>(plain_zero(x)); }
DEVICE i128 key_part(i128 x) { return x; }
DEVICE String key_part(String x) { return x; }

// Returns one key's part of a *code*, which is a word that identifies a group. The key has been
// checked to fit: see `aggregate/coding.rs`.
template <class T> DEVICE u64 to_digit(T x, u64 lowest, u32 shift) { return ((u64)key_part(x) - lowest) << shift; }
DEVICE u64 to_digit(String x, u64 lowest, u32 shift) { return to_digit(packed(x), lowest, shift); }
DEVICE u64 digit_in(u64 code, u32 shift, u64 mask) { return code >> shift & mask; }

template <class T> DEVICE T from_key_part(u64 x) { return (T)(i64)x; }
template <> DEVICE f32 from_key_part(u64 x) { return bit_cast<f32>((u32)x); }
template <> DEVICE f64 from_key_part(u64 x) { return bit_cast<f64>(x); }
template <> DEVICE String from_key_part(u64 x) { return unpacked(x); }

// Returns the code of a record of `codes.cuh`, given its first word.
DEVICE u64 code_of_record(u32 record, u64 word, bool is_direct, u32 last) { return is_direct ? record : record == last ? ~0ull : word - 1; }

template <class T> DEVICE u64 word_of(T x) { return (u64)key_part(x); }
DEVICE u64 word_of(String x) { return mix(0, x); }

// Returns a value's bit in a join's runtime filter. With a factor of one, each value from `lowest` on
// has its own. Any other factor hashes the values, which makes a Bloom filter with one hash function.
template <class T> DEVICE u32 bit_of(T x, u64 lowest, u64 factor, u32 shift, u32 last) {
    return (u32)least((word_of(x) - lowest) * factor >> shift, (u64)last);
}

DEVICE void store_field(u64* field, u64 x) { field[0] = x; }
DEVICE void store_field(u64* field, i128 x) { field[0] = (u64)x, field[1] = (u64)(x >> 64); }
DEVICE void store_field(u64* field, String x) { field[0] = x.head, field[1] = x.tail; }

template <class... Parts> struct Key {
    DEVICE u64 mixed(u64 hash) const { return hash; }
    DEVICE bool operator==(const Key&) const { return true; }
    DEVICE bool is_in(const u64*) const { return true; }
    DEVICE u64* store(u64* record) const { return record; }
};

template <class First, class... Rest> struct Key<First, Rest...> {
    static constexpr u32 STEP = sizeof(First) / 8;
    First first;
    Key<Rest...> rest;

    DEVICE u64 mixed(u64 hash) const { return rest.mixed(mix(hash, first)); }
    DEVICE bool operator==(const Key& other) const { return first == other.first && rest == other.rest; }
    DEVICE bool is_in(const u64* record) const { return first == load_field((const First*)record) && rest.is_in(record + STEP); }
    // Returns the word after the key.
    DEVICE u64* store(u64* record) const { return store_field(record, first), rest.store(record + STEP); }
};

DEVICE Key<> make_key() { return {}; }
template <class First, class... Rest> DEVICE Key<First, Rest...> make_key(First first, Rest... rest) {
    return {first, make_key(rest...)};
}

// Hash tables use open addressing with linear probing. An empty slot is zero. Otherwise its high
// half is the key's tag, a 32-bit hash whose top bits are the slot where probing starts. Its low
// half identifies the row or the group.
template <class K> DEVICE u32 tag_of(const K& key) {
    u64 hash = key.mixed(0);
    return (u32)((hash ^ hash >> 32) * GOLDEN_RATIO >> 32);
}

DEVICE u32 home_slot(u32 tag, u32 slot_bits) { return tag >> (32 - slot_bits); }
DEVICE u32 next_slot(u32 slot, u32 slot_bits) { return (slot + 1) & (~0u >> (32 - slot_bits)); }

// How many rows ahead a slot is prefetched, in a table that is too large for the nearest caches.
constexpr u32 PREFETCHED_ROWS = 16, LARGE_TABLE_BITS = 14;

// Returns the leader of `key`, or NONE. A slot's low half is 1 + the row.
template <class K, class KeyAt> DEVICE u32 find_hashed(const u64* slots, u32 slot_bits, const K& key, KeyAt key_at) {
    u32 tag = tag_of(key);
    for (u32 slot = home_slot(tag, slot_bits);; slot = next_slot(slot, slot_bits)) {
        // Lanes skip other tags in an inner loop, so that they reconverge and load their keys
        // together.
        u64 entry;
        while ((entry = slots[slot]) != 0 && entry >> 32 != tag) slot = next_slot(slot, slot_bits);
        if (entry == 0 || key == key_at((u32)entry - 1)) return (u32)entry - 1;
    }
}

// Like `find_hashed`, for a direct-addressed table with one slot for each integer from `lowest` on.
DEVICE u32 find_direct(const u32* slots, i64 lowest, u64 span, i64 key) {
    u64 slot = (u64)key - (u64)lowest;
    bool inside = slot < span;
    return (slots[inside ? slot : 0] & -(u32)inside) - 1;
}
