// Intervals of every type. The fields of one lie in an `i128` that orders as Arrow orders intervals:
// months, then days, then nanoseconds, with the sign bits of the last two flipped.
#include "basics.cuh"

struct Interval {
    i32 months, days;
    i64 nanoseconds;
};

DEVICE Interval interval_of(i128 bits) { return {(i32)(bits >> 96), (i32)((u32)(bits >> 64) ^ 1u << 31), (i64)((u64)bits ^ 1ull << 63)}; }

DEVICE i128 bits_of(Interval interval) {
    return join_words((u64)interval.nanoseconds ^ 1ull << 63, (u64)(u32)interval.months << 32 | ((u32)interval.days ^ 1u << 31));
}
