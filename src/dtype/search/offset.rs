//! The search for formats whose values are a scale times a level, plus an offset.

use super::groups::{Choice, Groups, bounds};
use super::{LeastError, Multipliers, Recipe, final_block_scale, first_block_scale, ratio, to_finite_f16};
use crate::simd::floats::{F32x16, Mask, splat};
use crate::simd::vector::Vector;

/// After the sweep, the best line so far is tried again this many times: refitting it may have changed the levels.
const RETRIES: usize = 2;

/// A level stands for `scale * level + offset`.
#[derive(Clone, Copy)]
struct Line<V> {
    scale: F32x16<V>,
    offset: F32x16<V>,
}

impl<V: Vector> Line<V> {
    #[inline(always)]
    fn replace_where(&mut self, mask: Mask<V>, other: Self) {
        *self = Self { scale: mask.select(other.scale, self.scale), offset: mask.select(other.offset, self.offset) };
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
    residual: F32x16<V>,
    level: F32x16<V>,
}

/// Fits a line to each group, with levels from zero to `top`.
struct LineFitter<'a, V> {
    values: &'a [F32x16<V>],
    weights: &'a [F32x16<V>],
    total_weight: F32x16<V>,
    top: f32,
}

impl<'a, V: Vector> LineFitter<'a, V> {
    #[inline(always)]
    fn new(groups: &'a Groups<V>, top: f32) -> Self {
        let (values, weights) = (&groups.values[..groups.len], &groups.weights[..groups.len]);
        let mut total_weight = splat(0.0);
        for &weight in weights {
            total_weight = total_weight + weight;
        }
        Self { values, weights, total_weight, top }
    }

    #[inline(always)]
    fn round(&self, line: Line<V>, levels: &mut [F32x16<V>]) {
        let inverse = ratio(splat(1.0), line.scale);
        for (level, &x) in levels.iter_mut().zip(self.values) {
            *level = ((x - line.offset) * inverse).round().clamp(0.0, self.top);
        }
    }

    #[inline(always)]
    fn try_line(&self, line: Line<V>) -> Sums<V> {
        let (zero, inverse) = (splat(0.0), ratio(splat(1.0), line.scale));
        let mut sums = Sums { error: zero, slope: zero, norm: zero, residual: zero, level: zero };
        for (&x, &weight) in self.values.iter().zip(self.weights) {
            let above = x - line.offset;
            let level = (above * inverse).round().clamp(0.0, self.top);
            let residual = above - line.scale * level;
            let (weighted_level, weighted_residual) = (weight * level, weight * residual);
            sums.error = sums.error + weighted_residual * residual;
            sums.slope = sums.slope + weighted_level * residual;
            sums.norm = sums.norm + weighted_level * level;
            sums.residual = sums.residual + weighted_residual;
            sums.level = sums.level + weighted_level;
        }
        sums
    }

    /// The least-squares line for the levels that `line` gave, with an offset of at most `ceiling`, and its error.
    #[inline(always)]
    fn refit(&self, line: Line<V>, sums: Sums<V>, ceiling: F32x16<V>) -> (Line<V>, F32x16<V>) {
        let mean_level = sums.level / self.total_weight;
        let variance = sums.norm - mean_level * sums.level;
        // When all the weight is on one level, the variance is rounding noise and the scale stays.
        let is_spread = (sums.norm * splat(1e-5)).below(variance);
        // The scale changes by `stretch`, and the offset by `lift`.
        let stretch = is_spread.keep(ratio(sums.slope - mean_level * sums.residual, variance));
        let free_lift = sums.residual / self.total_weight - stretch * mean_level;
        let lift = free_lift.min(ceiling - line.offset);
        let stretch = lift.below(free_lift).select(ratio(sums.slope - lift * sums.level, sums.norm), stretch);
        let error = sums.error
            + stretch * (stretch * sums.norm + (lift * sums.level - sums.slope) * 2.0)
            + lift * (lift * self.total_weight - sums.residual * 2.0);
        (Line { scale: line.scale + stretch, offset: line.offset + lift }, error)
    }

    /// The best line of each group before it is rounded to what the format can store, and the mean level that it gives.
    #[inline(always)]
    fn ideal_line(&self, recipe: &Recipe) -> (Line<V>, F32x16<V>) {
        // The K formats subtract an unsigned min, so their offset cannot be positive.
        let ceiling = splat(if recipe.multipliers.is_some() { 0.0 } else { f32::MAX });
        let (low, high) = bounds(self.values);
        let low = low.min(ceiling);
        let mut best = Line { scale: splat(0.0), offset: low };
        let (mut least, mut level) = (LeastError::new(), splat(0.0));
        for sweep in recipe.sweeps {
            let pairs = sweep.count * sweep.count;
            for trial in 0..=pairs + RETRIES {
                let mut line = best;
                if trial <= pairs {
                    let (under, over) = match trial.checked_sub(1) {
                        // An even number of steps puts a level in the middle, where symmetric values have their zero.
                        None => (0.0, -1.0),
                        Some(pair) => (sweep.at(pair / sweep.count), sweep.at(pair % sweep.count)),
                    };
                    line.scale = (high - low) * splat(1.0 / (self.top + under + over));
                    line.offset = low + line.scale * under;
                }
                let sums = self.try_line(line);
                let (line, error) = self.refit(line, sums, ceiling);
                let better = least.improved_by(error, sums.error);
                best.replace_where(better, line);
                level = better.select(sums.level, level);
            }
        }
        (best, level / self.total_weight)
    }

    /// The multiplier of `d` and the min (a multiplier of `-dmin`), both up to `most`, that serve best near an ideal line.
    /// They come back as the scale and the offset of a line.
    #[inline(always)]
    fn multiples(
        &self,
        (ideal, mean_level): (Line<V>, F32x16<V>),
        d: F32x16<V>,
        dmin: F32x16<V>,
        most: f32,
    ) -> (Line<V>, Sums<V>) {
        let zero = splat(0.0);
        let mut chosen = Line { scale: zero, offset: zero };
        let mut best = Sums { error: splat(f32::INFINITY), slope: zero, norm: zero, residual: zero, level: zero };
        for (away, side) in [(0.0, -0.5), (0.0, 0.5), (-1.0, -0.5), (-1.0, 0.5), (1.0, -0.5), (1.0, 0.5)] {
            let multiplier = (ratio(ideal.scale, d).round() + away).clamp(0.0, most);
            // Choose the offset that keeps the group's mean where it was before the scale was rounded.
            let wanted = (multiplier * d - ideal.scale) * mean_level - ideal.offset;
            let min = (ratio(wanted, dmin) + side).round().clamp(0.0, most);
            let sums = self.try_line(Line { scale: multiplier * d, offset: zero - min * dmin });
            let better = sums.error.below(best.error);
            chosen.replace_where(better, Line { scale: multiplier, offset: min });
            best = Sums {
                error: better.select(sums.error, best.error),
                slope: better.select(sums.slope, best.slope),
                norm: better.select(sums.norm, best.norm),
                residual: better.select(sums.residual, best.residual),
                level: better.select(sums.level, best.level),
            };
        }
        (chosen, best)
    }
}

#[inline(always)]
pub fn search<V: Vector>(groups: &Groups<V>, recipe: &Recipe, top: f32) -> Choice<V> {
    let (zero, fitter, mut choice) = (splat(0.0), LineFitter::new(groups, top), Choice::zero());
    let (ideal, mean_level) = fitter.ideal_line(recipe);
    let Some(Multipliers::UpTo(most)) = recipe.multipliers else {
        (choice.scales, choice.offsets) = (to_finite_f16(ideal.scale), to_finite_f16(ideal.offset));
        let line = Line { scale: F32x16::from_f16(&choice.scales), offset: F32x16::from_f16(&choice.offsets) };
        fitter.round(line, &mut choice.levels);
        return choice;
    };

    let most = f32::from(most);
    let d = first_block_scale(groups.chunk_max(ideal.scale).max(zero) / most);
    let dmin = first_block_scale(groups.chunk_max(zero - ideal.offset).max(zero) / most);
    let (Line { scale: multipliers, offset: mins }, sums) = fitter.multiples((ideal, mean_level), d, dmin, most);
    (choice.multipliers, choice.mins) = (multipliers, mins);

    // Refit one of the block's scales and then the other, so that rounding each to F16 cannot make things worse.
    let slope = groups.chunk_sum(multipliers * sums.slope);
    let norm = groups.chunk_sum(multipliers * multipliers * sums.norm);
    choice.scales = final_block_scale(d, d + slope / norm.max(splat(1e-25)));
    let final_d = F32x16::from_f16(&choice.scales);

    let level = groups.chunk_sum(mins * multipliers * sums.level);
    let residual = groups.chunk_sum(mins * sums.residual) - (final_d - d) * level;
    let weight = groups.chunk_sum(mins * mins * fitter.total_weight);
    choice.offsets = final_block_scale(dmin, dmin - residual / weight.max(splat(1e-25)));
    let final_dmin = F32x16::from_f16(&choice.offsets);

    fitter.round(Line { scale: multipliers * final_d, offset: mins * final_dmin * -1.0 }, &mut choice.levels);
    choice
}
