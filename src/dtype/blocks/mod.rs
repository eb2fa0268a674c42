//! The block formats. Each struct is the layout in memory and in files, with the field names of ggml's `ggml-common.h`.
//!
//! Blocks are packed, so they lie at any address. A decoder multiplies in the same order as ggml does, since another
//! order would round differently.

use bytemuck::Pod;

use super::Type;
use super::search::{Fit, Recipe};
use crate::simd::floats::{F32x16, splat};
use crate::simd::vector::{LANES, Vector};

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

/// The values of one block, a vector's worth at a time.
type Values = [[f32; LANES]];

/// The struct of one block of a quantized type.
pub trait BlockFormat: Pod {
    const TYPE: Type;

    fn decode<V: Vector>(&self, out: &mut Values);

    /// Whether the scales, and so all values, are finite.
    fn is_finite(&self) -> bool;
}

/// A format whose definition fixes the bytes for given values.
pub(super) trait Rounded: BlockFormat {
    fn encode<V: Vector>(x: &Values) -> Self;

    /// The rounding of model files, where it differs from that of graphs.
    #[inline(always)]
    fn encode_reference<V: Vector>(x: &Values) -> Self {
        Self::encode::<V>(x)
    }
}

/// A format whose scales can be searched for.
pub(super) trait Searched: BlockFormat {
    const RECIPE: Recipe;

    /// BlockFormat number `block` of the chunk that `fit` describes.
    fn pack(fit: &Fit, block: usize) -> Self;
}

/// The largest magnitude, skipping NaN.
#[inline(always)]
fn magnitude<V: Vector>(x: &Values) -> f32 {
    let mut largest = splat(0.0);
    for x in x {
        largest = F32x16::<V>::load(x).abs().max(largest);
    }
    largest.largest()
}

/// The least and the greatest value, skipping NaN.
#[inline(always)]
fn bounds<V: Vector>(x: &Values) -> (f32, f32) {
    let (mut low, mut high) = (splat::<V>(f32::MAX), splat::<V>(f32::MIN));
    for x in x {
        (low, high) = (F32x16::<V>::load(x).min(low), F32x16::<V>::load(x).max(high));
    }
    (-(low * -1.0).largest(), high.largest())
}

/// The first value of the largest magnitude; plus zero for a block of zeros.
#[inline(always)]
fn peak<V: Vector>(x: &Values) -> f32 {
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
fn round_away<V: Vector>(x: F32x16<V>) -> [i8; LANES] {
    (x + splat(0.5f32.next_down()).with_signs_of(x)).to_i8()
}

/// Truncates to codes, as two octets.
#[inline(always)]
fn to_octets<V: Vector>(x: F32x16<V>) -> [u64; 2] {
    bytemuck::cast(x.to_i8())
}

/// The entries of `table` that two octets of codes below 16 name.
#[inline(always)]
fn look_up<V: Vector>(table: &[i8; 16], codes: [u64; 2]) -> F32x16<V> {
    F32x16::from_integers(V::from_entries(table, &bytemuck::cast(codes)))
}
