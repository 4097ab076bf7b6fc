// Each way to order two threads' accesses. Every kernel is race-free, unless `flawed` is set.
typedef unsigned long long u64;
typedef unsigned u32;
#define KERNEL(name) extern "C" __global__ void name(u32* words, u64 flawed)

__device__ u32 load_acquire(const u32* at) {
    u32 value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(at) : "memory");
    return value;
}

__device__ void store_release(u32* at, u32 value) {
    asm volatile("st.release.gpu.u32 [%0], %1;" ::"l"(at), "r"(value) : "memory");
}

__device__ u32 load_relaxed(const u32* at) { return *(const volatile u32*)at; }
__device__ void store_relaxed(u32* at, u32 value) { *(volatile u32*)at = value; }
__device__ u32 number() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL(block_barrier) {
    __shared__ u32 tile[64];
    tile[threadIdx.x] = number();
    if (flawed) __syncwarp();
    else __syncthreads();
    words[number()] = tile[threadIdx.x ^ 32];
}

KERNEL(tile_reuse) {
    __shared__ u32 common;
    for (u32 round = 0; round < 2; round++) {
        if (threadIdx.x == 0) common = words[number()];
        __syncthreads();
        words[number()] += common;
        if (!flawed) __syncthreads();
    }
}

KERNEL(warp_barrier) {
    extern __shared__ u32 dynamic[];
    dynamic[threadIdx.x] = number();
    if (!flawed) __syncwarp();
    words[number()] = dynamic[threadIdx.x ^ 1];
}

KERNEL(atomics) {
    if (flawed && number() == 0) words[1] = words[0];
    atomicAdd(words, 1);
}

// Each block's first thread passes a word to the other block.
KERNEL(release_and_acquire) {
    if (threadIdx.x != 0) return;
    u32 own = blockIdx.x, other = own ^ 1;
    words[2 + own] = 1;
    store_release(words + own, 1);
    while (!(flawed ? load_relaxed(words + other) : load_acquire(words + other))) {}
    words[4 + own] = words[2 + other];
}

// The block that finishes last reads what all the threads wrote.
KERNEL(last_block) {
    __shared__ bool last;
    words[1 + number()] = 1;
    __syncthreads();
    if (threadIdx.x == 0) {
        if (!flawed) __threadfence();
        last = atomicAdd(words, 1) == gridDim.x - 1;
        __threadfence();
    }
    __syncthreads();
    if (last) words[200 + threadIdx.x] = words[1 + threadIdx.x] + words[65 + threadIdx.x];
}

KERNEL(lock) {
    while (atomicCAS(words, 0, 1) != 0) {}
    __threadfence();
    words[1]++;
    if (flawed) __threadfence_block();
    else __threadfence();
    atomicExch(words, 0);
}

// As a hash table publishes a record: the thread that claims a slot fills it for the others.
KERNEL(claim) {
    u32 *slot = words + 2 * (number() % 5), *record = slot + 1;
    if (atomicCAS(slot, 0, 1) == 0) {
        *record = 0;
        if (flawed) store_relaxed(slot, 2);
        else store_release(slot, 2);
    } else {
        while (load_acquire(slot) == 1) __nanosleep(20);
    }
    atomicAdd(record, 1);
}
