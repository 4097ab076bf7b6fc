//! C++ expressions, compiled by NVRTC, against the same expressions in Rust.

use cuda_simulator::Settings;

use crate::gpu::{Gpu, grid};
use crate::nvrtc::cubins;

const PRELUDE: &str = "
    typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
    typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
    typedef unsigned long long u64; typedef __int128 i128; typedef unsigned __int128 u128;
    typedef float f32; typedef double f64;";

struct Case {
    input: &'static str,
    output: &'static str,
    expression: &'static str,
    /// Checks the device's result for two operands. Each is in the low bytes of its cell.
    check: fn(i128, i128, i128),
}

trait Cell: Copy + PartialEq + std::fmt::Debug {
    fn read(cell: i128) -> Self;
    fn matches(self, other: Self, _ulps: u64) -> bool {
        self == other
    }
}

macro_rules! cells {
    ($($integer:ty)+; $($float:ty)+) => {
        $(impl Cell for $integer {
            fn read(cell: i128) -> Self {
                cell as Self
            }
        })+
        $(impl Cell for $float {
            fn read(cell: i128) -> Self {
                Self::from_bits(cell as _)
            }
            fn matches(self, other: Self, ulps: u64) -> bool {
                self.is_nan() && other.is_nan() || self.to_bits().abs_diff(other.to_bits()) <= ulps.try_into().unwrap()
            }
        })+
    };
}
cells!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128; f32 f64);

/// For each type `T` (or `in -> out` pair): the C++, then the Rust, which gives `None` where C++
/// leaves the result undefined.
macro_rules! cases {
    ($ulps:literal, $a:ident, $b:ident, $([$($input:ident $(-> $output:ident)?),+] $cpp:literal $rust:expr;)+) => {
        vec![$($(cases!(@one $ulps, $a, $b, $cpp, $rust, $input $($output)? $input)),+),+]
    };
    (@one $ulps:literal, $a:ident, $b:ident, $cpp:literal, $rust:expr, $input:ident $output:ident $($rest:ident)?) => {
        Case {
            input: stringify!($input),
            output: stringify!($output),
            expression: $cpp,
            check: |a, b, got| {
                let ($a, $b, got) = (<$input>::read(a), <$input>::read(b), <$output>::read(got));
                let wanted: Option<$output> = $rust;
                assert!(
                    wanted.is_none_or(|wanted| got.matches(wanted, $ulps)),
                    "{} on {} {:?}, {:?} gave {got:?}, not {wanted:?}", $cpp, stringify!($input), $a, $b
                );
            },
        }
    };
}

/// Edge values for a type, then random ones of every magnitude.
fn operands(ty: &str) -> Vec<i128> {
    let mut rng = fastrand::Rng::with_seed(7);
    let floats = [
        0.0,
        0.5,
        1.0,
        1.5,
        2.5,
        3.0,
        255.5,
        1e10,
        9.3e18,
        1e30,
        1e-40,
        1e-310,
        1e300,
        f64::INFINITY,
        f64::NAN,
    ];
    let random = (0..9).map(|_| (rng.f64() * 30.0 - 10.0).exp2());
    let floats: Vec<_> = floats.into_iter().chain(random).flat_map(|x| [x, -x]).collect();
    match ty {
        "f32" => floats.iter().map(|&x| (x as f32).to_bits().into()).collect(),
        "f64" => floats.iter().map(|x| x.to_bits().into()).collect(),
        _ => {
            let edges = [0, 7, 15, 31, 32, 63, 64, 127].into_iter().flat_map(|bit| {
                let power = 1i128 << bit;
                [power, power.wrapping_sub(1), power.wrapping_neg()]
            });
            edges.chain((0..24).map(|i| rng.i128(..) >> (5 * i))).collect()
        }
    }
}

fn check(cases: &[Case]) {
    let mut source = PRELUDE.to_owned();
    for (index, Case { input, output, expression, .. }) in cases.iter().enumerate() {
        source += &format!(
            "extern \"C\" __global__ void k{index}(const i128* in, i128* out) {{
                typedef {input} T;
                T a = *(const T*)(in + blockIdx.x), b = *(const T*)(in + threadIdx.x);
                *({output}*)(out + blockIdx.x * blockDim.x + threadIdx.x) = {expression};
            }}\n"
        );
    }
    for cubin in cubins(&source) {
        let mut gpu = Gpu::new(Settings::default(), cubin);
        for (index, case) in cases.iter().enumerate() {
            let values = operands(case.input);
            let n = values.len();
            let (input, output) = (gpu.upload(&values), gpu.upload(&vec![0i128; n * n]));
            gpu.run(&format!("k{index}"), grid(n as u32, n as u32), &[input, output]).unwrap();
            for (at, got) in gpu.download(output, n * n).into_iter().enumerate() {
                (case.check)(values[at / n], values[at % n], got);
            }
        }
    }
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn integers() {
    check(&cases! { 0, a, b,
        [u8, u16, u32, u64, u128] "a + b" Some(a.wrapping_add(b));
        [u8, u16, u32, u64, u128] "a - b" Some(a.wrapping_sub(b));
        [i8, i16, u32, u64, u128] "a * b" Some(a.wrapping_mul(b));
        [i8, u8, i16, u16, i32, u32, i64, u64, i128, u128] "b ? a / b : 0" a.checked_div(b);
        [i8, u8, i16, u16, i32, u32, i64, u64, i128, u128] "b ? a % b : 0" a.checked_rem(b);
        [i8, u8, i16, u16, i32, u32, i64, u64, i128, u128] "a / 100" Some(a / 100);
        [u16, u32, u64, u128] "a << (b & (8 * sizeof a - 1))" Some(a.wrapping_shl(b as _));
        [i16, u16, i32, u32, i64, u64, i128, u128] "a >> (b & (8 * sizeof a - 1))" Some(a.wrapping_shr(b as _));
        [i8, u8, i16, u16, i32, u32, i64, u64, i128, u128] "a < b ? a : b" Some(a.min(b));
        [i16, u16, i32, u32, i64, u64, i128, u128] "(a >= b) + 2 * (a == b)" Some([0, 3, 1][(a.cmp(&b) as i8 + 1) as usize]);
        [i16, i32, i64, i128] "a < 0 ? -a : a" a.checked_abs();
        [i32, u64] "a >> 5 & 0x3ff | ~b & a ^ b" Some(a >> 5 & 0x3ff | !b & a ^ b);
        [i32 -> i64, u32 -> i64] "(u64)a * (u64)b" Some(i64::from(a).wrapping_mul(b.into()));
        [u32] "(u8)a * (u8)b + (u8)(a >> 8) * (u8)(b >> 8)" Some((a & 255) * (b & 255) + (a >> 8 & 255) * (b >> 8 & 255));
        [i64 -> i128] "(i128)a * b" Some(i128::from(a) * i128::from(b));
        [i32] "__mulhi(a, b)" Some(((i64::from(a) * i64::from(b)) >> 32) as i32);
        [u64] "__umul64hi(a, b)" Some(((u128::from(a) * u128::from(b)) >> 64) as u64);
        [u32] "__clz(a) + 64 * __popc(b)" Some(a.leading_zeros() + 64 * b.count_ones());
        [u64 -> u32] "__clzll(a) + 128 * __popcll(b)" Some(a.leading_zeros() + 128 * b.count_ones());
        [u64 -> u32] "__ffsll(a)" Some(if a == 0 { 0 } else { a.trailing_zeros() + 1 });
        [u32] "__brev(a)" Some(a.reverse_bits());
        [u64] "__brevll(a)" Some(a.reverse_bits());
        [u32] "__byte_perm(a, b, 0x0123)" Some(a.swap_bytes());
        [u32] "__funnelshift_l(a, a, b)" Some(a.rotate_left(b));
        [u64] "a << 13 | a >> 51" Some(a.rotate_left(13));
    });
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn floats() {
    check(&cases! { 0, a, b,
        [f32, f64] "a + b" Some(a + b);
        [f32, f64] "a * b - a" Some(a * b - a);
        [f32, f64] "-a / b" Some(-a / b);
        [f32, f64] "fma(a, b, a)" Some(a.mul_add(b, a));
        [f32, f64] "sqrt(fabs(a))" Some(a.abs().sqrt());
        [f32, f64] "fmod(a, b)" Some(a % b);
        [f32, f64] "round(a)" Some(a.round());
        [f32, f64] "rint(a)" Some(a.round_ties_even());
        [f32, f64] "trunc(a)" Some(a.trunc());
        [f32, f64] "floor(a) + ceil(b)" Some(a.floor() + b.ceil());
        [f32, f64] "copysign(a, b)" Some(a.copysign(b));
        [f32, f64] "fmin(a, b)" (a != b).then(|| a.min(b));
        [f32, f64] "fmax(a, b)" (a != b).then(|| a.max(b));
        [f32 -> u8, f64 -> u8] "(a < b) + 2 * !(a >= b) + 4 * (a != b)"
            Some(u8::from(a < b) + 2 * u8::from(a.partial_cmp(&b).is_none_or(|o| o.is_lt())) + 4 * u8::from(a != b));
        [f32 -> u8, f64 -> u8] "isnan(a) + 2 * isinf(a) + 4 * isfinite(b)"
            Some(u8::from(a.is_nan()) + 2 * u8::from(a.is_infinite()) + 4 * u8::from(b.is_finite()));
    });
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn conversions() {
    check(&cases! { 0, a, b,
        [i8 -> i64, u8 -> i32, i16 -> u64, i32 -> i128, u32 -> i64, i64 -> i8, i128 -> u16] "a" Some(a as _);
        [i8 -> f32, i16 -> f32, i32 -> f32, u32 -> f32, i64 -> f32, u64 -> f32, i128 -> f32] "a" Some(a as _);
        [u8 -> f64, i16 -> f64, i32 -> f64, u32 -> f64, i64 -> f64, u64 -> f64] "a" Some(a as _);
        [i128 -> f64, u128 -> f64, f32 -> f64, f64 -> f32] "a" Some(a as _);
        [f32 -> i32, f32 -> u32] "a" Some(a as _);
        [f32 -> i64, f32 -> u64, f64 -> i32, f64 -> u32, f64 -> i64, f64 -> u64] "a" (!a.is_nan()).then_some(a as _);
        [f32 -> i8, f64 -> i16] "a" (a.abs() < 100.0).then_some(a as _);
        [f32 -> i128, f64 -> i128] "a" (a.abs() < 1e38).then_some(a as _);
        [f64 -> i64] "__double2ll_rn(a)" Some(if a.is_nan() { i64::MIN } else { a.round_ties_even() as i64 });
        [f32] "__saturatef(a)" Some(if a > 0.0 { a.min(1.0) } else { 0.0 });
    });
}

#[test]
#[ignore = "needs NVRTC: run scripts/test"]
fn transcendental_functions() {
    check(&cases! { 4, a, b,
        [f32, f64] "pow(a, b)" Some(a.powf(b));
        [f32, f64] "exp(a)" Some(a.exp());
        [f32, f64] "log(a)" Some(a.ln());
        [f32, f64] "log2(a)" Some(a.log2());
        [f32, f64] "log10(a)" Some(a.log10());
        [f32, f64] "sin(a)" Some(a.sin());
        [f32, f64] "cos(a)" Some(a.cos());
        [f32, f64] "tan(a)" Some(a.tan());
        [f32, f64] "asin(a)" Some(a.asin());
        [f32, f64] "atan2(a, b)" Some(a.atan2(b));
        [f32, f64] "sinh(a)" Some(a.sinh());
        [f32, f64] "tanh(a)" Some(a.tanh());
        [f32, f64] "cbrt(a)" Some(a.cbrt());
    });
}
