// The sketch behind `approx_distinct`. A value's hash chooses a register, and a point in that
// register's interval. A register keeps only its lowest and its highest point.
//
// So no point lies outside the span between those two. Distinct values fall as a Poisson process, whose
// most likely rate is the points that were kept over the length that was outside any span. That gives
// the exact count unless a register has three points, which takes hundreds of values. For large counts,
// the standard error is 1 / sqrt(2 * registers), which is 0.78%.
#include "partition.cuh"

// All the intervals together have a length of 2^63.
constexpr u32 POINT_BITS = 63 - SKETCH_BITS;

// The finaliser of SplitMix64 makes each bit depend on all those of the value.
template <class T> DEVICE u64 sketch_hash(T x) {
    u64 hash = mix_value(GOLDEN_RATIO, x);
    hash = (hash ^ hash >> 30) * 0xBF58476D1CE4E5B9;
    hash = (hash ^ hash >> 27) * 0x94D049BB133111EB;
    return hash ^ hash >> 31;
}

DEVICE u32 sketch_register(u64 hash) { return hash >> (64 - SKETCH_BITS); }

// No point is zero, which is an empty register's highest.
DEVICE u64 sketch_point(u64 hash) { return hash % (1ull << POINT_BITS) + 1; }

// `points` were kept in all, and `spans` is the total length between each register's two.
DEVICE u64 sketch_estimate(u64 points, u64 spans) {
    constexpr u64 LENGTH = 1ull << 63;
    return (u64)least(round_half_away(points * ((f64)LENGTH / (LENGTH - spans))), (f64)LENGTH);
}
