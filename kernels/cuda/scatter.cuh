// Partitions rows in one stable pass, as a counting sort does. A warp counts the rows of each part in a
// *span*, a prefix sum turns the counts into places, and the warp then moves all the span's columns.
#include "any_column.cuh"

// Calls `visit` with the number of each of this warp's spans among those of all batches, and with its rows.
template <class P, class Visit> DEVICE void for_spans(const P& p, Visit visit) {
    for (u64 span = block() * WARPS + warp(); span * SCATTER_SPAN < p.rows; span += blocks() * WARPS) {
        visit(p.first_span + (u32)span, (u32)span * SCATTER_SPAN, (u32)least((span + 1) * SCATTER_SPAN, (u64)p.rows));
        sync_warp();
    }
}

template <class P> DEVICE void count_parts(const P& p) {
    SHARED u32 counts[WARPS][MAX_PARTS];
    u32* own = counts[warp()];
    for_spans(p, [&](u32 span, u32 first, u32 end) {
        for (u32 part = lane(); part < p.parts; part += WARP) own[part] = 0;
        sync_warp();
        for (u32 row = first + lane(); row < end; row += WARP) shared_add(own + p.part_of[row], 1);
        sync_warp();
        for (u32 part = lane(); part < p.parts; part += WARP) p.sizes[(u64)part * p.spans + span] = own[part];
    });
}

template <class T> DEVICE void scatter_words(const AnyVector& from, const AnyVector& to, u32 first, u32 count, const u32* places) {
    const T* values = (const T*)from.address + first;
    T* targets = (T*)to.address;
    for (u32 i = lane(); i < count; i += WARP) targets[places[i]] = values[i];
}

DEVICE void scatter_values(const AnyVector& from, const AnyVector& to, u32 first, u32 count, const u32* places) {
    if (from.form != to.form) {
        NO_UNROLL for (u32 i = lane(); i < count; i += WARP) to.set(places[i], from[first + i]);
    } else if (to.width() >= 8) {
        if (to.width() == 16) scatter_words<String>(from, to, first, count, places);
        else scatter_words<u64>(from, to, first, count, places);
    } else if (to.width() >= 2) {
        if (to.width() == 4) scatter_words<u32>(from, to, first, count, places);
        else scatter_words<u16>(from, to, first, count, places);
    } else {
        scatter_words<u8>(from, to, first, count, places);
    }
}

// Gives each of `count` rows the next place of its part. Lanes with one part take neighbouring places.
DEVICE void take_places(const u8* part_of, u32 count, u32* next, u32* places) {
    NO_UNROLL for (u32 i = lane(); i - lane() < count; i += WARP) {
        u32 part = i < count ? part_of[i] : NONE, peers = match_any(part);
        u32 rank = count_ones(peers & lanes_below()), first = i < count ? next[part] : 0;
        sync_warp();
        if (i < count && rank == 0) next[part] = first + count_ones(peers);
        if (i < count) places[i] = first + rank;
        sync_warp();
    }
}

template <class P> DEVICE void scatter_parts(const P& p) {
    constexpr u32 ROUND = 512;
    SHARED u32 next[WARPS][MAX_PARTS], places[WARPS][ROUND];
    for_spans(p, [&](u32 span, u32 first, u32 end) {
        for (u32 part = lane(); part < p.parts; part += WARP) {
            next[warp()][part] = p.starts[(u64)part * p.spans + span];
            if (span == 0) p.part_starts[part] = next[warp()][part];
        }
        sync_warp();
        NO_UNROLL for (; first < end; first += ROUND) {
            u32 count = least(ROUND, end - first), *own = places[warp()];
            take_places(p.part_of + first, count, next[warp()], own);
            NO_UNROLL for (u32 index = 0; index < p.columns.count; index++) {
                const auto column = p.columns[index];
                scatter_values(column.from.values, column.to.values, first, count, own);
                if (!column.to.validity.address) continue;
                NO_UNROLL for (u32 i = lane(); i < count; i += WARP) column.to.validity.address[own[i]] = column.from.is_valid(first + i);
            }
        }
    });
}
