// What the body of a user's function may use. Neither compiler is given any standard header.
#include "basics.cuh"

namespace user {

typedef i8 int8_t;
typedef i16 int16_t;
typedef i32 int32_t;
typedef i64 int64_t;
typedef u8 uint8_t;
typedef u16 uint16_t;
typedef u32 uint32_t;
typedef u64 uint64_t;

#define OF_ONE(name)                                  \
    DEVICE f64 name(f64 x) { return LIBM(name)(x); } \
    DEVICE f32 name##f(f32 x) { return LIBM(name##f)(x); }
#define OF_TWO(name)                                            \
    DEVICE f64 name(f64 x, f64 y) { return LIBM(name)(x, y); } \
    DEVICE f32 name##f(f32 x, f32 y) { return LIBM(name##f)(x, y); }
OF_ONE(acos) OF_ONE(acosh) OF_ONE(asin) OF_ONE(asinh) OF_ONE(atan) OF_ONE(atanh) OF_ONE(cbrt) OF_ONE(ceil)
OF_ONE(cos) OF_ONE(cosh) OF_ONE(erf) OF_ONE(erfc) OF_ONE(exp) OF_ONE(exp2) OF_ONE(expm1) OF_ONE(fabs)
OF_ONE(floor) OF_ONE(lgamma) OF_ONE(log) OF_ONE(log10) OF_ONE(log1p) OF_ONE(log2) OF_ONE(rint) OF_ONE(round)
OF_ONE(sin) OF_ONE(sinh) OF_ONE(sqrt) OF_ONE(tan) OF_ONE(tanh) OF_ONE(tgamma) OF_ONE(trunc)
OF_TWO(atan2) OF_TWO(copysign) OF_TWO(fmax) OF_TWO(fmin) OF_TWO(fmod) OF_TWO(hypot) OF_TWO(pow)
#undef OF_ONE
#undef OF_TWO

DEVICE f64 fma(f64 x, f64 y, f64 z) { return LIBM(fma)(x, y, z); }
DEVICE bool isnan(f64 x) { return x != x; }
DEVICE bool isfinite(f64 x) { return x - x == 0; }
DEVICE bool isinf(f64 x) { return !isnan(x) && !isfinite(x); }
template <class T> DEVICE T abs(T x) { return x < 0 ? -x : x + 0; }
template <class A, class B> DEVICE auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> DEVICE auto max(A a, B b) { return a < b ? b : a; }

}  // namespace user
