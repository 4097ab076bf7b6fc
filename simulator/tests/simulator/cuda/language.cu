// Calls, stacks, variables in every state space, generic pointers, vectors and atomics.
typedef unsigned long long u64;
typedef long long i64;
constexpr unsigned ALL = 0xffffffffu;

struct Table {
    i64* out;
    i64 values[500];
};

struct Pair {
    __int128 wide;
    signed char narrow;
};

__constant__ int PRIMES[4] = {2, 3, 5, -7};
__device__ const char* const WORDS[2] = {"gpu", "sql"};
__device__ int zeroed[4];

__device__ __noinline__ i64 first(const i64* anywhere) { return *anywhere; }

__device__ __noinline__ Pair twice(Pair pair, const i64* extra) {
    return {pair.wide * 2 + first(extra), (signed char)(pair.narrow * 2)};
}

extern "C" __global__ void spaces(const __grid_constant__ Table table) {
    extern __shared__ i64 dynamic[];
    __shared__ i64 fixed[64];
    int t = threadIdx.x;
    i64 stack[8];
    for (int i = 0; i < 8; ++i) stack[i] = t * i;
    fixed[t] = 2 * t;
    dynamic[t] = 3 * t;
    __syncthreads();
    const i64* places[4] = {stack + t % 8, fixed + 63 - t, dynamic + 63 - t, table.values + 7 * t};
    Pair pair = twice(twice({(__int128)t << 64, (signed char)-t}, places[t % 4]), stack);
    longlong2* out = (longlong2*)table.out + 2 * t;
    out[0] = {(i64)pair.wide, (i64)(pair.wide >> 64) + pair.narrow};
    out[1] = {PRIMES[t % 4] + zeroed[t % 4], WORDS[t % 2][t % 3]};
}

__device__ void update(u64* cells, int t) {
    atomicAdd(cells, (u64)t << 30);
    atomicMin((i64*)cells + 1, (i64)-t);
    atomicMax((int*)(cells + 2), t - 9);
    atomicOr(cells + 3, 1ull << t);
    atomicXor((unsigned*)(cells + 4), t * t);
    atomicAdd((double*)(cells + 5), 0.5 * t);
    atomicAdd((float*)(cells + 6), 0.25f * t);
    for (u64 seen = 0, old; (old = atomicCAS(cells + 7, seen, seen + 3)) != seen;) seen = old;
}

// Updates eight global cells, and eight shared ones that are then copied after them.
extern "C" __global__ void atomics(u64* cells) {
    __shared__ u64 near[8];
    int t = threadIdx.x;
    if (t < 8) near[t] = 0;
    __syncthreads();
    update(cells, t);
    update(near, t);
    __syncthreads();
    if (t < 8) atomicExch(cells + 8 + t, near[t]);
}

extern "C" __global__ void collectives(i64* out) {
    int t = threadIdx.x;
    out += 10 * t;
    unsigned peers = __match_any_sync(ALL, (u64)(t % 3) << 40);
    out[0] = peers;
    out[1] = __reduce_max_sync(peers, t - 20);
    out[2] = __shfl_sync(ALL, (i64)t << 33, 3, 8);
    out[3] = __shfl_down_sync(ALL, t, 5, 16);
    out[4] = __shfl_up_sync(ALL, t, 5, 16);
    out[5] = __shfl_xor_sync(ALL, 0.5 * t, 9) * 2;
    out[6] = __any_sync(peers, t == 4) + 2 * __all_sync(peers, t != 5);
    out[7] = __syncthreads_or(t == 7) + 2 * __syncthreads_and(t != 7) + 4 * __syncthreads_and(t < 32);
    if (t % 2) out[8] = __ballot_sync(0xaaaaaaaa, t < 8);
    __syncwarp();
    out[9] = __activemask() >> t & 1;
}
