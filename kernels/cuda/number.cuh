// Arithmetic and casts with Arrow's rules. A function that can fail returns false.
#include "basics.cuh"

template <class T> constexpr bool IS_SIGNED = T(-1) < T(0);
template <class T> constexpr T HIGHEST = T(~(u128)0 >> (128 - 8 * sizeof(T) + IS_SIGNED<T>));
template <class T> constexpr T LOWEST = T(~HIGHEST<T>);

template <class T> DEVICE T wrapping_add(T a, T b) { return (T)((u64)a + (u64)b); }
template <class T> DEVICE T wrapping_subtract(T a, T b) { return (T)((u64)a - (u64)b); }
template <class T> DEVICE T wrapping_multiply(T a, T b) { return (T)((u64)a * (u64)b); }

DEVICE u128 magnitude(i128 x) { return x < 0 ? -(u128)x : (u128)x; }

DEVICE bool checked_add(i128 a, i128 b, i128& out) {
    out = (i128)((u128)a + (u128)b);
    return ((a ^ out) & (b ^ out)) >= 0;
}

DEVICE bool checked_subtract(i128 a, i128 b, i128& out) {
    out = (i128)((u128)a - (u128)b);
    return ((a ^ b) & (a ^ out)) >= 0;
}

DEVICE bool checked_multiply(i128 a, i128 b, i128& out) {
    out = (i128)((u128)a * (u128)b);
    u128 large = greatest(magnitude(a), magnitude(b)), small = least(magnitude(a), magnitude(b));
    u128 low = (u128)(u64)large * (u64)small;
    u128 high = (u128)(u64)(large >> 64) * (u64)small + (low >> 64);
    u128 product = high << 64 | (u64)low;
    return (small >> 64 == 0) & (high >> 64 == 0) & (product <= (u128)HIGHEST<i128> + ((a < 0) != (b < 0)));
}

// A 128-bit division is a long loop, so kernels share one copy and avoid it where they can.
NOINLINE u128 long_quotient(u128 a, u128 b) {
    return a / b;
}

DEVICE u128 quotient(u128 a, u128 b) { return (a | b) >> 64 == 0 ? (u64)a / (u64)b : long_quotient(a, b); }

template <class T> DEVICE T quotient(T a, T b) { return a / b; }
DEVICE i128 quotient(i128 a, i128 b) {
    u128 size = quotient(magnitude(a), magnitude(b));
    return (i128)((a < 0) != (b < 0) ? -size : size);
}

template <class T> DEVICE bool checked_divide(T a, T b, T& out) {
    if (b == 0 || (IS_SIGNED<T> && a == LOWEST<T> && b == T(-1))) return false;
    out = quotient(a, b);
    return true;
}

template <class T> DEVICE bool checked_remainder(T a, T b, T& out) {
    if (b == 0) return false;
    out = IS_SIGNED<T> && b == T(-1) ? 0 : a % b;
    return true;
}

DEVICE bool checked_remainder(i128 a, i128 b, i128& out) {
    i128 integer;
    if (!checked_divide(a, b, integer)) return false;
    out = a - integer * b;
    return true;
}

// Divides by `unit`, a power of ten above 1, and rounds halves away from zero.
template <class T> DEVICE T rounded_quotient(T a, T unit) {
    T integer = quotient(a, unit), rest = a - integer * unit;
    return integer + (rest >= unit / 2) - (rest <= -(unit / 2));
}

// These flip the sign bit, because hardware negation need not flip the sign of a NaN.
DEVICE f32 negated(f32 x) { return bit_cast<f32>(bit_cast<u32>(x) ^ 1u << 31); }
DEVICE f64 negated(f64 x) { return bit_cast<f64>(bit_cast<u64>(x) ^ 1ull << 63); }

// Canonicalises a NaN. A GPU gives a computed f32 NaN another payload than a CPU does, and
// comparisons go by bits.
DEVICE f32 plain_nan(f32 x) { return x == x ? x : bit_cast<f32>((bit_cast<u32>(x) & 1u << 31) | 0x7FC00000); }
DEVICE f64 plain_nan(f64 x) { return x; }

// Canonicalises a zero, so that -0.0 has the bits of 0.0.
template <class T> DEVICE T plain_zero(T x) { return x == 0 ? T(0) : x; }

// Returns an unsigned integer that sorts as the value does. Floats follow IEEE 754's total order.
template <class T> DEVICE u64 ordinal(T x) { return (u64)x ^ (u64)IS_SIGNED<T> << 63; }
DEVICE u64 ordinal(f32 x) { return bit_cast<u32>(x) ^ ((u32)(bit_cast<i32>(x) >> 31) | 1u << 31); }
DEVICE u64 ordinal(f64 x) { return bit_cast<u64>(x) ^ ((u64)(bit_cast<i64>(x) >> 63) | 1ull << 63); }

template <class T> DEVICE T from_ordinal(u64 x) { return (T)(x ^ (u64)IS_SIGNED<T> << 63); }
template <> DEVICE f32 from_ordinal(u64 x) { return bit_cast<f32>((u32)(x >> 31 & 1 ? x ^ 1u << 31 : ~x)); }
template <> DEVICE f64 from_ordinal(u64 x) { return bit_cast<f64>(x >> 63 ? x ^ 1ull << 63 : ~x); }
template <class T> DEVICE T from_complement(u64 x) { return from_ordinal<T>(~x); }

// Adds 2^bits to an integer whose magnitude has `bits` bits, so that it sorts as unsigned, and
// returns one word of that.
DEVICE u64 biased_word(i128 x, u32 bits, u32 word) { return (u64)(((u128)x + ((u128)1 << bits)) >> 64 * word); }

template <class T> DEVICE bool narrow(i128 x, T& out) {
    out = (T)x;
    // NVRTC 12.0 cannot compile a comparison of a widened u64 with the limits of i64.
    return (i128)out == x;
}

// Truncates towards zero, and returns false if the result is out of range or NaN.
template <class T> DEVICE bool float_to_integer(f64 x, T& out) {
    f64 integer = round_to_zero(x);
    constexpr f64 START = (f64)LOWEST<T>, END = 2 * (f64)(HIGHEST<T> / 2 + 1);
    if (!(integer >= START && integer < END)) return false;
    out = (T)integer;
    return true;
}

DEVICE f64 to_float(i64 x) { return (f64)x; }

// Converts with a single rounding. The bits below the top 64 become a sticky bit, which tells a tie
// from more than a tie.
DEVICE f64 to_float(i128 x) {
    u128 size = magnitude(x);
    f64 scale = x < 0 ? -1.0 : 1.0;
    for (; size >> 64; scale *= 256) size = size >> 8 | ((u8)size != 0);
    return (f64)(u64)size * scale;
}

DEVICE i128 high_half(i128 x) { return x >> 64; }
DEVICE i128 low_half(i128 x) { return (u64)x; }

// Computes the mean of decimals whose sum is `high` * 2^64 + `low`, scaled up by `unit`. Returns
// false if it exceeds `limit`.
DEVICE bool decimal_mean(i128 high, i128 low, u64 count, i64 unit, i128 limit, i128& out) {
    high += low >> 64;
    u64 bottom = (u64)low;
    bool negative = high < 0;
    if (negative) {
        high = ~high + (bottom == 0);
        bottom = -bottom;
    }
    u128 divisor = count, upper = quotient((u128)high, divisor);
    u128 rest = ((u128)high - upper * count) << 64 | bottom;
    u128 lower = quotient(rest, divisor);
    i128 fraction = (i128)quotient((rest - lower * count) * (u64)unit, divisor);
    if (upper >> 63 || !checked_multiply((i128)(upper << 64 | lower), unit, out)) return false;
    if (out > limit - fraction) return false;
    out = negative ? -(out + fraction) : out + fraction;
    return true;
}
