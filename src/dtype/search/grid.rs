//! Finds the nearest point of a grid by looking at all of them.
//!
//! A grid is the codebook of an IQ1, IQ2 or IQ3 format: the allowed combinations of four or eight levels, its *points*.
//! A point's *pattern* holds the rank of each of its levels in two or three bits, the first lowest.
//!
//! The distance to a point is the sum of the distances to its two halves, and there are at most 81 different halves.
//! Points that share their second half lie in a run, so each point costs one table look-up and one minimum, for sixteen
//! groups at once.

use super::groups::{Choice, Groups};
use super::scaled::{self, Rounder};
use super::{Fit, LONGEST_GROUP, Recipe};
use crate::simd::floats::{F32x16, splat};
use crate::simd::vector::Vector;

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
    /// The first half of each point, four to an entry so that the loop is unrolled. A run pads its last entry with a repeat.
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

    /// The index of point number `point` of a chunk that was fitted to this grid.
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
    quarters: [[F32x16<V>; 16]; 4],
    /// The distances of each first half, by its pattern, which is also in their [`TAG`] bits.
    first_halves: [F32x16<V>; 256],
}

impl<'a, V: Vector> Nearest<'a, V> {
    #[inline(always)]
    fn new(grid: &'a Grid, extra: Extra) -> Self {
        let ranks = 1 << rank_bits(grid.dimensions());
        let levels = std::array::from_fn(|i| grid.levels.get(i % ranks).map_or(0.0, |&level| level.into()));
        let (shifts, span): (&[f32], _) = match extra {
            Extra::Shift { span } => (&[1.0, -1.0], span),
            _ => (&[0.0], 8),
        };
        Self { grid, levels, shifts, span, quarters: [[splat(0.0); 16]; 4], first_halves: [splat(0.0); 256] }
    }

    /// Fills the tables for one point's worth of values.
    #[inline(always)]
    fn measure<const N: usize>(&mut self, values: &[F32x16<V>], weights: &[F32x16<V>], inverse: F32x16<V>, shift: f32) {
        for quarter in 0..4 {
            let mut distances = [[splat(0.0); 8]; 2];
            for part in 0..N / 4 {
                let i = quarter * N / 4 + part;
                let target = values[i] * inverse - shift;
                for rank in 0..if N == 8 { 3 } else { 8 } {
                    let gap = target - self.levels[rank];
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
            let rest = self.quarters[1][second] + splat(f32::MIN_POSITIVE);
            let high = second << Self::quarter_bits::<N>();
            let high_tag = V::splat(high as u32);
            for &first in Self::quarter_patterns::<N>() {
                let distance = (self.quarters[0][first] + rest).0 & V::splat(!TAG);
                self.first_halves[(high | first) & 0xff] = F32x16(distance | high_tag | V::splat(first as u32));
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
    fn find<const N: usize>(
        &mut self,
        values: &[F32x16<V>],
        weights: &[F32x16<V>],
        inverse: F32x16<V>,
        shift: f32,
        levels: &mut [F32x16<V>],
    ) -> F32x16<V> {
        self.measure::<N>(values, weights, inverse, shift);
        let bits = Self::quarter_bits::<N>();
        let (mut least, mut pattern) = (splat(f32::INFINITY), V::splat(self.grid.patterns[0].into()));
        let mut start = 0;
        for &(second, end) in &self.grid.runs[..self.grid.run_count] {
            let mut first = splat(f32::INFINITY);
            for four in &self.grid.first_halves[start..end.into()] {
                let one = self.first_halves[usize::from(four[0])].min(self.first_halves[usize::from(four[1])]);
                let other = self.first_halves[usize::from(four[2])].min(self.first_halves[usize::from(four[3])]);
                first = first.min(one.min(other));
            }
            start = end.into();
            let second = usize::from(second);
            let distance = first + self.quarters[2][second % (1 << bits)] + self.quarters[3][second >> bits & 15];
            let found = first.0 & V::splat(TAG) | V::splat((second << (2 * bits)) as u32);
            pattern = distance.below(least).select_words(found, pattern);
            least = distance.min(least);
        }
        for i in 0..N {
            levels[i] = F32x16::from_table(&self.levels, pattern.shift_right(i * rank_bits(N))) + shift;
        }
        least
    }
}

impl<V: Vector> Rounder<V> for Nearest<'_, V> {
    const RETRIES: usize = 0;

    /// Few points have several large elements, so the best scale depends on more than a group's largest value. The
    /// anchor is the fourth root of the mean of `x⁴`: the average of that with weights and without.
    #[inline(always)]
    fn anchor(values: &[F32x16<V>], weights: &[F32x16<V>]) -> F32x16<V> {
        let [mut plain, mut weighted, mut total_weight] = [splat(0.0); 3];
        for (&x, &weight) in values.iter().zip(weights) {
            let power = (x * x) * (x * x);
            (plain, weighted, total_weight) = (plain + power, weighted + weight * power, total_weight + weight);
        }
        ((plain / splat(values.len() as f32)).sqrt().sqrt() + (weighted / total_weight).sqrt().sqrt()) * 0.5
    }

    #[inline(always)]
    fn round(&mut self, values: &[F32x16<V>], weights: &[F32x16<V>], inverse: F32x16<V>, levels: &mut [F32x16<V>]) {
        let dimensions = self.grid.dimensions();
        let tried = &mut [splat(0.0); LONGEST_GROUP][..self.span];
        for (span, levels) in levels.chunks_exact_mut(self.span).enumerate() {
            let mut least = splat(f32::INFINITY);
            for &shift in self.shifts {
                let mut distance = splat(0.0);
                for (point, tried) in tried.chunks_exact_mut(dimensions).enumerate() {
                    let start = span * self.span + point * dimensions;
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

/// Where an odd number of eight values is negative, flips the sign that adds the least error. That element will then lie on
/// the lowest level, `smallest`, on the wrong side of zero.
#[inline(always)]
fn make_even<V: Vector>(values: &[F32x16<V>], weights: &[F32x16<V>], smallest: F32x16<V>, signs: &mut [F32x16<V>]) {
    let (mut product, mut least, mut cheapest) = (splat(1.0), splat(f32::INFINITY), splat(0.0));
    for i in 0..8 {
        let cost = weights[i] * values[i].abs() * (values[i].abs() + smallest + smallest);
        cheapest = cost.below(least).select(splat(i as f32), cheapest);
        (product, least) = (product * signs[i], cost.min(least));
    }
    for i in 0..8 {
        let is_cheapest = (cheapest - i as f32).abs().below(splat(0.5));
        signs[i] = is_cheapest.select(signs[i] * product, signs[i]);
    }
}

#[inline(always)]
pub fn search<V: Vector>(groups: &mut Groups<V>, recipe: &Recipe, grid: &Grid, extra: Extra) -> Choice<V> {
    let signs = &mut [splat(1.0); LONGEST_GROUP][..groups.len];
    if !matches!(extra, Extra::Shift { .. }) {
        for (sign, &x) in signs.iter_mut().zip(&groups.values) {
            *sign = x.below(splat(0.0)).select(splat(-1.0), *sign);
        }
    }
    if matches!(extra, Extra::EvenSigns) {
        let typical = recipe.sweeps[0].at(recipe.sweeps[0].count / 2);
        let anchor = Nearest::anchor(&groups.values[..groups.len], &groups.weights);
        let smallest = anchor * (f32::from(grid.levels[0]) / typical);
        for start in (0..groups.len).step_by(8) {
            make_even(&groups.values[start..], &groups.weights[start..], smallest, &mut signs[start..]);
        }
    }
    for (x, &sign) in groups.values.iter_mut().zip(&*signs) {
        *x = *x * sign;
    }
    let mut choice = scaled::search(groups, recipe, &mut Nearest::new(grid, extra));
    for (level, &sign) in choice.levels.iter_mut().zip(&*signs) {
        *level = *level * sign;
    }
    choice
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::codebooks::{IQ2_LEVELS, IQ2_S_GRID, IQ3_S_GRID, IQ3_S_LEVELS, patterns};
    use crate::simd::Level;
    use crate::simd::vector::{self, LANES, Selector};

    type Elements = [[f32; LANES]; 8];

    /// The levels nearest to some values with some weights.
    struct Round<'a>(&'a Grid, Elements, Elements);

    impl Selector for Round<'_> {
        type Output = Elements;

        fn with<V: Vector>(self) -> Elements {
            let [values, weights] = [self.1, self.2].map(|rows| rows.map(|row| F32x16::<V>::load(&row)));
            let mut levels = [splat(0.0); 8];
            Nearest::new(self.0, Extra::Signs).round(&values, &weights, splat(1.0), &mut levels);
            levels.map(F32x16::to_array)
        }
    }

    fn check<const N: usize>(grid: &Grid, points: &[[u8; N]], reach: f32) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |most: f32| [(); 8].map(|_| [(); LANES].map(|_| most * random.f32()));
        let (values, weights) = (draw(reach), draw(1.0));
        let levels = vector::select_for_floats(Level::Portable, Round(grid, values, weights));
        for lane in 0..LANES {
            let distance = |point: &[u8; N]| -> f32 {
                (0..N).map(|i| weights[i][lane] * (values[i][lane] - f32::from(point[i])).powi(2)).sum()
            };
            let found = std::array::from_fn(|i| levels[i][lane] as u8);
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
