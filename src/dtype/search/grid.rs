//! Finds the nearest point of a grid by looking at all of them.
//!
//! A point's distance is the sum of those of its two halves, and there are at most 81 different halves. Points that
//! share their second half lie in a run, so each point costs one table look-up and one minimum, for eight groups at once.

use super::scaled::{self, Rounder};
use super::tile::{ROWS, Tile};
use super::{Fit, Recipe};
use crate::simd::lanes::Lanes;

const MOST_HALVES: usize = 81;
const MOST_POINTS: usize = 2048;
/// The low bits of a first half's distance are replaced by its pattern, so a minimum also tells which half won.
const TAG: u32 = 0xff;

/// What a format stores beside the index of a point.
#[derive(Clone, Copy)]
pub enum Extra {
    /// A sign for each element.
    Signs,
    /// Signs of which an even number in each eight are negative.
    EvenSigns,
    /// Whether each `span` elements lie one level above or below their points.
    Shift { span: usize },
}

pub struct Grid {
    patterns: &'static [u16],
    /// Three for points of eight elements, eight for points of four.
    levels: &'static [i8],
    /// The second half that each run shares, and where the run ends in `first_halves`.
    runs: [(u8, u16); MOST_HALVES],
    run_count: usize,
    /// In fours; a run repeats a half to fill its last four.
    first_halves: [[u8; 4]; MOST_POINTS / 4 + MOST_HALVES],
}

impl Grid {
    pub const fn new(patterns: &'static [u16], levels: &'static [i8]) -> Self {
        let first_halves = [[0; 4]; MOST_POINTS / 4 + MOST_HALVES];
        let mut grid = Self { patterns, levels, runs: [(0, 0); MOST_HALVES], run_count: 0, first_halves };
        let half_bits = grid.dimensions() / 2 * rank_bits(grid.dimensions());
        let (mut point, mut slot) = (0, 0usize);
        while point < patterns.len() {
            let (first, second) = ((patterns[point] % (1 << half_bits)) as u8, patterns[point] >> half_bits);
            if slot % 4 == 0 {
                grid.first_halves[slot / 4] = [first; 4];
            }
            grid.first_halves[slot / 4][slot % 4] = first;
            (point, slot) = (point + 1, slot + 1);
            if point == patterns.len() || patterns[point] >> half_bits != second {
                slot = slot.next_multiple_of(4);
                grid.runs[grid.run_count] = (second as u8, (slot / 4) as u16);
                grid.run_count += 1;
            }
        }
        grid
    }

    const fn dimensions(&self) -> usize {
        if self.levels.len() == 3 { 8 } else { 4 }
    }

    /// The index of point number `point` of a tile that was fitted to this grid.
    pub fn index(&self, fit: &Fit, point: usize) -> u16 {
        let dimensions = self.dimensions();
        let pattern = fit.levels[point * dimensions..][..dimensions].iter().rfold(0, |pattern, &level| {
            let doubled = 2 * i16::from(if self.levels[0] > 0 { level.abs() } else { level });
            let rank = self.levels.windows(2).filter(|pair| doubled > i16::from(pair[0] + pair[1])).count();
            pattern << rank_bits(dimensions) | rank as u16
        });
        let index = self.patterns.partition_point(|&other| other < pattern);
        debug_assert_eq!(self.patterns[index], pattern);
        index as u16
    }
}

const fn rank_bits(dimensions: usize) -> usize {
    if dimensions == 8 { 2 } else { 3 }
}

struct Nearest<'a, V> {
    grid: &'a Grid,
    /// Indexed by three bits of a pattern; with two-bit ranks the third makes no difference.
    levels: [f32; 8],
    shifts: &'static [f32],
    span: usize,
    /// The distances of each quarter of a point, by its part of the pattern.
    quarters: [[V; 16]; 4],
    first_halves: [V; 256],
}

impl<'a, V: Lanes> Nearest<'a, V> {
    #[inline(always)]
    fn new(grid: &'a Grid, extra: Extra) -> Self {
        let ranks = 1 << rank_bits(grid.dimensions());
        let levels = std::array::from_fn(|i| grid.levels.get(i % ranks).map_or(0.0, |&level| level.into()));
        let (shifts, span): (&[f32], _) = match extra {
            Extra::Shift { span } => (&[1.0, -1.0], span),
            _ => (&[0.0], 8),
        };
        Self { grid, levels, shifts, span, quarters: [[V::zero(); 16]; 4], first_halves: [V::zero(); 256] }
    }

    /// Fills the tables for one point's worth of values.
    #[inline(always)]
    fn measure<const N: usize>(&mut self, values: &[V], weights: &[V], inverse: V, shift: f32) {
        for quarter in 0..4 {
            let mut distances = [[V::zero(); 8]; 2];
            for part in 0..N / 4 {
                let i = quarter * N / 4 + part;
                let target = values[i] * inverse - V::splat(shift);
                for rank in 0..if N == 8 { 3 } else { 8 } {
                    let gap = target - V::splat(self.levels[rank]);
                    distances[part][rank] = weights[i] * gap * gap;
                }
            }
            for &bits in Self::quarter_patterns::<N>() {
                self.quarters[quarter][bits] =
                    if N == 8 { distances[0][bits & 3] + distances[1][bits >> 2] } else { distances[0][bits] };
            }
        }
        for &second in Self::quarter_patterns::<N>() {
            // The tag would be lost from a subnormal number where the host flushes those to zero.
            let rest = self.quarters[1][second] + V::splat(f32::MIN_POSITIVE);
            let high = second << Self::quarter_bits::<N>();
            let high_tag = V::splat_bits(high as u32);
            for &first in Self::quarter_patterns::<N>() {
                let distance = (self.quarters[0][first] + rest) & V::splat_bits(!TAG);
                self.first_halves[(high | first) & 0xff] = distance | high_tag | V::splat_bits(first as u32);
            }
        }
    }

    const fn quarter_bits<const N: usize>() -> usize {
        N / 4 * rank_bits(N)
    }

    const fn quarter_patterns<const N: usize>() -> &'static [usize] {
        if N == 8 { &[0, 1, 2, 4, 5, 6, 8, 9, 10] } else { &[0, 1, 2, 3, 4, 5, 6, 7] }
    }

    /// Writes the levels of the nearest point and returns its distance.
    #[inline(always)]
    fn find<const N: usize>(&mut self, values: &[V], weights: &[V], inverse: V, shift: f32, levels: &mut [V]) -> V {
        self.measure::<N>(values, weights, inverse, shift);
        let bits = Self::quarter_bits::<N>();
        let (mut least, mut pattern) = (V::splat(f32::INFINITY), V::splat_bits(self.grid.patterns[0].into()));
        let mut start = 0;
        for &(second, end) in &self.grid.runs[..self.grid.run_count] {
            let mut first = V::splat(f32::INFINITY);
            for four in &self.grid.first_halves[start..end.into()] {
                let one = self.first_halves[usize::from(four[0])].min(self.first_halves[usize::from(four[1])]);
                let other = self.first_halves[usize::from(four[2])].min(self.first_halves[usize::from(four[3])]);
                first = first.min(one.min(other));
            }
            start = end.into();
            let second = usize::from(second);
            let distance = first + self.quarters[2][second % (1 << bits)] + self.quarters[3][second >> bits & 15];
            let found = first & V::splat_bits(TAG) | V::splat_bits((second << (2 * bits)) as u32);
            pattern = distance.below(least).select(found, pattern);
            least = distance.min(least);
        }
        for i in 0..N {
            levels[i] = V::load(&self.levels).pick(pattern, (i * rank_bits(N)) as u32) + V::splat(shift);
        }
        least
    }
}

impl<V: Lanes> Rounder<V> for Nearest<'_, V> {
    const POLISHES: usize = 0;

    /// The grids hold few points with several large elements, so the peak alone says too little. This is half way
    /// between the plain and the weighted mean, in the fourth power.
    #[inline(always)]
    fn anchor(values: &[V], weights: &[V]) -> V {
        let [mut plain, mut weighted, mut total_weight] = [V::zero(); 3];
        for (&x, &weight) in values.iter().zip(weights) {
            let power = (x * x) * (x * x);
            (plain, weighted, total_weight) = (plain + power, weighted + weight * power, total_weight + weight);
        }
        ((plain / V::splat(values.len() as f32)).sqrt().sqrt() + (weighted / total_weight).sqrt().sqrt())
            * V::splat(0.5)
    }

    #[inline(always)]
    fn round(&mut self, values: &[V], weights: &[V], inverse: V, levels: &mut [V]) {
        let dimensions = self.grid.dimensions();
        let tried = &mut [V::zero(); ROWS][..self.span];
        for (chunk, levels) in levels.chunks_exact_mut(self.span).enumerate() {
            let mut least = V::splat(f32::INFINITY);
            for &shift in self.shifts {
                let mut distance = V::zero();
                for (point, tried) in tried.chunks_exact_mut(dimensions).enumerate() {
                    let start = chunk * self.span + point * dimensions;
                    let (values, weights) = (&values[start..], &weights[start..]);
                    distance = distance
                        + match dimensions {
                            8 => self.find::<8>(&values[..8], &weights[..8], inverse, shift, tried),
                            _ => self.find::<4>(&values[..4], &weights[..4], inverse, shift, tried),
                        };
                }
                let better = distance.below(least);
                least = distance.min(least);
                for (level, &tried) in levels.iter_mut().zip(&*tried) {
                    *level = better.select(tried, *level);
                }
            }
        }
    }
}

/// Where an odd number of eight values is negative, turns the sign that costs least. That element will then lie on
/// the lowest level, `smallest`, on the wrong side of zero.
#[inline(always)]
fn make_even<V: Lanes>(values: &[V], weights: &[V], smallest: V, signs: &mut [V]) {
    let (mut product, mut least, mut cheapest) = (V::splat(1.0), V::splat(f32::INFINITY), V::zero());
    for i in 0..8 {
        let cost = weights[i] * values[i].abs() * (values[i].abs() + smallest + smallest);
        cheapest = cost.below(least).select(V::splat(i as f32), cheapest);
        (product, least) = (product * signs[i], cost.min(least));
    }
    for i in 0..8 {
        let is_cheapest = (cheapest - V::splat(i as f32)).abs().below(V::splat(0.5));
        signs[i] = is_cheapest.select(signs[i] * product, signs[i]);
    }
}

#[inline(always)]
pub fn search<V: Lanes>(tile: &mut Tile<V>, recipe: &Recipe, grid: &Grid, extra: Extra, fit: &mut Fit) {
    let mut signs = [V::splat(1.0); ROWS];
    if !matches!(extra, Extra::Shift { .. }) {
        for (sign, &x) in signs.iter_mut().zip(&tile.values) {
            *sign = x.below(V::zero()).select(V::splat(-1.0), *sign);
        }
    }
    if matches!(extra, Extra::EvenSigns) {
        let typical = recipe.sweeps[0].at(recipe.sweeps[0].count / 2);
        for start in (0..ROWS).step_by(8) {
            let group = start - start % recipe.group;
            let anchor = Nearest::anchor(&tile.values[group..][..recipe.group], &tile.weights[group..]);
            let smallest = anchor * V::splat(f32::from(grid.levels[0]) / typical);
            make_even(&tile.values[start..], &tile.weights[start..], smallest, &mut signs[start..]);
        }
    }
    for i in 0..ROWS {
        tile.values[i] = tile.values[i] * signs[i];
    }
    scaled::search(tile, recipe, &mut Nearest::new(grid, extra), fit);
    for i in 0..ROWS {
        tile.levels[i] = tile.levels[i] * signs[i];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::codebooks::{IQ2_LEVELS, IQ2_S_GRID, IQ3_S_GRID, IQ3_S_LEVELS, patterns};
    use crate::simd::lanes::Portable;

    fn check<const N: usize>(grid: &Grid, points: &[[u8; N]], reach: f32) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |most: f32| [(); 8].map(|_| [(); 8].map(|_| most * random.f32()));
        let (values, weights) = (draw(reach), draw(1.0));
        let lanes = |rows: [[f32; 8]; 8]| rows.map(|row| Portable::load(&row));
        let mut levels = [Portable::zero(); 8];
        Nearest::new(grid, Extra::Signs).round(&lanes(values), &lanes(weights), Portable::splat(1.0), &mut levels);
        for lane in 0..8 {
            let distance = |point: &[u8; N]| -> f32 {
                (0..N).map(|i| weights[i][lane] * (values[i][lane] - f32::from(point[i])).powi(2)).sum()
            };
            let found = std::array::from_fn(|i| levels[i].to_array()[lane] as u8);
            assert!(points.contains(&found));
            assert!(points.iter().all(|point| distance(&found) <= distance(point) * 1.0001));
        }
    }

    #[test]
    fn no_point_is_nearer_than_the_one_found() {
        check(&Grid::new(&patterns::IQ2_S, &IQ2_LEVELS), &IQ2_S_GRID.map(u64::to_le_bytes), 50.0);
        check(&Grid::new(&patterns::IQ3_S, &IQ3_S_LEVELS), &IQ3_S_GRID.map(u32::to_le_bytes), 16.0);
    }
}
