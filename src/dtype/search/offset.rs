//! The search for formats whose values are a scale times a level, plus an offset.

use super::tile::{ROWS, Tile, bounds};
use super::{Fit, Multipliers, Recipe, Record, covering_half, ratio, store_batch, to_half, to_halves};
use crate::simd::lanes::Lanes;

/// Times that the best line is rounded to and refitted after the sweep.
const POLISHES: usize = 2;

#[derive(Clone, Copy)]
struct Line<V> {
    scale: V,
    offset: V,
}

impl<V: Lanes> Line<V> {
    #[inline(always)]
    fn replace_where(&mut self, mask: V, other: Self) {
        *self = Self { scale: mask.select(other.scale, self.scale), offset: mask.select(other.offset, self.offset) };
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
    residual: V,
    level: V,
}

/// Eight groups.
struct Batch<'a, V> {
    values: &'a [V],
    weights: &'a [V],
    total_weight: V,
    top: f32,
}

impl<'a, V: Lanes> Batch<'a, V> {
    #[inline(always)]
    fn new(values: &'a [V; ROWS], weights: &'a [V; ROWS], batch: usize, group: usize, top: f32) -> Self {
        let (values, weights) = (&values[batch * group..][..group], &weights[batch * group..][..group]);
        let mut total_weight = V::zero();
        for &weight in weights {
            total_weight = total_weight + weight;
        }
        Self { values, weights, total_weight, top }
    }

    #[inline(always)]
    fn round(&self, line: Line<V>, levels: &mut [V]) {
        let inverse = ratio(V::splat(1.0), line.scale);
        for (level, &x) in levels.iter_mut().zip(self.values) {
            *level = ((x - line.offset) * inverse).round().clamp(0.0, self.top);
        }
    }

    #[inline(always)]
    fn try_line(&self, line: Line<V>) -> Sums<V> {
        let (zero, inverse) = (V::zero(), ratio(V::splat(1.0), line.scale));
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
    fn refit(&self, line: Line<V>, sums: Sums<V>, ceiling: V) -> (Line<V>, V) {
        let mean_level = sums.level / self.total_weight;
        let variance = sums.norm - mean_level * sums.level;
        // When all the weight is on one level, the variance is rounding noise and the scale stays.
        let is_spread = (sums.norm * V::splat(1e-5)).below(variance);
        let stretch = is_spread & ratio(sums.slope - mean_level * sums.residual, variance);
        let free_lift = sums.residual / self.total_weight - stretch * mean_level;
        let lift = free_lift.min(ceiling - line.offset);
        let stretch = lift.below(free_lift).select(ratio(sums.slope - lift * sums.level, sums.norm), stretch);
        let error = sums.error
            + stretch * (stretch * sums.norm + V::splat(2.0) * (lift * sums.level - sums.slope))
            + lift * (lift * self.total_weight - V::splat(2.0) * sums.residual);
        (Line { scale: line.scale + stretch, offset: line.offset + lift }, error)
    }

    /// The best line of each group, were its numbers free, and the mean level under it.
    #[inline(always)]
    fn free_line(&self, recipe: &Recipe) -> (Line<V>, V) {
        // A min is only ever taken away.
        let ceiling = V::splat(if recipe.multipliers.is_some() { 0.0 } else { f32::MAX });
        let (low, high) = bounds(self.values);
        let low = low.min(ceiling);
        let mut best = Line { scale: V::zero(), offset: low };
        let (mut record, mut level) = (Record::new(), V::zero());
        for sweep in recipe.sweeps {
            let pairs = sweep.count * sweep.count;
            for trial in 0..=pairs + POLISHES {
                let mut line = best;
                if trial <= pairs {
                    let (under, over) = match trial.checked_sub(1) {
                        // An even number of steps puts a level in the middle, where symmetric values have their zero.
                        None => (0.0, -1.0),
                        Some(pair) => (sweep.at(pair / sweep.count), sweep.at(pair % sweep.count)),
                    };
                    line.scale = (high - low) * V::splat(1.0 / (self.top + under + over));
                    line.offset = low + line.scale * V::splat(under);
                }
                let sums = self.try_line(line);
                let (line, error) = self.refit(line, sums, ceiling);
                let better = record.submit(error, sums.error);
                best.replace_where(better, line);
                level = better.select(sums.level, level);
            }
        }
        (best, level / self.total_weight)
    }

    /// The best multiples of `d` and `-dmin`, up to `most`, near a free line.
    #[inline(always)]
    fn multiples(&self, (free, mean_level): (Line<V>, V), d: V, dmin: V, most: f32) -> (Line<V>, Sums<V>) {
        let zero = V::zero();
        let mut chosen = Line { scale: zero, offset: zero };
        let mut best = Sums { error: V::splat(f32::INFINITY), slope: zero, norm: zero, residual: zero, level: zero };
        for (away, side) in [(0.0, -0.5), (0.0, 0.5), (-1.0, -0.5), (-1.0, 0.5), (1.0, -0.5), (1.0, 0.5)] {
            let multiplier = (ratio(free.scale, d).round() + V::splat(away)).clamp(0.0, most);
            // The line turns about the group's mean, so the offset makes up for the rounded scale.
            let wanted = (multiplier * d - free.scale) * mean_level - free.offset;
            let min = (ratio(wanted, dmin) + V::splat(side)).round().clamp(0.0, most);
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
pub fn search<V: Lanes>(tile: &mut Tile<V>, recipe: &Recipe, top: f32, fit: &mut Fit) {
    let (zero, group, batches) = (V::zero(), recipe.group, ROWS / recipe.group);
    let mut free = [(Line { scale: zero, offset: zero }, zero); 2];
    for batch in 0..batches {
        free[batch] = Batch::new(&tile.values, &tile.weights, batch, group, top).free_line(recipe);
    }
    let mut lines = [free[0].0, free[1].0];
    if let Some(Multipliers::UpTo(most)) = recipe.multipliers {
        let most = f32::from(most);
        let d = covering_half::<V>(lines[0].scale.max(lines[1].scale).largest().max(0.0) / most);
        let dmin = covering_half::<V>((zero - lines[0].offset.min(lines[1].offset)).largest().max(0.0) / most);
        let [mut slope, mut norm, mut residual, mut level, mut weight] = [zero; 5];
        for batch in 0..batches {
            let groups = Batch::new(&tile.values, &tile.weights, batch, group, top);
            let (chosen, sums) = groups.multiples(free[batch], V::splat(d), V::splat(dmin), most);
            store_batch(chosen.scale, batch, &mut fit.multipliers);
            store_batch(chosen.offset, batch, &mut fit.mins);
            lines[batch] = chosen;
            slope = slope + chosen.scale * sums.slope;
            norm = norm + chosen.scale * chosen.scale * sums.norm;
            residual = residual + chosen.offset * sums.residual;
            level = level + chosen.offset * chosen.scale * sums.level;
            weight = weight + chosen.offset * chosen.offset * groups.total_weight;
        }
        // Refit one scale and then the other, so that rounding each to a half cannot make things worse.
        fit.scales[0] = to_half::<V>(d + slope.total() / norm.total().max(1e-25));
        let residual = residual.total() - (V::widen(fit.scales[0]) - d) * level.total();
        fit.offsets[0] = to_half::<V>(dmin - residual / weight.total().max(1e-25));
        for line in &mut lines {
            line.scale = line.scale * V::splat(V::widen(fit.scales[0]));
            line.offset = line.offset * V::splat(-V::widen(fit.offsets[0]));
        }
    } else {
        (fit.scales, lines[0].scale) = to_halves(lines[0].scale);
        (fit.offsets, lines[0].offset) = to_halves(lines[0].offset);
    }
    for batch in 0..batches {
        Batch::new(&tile.values, &tile.weights, batch, group, top)
            .round(lines[batch], &mut tile.levels[batch * group..]);
    }
}
