//! Random numbers from a seed. They are made on the host, since no op that plugins know draws any.

use std::f64::consts::TAU;
use std::ops::Range;

/// What SplitMix64 adds to its state for each number.
pub const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

/// SplitMix64's number for a state.
#[inline(always)]
pub fn scrambled(state: u64) -> u64 {
    let mix = |bits: u64, shift: u32, factor: u64| (bits ^ bits >> shift).wrapping_mul(factor);
    mix(mix(mix(state, 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb), 31, 1)
}

/// The seed is scrambled too, so that neighbouring seeds give unrelated streams.
fn stream(seed: u64, numbers: Range<usize>) -> impl ExactSizeIterator<Item = u64> {
    let start = scrambled(seed.wrapping_add(INCREMENT));
    numbers.map(move |index| scrambled(start.wrapping_add(INCREMENT.wrapping_mul(index as u64))))
}

/// From 0 to below 1. `numbers` says which of the seed's endless sequence.
#[inline(always)]
pub fn uniform(seed: u64, numbers: Range<usize>) -> impl ExactSizeIterator<Item = f32> {
    stream(seed, numbers).map(|bits| (bits >> 40) as f32 / (1 << 24) as f32)
}

/// With a mean of 0 and a variance of 1, by the Box-Muller transform.
pub fn normal(seed: u64, count: usize) -> impl ExactSizeIterator<Item = f32> {
    let fraction = |half: u64| (f64::from(half as u32) + 0.5) / (1u64 << 32) as f64;
    stream(seed, 0..count)
        .map(move |bits| ((-2.0 * fraction(bits).ln()).sqrt() * (TAU * fraction(bits >> 32)).cos()) as f32)
}
