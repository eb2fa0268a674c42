//! The block formats. Each struct is the layout in memory and in files, with the field names of ggml's `ggml-common.h`.
//!
//! Blocks are packed, so they lie at any address. The decoders multiply in the order that fixes the format's bits.

use bytemuck::Pod;

use super::Type;
use super::search::{Fit, Recipe};
use crate::simd::lanes::Lanes;

mod basic;
mod float;
mod grid;
mod iq4;
mod k;
mod ternary;

pub use basic::{BlockQ4_0, BlockQ4_1, BlockQ5_0, BlockQ5_1, BlockQ8_0, BlockQ8_1, BlockQ8K};
pub use float::{BlockMxfp4, BlockNvfp4};
pub use grid::{BlockIq1M, BlockIq1S, BlockIq2S, BlockIq2Xs, BlockIq2Xxs, BlockIq3S, BlockIq3Xxs};
pub use iq4::{BlockIq4Nl, BlockIq4Xs};
pub use k::{BlockQ2K, BlockQ3K, BlockQ4K, BlockQ5K, BlockQ6K};
pub use ternary::{BlockQ1_0, BlockQ2_0, BlockTq1_0, BlockTq2_0};

/// The values of one block, in eights.
type Values = [[f32; 8]];

pub(super) trait Block: Pod {
    const TYPE: Type;

    fn decode<V: Lanes>(&self, out: &mut Values);

    /// Whether the scales, and so all values, are finite.
    fn is_finite(&self) -> bool;
}

/// A format whose definition fixes the bytes for given values.
pub(super) trait Rounded: Block {
    fn encode<V: Lanes>(x: &Values) -> Self;

    /// The rounding of model files, where it differs from that of graphs.
    #[inline(always)]
    fn encode_reference<V: Lanes>(x: &Values) -> Self {
        Self::encode::<V>(x)
    }
}

/// A format whose scales can be searched for.
pub(super) trait Searched: Block {
    const RECIPE: Recipe;

    /// Block number `block` of the tile that `fit` describes.
    fn pack(fit: &Fit, block: usize) -> Self;
}

/// The largest magnitude, skipping NaN.
#[inline(always)]
fn magnitude<V: Lanes>(x: &Values) -> f32 {
    let mut largest = V::zero();
    for x in x {
        largest = V::load(x).abs().max(largest);
    }
    largest.largest()
}

/// The least and the greatest value, skipping NaN.
#[inline(always)]
fn bounds<V: Lanes>(x: &Values) -> (f32, f32) {
    let (mut low, mut high) = (V::splat(f32::MAX), V::splat(f32::MIN));
    for x in x {
        (low, high) = (V::load(x).min(low), V::load(x).max(high));
    }
    (-(low * V::splat(-1.0)).largest(), high.largest())
}

/// The first value of the largest magnitude; plus zero for a block of zeros.
#[inline(always)]
fn peak<V: Lanes>(x: &Values) -> f32 {
    let (low, high) = bounds::<V>(x);
    let balance = low + high;
    if balance != 0.0 {
        // No branch on the sign, which is a coin toss.
        return (if high > -low { high } else { -low }).copysign(balance);
    }
    x.as_flattened().iter().copied().find(|x| x.abs() == high && high != 0.0).unwrap_or(0.0)
}

#[inline(always)]
fn reciprocal(d: f32) -> f32 {
    if d == 0.0 { 0.0 } else { 1.0 / d }
}

/// Rounds to signed bytes, ties away from zero.
#[inline(always)]
fn round_away<V: Lanes>(x: V) -> u64 {
    (x + (x & V::splat(-0.0) | V::splat(0.5f32.next_down()))).to_octet()
}
