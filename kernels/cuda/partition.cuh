// Chooses a row's part by the hash of its keys.
#include "key.cuh"

template <class T> DEVICE u64 mix_value(u64 hash, T x) { return mix(hash, key_part(x)); }

// The hash is mixed again, so that the keys of one partition still spread over a whole hash table.
DEVICE u32 partition_of(u64 hash, u32 parts) {
    hash = (hash ^ hash >> 29) * 0xBF58476D1CE4E5B9;
    return (u64)(u32)(hash ^ hash >> 32) * parts >> 32;
}
