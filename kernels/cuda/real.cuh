// Functions of floats, each for `f32` and `f64`. Where Rust has a formula instead of a call to the
// maths library, so do we, since it decides the last digits and where a result overflows.
#include "number.cuh"

#define FROM_LIBM(name, c_name)                                                       \
    template <class F, class... More> DEVICE F name(F x, More... more) {              \
        if constexpr (sizeof(F) == 4) return plain_nan(LIBM(c_name##f)(x, more...));  \
        else return LIBM(c_name)(x, more...);                                         \
    }

FROM_LIBM(real_ceil, ceil)
FROM_LIBM(real_floor, floor)
FROM_LIBM(real_round, round)
FROM_LIBM(real_trunc, trunc)
FROM_LIBM(real_sqrt, sqrt)
FROM_LIBM(real_fma, fma)
FROM_LIBM(real_exp, exp)
FROM_LIBM(real_ln, log)
FROM_LIBM(real_ln_1p, log1p)
FROM_LIBM(real_hypot, hypot)
FROM_LIBM(real_sin, sin)
FROM_LIBM(real_cos, cos)
FROM_LIBM(real_tan, tan)
FROM_LIBM(real_asin, asin)
FROM_LIBM(real_acos, acos)
FROM_LIBM(real_atan, atan)
FROM_LIBM(real_atan2, atan2)
FROM_LIBM(real_sinh, sinh)
FROM_LIBM(real_cosh, cosh)
FROM_LIBM(real_tanh, tanh)
// A GPU's forms of these can miss a whole result by its last bit, which `floor` or a cast would
// turn into a whole unit. They are put right below.
FROM_LIBM(rough_cbrt, cbrt)
FROM_LIBM(rough_log2, log2)
FROM_LIBM(rough_log10, log10)
FROM_LIBM(rough_power, pow)

template <class F> DEVICE F quiet_nan() {
    if constexpr (sizeof(F) == 4) return bit_cast<F>(0x7FC00000u);
    else return bit_cast<F>(0x7FF8ull << 48);
}

DEVICE f32 real_abs(f32 x) { return bit_cast<f32>(bit_cast<u32>(x) & ~0u >> 1); }
DEVICE f64 real_abs(f64 x) { return bit_cast<f64>(bit_cast<u64>(x) & ~0ull >> 1); }

// These two take any number.
template <class T> DEVICE bool is_nan(T x) { return x != x; }
template <class T> DEVICE bool is_zero(T x) { return x == 0; }

template <class F> DEVICE F real_signum(F x) { return is_nan(x) ? quiet_nan<F>() : F((x > 0) - (x < 0)); }

constexpr f64 HALF_TURN = 3.14159265358979323846;
template <class F> DEVICE F real_degrees(F x) { return plain_nan(x * F(180 / HALF_TURN)); }
template <class F> DEVICE F real_radians(F x) { return plain_nan(x * (F(HALF_TURN) / 180)); }
template <class F> DEVICE F real_cot(F x) { return plain_nan(1 / real_tan(x)); }

template <class F> DEVICE F real_asinh(F x) {
    F size = real_abs(x), inverse = 1 / size;
    if (size == 0) return x;
    F result = real_ln_1p(size + size / (real_hypot(F(1), inverse) + inverse));
    return x < 0 ? -result : result;
}

template <class F> DEVICE F real_acosh(F x) {
    return x < 1 ? quiet_nan<F>() : real_ln(x + real_sqrt(x - 1) * real_sqrt(x + 1));
}

template <class F> DEVICE F real_atanh(F x) { return plain_nan(real_ln_1p(2 * x / (1 - x)) / 2); }

// Rust's `powi`, which rounds at each step.
template <class F> DEVICE F whole_power(F base, i32 exponent) {
    F result = 1;
    ROLLED for (u32 bits = (u32)magnitude(exponent); bits; bits >>= 1, base *= base) {
        if (bits & 1) result *= base;
    }
    return exponent < 0 ? 1 / result : result;
}

template <class F> DEVICE F round_to_places(F x, i32 places) {
    F factor = (F)whole_power(10.0, places);
    return plain_nan(real_round(x * factor) / factor);
}

template <class F> DEVICE F trunc_to_places(F x, i64 places) {
    F factor = whole_power(F(10), (i32)places);
    return plain_nan(real_trunc(x * factor) / factor);
}

// Only without places does DataFusion's `trunc` drop the sign of a zero.
template <class F> DEVICE F real_whole_part(F x) { return real_trunc(plain_zero(x)); }

template <class F> DEVICE bool checked_sqrt(F x, F& out) {
    out = real_sqrt(x);
    return !(x < 0);
}

// Rust rounds this one correctly. A Newton step on the exact residual does too.
template <class F> OUTLINED F real_cbrt(F x) {
    bool tiny = real_abs((f64)x) < 0x1p-900;
    f64 cube = tiny ? x * 0x1p300 : x, root = rough_cbrt(cube), square = root * root;
    f64 step = (real_fma(square, root, -cube) + real_fma(root, root, -square) * root) / (3 * square);
    return is_nan(step) ? x : F((root - step) * (tiny ? 0x1p-100 : 1));
}

// `rough`, or the whole number beside it if `x` is that power of `base`.
template <class F> DEVICE F exact_logarithm(F rough, f64 base, F x) {
    F whole = real_round(rough);
    // A subnormal is too coarse to stand for a power.
    bool near = real_abs(rough - whole) < F(1e-4) && x >= F(sizeof(F) == 4 ? 0x1p-126 : 0x1p-1022);
    return near && (F)whole_power(base, (i32)whole) == x ? whole : rough;
}

template <class F> DEVICE F real_log2(F x) { return exact_logarithm(rough_log2(x), 2, x); }
template <class F> DEVICE F real_log10(F x) { return exact_logarithm(rough_log10(x), 10, x); }
template <class F> DEVICE F real_log(F base, F x) { return plain_nan(real_ln(x) / real_ln(base)); }

// `unit` is ten to the decimal's scale. Whole powers of a whole base are exact at scale 0 only.
template <class T> OUTLINED f64 decimal_log(f64 base, T x, f64 unit) {
    if (unit == 1 && x > 0 && base >= 2 && base <= HIGHEST<u32> && base == real_trunc(base)) {
        i128 power = 1;
        ROLLED for (u32 count = 0; power <= x; count++) {
            if (power == x) return count;
            if (!checked_multiply(power, (u32)base, power)) break;
        }
    }
    return real_log(base, to_float((i128)x) / unit);
}

// Multiplies instead, as long as no product is rounded.
template <class F> OUTLINED F real_power(F base, F exponent) {
    F steps = real_abs(exponent), result = 1, square = base;
    bool exact = steps < 1024 && steps == real_trunc(steps);
    auto times = [&](F a, F b) {
        // The error of a much smaller product may be too small to see.
        exact &= real_fma(a, b, -(a * b)) == 0 && real_abs(a * b) > 0x1p-900;
        return a * b;
    };
    ROLLED for (u32 bits = exact ? (u32)steps : 0; bits && exact; bits >>= 1) {
        if (bits & 1) result = times(result, square);
        if (bits > 1) square = times(square, square);
    }
    return !exact ? rough_power(base, exponent) : exponent < 0 ? 1 / result : result;
}

DEVICE bool checked_power(f64 base, f64 exponent, f64& out) {
    out = real_power(base, exponent);
    return !(base == 0 && exponent < 0);
}
