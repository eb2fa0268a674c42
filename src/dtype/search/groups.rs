//! Sixteen groups of values, transposed so that each SIMD lane holds one group.

use half::f16;

use super::{CHUNK_LEN, Chunk, Fit, LONGEST_GROUP, Recipe, is_saturated};
use crate::simd::floats::{F32x16, splat};
use crate::simd::transpose::transposed;
use crate::simd::vector::{LANES, Vector};

/// Above what any searched format can hold, and low enough that no sum overflows.
const LARGEST_VALUE: f32 = 3e8;
/// The least importance, relative to the chunk's greatest, so that values of no importance still come out near.
const LEAST_IMPORTANCE: f32 = 1e-9;

/// Vector `i` holds element `i` of each group. Groups of 16 values use only the first 16 vectors.
pub type Elements<V> = [F32x16<V>; LONGEST_GROUP];

/// One chunk in groups of 16 values, or two chunks in groups of 32, the first in lanes 0 to 7.
pub struct Groups<V> {
    /// Values in a group.
    pub len: usize,
    pub values: Elements<V>,
    /// What the squared error of each value is multiplied by.
    pub weights: Elements<V>,
    /// Zero, or NaN in the lanes that had a value which no format can hold.
    poison: F32x16<V>,
}

/// What a search chose for each group. The groups of one block all have that block's scale and offset.
pub struct Choice<V> {
    pub scales: [f16; LANES],
    pub offsets: [f16; LANES],
    pub multipliers: F32x16<V>,
    pub mins: F32x16<V>,
    pub levels: Elements<V>,
}

impl<V: Vector> Choice<V> {
    #[inline(always)]
    pub fn zero() -> Self {
        let (halves, zero) = ([f16::ZERO; LANES], splat(0.0));
        Self { scales: halves, offsets: halves, multipliers: zero, mins: zero, levels: [zero; LONGEST_GROUP] }
    }
}

impl<V: Vector> Groups<V> {
    #[inline(always)]
    pub fn new(chunks: [Chunk; 2], row_len: usize, recipe: &Recipe) -> Self {
        let len = recipe.group;
        let values = one_group_per_lane([chunks[0].values, chunks[1].values], len);
        let mut groups = Self { len, values, weights: [splat(1.0); LONGEST_GROUP], poison: splat(0.0) };
        for x in &mut groups.values[..len] {
            let fits = x.abs().below(splat(LARGEST_VALUE));
            groups.poison = fits.select(groups.poison, splat(f32::NAN));
            *x = fits.keep(*x);
        }
        if let Some(first) = chunks[0].importance {
            groups.weights = one_group_per_lane([first, chunks[1].importance.unwrap_or_default()], len);
            groups.normalize_weights();
        }
        let mut counts = [0.0; LANES];
        for lane in 0..LANES {
            counts[lane] = chunks[lane * len / CHUNK_LEN].values.len().min(row_len) as f32;
        }
        let emphasis = F32x16::load(&counts) * recipe.emphasis / groups.row_energies(row_len).max(splat(1e-30));
        for (weight, &x) in groups.weights.iter_mut().zip(&groups.values[..len]) {
            *weight = *weight * (emphasis * x * x + 1.0).sqrt();
        }
        groups
    }

    /// Scales the weights of each chunk so that the greatest is 1.
    #[inline(always)]
    fn normalize_weights(&mut self) {
        let mut greatest = splat(f32::MIN_POSITIVE);
        for weight in &mut self.weights[..self.len] {
            *weight = weight.clamp(0.0, 1.0 / f32::MIN_POSITIVE);
            greatest = greatest.max(*weight);
        }
        let inverse = splat(1.0) / self.chunk_max(greatest);
        for weight in &mut self.weights[..self.len] {
            *weight = (*weight * inverse).max(splat(LEAST_IMPORTANCE));
        }
    }

    /// For each group, the sum of the squared values of its chunk, or of its row where rows share a chunk.
    #[inline(always)]
    fn row_energies(&self, row_len: usize) -> F32x16<V> {
        let mut sums = self.add_squares(splat(0.0));
        if self.len < LONGEST_GROUP {
            // The order of this sum is part of the bytes: groups 8 to 15 go on from the sums of groups 0 to 7.
            let [first, _]: [[f32; 8]; 2] = bytemuck::cast(sums.to_array());
            let [_, both]: [[f32; 8]; 2] =
                bytemuck::cast(self.add_squares(F32x16::load(&bytemuck::cast([first; 2]))).to_array());
            sums = F32x16::load(&bytemuck::cast([both, [0.0; 8]]));
        }
        if 2 * row_len > CHUNK_LEN {
            return self.chunk_sum(sums);
        }
        let mut sums = sums.to_array();
        for row in sums.chunks_mut(CHUNK_LEN / self.len).flat_map(|chunk| chunk.chunks_mut(row_len / self.len)) {
            row.fill(row.iter().sum());
        }
        F32x16::load(&sums)
    }

    #[inline(always)]
    fn add_squares(&self, mut sums: F32x16<V>) -> F32x16<V> {
        for &x in &self.values[..self.len] {
            sums = sums + x * x;
        }
        sums
    }

    /// Gives each lane the sum over the lanes of its chunk.
    #[inline(always)]
    pub fn chunk_sum(&self, x: F32x16<V>) -> F32x16<V> {
        self.fold_chunks(x, |a, b| a + b)
    }

    /// Gives each lane the greatest of the lanes of its chunk.
    #[inline(always)]
    pub fn chunk_max(&self, x: F32x16<V>) -> F32x16<V> {
        self.fold_chunks(x, |a, b| if a > b { a } else { b })
    }

    /// Combines in a fixed order, so that the result is the same at every SIMD level.
    #[inline(always)]
    fn fold_chunks(&self, x: F32x16<V>, combine: impl Fn(f32, f32) -> f32) -> F32x16<V> {
        let fold = |[a, b, c, d, e, f, g, h]: [f32; 8]| {
            [combine(combine(combine(a, e), combine(c, g)), combine(combine(b, f), combine(d, h))); 8]
        };
        let [low, high]: [[f32; 8]; 2] = bytemuck::cast(x.to_array());
        F32x16::load(&bytemuck::cast(match self.len {
            LONGEST_GROUP => [fold(low), fold(high)],
            _ => [fold(std::array::from_fn(|lane| combine(low[lane], high[lane]))); 2],
        }))
    }

    /// Puts `choice` back into the order of the values, and gives a NaN scale to the blocks that the format cannot hold.
    #[inline(always)]
    pub fn finish(&self, choice: &Choice<V>, recipe: &Recipe) -> [Fit; 2] {
        let (mut by_element, mut by_group) = ([[0.0; LANES]; LONGEST_GROUP], [[0.0; LANES]; LONGEST_GROUP]);
        for i in 0..self.len {
            by_element[i] = choice.levels[i].to_array();
        }
        transposed(by_element.as_flattened(), self.len, LANES, by_group.as_flattened_mut());

        let (mut fits, lanes) = ([Fit::ZERO; 2], CHUNK_LEN / self.len);
        let (multipliers, mins, poison) = (choice.multipliers.to_i8(), choice.mins.to_i8(), self.poison.to_array());
        for (chunk, fit) in fits[..recipe.chunks_at_once()].iter_mut().enumerate() {
            for (target, levels) in fit.levels.as_chunks_mut().0.iter_mut().zip(&by_group[chunk * CHUNK_LEN / LANES..])
            {
                *target = F32x16::<V>::load(levels).to_i8();
            }
            for (group, lane) in (chunk * lanes..(chunk + 1) * lanes).enumerate() {
                (fit.multipliers[group], fit.mins[group]) = (multipliers[lane], mins[lane]);
                let block = if recipe.multipliers.is_some() { 0 } else { group };
                if block == group {
                    (fit.scales[block], fit.offsets[block]) = (choice.scales[lane], choice.offsets[lane]);
                }
                if poison[lane].is_nan() || is_saturated(choice.scales[lane]) || is_saturated(choice.offsets[lane]) {
                    fit.scales[block] = f16::NAN;
                }
            }
        }
        fits
    }
}

/// Pads each chunk with zeros, and transposes its groups of `len`.
#[inline(always)]
fn one_group_per_lane<V: Vector>(chunks: [&[f32]; 2], len: usize) -> Elements<V> {
    let (mut by_group, mut by_element) = ([[0.0; CHUNK_LEN]; 2], [[0.0; LANES]; LONGEST_GROUP]);
    for (padded, chunk) in by_group.iter_mut().zip(chunks) {
        padded[..chunk.len()].copy_from_slice(chunk);
    }
    transposed(by_group.as_flattened(), LANES, len, by_element.as_flattened_mut());
    let mut elements = [splat(0.0); LONGEST_GROUP];
    for i in 0..len {
        elements[i] = F32x16::load(&by_element[i]);
    }
    elements
}

/// The least and the greatest value of each lane.
#[inline(always)]
pub fn bounds<V: Vector>(values: &[F32x16<V>]) -> (F32x16<V>, F32x16<V>) {
    let (mut low, mut high) = (values[0], values[0]);
    for &x in values {
        (low, high) = (low.min(x), high.max(x));
    }
    (low, high)
}
