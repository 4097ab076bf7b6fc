//! Integer, bit and predicate instructions.

use super::lanewise::{binary, pair, quaternary, ternary, unary};
use super::opcode::Opcode;
use crate::kernel::{Compute, Reduction, Type};

pub fn decode(opcode: &mut Opcode) -> Option<Compute> {
    let ty = opcode.ty()?;
    let bits = u64::from(ty.bits);
    Some(match opcode.name {
        "add" => binary(u64::wrapping_add),
        "sub" => binary(u64::wrapping_sub),
        "neg" => unary(u64::wrapping_neg),
        "abs" => unary(move |a| (ty.extend(a) as i64).unsigned_abs()),
        "min" => binary(move |a, b| Reduction::Min.apply(ty, a, b)),
        "max" => binary(move |a, b| Reduction::Max.apply(ty, a, b)),
        // `mul` has no third source, so that reads as zero.
        "mul" | "mad" => match opcode.take_next()? {
            "lo" => ternary(|a, b, c| a.wrapping_mul(b).wrapping_add(c)),
            "hi" => ternary(move |a, b, c| high_product(ty, a, b).wrapping_add(c)),
            "wide" => {
                ternary(move |a, b, c| ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c))
            }
            _ => return None,
        },
        // NVRTC finds these dot products in ordinary sums of narrow products.
        "dp4a" | "dp2a" => {
            let terms = if opcode.name == "dp4a" { 4 } else { 2 };
            let skipped = if opcode.take_any(&["lo", "hi"]) == Some("hi") { 16 } else { 0 };
            let left = Type::integer(32 / terms, ty.signed());
            let right = Type::integer(8, opcode.types.get(1)?.signed());
            ternary(move |a, b, c| {
                let product = |i| {
                    left.extend(a >> (i * left.bits))
                        .wrapping_mul(right.extend(b >> (skipped + 8 * i)))
                };
                (0..terms).map(product).fold(c, u64::wrapping_add)
            })
        }
        "mul24" | "mad24" => {
            opcode.take_any(&["lo"])?;
            let ty = Type::integer(24, ty.signed());
            ternary(move |a, b, c| ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_add(c))
        }
        // Dividing by zero does not trap; PTX leaves the result unspecified.
        "div" => binary(move |a, b| ty.value(a).checked_div(ty.value(b)).unwrap_or(-1) as u64),
        "rem" => binary(move |a, b| ty.value(a).checked_rem(ty.value(b)).unwrap_or(-1) as u64),
        "and" => binary(|a, b| a & b),
        "or" => binary(|a, b| a | b),
        "xor" => binary(|a, b| a ^ b),
        "not" => unary(|a| !a),
        "lop3" => quaternary(look_up),
        "shl" => binary(|a, n| a.unbounded_shl(n as u32)),
        "shr" if ty.signed() => {
            binary(move |a, n| (ty.extend(a) as i64).unbounded_shr(n as u32) as u64)
        }
        "shr" => binary(move |a, n| (a & ty.mask).unbounded_shr(n as u32)),
        "shf" => {
            let left = opcode.take_any(&["l", "r"])? == "l";
            let wrap = opcode.take_any(&["wrap", "clamp"])? == "wrap";
            ternary(move |low, high, n| {
                let n = if wrap { n as u32 % 32 } else { (n as u32).min(32) };
                join(low, high) >> if left { 32 - n } else { n }
            })
        }
        "popc" => unary(move |a| (a & ty.mask).count_ones().into()),
        "clz" => unary(move |a| u64::from((a & ty.mask).leading_zeros()) - (64 - bits)),
        "brev" => unary(move |a| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = opcode.take("shiftamt");
            unary(move |a| {
                let value = ty.value(a);
                match value.max(!value).checked_ilog2() {
                    Some(top) if as_shift => bits - 1 - u64::from(top),
                    Some(top) => top.into(),
                    None => u64::MAX,
                }
            })
        }
        "bfe" => ternary(move |a, start, length| {
            let field = ty.value(a).unbounded_shr(start as u8 as u32) as u64;
            let mask = low_bits(length);
            let negative = ty.signed() && field & mask & !(mask >> 1) != 0;
            if negative { field | !mask } else { field & mask }
        }),
        "bfi" => quaternary(|field, base, start, length| {
            let start = start as u8 as u32;
            let mask = low_bits(length).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        }),
        "prmt" => ternary(permute),
        "setp" => match opcode.take_next()? {
            "eq" => binary(move |a, b| ((a ^ b) & ty.mask == 0).into()),
            "ne" => binary(move |a, b| ((a ^ b) & ty.mask != 0).into()),
            "lt" | "lo" => binary(move |a, b| (ty.key(a) < ty.key(b)).into()),
            "le" | "ls" => binary(move |a, b| (ty.key(a) <= ty.key(b)).into()),
            "gt" | "hi" => binary(move |a, b| (ty.key(a) > ty.key(b)).into()),
            "ge" | "hs" => binary(move |a, b| (ty.key(a) >= ty.key(b)).into()),
            _ => return None,
        },
        "cvt" => match opcode.types.get(1).copied()? {
            from if opcode.take("sat") => unary(move |a| ty.saturate(from.value(a))),
            from => unary(move |a| ty.extend(from.extend(a))),
        },
        _ => return None,
    })
}

/// The `add.cc` family. The carry is the fourth source and the second result.
pub fn decode_with_carry(opcode: &mut Opcode) -> Option<Compute> {
    let ty = opcode.ty()?;
    let top = ty.bits - 1;
    let add = move |a: u64, b: u64, carry: u64| {
        let sum = a.wrapping_add(b).wrapping_add(carry & 1);
        (sum, (a & b | (a | b) & !sum).wrapping_shr(top) & 1)
    };
    Some(match opcode.name {
        "add" | "addc" => pair(move |a, b, _, carry| add(a, b, carry)),
        // The PTX manual speaks of a borrow, but the flag is the carry of `a + !b + 1`. NVRTC's
        // 128-bit division relies on that when it follows `subc.cc` with `addc`.
        "sub" => pair(move |a, b, _, _| add(a, !b, 1)),
        "subc" => pair(move |a, b, _, carry| add(a, !b, carry)),
        "mad" | "madc" => match opcode.take_next()? {
            "lo" => pair(move |a, b, c, carry| add(a.wrapping_mul(b), c, carry)),
            "hi" => pair(move |a, b, c, carry| add(high_product(ty, a, b), c, carry)),
            _ => return None,
        },
        _ => return None,
    })
}

#[inline(always)]
fn high_product(ty: Type, a: u64, b: u64) -> u64 {
    match ty.bits {
        64 => (ty.value(a).wrapping_mul(ty.value(b)) >> 64) as u64,
        bits => ty.extend(a).wrapping_mul(ty.extend(b)).wrapping_shr(bits),
    }
}

#[inline(always)]
fn join(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xffff_ffff
}

/// A mask as long as the low byte of `length` says.
#[inline(always)]
fn low_bits(length: u64) -> u64 {
    !u64::MAX.unbounded_shl(length as u8 as u32)
}

/// Applies a truth table of three inputs to each bit.
fn look_up(a: u64, b: u64, c: u64, table: u64) -> u64 {
    let literal = |x: u64, wanted: u64| if wanted != 0 { x } else { !x };
    (0..8).filter(|row| table >> row & 1 != 0).fold(0, |result, row| {
        result | literal(a, row & 4) & literal(b, row & 2) & literal(c, row & 1)
    })
}

/// Each nibble of `selectors` picks one of eight bytes or, with its top bit, that byte's sign.
fn permute(low: u64, high: u64, selectors: u64) -> u64 {
    let bytes = join(low, high).to_le_bytes();
    let picked = std::array::from_fn(|i| {
        let selector = selectors as usize >> (4 * i);
        let byte = bytes[selector % 8];
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    });
    u32::from_le_bytes(picked).into()
}
