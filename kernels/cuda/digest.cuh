// The t-digest behind `approx_percentile_cont`, whose rows are centroids in sorted order. A centroid stands
// for `weight` values, and `so_far` of its group's `count` come no later. Its `spread` is 1 if those values
// are all equal, and else its weight. `aggregate/digest.rs` is the host side.
#include "number.cuh"

// Numbers the centroid that a row is merged into, by where its middle falls on DataFusion's scale, which
// has `size` steps that narrow towards both tails. A group's first and last rows are never merged.
DEVICE u32 centroid_number(i64 weight, i64 so_far, i64 count, u32 size) {
    if (so_far == weight || so_far == count) return so_far == weight ? 0 : size + 2;
    f64 middle = (so_far - 0.5 * weight) / count, from_end = square_root(0.5 * least(middle, 1 - middle));
    return 1 + (u32)(size * (middle < 0.5 ? from_end : 1 - from_end));
}

// Keeps a mean among its values, which rounding, an infinity or a NaN could take it out of.
DEVICE f64 centroid_mean(f64 mean, f64 lowest, f64 highest) { return mean > lowest ? least(mean, highest) : lowest; }

// The answer is made from the value in whose share of the ranks the percentile lies, and its two
// neighbours. For values that were never merged, it is then DataFusion's. Returns the rank of the one that
// is `offset` places after the first, or else of the nearest.
DEVICE i64 digest_place(i64 count, f64 fraction, i32 offset = 0) {
    i64 place = least((i64)(fraction * count), count - 1);
    return least(greatest(place + offset, (i64)0), count - 1);
}

// Estimates the value at that rank, and returns false unless the rank is in this centroid. The values
// are taken to lie on a line from its mean, at its middle, to the nearest point of the centroid beside it.
template <i32 OFFSET>
DEVICE bool value_near_fraction(i64 weight, i64 so_far, i64 count, f64 fraction, f64 mean, i64 spread, f64 before, i64 spread_before,
                                f64 after, i64 spread_after, f64& out) {
    i64 place = digest_place(count, fraction, OFFSET);
    f64 distance = place - so_far + 0.5 * (weight + 1);
    f64 rise = distance < 0 ? (mean - before) / (spread + spread_before) : (after - mean) / (spread + spread_after);
    out = spread > 1 && rise - rise == 0 ? mean + 2 * distance * rise : mean;
    return so_far - weight <= place && place < so_far;
}

// The value stands at the middle of its share, and the slope there is that between its neighbours.
template <class T> DEVICE T digest_quantile(f64 before, f64 value, f64 after, i64 count, f64 fraction) {
    if (fraction <= 0 || fraction >= 1) return plain_nan((T)value);
    i64 place = digest_place(count, fraction);
    f64 slope = count > 1 ? (after - before) / (place > 0 && place < count - 1 ? 2 : 1) : 0;
    f64 estimate = (value + 0.0) + (fraction * count - place - 0.5) * slope;
    return plain_nan((T)(estimate < before ? before : estimate > after ? after : estimate));
}
