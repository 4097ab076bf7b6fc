// Builds a join's table. One row of each key, its leader, goes in the table. Neither insertion needs
// a lock, because one compare-and-swap claims and fills a slot.
#include "any_column.cuh"

// Records a row's leader, and sets `p.has_repeats` if that is another row.
template <class P> DEVICE void note_leader(const P& p, u32 row, u32 leader) {
    p.leaders[row] = leader;
    if (leader != row && leader != NONE && !load_cached(p.has_repeats)) store_relaxed(p.has_repeats, 1ull);
}

template <class P> DEVICE void insert_direct(const P& p) {
    for_each(p.rows, [&](u32 row) {
        if (!p.keys.is_valid(row)) return note_leader(p, row, NONE);
        u32* slot = p.slots + ((u64)p.keys.values[row] - p.lowest);
        u32 entry = load_relaxed(slot);
        if (entry == 0) entry = atomic_cas(slot, 0u, row + 1);
        note_leader(p, row, entry ? entry - 1 : row);
    });
}

// A build row's key. It hashes as the `Key` that a generated probe makes of the same values.
template <class P> struct BuildKey {
    const P& p;
    u32 row;

    DEVICE bool can_match() const {
        bool all = true;
        NO_UNROLL for (u32 i = 0; i < p.keys.count; i++) all &= p.keys[i].column.is_valid(row);
        return all || p.nulls_match;
    }

    DEVICE u64 mixed(u64 hash) const {
        u64 validity = 0;
        NO_UNROLL for (u32 i = 0; p.nulls_match && i < p.keys.count; i++) {
            validity |= (u64)p.keys[i].column.is_valid(row) << i % 8 * 8;
            if (i % 8 == 7 || i + 1 == p.keys.count) hash = mix(hash, validity), validity = 0;
        }
        NO_UNROLL for (u32 i = 0; i < p.keys.count; i++) {
            AnyColumn column = p.keys[i].column;
            i128 part = column.key(row);
            hash = column.kind == KIND_STRING ? mix(hash, as_string(part)) : column.kind == KIND_WIDE ? mix(hash, part) : mix(hash, (u64)part);
        }
        return hash;
    }

    DEVICE bool equals(u32 other) const {
        NO_UNROLL for (u32 i = 0; i < p.keys.count; i++) {
            AnyColumn column = p.keys[i].column;
            i128 own = column.key(row), theirs = column.key(other);
            bool are_equal = column.kind == KIND_STRING ? as_string(own) == as_string(theirs) : own == theirs;
            if (!are_equal || column.is_valid(row) != column.is_valid(other)) return false;
        }
        return true;
    }
};

template <class P> DEVICE u32 insert_key(const P& p, u32 row, u32 tag) {
    for (u32 slot = home_slot(tag, p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u64 entry = load_relaxed(p.slots + slot);
        if (entry == 0 && (entry = atomic_cas(p.slots + slot, 0ull, (u64)tag << 32 | (row + 1))) == 0) return row;
        if (entry >> 32 == tag && BuildKey<P>{p, row}.equals((u32)entry - 1)) return (u32)entry - 1;
    }
}

template <class P> DEVICE void insert_hashed(const P& p) {
    struct Hashed { u32 tag; bool can_match; };
    auto hash = [&](u32 row) {
        BuildKey<P> key = {p, row};
        u32 tag = tag_of(key);
        prefetch(p.slots + home_slot(tag, p.slot_bits));
        return Hashed{tag, key.can_match()};
    };
    auto insert = [&](u32 row, Hashed key) { note_leader(p, row, key.can_match ? insert_key(p, row, key.tag) : NONE); };
    for (u64 first = (u64)block() * FOR_EACH_TILE; first < p.rows; first += (u64)blocks() * FOR_EACH_TILE) {
        in_batches<PREFETCHES ? 16 : 1, BLOCK>(thread(), first, least(first + FOR_EACH_TILE, (u64)p.rows), hash, insert);
    }
}
