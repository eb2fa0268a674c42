//! A tile turned so that each lane holds one group.

use half::f16;

use super::{Fit, Recipe, TILE_LEN};
use crate::simd::lanes::Lanes;

pub const ROWS: usize = TILE_LEN / 8;
/// Above what any searched format can hold, and low enough that no sum overflows.
const LARGEST_VALUE: f32 = 3e8;
/// The least importance, relative to the tile's greatest, so that values of no importance still come out near.
const LEAST_IMPORTANCE: f32 = 1e-9;

/// A batch is eight groups: row `batch * group + i` holds element `i` of each.
pub struct Tile<V> {
    pub values: [V; ROWS],
    pub weights: [V; ROWS],
    pub levels: [V; ROWS],
    /// Zero, or NaN in the lanes that had an infinity or NaN.
    poison: V,
}

impl<V: Lanes> Tile<V> {
    #[inline(always)]
    pub fn new(values: &[f32], row_len: usize, importance: Option<&[f32]>, recipe: &Recipe) -> Self {
        let mut tile = Self {
            values: turned(values, recipe.group),
            weights: [V::splat(1.0); ROWS],
            levels: [V::zero(); ROWS],
            poison: V::zero(),
        };
        let mut energy = V::zero();
        for x in &mut tile.values {
            tile.poison = tile.poison + *x * V::zero();
            let is_finite = x.abs().below(V::splat(f32::INFINITY));
            *x = is_finite & x.clamp(-LARGEST_VALUE, LARGEST_VALUE);
            energy = energy + *x * *x;
        }
        if let Some(importance) = importance {
            tile.weights = turned(importance, recipe.group);
            let mut greatest = V::splat(f32::MIN_POSITIVE);
            for weight in &mut tile.weights {
                *weight = weight.clamp(0.0, 1.0 / f32::MIN_POSITIVE);
                greatest = greatest.max(*weight);
            }
            let inverse = V::splat(1.0 / greatest.largest());
            for weight in &mut tile.weights {
                *weight = (*weight * inverse).max(V::splat(LEAST_IMPORTANCE));
            }
        }
        let mut energies = [energy.total(); 8];
        if 2 * row_len <= TILE_LEN {
            energies = energy.to_array();
            for row in energies.chunks_mut(row_len / recipe.group) {
                row.fill(row.iter().sum());
            }
        }
        let count = values.len().min(row_len) as f32;
        let emphasis = V::splat(recipe.emphasis * count) / V::load(&energies).max(V::splat(1e-30));
        for i in 0..ROWS {
            tile.weights[i] = tile.weights[i] * (V::splat(1.0) + emphasis * tile.values[i] * tile.values[i]).sqrt();
        }
        tile
    }

    /// Turns the levels back into `fit`, and marks the blocks that were not finite.
    #[inline(always)]
    pub fn finish(&self, recipe: &Recipe, fit: &mut Fit) {
        let octets = bytemuck::cast_slice_mut::<i8, [u8; 8]>(&mut fit.levels);
        for (square, rows) in self.levels.as_chunks::<8>().0.iter().enumerate() {
            let groups = V::transpose(*rows);
            for lane in 0..8 {
                octets[place(square, lane, recipe.group)] = groups[lane].to_octet().to_le_bytes();
            }
        }
        for (lane, poison) in self.poison.to_array().into_iter().enumerate() {
            if poison.is_nan() {
                fit.scales[if recipe.multipliers.is_some() { 0 } else { lane }] = f16::NAN;
            }
        }
    }
}

/// Which eight values of the tile lie in one lane of a square of eight rows.
#[inline(always)]
fn place(square: usize, lane: usize, group: usize) -> usize {
    if group == 32 { 4 * lane + square } else { square / 2 * 16 + 2 * lane + square % 2 }
}

/// Pads with zeros.
#[inline(always)]
fn turned<V: Lanes>(values: &[f32], group: usize) -> [V; ROWS] {
    let mut rows = [V::zero(); ROWS];
    for (square, rows) in rows.as_chunks_mut::<8>().0.iter_mut().enumerate() {
        for lane in 0..8 {
            if let Some(eight) = values.as_chunks().0.get(place(square, lane, group)) {
                rows[lane] = V::load(eight);
            }
        }
        *rows = V::transpose(*rows);
    }
    rows
}

/// The least and the greatest value of each lane.
#[inline(always)]
pub fn bounds<V: Lanes>(values: &[V]) -> (V, V) {
    let (mut low, mut high) = (values[0], values[0]);
    for &x in values {
        (low, high) = (low.min(x), high.max(x));
    }
    (low, high)
}
