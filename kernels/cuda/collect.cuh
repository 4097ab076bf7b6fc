// The sink that writes the selected rows through `p.write`, packed and in order. It is a
// single-pass stream compaction: decoupled look-back gives each warp its offset in the output.
#include "look_back.cuh"
#include "pipeline.cuh"

template <class P> DEVICE void collect(const P& p) {
    SHARED typename Selection<P>::List lists[WARPS];
    Selection<P> rows(p, lists);
    for (u32 tile; (tile = take_tile(&p.status->tickets)) < rows.tiles();) {
        rows.choose(tile);
        u32 before = (u32)warp_prefix(p.look_back, tile, rows.count);
        rows.for_rows([&](auto at) { return p.read(at); }, [&](u32 slot, const auto& row) { p.write(before + slot, row); });
        if (tile == rows.tiles() - 1 && thread() == BLOCK - 1) p.status->produced = before + rows.count;
    }
    rows.report();
}
