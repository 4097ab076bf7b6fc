// The general tier's sink that stores rows, in place of `discard`, `write_rows` and `collect`. Each operand
// is a temporary in the form of its column, which is in its `low`. With `p.look_back`, rows may be dropped.
#include "look_back.cuh"
#include "primitive.cuh"

template <class T, class Operand> DEVICE void store_segment(const Operand& operand, Segment rows, u32 before) {
    const T* from = segment_in<T>(operand, rows);
    T* to = (T*)operand.low + before;
    in_batches<lane_rows(4), WARP>(lane(), 0, rows.count, [&](u32 i) { return from[i]; }, [&](u32 i, T value) { to[i] = value; });
}

template <class P> DEVICE void store_rows(const P& p) {
    Segments<P> segments(p);
    for (u32 tile; (tile = take_tile(&p.status->tickets)) < p.end_tile;) {
        Segment rows = segments.of_tile(tile);
        u32 before = p.look_back ? (u32)warp_prefix(p.look_back, tile, rows.count) : rows.first - p.start;
        NO_UNROLL for (u32 i = 0; i < p.operands.count; i++) {
            auto operand = p.operands[i];
            switch (operand.form % FORM_SIGNED) {
                case 1: store_segment<u8>(operand, rows, before); break;
                case 2: store_segment<u16>(operand, rows, before); break;
                case 4: store_segment<u32>(operand, rows, before); break;
                case 8: store_segment<u64>(operand, rows, before); break;
                default: store_segment<String>(operand, rows, before);
            }
        }
        if ((tile + 1ull) * p.tile >= p.rows && thread() == BLOCK - 1) p.status->produced = before + rows.count;
    }
    segments.finish();
}
