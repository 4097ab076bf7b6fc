// An exclusive prefix sum, by decoupled look-back. `p.starts[i]` becomes the sum of `p.sizes`
// before `i`, for `i` up to and including `p.count`.
#include "look_back.cuh"

template <class P> DEVICE void scan(const P& p) {
    constexpr u32 WARP_ROWS = TILE / WARPS;
    for (u32 tile; (tile = take_tile(p.state)) <= p.count / TILE;) {
        u32 first = tile * TILE + warp() * WARP_ROWS + lane();
        auto size = [&](u32 i) -> u64 { return i < p.count ? p.sizes[i] : 0; };
        u64 own = 0;
        for (u32 step = 0; step < WARP_ROWS; step += WARP) own += size(first + step);
        u64 before = warp_prefix(p.state + 1, tile, warp_sum(own));
        for (u32 step = 0; step < WARP_ROWS; step += WARP) {
            u32 i = first + step;
            u64 running = before + warp_inclusive_sum(size(i));
            if (i <= p.count) p.starts[i] = running - size(i);
            before = shuffle(running, WARP - 1);
        }
    }
}
