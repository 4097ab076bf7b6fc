// Adds up the numbers below `p.count`, to show that blocks, warps and atomics work.
#include "basics.cuh"

template <class P> DEVICE void add_numbers(const P& p) {
    u64 sum = 0;
    for_each(p.count, [&](u32 i) { sum += i; });
    sum = warp_sum(sum);
    if (lane() == 0) atomic_add(p.sum, sum);
}
