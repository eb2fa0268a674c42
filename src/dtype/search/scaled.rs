//! The search for formats whose values are a scale times a level.

use super::tile::{ROWS, Tile, bounds};
use super::{Fit, Multipliers, Recipe, Record, covering_half, ratio, store_batch, to_half, to_halves};
use crate::dtype::codebooks::IQ4_NL_VALUES;
use crate::simd::lanes::Lanes;

/// Chooses levels for a batch of groups.
pub trait Rounder<V: Lanes> {
    /// Times that the best scale is rounded to and refitted after each sweep.
    const POLISHES: usize = 1;

    /// What a sweep's trials are the level of.
    #[inline(always)]
    fn anchor(values: &[V], _weights: &[V]) -> V {
        let (low, high) = bounds(values);
        (low + high).below(V::zero()).select(low, high)
    }

    /// The levels nearest to `values * inverse`.
    fn round(&mut self, values: &[V], weights: &[V], inverse: V, levels: &mut [V]);
}

pub struct Even {
    pub half: f32,
}

impl<V: Lanes> Rounder<V> for Even {
    #[inline(always)]
    fn round(&mut self, values: &[V], _: &[V], inverse: V, levels: &mut [V]) {
        let (low, high) = (-self.half, self.half - 1.0);
        for (level, &x) in levels.iter_mut().zip(values) {
            *level = (x * inverse).round().clamp(low, high);
        }
    }
}

pub struct Iq4;

/// The nearest of `IQ4_NL_VALUES`; a tie goes up.
#[inline(always)]
pub fn nearest_iq4<V: Lanes>(x: V) -> V {
    const LEVELS: [f32; 16] = table!(0.0, |i| IQ4_NL_VALUES[i] as f32; 16);
    const MIDDLES: [f32; 15] = table!(0.0, |i| (LEVELS[i] + LEVELS[i + 1]) / 2.0; 15);
    // Every other middle finds the pair of neighbours, and the pair's own middle decides between them.
    const LOWER: [f32; 8] = table!(0.0, |pair| LEVELS[2 * pair]; 8);
    const UPPER: [f32; 8] = table!(0.0, |pair| LEVELS[2 * pair + 1]; 8);
    const WITHIN: [f32; 8] = table!(0.0, |pair| MIDDLES[2 * pair]; 8);
    const BETWEEN: [f32; 8] = table!(0.0, |pair| if pair < 7 { MIDDLES[2 * pair + 1] } else { 0.0 }; 8);
    let four = x.below(V::splat(BETWEEN[3]));
    let two = x.below(four.select(V::splat(BETWEEN[1]), V::splat(BETWEEN[5])));
    let pair = four.select(V::zero(), V::splat_bits(4)) | two.select(V::zero(), V::splat_bits(2));
    let pair = pair | x.below(V::load(&BETWEEN).pick(pair, 0)).select(V::zero(), V::splat_bits(1));
    x.below(V::load(&WITHIN).pick(pair, 0)).select(V::load(&LOWER).pick(pair, 0), V::load(&UPPER).pick(pair, 0))
}

impl<V: Lanes> Rounder<V> for Iq4 {
    #[inline(always)]
    fn round(&mut self, values: &[V], _: &[V], inverse: V, levels: &mut [V]) {
        for (level, &x) in levels.iter_mut().zip(values) {
            *level = nearest_iq4(x * inverse);
        }
    }
}

/// Weighted sums over a group. They are taken of the residual, as sums of the values would cancel.
#[derive(Clone, Copy)]
struct Sums<V> {
    /// Residual squared.
    error: V,
    /// Residual times level.
    slope: V,
    /// Level squared.
    norm: V,
}

#[inline(always)]
fn try_scale<V: Lanes>(rounder: &mut impl Rounder<V>, x: &[V], weights: &[V], scale: V, levels: &mut [V]) -> Sums<V> {
    rounder.round(x, weights, ratio(V::splat(1.0), scale), levels);
    let mut sums = Sums { error: V::zero(), slope: V::zero(), norm: V::zero() };
    for ((&x, &weight), &level) in x.iter().zip(weights).zip(&*levels) {
        let (residual, weighted) = (x - scale * level, weight * level);
        sums.error = sums.error + weight * residual * residual;
        sums.slope = sums.slope + weighted * residual;
        sums.norm = sums.norm + weighted * level;
    }
    sums
}

/// The best scale of each group, were it free to be any number.
#[inline(always)]
fn free_scale<V: Lanes, R: Rounder<V>>(
    rounder: &mut R,
    recipe: &Recipe,
    x: &[V],
    weights: &[V],
    levels: &mut [V],
) -> V {
    let anchor = R::anchor(x, weights);
    let (mut best, mut record) = (V::zero(), Record::new());
    for sweep in recipe.sweeps {
        for trial in 0..sweep.count + R::POLISHES {
            let scale = if trial < sweep.count { anchor * V::splat(1.0 / sweep.at(trial)) } else { best };
            let sums = try_scale(rounder, x, weights, scale, levels);
            let change = ratio(sums.slope, sums.norm);
            best = record.submit(sums.error - change * sums.slope, sums.error).select(scale + change, best);
        }
    }
    best
}

#[inline(always)]
pub fn search<V: Lanes>(tile: &mut Tile<V>, recipe: &Recipe, rounder: &mut impl Rounder<V>, fit: &mut Fit) {
    let (group, batches) = (recipe.group, ROWS / recipe.group);
    let scratch = &mut [V::zero(); ROWS][..group];
    let mut free = [V::zero(); 2];
    for batch in 0..batches {
        let rows = batch * group..(batch + 1) * group;
        free[batch] = free_scale(rounder, recipe, &tile.values[rows.clone()], &tile.weights[rows], scratch);
    }
    let Some(multipliers) = recipe.multipliers else {
        let scales;
        (fit.scales, scales) = to_halves(free[0]);
        return rounder.round(&tile.values, &tile.weights, ratio(V::splat(1.0), scales), &mut tile.levels);
    };

    let (low, high) = bounds(&free);
    let (low, high) = (-(V::zero() - low).largest(), high.largest());
    let (d, unit, lowest, highest, step) = match multipliers {
        Multipliers::UpTo(top) => (high.max(0.0) / f32::from(top), 1.0, 0.0, f32::from(top), 1.0),
        Multipliers::Odd { top, unit } => (high.max(0.0) / (f32::from(top) * unit), unit, 1.0, f32::from(top), 2.0),
        Multipliers::Signed(half) => {
            let half = f32::from(half);
            // The negative multipliers reach one further, so they serve the larger side.
            let (larger, smaller) = if high > -low { (high, -low) } else { (low, high) };
            ((larger.abs() / half).max(smaller / (half - 1.0)).copysign(-larger), 1.0, -half, half - 1.0, 1.0)
        }
    };
    let d = covering_half::<V>(d);
    let (mut slope, mut norm) = (V::zero(), V::zero());
    for batch in 0..batches {
        let rows = batch * group..(batch + 1) * group;
        let (x, weights, levels) = (&tile.values[rows.clone()], &tile.weights[rows.clone()], &mut tile.levels[rows]);
        let steps = (ratio(free[batch], V::splat(d * unit)) - V::splat(lowest)) / V::splat(step);
        let mut chosen = V::splat(lowest);
        let mut best = Sums { error: V::splat(f32::INFINITY), slope: V::zero(), norm: V::zero() };
        for side in [-0.5, 0.5] {
            let multiplier = (steps + V::splat(side)).round() * V::splat(step) + V::splat(lowest);
            let multiplier = multiplier.clamp(lowest, highest);
            let sums = try_scale(rounder, x, weights, multiplier * V::splat(d * unit), scratch);
            let better = sums.error.below(best.error);
            chosen = better.select(multiplier, chosen);
            best.error = better.select(sums.error, best.error);
            best.slope = better.select(sums.slope, best.slope);
            best.norm = better.select(sums.norm, best.norm);
            for (level, &tried) in levels.iter_mut().zip(&*scratch) {
                *level = better.select(tried, *level);
            }
        }
        store_batch(chosen, batch, &mut fit.multipliers);
        slope = slope + chosen * best.slope;
        norm = norm + chosen * chosen * best.norm;
    }
    let change = ratio(V::splat(slope.total()), V::splat(norm.total() * unit)).to_array()[0];
    fit.scales[0] = to_half::<V>((d + change) * recipe.boost);
}
