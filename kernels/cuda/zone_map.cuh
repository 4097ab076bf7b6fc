// Builds a zone map: the range of a column's values in each run of `p.zone_rows` rows.
#include "any_column.cuh"

struct Zone {
    i128 least, greatest;
    bool has_nulls;
    DEVICE Zone merged(Zone other) const {
        return {::least(least, other.least), ::greatest(greatest, other.greatest), has_nulls || other.has_nulls};
    }
};

// Returns a number that never decreases as the value grows. `column/zone_map.rs` has the same function.
DEVICE i128 zone_key(const AnyColumn& column, u32 row) {
    i128 bits = column.key(row);
    if (column.kind == KIND_F32 || column.kind == KIND_F64) return column.ordinal_of(bits);
    if (column.kind != KIND_STRING) return bits;
    String string = as_string(bits);
    return (u128)join_words(swap_bytes(string.word(8)), swap_bytes(string.word(0))) >> 1;
}

template <class P> DEVICE void map_zones(const P& p) {
    SHARED Zone of_warp[WARPS];
    for (u32 number = block(); (u64)number * p.zone_rows < p.rows; number += blocks()) {
        Zone zone = {HIGHEST<i128>, LOWEST<i128>, false};
        u32 first = number * p.zone_rows, end = first + least(p.zone_rows, p.rows - first);
        for (u32 i = first + thread(); i < end; i += BLOCK) {
            u32 row = row_at(p.index, i);
            if (row == NONE || !p.column.is_valid(row)) {
                zone.has_nulls = true;
            } else {
                i128 key = zone_key(p.column, row);
                zone = zone.merged({key, key, false});
            }
        }
        zone = warp_reduce(zone, [](Zone a, Zone b) { return a.merged(b); });
        sync_block();
        if (lane() == 0) of_warp[warp()] = zone;
        sync_block();
        if (thread() != 0) continue;
        NO_UNROLL for (u32 w = 1; w < WARPS; w++) zone = zone.merged(of_warp[w]);
        u64* words = p.zones + number * ZONE_WORDS;
        store_field(words, zone.least), store_field(words + 2, zone.greatest), words[4] = zone.has_nulls;
    }
}
