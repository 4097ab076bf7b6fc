// Functions of integers and decimals. One that can fail returns false.
#include "number.cuh"

// The most digits that a decimal of this width may have.
template <class T> constexpr i32 DECIMAL_DIGITS = sizeof(T) == 4 ? 9 : sizeof(T) == 8 ? 18 : 38;

// Returns a power of ten, for at most 38 digits.
DEVICE i128 ten_to(u32 digits) {
    u128 result = 1, square = 10;
    for (; digits; digits >>= 1, square *= square) {
        if (digits & 1) result *= square;
    }
    return (i128)result;
}

template <class T> DEVICE bool checked_abs(T x, T& out) { return narrow((i128)magnitude(x), out); }
DEVICE i128 wrapping_abs(i128 x) { return (i128)magnitude(x); }

// Rounds a decimal to an integer value: `ceil` if `UP`, and else `floor`.
template <bool UP, i32 PRECISION, i32 SCALE, class T> DEVICE bool ceil_or_floor(i128 x, T& out) {
    u128 unit = ten_to(SCALE), size = magnitude(x);
    size = quotient(UP == (x > 0) ? size + (unit - 1) : size, unit) * unit;
    if (size >= (u128)ten_to(PRECISION)) return false;
    out = (T)(x < 0 ? -size : size);
    return true;
}

template <class T> DEVICE bool round_integer(T x, i32 places, T& out) {
    out = places >= 0 ? x : 0;
    if (places >= 0 || places < -19) return true;
    i128 unit = ten_to(-places);
    return unit > HIGHEST<T> || narrow(rounded_quotient((i128)x, unit) * unit, out);
}

// If `checked`, the result may have no more digits than a decimal of its width.
template <class T> DEVICE bool round_decimal(i128 x, i32 places, i32 precision, i32 scale, i32 new_scale, bool checked, T& out) {
    if (places < least(0, scale - precision)) {
        x = 0;
    } else if (places < scale) {
        u32 zeros = new_scale - places;
        if (zeros > DECIMAL_DIGITS<T>) return false;
        if (!checked_multiply(rounded_quotient(x, ten_to(scale - places)), ten_to(zeros), x)) return false;
    }
    return narrow(x, out) && (!checked || magnitude(x) < (u128)ten_to(DECIMAL_DIGITS<T>));
}

template <i32 SCALE, class T> DEVICE T trunc_decimal(i128 x, i64 places) {
    if (places >= SCALE) return (T)x;
    if (places <= SCALE - DECIMAL_DIGITS<T>) return 0;
    i128 unit = ten_to(SCALE - places);
    return (T)(quotient(x, unit) * unit);
}

// Uses Euclid's algorithm until both numbers fit a word, and then Stein's binary GCD, which needs
// no division.
NOINLINE u128 common_divisor(u128 a, u128 b) {
    while (b != 0 && (a | b) >> 64) {
        u128 rest = a - long_quotient(a, b) * b;
        a = b;
        b = rest;
    }
    if (a == 0 || b == 0) return a | b;
    u64 odd = (u64)a >> lowest_one((u64)a);
    for (u64 other = (u64)b; other != 0;) {
        other >>= lowest_one(other);
        u64 smaller = least(odd, other);
        other = greatest(odd, other) - smaller;
        odd = smaller;
    }
    return odd << lowest_one((u64)(a | b));
}

DEVICE bool integer_gcd(i64 a, i64 b, i64& out) { return narrow((i128)common_divisor(magnitude(a), magnitude(b)), out); }

template <class T> DEVICE bool decimal_gcd(i128 a, i128 b, T& out) {
    out = (T)common_divisor(magnitude(a), magnitude(b));
    return a != LOWEST<T> && b != LOWEST<T>;
}

template <class T> DEVICE bool checked_lcm(i128 a, i128 b, T& out) {
    out = 0;
    if (a == 0 || b == 0) return true;
    if (a == LOWEST<T> || b == LOWEST<T>) return false;
    i128 multiple = (i128)quotient(magnitude(a), common_divisor(magnitude(a), magnitude(b)));
    return checked_multiply(multiple, (i128)magnitude(b), multiple) && narrow(multiple, out);
}

DEVICE bool checked_factorial(i64 n, i64& out) {
    if (n < 0 || n > 20) return false;
    NO_UNROLL for (out = 1; n > 1; n--) out *= n;
    return true;
}
