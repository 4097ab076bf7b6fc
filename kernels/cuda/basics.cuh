// Loops, warp collectives and searches that every kernel uses.
#include "port.cuh"

// The row or group number that means there is none.
constexpr u32 NONE = ~0u;
constexpr u32 WARPS = BLOCK / WARP;

DEVICE u32 lane() { return thread() % WARP; }
DEVICE u32 warp() { return thread() / WARP; }
DEVICE u32 lanes_below() { return (1u << lane()) - 1; }

template <class T> DEVICE constexpr T least(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE constexpr T greatest(T a, T b) { return a < b ? b : a; }

template <class To, class From> DEVICE To bit_cast(From from) {
    To to;
    copy_bytes(&to, &from, sizeof(To));
    return to;
}

DEVICE u64 swap_bytes(u64 x) { return (u64)swap_bytes((u32)x) << 32 | swap_bytes((u32)(x >> 32)); }
DEVICE i128 join_words(u64 low, u64 high) { return (i128)((u128)high << 64 | low); }

// The forms of a kernel's argument other than one `P` by value. `device/source.rs` chooses.
template <class P> using Pointer = const P*;
template <class P> struct Parts { const P* parts; u32 count; };

// Any number of structs in an argument. A long list is a table in device memory.
template <class T> struct List {
    alignas(8) u32 count;
    const T* table;
    T own[INLINE_ITEMS];
    DEVICE T operator[](u32 index) const {
        if (table) return table[index];
        return own[index];
    }
};

// A grid-stride loop that calls `visit` for each index below `count`. A block takes `TILE`
// consecutive indices at a time.
template <u32 TILE = FOR_EACH_TILE, class Visit> DEVICE void for_each(u64 count, Visit visit) {
    for (u64 first = (u64)block() * TILE; first < count; first += (u64)blocks() * TILE) {
        u64 end = least(first + TILE, count);
        for (u64 i = first + thread(); i < end; i += BLOCK) visit(i);
    }
}

// Calls `use(i, read(i))` for this thread's share of `first..end`, among `THREADS` threads of which it
// is number `own`. It reads `ROWS` values before it uses any, so that their loads are in flight
// together. Past the end it reads the last one again, which is cheaper than a branch.
template <u32 ROWS, u32 THREADS, class Read, class Use> DEVICE void in_batches(u32 own, u32 first, u32 end, Read read, Use use) {
    NO_UNROLL for (u32 i = first + own; i < end; i += ROWS * THREADS) {
        decltype(read(i)) values[ROWS];
        UNROLL for (u32 r = 0; r < ROWS; r++) values[r] = read(r ? least(i + r * THREADS, end - 1) : i);
        UNROLL for (u32 r = 0; r < ROWS; r++) {
            if (r == 0 || i + r * THREADS < end) use(i + r * THREADS, values[r]);
        }
    }
}

// Returns the sum of `x` over this lane and those below it, by a Hillis-Steele scan.
template <class T> DEVICE T warp_inclusive_sum(T x) {
    UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) {
        T below = shuffle(x, lane() - distance);
        if (lane() >= distance) x += below;
    }
    return x;
}

// Returns the combination of all lanes' `x` to every lane, by a butterfly reduction.
template <class T, class Combine> DEVICE T warp_reduce(T x, Combine combine) {
    NO_UNROLL for (u32 distance = 1; distance < WARP; distance *= 2) x = combine(x, shuffle(x, lane() ^ distance));
    return x;
}

template <class T> DEVICE T warp_sum(T x) {
    return warp_reduce(x, [](T a, T b) { return a + b; });
}

// Returns the first index in [low, high] at which `reached` holds. It must hold from there on, and
// is assumed to hold at `high`.
template <class Test> DEVICE u32 binary_search(u32 low, u32 high, Test reached) {
    // A short range is in the cache, and is searched with no branch to mispredict. In a long one, even
    // a guess that is often wrong pays, as it starts the next load early.
    constexpr u32 SHORT_RANGE = 256;
    if (high - low <= SHORT_RANGE) {
        NO_UNROLL for (u32 count = high - low; count > 0; count /= 2) low += (count - count / 2) * !reached(low + count / 2);
        return low;
    }
    while (low < high) {
        u32 middle = low + (high - low) / 2;
        if (reached(middle)) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Galloping (exponential) search. It is like `binary_search`, but its time grows only with the
// distance from `low`.
template <class Test> DEVICE u32 gallop(u32 low, u32 high, Test reached) {
    u32 step = 1;
    for (; step <= high - low && !reached(low + step - 1); step *= 2) low += step;
    return binary_search(low, low + least(step - 1, high - low), reached);
}
