// Moves the groups of a hash aggregate to a larger table.
#include "codes.cuh"

// For `groups.cuh`. A tag holds enough of the hash to find the new slot, so no key is read.
template <class P> DEVICE void rehash_slots(const P& p) {
    for_each(1ull << p.old_bits, [&](u64 i) {
        u64 entry = p.old_slots[i];
        if (entry == 0) return;
        u32 slot = home_slot(entry >> 32, p.slot_bits);
        while (load_relaxed(p.slots + slot) || atomic_cas(p.slots + slot, 0ull, entry)) slot = next_slot(slot, p.slot_bits);
    });
}

// For `codes.cuh`. The factor stays the same, so the records are written in nearly the order that
// they are read.
template <class P> DEVICE void rehash_records(const P& p) {
    for_each((1ull << p.old_bits) + 1, [&](u64 i) {
        const u64* old = p.old_records + i * p.stride;
        if (old[0] == 0) return;
        u32 claims = 0;
        u64* record = claim_record(p, i >> p.old_bits ? LAST_CODE : old[0] - 1, claims);
        NO_UNROLL for (u32 word = 1; word < p.stride; word++) record[word] = old[word];
    });
}
