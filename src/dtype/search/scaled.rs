//! The search for formats whose values are a scale times a level.

use super::groups::{Choice, Groups, bounds};
use super::{
    LONGEST_GROUP, LeastError, Multipliers, Recipe, final_block_scale, first_block_scale, ratio, to_finite_f16,
};
use crate::dtype::codebooks::IQ4_NL_VALUES;
use crate::simd::floats::{F32x16, splat};
use crate::simd::vector::Vector;

/// Rounds values to the levels of a format, one group in each lane.
pub trait Rounder<V: Vector> {
    /// After each sweep, the best scale so far is tried again this many times: refitting it may have changed the levels.
    const RETRIES: usize = 1;

    /// The value of each group that trial scales are derived from: a sweep's number `n` tries the scale `anchor / n`.
    /// By default it is the value of largest magnitude, with its sign.
    #[inline(always)]
    fn anchor(values: &[F32x16<V>], _weights: &[F32x16<V>]) -> F32x16<V> {
        let (low, high) = bounds(values);
        (low + high).below(splat(0.0)).select(low, high)
    }

    /// The levels nearest to `values * inverse`.
    fn round(&mut self, values: &[F32x16<V>], weights: &[F32x16<V>], inverse: F32x16<V>, levels: &mut [F32x16<V>]);
}

pub struct Even {
    pub half: f32,
}

impl<V: Vector> Rounder<V> for Even {
    #[inline(always)]
    fn round(&mut self, values: &[F32x16<V>], _: &[F32x16<V>], inverse: F32x16<V>, levels: &mut [F32x16<V>]) {
        let (low, high) = (-self.half, self.half - 1.0);
        for (level, &x) in levels.iter_mut().zip(values) {
            *level = (x * inverse).round().clamp(low, high);
        }
    }
}

pub struct Iq4;

/// The nearest of `IQ4_NL_VALUES`; a tie goes up.
#[inline(always)]
pub fn nearest_iq4<V: Vector>(x: F32x16<V>) -> F32x16<V> {
    const LEVELS: [f32; 16] = table!(0.0, |i| IQ4_NL_VALUES[i] as f32; 16);
    const MIDDLES: [f32; 15] = table!(0.0, |i| (LEVELS[i] + LEVELS[i + 1]) / 2.0; 15);
    // A binary search over the midpoints between levels. Tables hold eight entries, so the levels are taken in pairs:
    // three comparisons find the pair, and a fourth decides within it.
    const LOWER: [f32; 8] = table!(0.0, |pair| LEVELS[2 * pair]; 8);
    const UPPER: [f32; 8] = table!(0.0, |pair| LEVELS[2 * pair + 1]; 8);
    const WITHIN: [f32; 8] = table!(0.0, |pair| MIDDLES[2 * pair]; 8);
    const BETWEEN: [f32; 8] = table!(0.0, |pair| if pair < 7 { MIDDLES[2 * pair + 1] } else { 0.0 }; 8);
    let four = x.below(splat(BETWEEN[3]));
    let two = x.below(four.select(splat(BETWEEN[1]), splat(BETWEEN[5])));
    let pair = four.select_words(V::zero(), V::splat(4)) | two.select_words(V::zero(), V::splat(2));
    let pair = pair | x.below(F32x16::from_table(&BETWEEN, pair)).select_words(V::zero(), V::splat(1));
    let is_lower = x.below(F32x16::from_table(&WITHIN, pair));
    is_lower.select(F32x16::from_table(&LOWER, pair), F32x16::from_table(&UPPER, pair))
}

impl<V: Vector> Rounder<V> for Iq4 {
    #[inline(always)]
    fn round(&mut self, values: &[F32x16<V>], _: &[F32x16<V>], inverse: F32x16<V>, levels: &mut [F32x16<V>]) {
        for (level, &x) in levels.iter_mut().zip(values) {
            *level = nearest_iq4(x * inverse);
        }
    }
}

/// Weighted sums over a group, for a least-squares fit. The residual is a value less what its level stands for. Sums of
/// the values themselves would nearly cancel when the error is computed from them.
#[derive(Clone, Copy)]
struct Sums<V> {
    /// Residual squared.
    error: F32x16<V>,
    /// Residual times level.
    slope: F32x16<V>,
    /// Level squared.
    norm: F32x16<V>,
}

#[inline(always)]
fn try_scale<V: Vector>(
    rounder: &mut impl Rounder<V>,
    x: &[F32x16<V>],
    weights: &[F32x16<V>],
    scale: F32x16<V>,
    levels: &mut [F32x16<V>],
) -> Sums<V> {
    rounder.round(x, weights, ratio(splat(1.0), scale), levels);
    let mut sums = Sums { error: splat(0.0), slope: splat(0.0), norm: splat(0.0) };
    for ((&x, &weight), &level) in x.iter().zip(weights).zip(&*levels) {
        let (residual, weighted) = (x - scale * level, weight * level);
        sums.error = sums.error + weight * residual * residual;
        sums.slope = sums.slope + weighted * residual;
        sums.norm = sums.norm + weighted * level;
    }
    sums
}

/// The best scale of each group, before it is rounded to what the format can store.
#[inline(always)]
fn ideal_scale<V: Vector, R: Rounder<V>>(
    rounder: &mut R,
    recipe: &Recipe,
    x: &[F32x16<V>],
    weights: &[F32x16<V>],
    levels: &mut [F32x16<V>],
) -> F32x16<V> {
    let anchor = R::anchor(x, weights);
    let (mut best, mut least) = (splat(0.0), LeastError::new());
    for sweep in recipe.sweeps {
        for trial in 0..sweep.count + R::RETRIES {
            let scale = if trial < sweep.count { anchor * (1.0 / sweep.at(trial)) } else { best };
            let sums = try_scale(rounder, x, weights, scale, levels);
            let change = ratio(sums.slope, sums.norm);
            best = least.improved_by(sums.error - change * sums.slope, sums.error).select(scale + change, best);
        }
    }
    best
}

/// The scale for each block that lets its multipliers reach the `ideal` scales of all its groups.
#[inline(always)]
fn block_scale<V: Vector>(groups: &Groups<V>, ideal: F32x16<V>, multipliers: Multipliers) -> F32x16<V> {
    let zero = splat(0.0);
    let above = groups.chunk_max(ideal).max(zero);
    match multipliers {
        Multipliers::UpTo(top) => above / f32::from(top),
        Multipliers::Odd { top, unit } => above / (f32::from(top) * unit),
        Multipliers::Signed(half) => {
            // The negative multipliers reach one further, so they serve the larger side.
            let (half, below) = (f32::from(half), groups.chunk_max(zero - ideal).max(zero));
            let size = (above.max(below) / half).max(above.min(below) / (half - 1.0));
            size.with_signs_of(below.below(above).keep(splat(-1.0)))
        }
    }
}

#[inline(always)]
pub fn search<V: Vector>(groups: &Groups<V>, recipe: &Recipe, rounder: &mut impl Rounder<V>) -> Choice<V> {
    let (x, weights) = (&groups.values[..groups.len], &groups.weights[..groups.len]);
    let (mut choice, tried) = (Choice::zero(), &mut [splat(0.0); LONGEST_GROUP][..groups.len]);
    let ideal = ideal_scale(rounder, recipe, x, weights, tried);
    let Some(multipliers) = recipe.multipliers else {
        choice.scales = to_finite_f16(ideal);
        let inverse = ratio(splat(1.0), F32x16::from_f16(&choice.scales));
        rounder.round(x, weights, inverse, &mut choice.levels[..groups.len]);
        return choice;
    };

    let d = first_block_scale(block_scale(groups, ideal, multipliers));
    let (unit, lowest, highest, step) = match multipliers {
        Multipliers::UpTo(top) => (1.0, 0.0, f32::from(top), 1.0),
        Multipliers::Odd { top, unit } => (unit, 1.0, f32::from(top), 2.0),
        Multipliers::Signed(half) => (1.0, -f32::from(half), f32::from(half) - 1.0, 1.0),
    };
    // Try the multipliers on both sides of the ideal one.
    let steps = (ratio(ideal, d * unit) - lowest) / step;
    let mut chosen = splat(lowest);
    let mut best = Sums { error: splat(f32::INFINITY), slope: splat(0.0), norm: splat(0.0) };
    for side in [-0.5, 0.5] {
        let multiplier = ((steps + side).round() * step + lowest).clamp(lowest, highest);
        let sums = try_scale(rounder, x, weights, multiplier * (d * unit), tried);
        let better = sums.error.below(best.error);
        chosen = better.select(multiplier, chosen);
        best.error = better.select(sums.error, best.error);
        best.slope = better.select(sums.slope, best.slope);
        best.norm = better.select(sums.norm, best.norm);
        for (level, &tried) in choice.levels.iter_mut().zip(&*tried) {
            *level = better.select(tried, *level);
        }
    }
    // With the multipliers and the levels fixed, refit the block's scale.
    let slope = groups.chunk_sum(chosen * best.slope);
    let norm = groups.chunk_sum(chosen * chosen * best.norm);
    choice.scales = final_block_scale(d, (d + ratio(slope, norm * unit)) * recipe.boost);
    choice.multipliers = chosen;
    choice
}
