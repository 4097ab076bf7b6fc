// Bit operators on two integers of one type. Shift counts are taken modulo the width.
#include "basics.cuh"

template <class T> DEVICE T bitwise_and(T a, T b) { return a & b; }
template <class T> DEVICE T bitwise_or(T a, T b) { return a | b; }
template <class T> DEVICE T bitwise_xor(T a, T b) { return a ^ b; }
template <class T> DEVICE T shifted_left(T x, T count) { return (T)((u64)x << (u32)count % (8 * sizeof(T))); }
template <class T> DEVICE T shifted_right(T x, T count) { return x >> (u32)count % (8 * sizeof(T)); }
