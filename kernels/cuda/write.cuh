// The sink that writes each row through `p.write` at its own position, as no step drops any.
#include "pipeline.cuh"

template <class P> DEVICE void write_tile(const P& p, Selection<P>& rows, u32 tile) {
    rows.choose(tile);
    u32 before = rows.first - p.start;
    rows.for_rows([&](auto at) { return p.read(at); }, [&](u32 slot, const auto& row) { p.write(before + slot, row); });
}

template <class P> DEVICE void write_rows(const P& p) {
    SHARED typename Selection<P>::List lists[WARPS];
    Selection<P> rows(p, lists);
    for (u32 tile = block(); tile < rows.tiles(); tile += blocks()) write_tile(p, rows, tile);
    rows.report();
}

// Does that for many `P`s over the same rows, such as the groups of columns of a wide table. None of
// them reports anything.
template <class P> DEVICE void write_parts(Parts<P> all) {
    SHARED typename Selection<P>::List lists[WARPS];
    u32 tiles = Selection<P>(all.parts[0], lists).tiles();
    for (u64 item = block(); item < (u64)tiles * all.count; item += blocks()) {
        Selection<P> rows(all.parts[item / tiles], lists);
        write_tile(rows.p, rows, item % tiles);
    }
}
