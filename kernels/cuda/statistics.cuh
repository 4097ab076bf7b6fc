// The final step of the statistical aggregates. A function that returns false gives null.
#include "number.cuh"

// `squares` is the sum of squared deviations of `count` values. `DDOF` is 1 for a sample, and 0 for
// a population.
template <u32 DDOF, bool IS_STDDEV> DEVICE bool variance(f64 squares, f64 count, f64& out) {
    out = count > 1 ? squares / (count - DDOF) : 0;
    if (IS_STDDEV) out = square_root(out);
    return count > DDOF;
}

enum class Bivariate { CovarianceOfSample, Covariance, Correlation, Slope, Intercept, Determination, MeanX, MeanY, SquaresX, SquaresY, Products };

template <Bivariate WHICH> DEVICE bool bivariate(f64 count, f64 mean_y, f64 squares_y, f64 mean_x, f64 squares_x, f64 products, f64& out) {
    f64 covariance = products / count, variance_y = squares_y / count, variance_x = squares_x / count;
    bool x_varies = count > 1 && variance_x != 0, both_vary = x_varies && variance_y != 0;
    switch (WHICH) {
    case Bivariate::CovarianceOfSample: out = products / (count - 1); return count > 1;
    case Bivariate::Covariance: out = covariance; break;
    case Bivariate::Correlation:
        out = covariance / square_root(variance_y) / square_root(variance_x);
        return mean_y == mean_y && mean_x == mean_x ? both_vary : mean_y != mean_y && mean_x != mean_x;
    case Bivariate::Slope: out = covariance / variance_x; return x_varies;
    case Bivariate::Intercept: out = mean_y - covariance / variance_x * mean_x; return x_varies;
    case Bivariate::Determination: out = covariance * covariance / (variance_x * variance_y); return both_vary;
    case Bivariate::MeanX: out = mean_x; break;
    case Bivariate::MeanY: out = mean_y; break;
    case Bivariate::SquaresX: out = squares_x; break;
    case Bivariate::SquaresY: out = squares_y; break;
    case Bivariate::Products: out = products; break;
    }
    return count > 0;
}

DEVICE i128 paired(f64 y, f64 x) { return join_words(bit_cast<u64>(y), bit_cast<u64>(x)); }

// Returns whether a value is the one at or below a percentile's position, or with `ABOVE` the one at
// or above it. It is there `times` times, and `so_far` of the group's `count` come no later.
template <bool ABOVE> DEVICE bool is_at_fraction(i64 times, i64 so_far, i64 count, f64 fraction) {
    f64 place = fraction * (count - 1), below = round_to_zero(place), wanted = below + (ABOVE && place > below);
    return so_far - times <= wanted && wanted < so_far;
}

template <class T> DEVICE T midpoint(T low, T high, i64 count) { return count % 2 ? low : plain_nan((low + high) / 2); }

// The midpoint of two decimals. It rounds towards zero, and cannot overflow.
DEVICE i128 exact_midpoint(i128 low, i128 high, i64) {
    i128 floor = (low >> 1) + (high >> 1) + (low & high & 1);
    return floor + (floor < 0 && (low ^ high) & 1);
}

// Interpolates linearly for `percentile_cont`. DataFusion keeps six digits of the weight, and so
// does this.
template <class T> DEVICE T interpolated(T low, T high, i64 count, f64 fraction) {
    f64 place = fraction * (count - 1), rest = place - round_to_zero(place);
    return rest == 0 ? low : plain_nan((T)(low + ((f64)high - low) * (round_to_zero(rest * 1e6) / 1e6)));
}
