//! Floating-point instructions, and conversions to and from floats.
//!
//! Both widths are computed as `f64`. That has over twice the precision of `f32`, so rounding a
//! sum, product, quotient or root a second time gives the correctly rounded `f32`.

use std::cmp::Ordering;

use super::lanewise::{binary, ternary, unary};
use super::opcode::Opcode;
use crate::kernel::{Compute, Type, Update};

/// The NaN that every single-precision instruction makes.
const SINGLE_NAN: u64 = 0x7fff_ffff;

#[derive(Clone, Copy, PartialEq)]
enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

/// How one instruction reads and writes floats.
#[derive(Clone, Copy)]
struct Format {
    single: bool,
    /// `.ftz`: subnormal singles become zero.
    flush: bool,
    /// `.sat`: results are clamped to between 0 and 1.
    saturate: bool,
    rounding: Rounding,
}

impl Format {
    fn take(opcode: &mut Opcode, ty: Type) -> Self {
        Self {
            single: ty.bits == 32,
            flush: opcode.take("ftz"),
            saturate: opcode.take("sat"),
            // The exact result is within the error that the approximate forms allow.
            rounding: match opcode.take_any(&["rn", "rz", "rm", "rp", "approx", "full"]) {
                Some("rz") => Rounding::TowardZero,
                Some("rm") => Rounding::Down,
                Some("rp") => Rounding::Up,
                _ => Rounding::Nearest,
            },
        }
    }

    #[inline(always)]
    fn flushed(self, x: f32) -> f32 {
        if self.flush && x.is_subnormal() { 0f32.copysign(x) } else { x }
    }

    #[inline(always)]
    fn read(self, bits: u64) -> f64 {
        match self.single {
            true => self.flushed(f32::from_bits(bits as u32)).into(),
            false => f64::from_bits(bits),
        }
    }

    /// Rounds to nearest.
    #[inline(always)]
    fn write(self, mut x: f64) -> u64 {
        if self.saturate {
            x = if x > 0.0 { x.min(1.0) } else { 0.0 };
        }
        match self.single {
            true if x.is_nan() => SINGLE_NAN,
            true => self.flushed(x as f32).to_bits().into(),
            false => x.to_bits(),
        }
    }

    /// Rounds `x + error` in any mode, where `x` is the `f64` nearest to that.
    fn round(self, x: f64, error: f64) -> u64 {
        let (near, below, above) = if self.single {
            // An inexact value moves to its odd neighbour, which is never a tie between singles.
            let odd = match x.to_bits() & 1 {
                0 if error > 0.0 => x.next_up(),
                0 if error < 0.0 => x.next_down(),
                _ => x,
            };
            let near = odd as f32;
            (near.into(), near.next_down().into(), near.next_up().into())
        } else {
            (x, x.next_down(), x.next_up())
        };
        let excess = if x == near { error } else { x - near };
        self.write(match self.rounding {
            Rounding::Down if excess < 0.0 => below,
            Rounding::Up if excess > 0.0 => above,
            Rounding::TowardZero if excess < 0.0 && near > 0.0 => below,
            Rounding::TowardZero if excess > 0.0 && near < 0.0 => above,
            _ => near,
        })
    }

    /// Rounds the exact sum in any mode.
    fn sum(self, a: f64, b: f64) -> u64 {
        let sum = a + b;
        if sum == 0.0 && self.rounding == Rounding::Down {
            return self.write(-(-a - b));
        }
        let (large, small) = if a.abs() >= b.abs() { (a, b) } else { (b, a) };
        self.round(sum, small - (sum - large))
    }

    fn unary(self, f: impl Fn(f64) -> f64 + Send + Sync + 'static) -> Compute {
        unary(move |a| self.write(f(self.read(a))))
    }

    fn binary(self, f: impl Fn(f64, f64) -> f64 + Send + Sync + 'static) -> Compute {
        binary(move |a, b| self.write(f(self.read(a), self.read(b))))
    }
}

pub fn decode(opcode: &mut Opcode) -> Option<Compute> {
    if opcode.name == "cvt" {
        return convert(opcode);
    }
    let ty = opcode.ty()?;
    let sign = 1 << (ty.bits - 1);
    let f = Format::take(opcode, ty);
    let directed = f.rounding != Rounding::Nearest;
    Some(match opcode.name {
        "fma" | "mad" if f.single => {
            ternary(move |a, b, c| f.sum(f.read(a) * f.read(b), f.read(c)))
        }
        "add" if directed => binary(move |a, b| f.sum(f.read(a), f.read(b))),
        "sub" if directed => binary(move |a, b| f.sum(f.read(a), -f.read(b))),
        "mul" if directed => binary(move |a, b| {
            let (a, b) = (f.read(a), f.read(b));
            f.round(a * b, a.mul_add(b, -(a * b)))
        }),
        _ if directed => return None,
        "fma" | "mad" => ternary(move |a, b, c| f.write(f.read(a).mul_add(f.read(b), f.read(c)))),
        "add" => f.binary(|a, b| a + b),
        "sub" => f.binary(|a, b| a - b),
        "mul" => f.binary(|a, b| a * b),
        "div" => f.binary(|a, b| a / b),
        "min" => f.binary(|a, b| extreme(a, b, Ordering::Less)),
        "max" => f.binary(|a, b| extreme(a, b, Ordering::Greater)),
        "neg" => f.unary(|a| -a),
        "abs" => f.unary(f64::abs),
        "rcp" => f.unary(f64::recip),
        "sqrt" => f.unary(f64::sqrt),
        "rsqrt" => f.unary(|a| a.sqrt().recip()),
        "ex2" => f.unary(f64::exp2),
        "lg2" => f.unary(f64::log2),
        "sin" => f.unary(f64::sin),
        "cos" => f.unary(f64::cos),
        "tanh" => f.unary(f64::tanh),
        "copysign" => binary(move |from, to| from & sign | to & !sign),
        "testp" => {
            let least_normal = if f.single { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE };
            let test: fn(f64, bool) -> bool = match opcode.take_next()? {
                "finite" => |x, _| x.is_finite(),
                "infinite" => |x, _| x.is_infinite(),
                "number" => |x, _| !x.is_nan(),
                "notanumber" => |x, _| x.is_nan(),
                // PTX counts zero as normal.
                "normal" => |x, subnormal| x.is_finite() && !subnormal,
                "subnormal" => |_, subnormal| subnormal,
                _ => return None,
            };
            unary(move |a| {
                let x = f.read(a);
                test(x, x != 0.0 && x.abs() < least_normal).into()
            })
        }
        "setp" => {
            // A comparison's place in this list has a bit for each outcome that satisfies it.
            const COMPARISONS: [&str; 15] = [
                "", "lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ", "leu", "gtu",
                "neu", "geu",
            ];
            let name = opcode.take_next()?;
            let wanted = COMPARISONS.iter().position(|&known| known == name)? as u64;
            binary(move |a, b| {
                let (a, b) = (f.read(a), f.read(b));
                let unordered = a.is_nan() | b.is_nan();
                u64::from(a < b) & wanted
                    | u64::from(a == b) & wanted >> 1
                    | u64::from(a > b) & wanted >> 2
                    | u64::from(unordered) & wanted >> 3
            })
        }
        _ => return None,
    })
}

/// `min` and `max` prefer a number to a NaN, and put -0 below +0.
#[inline(always)]
fn extreme(a: f64, b: f64, wanted: Ordering) -> f64 {
    if b.is_nan() || !a.is_nan() && a.total_cmp(&b) == wanted { a } else { b }
}

fn convert(opcode: &mut Opcode) -> Option<Compute> {
    let &[to, from] = &opcode.types[..] else {
        return None;
    };
    let output = Format::take(opcode, to);
    let input = Format { single: from.bits == 32, ..output };
    let to_whole: fn(f64) -> f64 = match opcode.take_any(&["rni", "rzi", "rmi", "rpi"]) {
        Some("rni") => f64::round_ties_even,
        Some("rzi") => f64::trunc,
        Some("rmi") => f64::floor,
        Some("rpi") => f64::ceil,
        _ => |x| x,
    };
    Some(if !from.float {
        unary(move |a| {
            let exact = from.value(a);
            match i32::try_from(exact) {
                Ok(small) if !output.single => output.write(small.into()),
                _ => output.round(exact as f64, (exact - exact as f64 as i128) as f64),
            }
        })
    } else if to.float {
        unary(move |a| output.round(to_whole(input.read(a)), 0.0))
    } else {
        // A NaN becomes zero only when neither type has 64 bits.
        let nan = if from.bits == 64 || to.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
        unary(move |a| match input.read(a) {
            x if x.is_nan() => nan,
            x => to.saturate(to_whole(x) as i128),
        })
    })
}

/// `atom.add`, which flushes subnormal singles.
pub fn atomic_add(ty: Type) -> Update {
    let f =
        Format { single: ty.bits == 32, flush: true, saturate: false, rounding: Rounding::Nearest };
    Box::new(move |old, value, _| f.write(f.read(old) + f.read(value)))
}
