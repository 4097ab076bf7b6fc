// The only header that knows its target: NVRTC for a GPU, or the system compiler for the host
// device, where a block is one thread and a warp is one lane.

#include "abi.cuh"

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef __int128 i128;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned __int128 u128;
typedef float f32;
typedef double f64;

#define UNLIKELY(condition) __builtin_expect(condition, false)

#ifdef __CUDACC_RTC__

#define DEVICE __device__ __forceinline__
#define NOINLINE __device__ __noinline__
#define SHARED __shared__
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
// For the few loops that the host should unroll too.
#define UNROLL_ON_BOTH UNROLL
// For a loop in which no round reads what another writes.
#define INDEPENDENT
// The function of this name in C's maths library.
#define LIBM(name) ::name
// `P::RESIDENT` tells the assembler how many blocks must fit on a multiprocessor, so that it does
// not spill registers to fit more.
#define KERNEL(name, Argument, call) \
    extern "C" __global__ __launch_bounds__(BLOCK, P::RESIDENT) void name(const __grid_constant__ Argument p) { call; }

constexpr u32 WARP = 32;
constexpr u32 BLOCK = GPU_BLOCK;
// The shared memory that a block may spend on caching, with four or more blocks on a multiprocessor.
constexpr u32 CACHE_BYTES = 24 << 10;
// The registers that a lane may spend on the states of a few groups, which is under half of the 128 that it then has.
constexpr u32 LANE_GROUP_BYTES = 240;

DEVICE u32 thread() { return threadIdx.x; }
DEVICE u32 block() { return blockIdx.x; }
DEVICE u32 blocks() { return gridDim.x; }
DEVICE void sync_block() { __syncthreads(); }
DEVICE void sync_warp(u32 among = ~0u) { __syncwarp(among); }
DEVICE void backoff() { __nanosleep(32); }

// The time by a clock that all multiprocessors share.
DEVICE u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// A GPU does not prefetch, as other warps run while one waits for memory.
constexpr bool PREFETCHES = false;
DEVICE void prefetch(const void*) {}

// The primitives of the general tier are launched ahead of their sink, each over many tiles.
constexpr bool SINK_CALLS_PRIMITIVES = false;
DEVICE void call_kernel(const u64*, u32, u32) {}

// The rows that a lane loads before it uses the first, given how many would fill the memory pipeline.
DEVICE constexpr u32 lane_rows(u32 wanted) { return wanted; }

// Every lane of the warp must reach these together.
DEVICE u32 ballot(bool vote) { return __ballot_sync(~0u, vote); }
template <class T> DEVICE u32 match_any(T value) { return __match_any_sync(~0u, value); }

// Only the lanes `among` need reach this one, such as those that happen to be active together.
DEVICE u32 active_lanes() { return __activemask(); }
template <class T> DEVICE T shuffle(T value, u32 from, u32 among = ~0u) {
    constexpr u32 WORDS = (sizeof(T) + 3) / 4;
    u32 words[WORDS] = {};
    memcpy(words, &value, sizeof(T));
    UNROLL for (u32 i = 0; i < WORDS; i++) words[i] = __shfl_sync(among, words[i], from);
    memcpy(&value, words, sizeof(T));
    return value;
}

// Whether a rejected row may be stored to the selection vector too, to avoid a branch. On a GPU, it
// would collide with another lane's store.
constexpr bool BRANCHLESS_STORES = false;

DEVICE u32 count_ones(u32 x) { return __popc(x); }
DEVICE u32 count_bits_set(u32 x) { return __popc(x); }
DEVICE u32 lowest_one(u32 x) { return __ffs(x) - 1; }
DEVICE u32 lowest_one(u64 x) { return __ffsll(x) - 1; }
DEVICE u32 highest_one(u32 x) { return 31 - __clz(x); }
DEVICE u32 swap_bytes(u32 x) { return __byte_perm(x, 0, 0x0123); }
DEVICE void copy_bytes(void* to, const void* from, u32 size) { memcpy(to, from, size); }
DEVICE f32 float_remainder(f32 a, f32 b) { return fmodf(a, b); }
DEVICE f64 float_remainder(f64 a, f64 b) { return fmod(a, b); }
DEVICE f64 round_half_away(f64 x) { return round(x); }
DEVICE f64 round_to_zero(f64 x) { return trunc(x); }
DEVICE f64 square_root(f64 x) { return sqrt(x); }

// Loads eight bytes at any address, and touches only the aligned words that hold them.
DEVICE u64 load_unaligned(const u8* at) {
    u32 skew = (u64)at & 7;
    const u64* words = (const u64*)(at - skew);
    return skew == 0 ? words[0] : words[0] >> (8 * skew) | words[1] << (64 - 8 * skew);
}

DEVICE u32 shared_add(u32* at, u32 x) { return atomicAdd(at, x); }
DEVICE u64 shared_cas(u64* at, u64 expected, u64 x) { return atomicCAS(at, expected, x); }
template <class T> DEVICE T atomic_add(T* at, T x) { return atomicAdd(at, x); }
template <class T> DEVICE void atomic_max(T* at, T x) { atomicMax(at, x); }
template <class T> DEVICE void atomic_or(T* at, T x) { atomicOr(at, x); }
template <class T> DEVICE void atomic_xor(T* at, T x) { atomicXor(at, x); }
// Compare-and-swap with relaxed ordering. It returns the old value.
template <class T> DEVICE T atomic_cas(T* at, T expected, T x) { return atomicCAS(at, expected, x); }
template <class T> DEVICE T load_relaxed(const T* at) { return *(const volatile T*)at; }
template <class T> DEVICE void store_relaxed(T* at, T x) { *(volatile T*)at = x; }

// A warp-aggregated increment, which returns this lane's number. The lanes that happen to be active
// together make one atomic addition.
DEVICE u32 aggregated_increment(u64* counter) {
    u32 together = __activemask(), rank = __popc(together & ((1u << threadIdx.x % WARP) - 1));
    u32 first = rank == 0 ? atomicAdd(counter, (u64)__popc(together)) : 0;
    return __shfl_sync(together, first, lowest_one(together)) + rank;
}

DEVICE u64 bump_allocate(u64* used, u64 bytes) { return atomicAdd(used, bytes); }

// A load that this multiprocessor's L1 cache may serve, so it may miss what other blocks stored.
DEVICE u64 load_cached(const u64* at) {
    u64 x;
    asm volatile("ld.relaxed.cta.u64 %0, [%1];" : "=l"(x) : "l"(at));
    return x;
}

DEVICE u64 load_acquire(const u64* at) {
    u64 x;
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(x) : "l"(at) : "memory");
    return x;
}

DEVICE void store_release(u64* at, u64 x) {
    asm volatile("st.release.gpu.u64 [%0], %1;" : : "l"(at), "l"(x) : "memory");
}

#else

#define DEVICE inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))
#define SHARED
#define UNROLL
#define NO_UNROLL
#define UNROLL_ON_BOTH _Pragma("GCC unroll 32")
#ifdef __clang__
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif
#define LIBM(name) __builtin_##name
// The private copy tells the compiler that no store changes the arguments.
// Flattening inlines lambdas too, as NVRTC does.
#define KERNEL(name, Argument, call)                                                                \
    extern "C" __attribute__((flatten)) void name(const Argument* argument, u32 index, u32 count) { \
        const Argument p = *argument;                                                               \
        grid = {index, count};                                                                      \
        call;                                                                                       \
    }

constexpr u32 WARP = 1;
constexpr u32 BLOCK = 1;
// Shared memory is the stack here, and this much stays in a core's own cache.
constexpr u32 CACHE_BYTES = 192 << 10;
// A core would mispredict which of its groups each row belongs to.
constexpr u32 LANE_GROUP_BYTES = 0;

extern "C" int sched_yield() noexcept;
static thread_local struct {
    u32 index, count;
    // The bytes that the block has taken from `bump_allocate`, and the unused end of its chunk.
    u64 taken, next, spare;
} grid;

DEVICE u32 thread() { return 0; }
DEVICE u32 block() { return grid.index; }
DEVICE u32 blocks() { return grid.count; }
DEVICE void sync_block() {}
DEVICE void sync_warp(u32 = 1) {}
DEVICE void backoff() { sched_yield(); }
constexpr bool PREFETCHES = true;
DEVICE void prefetch(const void* at) { __builtin_prefetch(at); }

// A sink of the general tier calls its primitives for one tile at a time, which stays in the core's cache.
// `call` is a kernel's entry point, and then its argument.
constexpr bool SINK_CALLS_PRIMITIVES = true;
DEVICE void call_kernel(const u64* call, u32 index, u32 count) { ((void (*)(const u64*, u32, u32))call[0])(call + 1, index, count); }

// A core runs ahead to later rows' loads by itself.
DEVICE constexpr u32 lane_rows(u32) { return 1; }

DEVICE u32 ballot(bool vote) { return vote; }
template <class T> DEVICE u32 match_any(T) { return 1; }
DEVICE u32 active_lanes() { return 1; }
template <class T> DEVICE T shuffle(T value, u32, u32 = 1) { return value; }

// A warp's only lane may store a row first and count it afterwards, which saves an unpredictable
// branch.
constexpr bool BRANCHLESS_STORES = true;

// This is only applied to lane masks, which have one bit here.
DEVICE u32 count_ones(u32 x) { return x; }
DEVICE u32 count_bits_set(u32 x) { return __builtin_popcount(x); }
DEVICE u32 lowest_one(u32 x) { return __builtin_ctz(x); }
DEVICE u32 lowest_one(u64 x) { return __builtin_ctzll(x); }
DEVICE u32 highest_one(u32 x) { return 31 - __builtin_clz(x); }
DEVICE u32 swap_bytes(u32 x) { return __builtin_bswap32(x); }
DEVICE void copy_bytes(void* to, const void* from, u32 size) { __builtin_memcpy(to, from, size); }
DEVICE f32 float_remainder(f32 a, f32 b) { return __builtin_fmodf(a, b); }
DEVICE f64 float_remainder(f64 a, f64 b) { return __builtin_fmod(a, b); }
DEVICE f64 round_half_away(f64 x) { return __builtin_round(x); }
DEVICE f64 round_to_zero(f64 x) { return __builtin_trunc(x); }
DEVICE f64 square_root(f64 x) { return __builtin_sqrt(x); }

DEVICE u64 load_unaligned(const u8* at) {
    u64 x;
    copy_bytes(&x, at, 8);
    return x;
}

DEVICE u32 shared_add(u32* at, u32 x) { return (*at += x) - x; }
DEVICE u64 shared_cas(u64* at, u64 expected, u64 x) { return *at == expected ? (*at = x, expected) : *at; }
template <class T> DEVICE T atomic_add(T* at, T x) { return __atomic_fetch_add(at, x, __ATOMIC_RELAXED); }
template <class T> DEVICE void atomic_or(T* at, T x) { __atomic_fetch_or(at, x, __ATOMIC_RELAXED); }
template <class T> DEVICE void atomic_xor(T* at, T x) { __atomic_fetch_xor(at, x, __ATOMIC_RELAXED); }
template <class T> DEVICE T load_relaxed(const T* at) { return __atomic_load_n(at, __ATOMIC_RELAXED); }
template <class T> DEVICE void store_relaxed(T* at, T x) { __atomic_store_n(at, x, __ATOMIC_RELAXED); }

template <class T> DEVICE T atomic_cas(T* at, T expected, T x) {
    __atomic_compare_exchange_n(at, &expected, x, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

template <class T> DEVICE void atomic_max(T* at, T x) {
    for (T old = load_relaxed(at); old < x; old = load_relaxed(at)) atomic_cas(at, old, x);
}

DEVICE void atomic_add(f64* at, f64 x) {
    f64 old, sum;
    __atomic_load(at, &old, __ATOMIC_RELAXED);
    do sum = old + x;
    while (!__atomic_compare_exchange(at, &old, &sum, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
}

DEVICE u32 aggregated_increment(u64* counter) { return atomic_add(counter, 1ull); }

// Cores would fight over the counter's cache line, so a block takes whole words in chunks. A chunk
// is small beside what the block has taken so far, so at most about a fifth is wasted.
DEVICE u64 bump_allocate(u64* used, u64 bytes) {
    constexpr u64 MAX_CHUNK = 16 << 10;
    grid.taken += bytes;
    if (bytes > grid.spare) {
        u64 chunk = grid.taken / 8 < MAX_CHUNK ? grid.taken / 64 * 8 : MAX_CHUNK;
        if (bytes > chunk / 16) return atomic_add(used, bytes);
        grid.next = atomic_add(used, grid.spare = chunk);
    }
    grid.spare -= bytes;
    return (grid.next += bytes) - bytes;
}

DEVICE u64 load_cached(const u64* at) { return load_relaxed(at); }
DEVICE u64 load_acquire(const u64* at) { return __atomic_load_n(at, __ATOMIC_ACQUIRE); }
DEVICE void store_release(u64* at, u64 x) { __atomic_store_n(at, x, __ATOMIC_RELEASE); }

#endif

// For functions with many branches. A compiler's time grows much faster than their number, so a
// hundred inlined comparisons of strings take it half a minute.
#ifdef LARGE_KERNEL
#define INLINE_IF_SMALL NOINLINE
#else
#define INLINE_IF_SMALL DEVICE
#endif
