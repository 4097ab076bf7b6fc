//! Makes a loop over a warp out of a function of one lane.
//!
//! The function may be called on the garbage in idle lanes, so it must not panic.

use crate::kernel::{Compute, Mask, lanes};

/// With this many lanes active, a vectorised loop over all 32 beats picking them out.
const DENSE: u32 = 12;

/// For the instructions with two results.
pub fn pair(f: impl Fn(u64, u64, u64, u64) -> (u64, u64) + Send + Sync + 'static) -> Compute {
    Box::new(move |[first, second], [a, b, c, d], mask| {
        each(mask, |lane| (first[lane], second[lane]) = f(a[lane], b[lane], c[lane], d[lane]));
    })
}

pub fn quaternary(f: impl Fn(u64, u64, u64, u64) -> u64 + Send + Sync + 'static) -> Compute {
    Box::new(move |[result, _], [a, b, c, d], mask| {
        each(mask, |lane| result[lane] = f(a[lane], b[lane], c[lane], d[lane]));
    })
}

pub fn ternary(f: impl Fn(u64, u64, u64) -> u64 + Send + Sync + 'static) -> Compute {
    quaternary(move |a, b, c, _| f(a, b, c))
}

pub fn binary(f: impl Fn(u64, u64) -> u64 + Send + Sync + 'static) -> Compute {
    quaternary(move |a, b, _, _| f(a, b))
}

pub fn unary(f: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Compute {
    quaternary(move |a, _, _, _| f(a))
}

#[inline(always)]
fn each(mask: Mask, mut visit: impl FnMut(usize)) {
    if mask == Mask::MAX || mask.count_ones() >= DENSE {
        for lane in 0..32 {
            visit(lane);
        }
    } else {
        for lane in lanes(mask) {
            visit(lane);
        }
    }
}
