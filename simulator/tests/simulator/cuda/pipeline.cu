// Kernels shaped like the product's: a fused aggregate, a compaction and a radix-sort ranking.
typedef unsigned long long u64;
typedef long long i64;
typedef unsigned u32;
typedef __int128 i128;
constexpr u32 ALL = 0xffffffffu;

struct Aggregate {
    const i64* columns[3];  // key, price, discount
    u32* owners;            // per slot: the row that claimed it
    u64* sums;              // per slot: low limb, high limb
    u32 rows, slot_mask;
    i64 min_price;
};

extern "C" __global__ void aggregate(const __grid_constant__ Aggregate p) {
    for (u32 row = blockIdx.x * blockDim.x + threadIdx.x; row < p.rows; row += gridDim.x * blockDim.x) {
        i64 price = p.columns[1][row];
        if (price < p.min_price) continue;
        i128 value = (i128)price * (100 - p.columns[2][row]) * 1000000007;
        i64 key = p.columns[0][row];
        u32 slot = (u64)key * 0x9e3779b97f4a7c15ull >> 40 & p.slot_mask;
        for (;; slot = (slot + 1) & p.slot_mask) {
            u32 owner = atomicCAS(p.owners + slot, ALL, row);
            if (owner == ALL || p.columns[0][owner] == key) break;
        }
        u64 before = atomicAdd(p.sums + 2 * slot, (u64)value);
        atomicAdd(p.sums + 2 * slot + 1, (u64)(value >> 64) + (before + (u64)value < before));
    }
}

__device__ u64 load_acquire(const u64* at) {
    u64 value;
    asm volatile("ld.acquire.gpu.u64 %0, [%1];" : "=l"(value) : "l"(at) : "memory");
    return value;
}

__device__ void store_release(u64* at, u64 value) {
    asm volatile("st.release.gpu.u64 [%0], %1;" ::"l"(at), "l"(value) : "memory");
}

// Keeps the multiples of three, in order, by decoupled look-back. `tiles[0]` hands out tickets.
extern "C" __global__ void compact(const u32* in, u32* out, u64* tiles, u64 rows) {
    constexpr u64 OWN = 1ull << 32, PREFIX = 2ull << 32;
    __shared__ u32 tile, base, warp_counts[8];
    if (threadIdx.x == 0) tile = atomicAdd(tiles, 1ull);
    __syncthreads();
    u32 row = tile * 256 + threadIdx.x, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    bool keep = row < rows && in[row] % 3 == 0;
    u32 kept = __ballot_sync(ALL, keep);
    if (lane == 0) warp_counts[warp] = __popc(kept);
    u32 total = __syncthreads_count(keep);
    if (threadIdx.x == 0) {
        u64* status = tiles + 1;
        store_release(status + tile, OWN | total);
        u32 sum = 0;
        for (int earlier = tile - 1; earlier >= 0; --earlier) {
            u64 seen;
            while ((seen = load_acquire(status + earlier)) == 0) __nanosleep(20);
            sum += (u32)seen;
            if (seen & PREFIX) break;
        }
        __threadfence();
        store_release(status + tile, PREFIX | (sum + total));
        base = sum;
    }
    __syncthreads();
    u32 at = base + __popc(kept & ((1u << lane) - 1));
    for (u32 w = 0; w < warp; ++w) at += warp_counts[w];
    if (keep) out[at] = in[row];
}

// Each key's position in its block after a stable sort on the low byte.
extern "C" __global__ void rank(const u32* keys, u32* ranks) {
    __shared__ u32 counts[8][256], starts[256], warp_totals[8];
    u32 t = threadIdx.x, lane = t % 32, warp = t / 32, row = blockIdx.x * 256 + t;
    for (int w = 0; w < 8; ++w) counts[w][t] = 0;
    __syncthreads();
    u32 digit = keys[row] & 255;
    u32 peers = __match_any_sync(ALL, digit);
    if (lane == __ffs(peers) - 1) counts[warp][digit] = __popc(peers);
    __syncthreads();
    u32 total = 0;
    for (int w = 0; w < 8; ++w) {
        u32 count = counts[w][t];
        counts[w][t] = total;
        total += count;
    }
    u32 scan = total;
    for (int step = 1; step < 32; step *= 2) {
        u32 below = __shfl_up_sync(ALL, scan, step);
        if (lane >= step) scan += below;
    }
    if (lane == 31) warp_totals[warp] = scan;
    __syncthreads();
    starts[t] = scan - total + __reduce_add_sync(ALL, lane < warp ? warp_totals[lane] : 0);
    __syncthreads();
    ranks[row] = starts[digit] + counts[warp][digit] + __popc(peers & ((1u << lane) - 1));
}
