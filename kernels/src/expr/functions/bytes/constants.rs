//! The constants of the hashes, computed from their definitions. Each table has the words of the
//! first state, and then a word for each step.

use std::sync::{Arc, LazyLock};

use arrow::datatypes::i256;

/// The state's bytes count up and down in hexadecimal, and the steps add the first 32 bits of sines.
pub(super) fn md5() -> Arc<[u64]> {
    let state = [0x0123_4567, 0x89AB_CDEF, 0xFEDC_BA98, 0x7654_3210].map(u32::swap_bytes);
    let sines = (1..=64).map(|step| (f64::from(step).sin().abs() * 2f64.powi(32)) as u32);
    state.into_iter().chain(sines).map(u64::from).collect()
}

/// Returns the table for a digest of so many bits. The state comes from the square roots of the
/// first or the second eight primes, and the rounds' constants from the cube roots of the first 80.
pub(super) fn sha2(bits: u128) -> Arc<[u64]> {
    static SQUARE_ROOTS: LazyLock<Vec<u64>> = LazyLock::new(|| roots_of_primes(16, 2));
    static CUBE_ROOTS: LazyLock<Vec<u64>> = LazyLock::new(|| roots_of_primes(80, 3));
    let (first, second) = SQUARE_ROOTS.split_at(8);
    // The device reads the low half of each word if its own words have 32 bits.
    let (state, state_shift, round_shift) = match bits {
        224 => (second, 0, 32),
        256 => (first, 32, 32),
        384 => (second, 0, 0),
        _ => (first, 0, 0),
    };
    let rounds = CUBE_ROOTS.iter().map(|root| root >> round_shift);
    state.iter().map(|root| root >> state_shift).chain(rounds).collect()
}

/// Returns the first 64 bits after the point of a root of each of the first `count` primes.
fn roots_of_primes(count: usize, degree: u8) -> Vec<u64> {
    /// No root reaches 8, so three bits come before the point.
    const ROOT_BITS: u32 = 3 + 64;
    let primes = (2..).filter(|&number| (2..number).all(|divisor| number % divisor != 0));
    let root = |prime: i128| {
        let scaled = i256::from_i128(prime) << (64 * degree);
        let fits = |root: i128| i256::from_i128(root).wrapping_pow(degree.into()) <= scaled;
        (0..ROOT_BITS).rfold(0, |root, bit| root | i128::from(fits(root | 1 << bit)) << bit)
    };
    primes.take(count).map(|prime| root(prime) as u64).collect()
}
