// One pass of a stable LSD radix sort of (key, row) pairs, on the 8 bits from `p.shift`.
//
// The input is cut into `p.chunks` runs of `p.span` pairs. `count_digits` builds each chunk's
// histogram, a scan turns the counts into offsets, and `scatter_digits` moves the pairs there.
#include "basics.cuh"

constexpr u32 DIGITS = 256;

template <class P, class K> DEVICE u32 digit_of(const P& p, K key) { return (u32)(key >> p.shift) % DIGITS; }

// Finds the bits in which any key differs from the first. No pass is spent on the others.
template <class P> DEVICE void differing_bits(const P& p) {
    u64 bits = 0, first = p.keys[0];
    for_each(p.count, [&](u32 i) { bits |= p.keys[i] ^ first; });
    bits = warp_reduce(bits, [](u64 a, u64 b) { return a | b; });
    if (lane() == 0 && (bits & ~load_relaxed(p.bits))) atomic_or(p.bits, bits);
}

template <class P> DEVICE void count_digits(const P& p) {
    SHARED u32 counts[DIGITS];
    for (u32 chunk = block(); chunk < p.chunks; chunk += blocks()) {
        for (u32 digit = thread(); digit < DIGITS; digit += BLOCK) counts[digit] = 0;
        sync_block();
        u32 first = chunk * p.span, end = first + least(p.span, p.count - first);
        for (u32 i = first + thread(); i < end; i += BLOCK) shared_add(counts + digit_of(p, p.keys[i]), 1);
        sync_block();
        for (u32 digit = thread(); digit < DIGITS; digit += BLOCK) p.counts[digit * p.chunks + chunk] = counts[digit];
    }
}

// A tile is sorted in shared memory first, so that the writes to global memory are coalesced.
template <class P> DEVICE void scatter_digits(const P& p) {
    typedef typename P::Word K;
    constexpr u32 ITEMS = RADIX_TILE / BLOCK;
    SHARED K sorted_keys[RADIX_TILE];
    SHARED u32 sorted_rows[RADIX_TILE];
    SHARED u16 of_warp[WARPS][DIGITS];  // a warp's count of a digit, then its first slot for it
    SHARED u32 next_place[DIGITS];      // where the chunk's next pair with a digit goes
    SHARED u32 slot_to_place[DIGITS];

    for (u32 chunk = block(); chunk < p.chunks; chunk += blocks()) {
        for (u32 digit = thread(); digit < DIGITS; digit += BLOCK) next_place[digit] = p.places[digit * p.chunks + chunk];
        u32 end = chunk * p.span + least(p.span, p.count - chunk * p.span);
        for (u32 first = chunk * p.span; first < end; first += RADIX_TILE) {
            u32 size = least(RADIX_TILE, end - first), own = warp() * ITEMS * WARP + lane();
            u16* counts = of_warp[warp()];
            for (u32 digit = lane(); digit < DIGITS; digit += WARP) counts[digit] = 0;
            sync_warp();

            // Keys are read again below, from the cache, as holding them would halve the occupancy.
            u32 ranked[ITEMS];  // an item's digit, then its rank in the warp times DIGITS as well
            UNROLL for (u32 item = 0; item < ITEMS; item++) {
                ranked[item] = digit_of(p, p.keys[first + least(own + item * WARP, size - 1)]);
            }
            UNROLL for (u32 item = 0; item < ITEMS; item++) {
                bool present = own + item * WARP < size;
                u32 digit = ranked[item], peers = match_any(present ? digit : NONE);
                u32 rank = count_ones(peers & lanes_below()), before = counts[digit];
                sync_warp();
                if (present && rank == 0) counts[digit] = before + count_ones(peers);
                sync_warp();
                ranked[item] += (before + rank) * DIGITS;
            }
            sync_block();

            if (warp() == 0) {
                u32 before = 0;
                NO_UNROLL for (u32 digit = lane(); digit < DIGITS; digit += WARP) {
                    u32 total = 0;
                    for (u32 w = 0; w < WARPS; w++) total += of_warp[w][digit];
                    u32 running = before + warp_inclusive_sum(total), slot = running - total;
                    slot_to_place[digit] = next_place[digit] - slot;
                    next_place[digit] += total;
                    for (u32 w = 0; w < WARPS; w++) {
                        u32 count = of_warp[w][digit];
                        of_warp[w][digit] = slot;
                        slot += count;
                    }
                    before = shuffle(running, WARP - 1);
                }
            }
            sync_block();

            UNROLL for (u32 item = 0; item < ITEMS; item++) {
                u32 i = first + own + item * WARP;
                if (own + item * WARP >= size) continue;
                u32 slot = counts[ranked[item] % DIGITS] + ranked[item] / DIGITS;
                sorted_keys[slot] = p.keys[i];
                sorted_rows[slot] = p.rows[i];
            }
            sync_block();

            for (u32 slot = thread(); slot < size; slot += BLOCK) {
                u32 place = slot_to_place[digit_of(p, sorted_keys[slot])] + slot;
                p.sorted_keys[place] = sorted_keys[slot];
                p.sorted_rows[place] = sorted_rows[slot];
            }
        }
    }
}
