//! Finds the scales and levels that give a tile of 256 values the least weighted squared error.
//!
//! Each SIMD lane works on a group of its own, so a trial scale costs one pass with no sum across lanes. A search sweeps
//! trial scales and refits each by least squares; then, where the format stores small multiples of one scale, it tries
//! the multiples around the best, with the rounded scale that a reader will see.

use bytemuck::cast_slice;
use half::f16;

use super::bits::{ONES, octet};
use crate::simd::lanes::{Job, Lanes};

mod grid;
mod offset;
mod scaled;
mod tile;

pub use grid::{Extra, Grid};
pub use scaled::nearest_iq4;
use tile::Tile;

pub const TILE_LEN: usize = 256;

/// What a format can store, and where to look.
pub struct Recipe {
    /// Values that share a scale: 16 or 32.
    pub group: usize,
    /// `None` where every group is a block with a scale of its own.
    pub multipliers: Option<Multipliers>,
    pub levels: Levels,
    pub sweeps: &'static [Sweep],
    /// An error weighs `importance * sqrt(1 + emphasis * x² / mean(x²))`. A plain least-squares fit shrinks the large
    /// values, and that bias adds up along a dot product where noise cancels.
    pub emphasis: f32,
    /// What the fitted scale of a grid format is multiplied by, to give back some of that shrinkage.
    pub boost: f32,
}

impl Recipe {
    pub const fn per_block(levels: Levels, sweeps: &'static [Sweep]) -> Self {
        Self { group: 32, multipliers: None, levels, sweeps, emphasis: 0.5, boost: 1.0 }
    }

    pub const fn grouped(group: usize, multipliers: Multipliers, levels: Levels, sweeps: &'static [Sweep]) -> Self {
        Self { group, multipliers: Some(multipliers), ..Self::per_block(levels, sweeps) }
    }

    /// Fits up to [`TILE_LEN`] values: whole blocks of one row, or whole rows, which do not affect one another. A block
    /// with an infinity or NaN gets a NaN scale.
    pub fn fit(&self, values: &[f32], row_len: usize, importance: Option<&[f32]>) -> Fit {
        Search { recipe: self, values, row_len, importance }.run()
    }
}

/// What a group's scale can be, in units of the block's.
#[derive(Clone, Copy)]
pub enum Multipliers {
    /// The integers from zero to this.
    UpTo(u8),
    /// The integers from minus this to one less than this.
    Signed(u8),
    /// The odd numbers up to `top`, times `unit`.
    Odd { top: u8, unit: f32 },
}

/// What a value can be, in units of its group's scale.
#[derive(Clone, Copy)]
pub enum Levels {
    /// The integers from `-half` to `half - 1`. A sweep gives the level of the group's peak.
    Even { half: f32 },
    /// `IQ4_NL_VALUES`. A sweep gives the level of the group's peak.
    Iq4,
    /// The integers from zero to `top`, above an offset. A sweep gives how far, in steps, the least and the greatest
    /// value lie outside them; every pair is tried. Multipliers must be `UpTo`.
    Offset { top: f32 },
    /// The points of a grid. A sweep gives the level of the group's mean magnitude, taken in the fourth power.
    Grid(&'static Grid, Extra),
}

/// Evenly spaced trials.
#[derive(Clone, Copy)]
pub struct Sweep {
    from: f32,
    step: f32,
    count: usize,
}

impl Sweep {
    pub const fn new(from: f32, to: f32, count: usize) -> Self {
        Self { from, step: if count > 1 { (to - from) / (count - 1) as f32 } else { 0.0 }, count }
    }

    #[inline(always)]
    fn at(&self, trial: usize) -> f32 {
        self.from + self.step * trial as f32
    }
}

/// The outcome for one tile.
pub struct Fit {
    /// For each block.
    pub scales: [f16; 8],
    /// For each block: what is added to its values, or with multipliers, the unit of what `mins` takes from them.
    pub offsets: [f16; 8],
    /// For each group.
    pub multipliers: [i8; 16],
    /// For each group.
    pub mins: [i8; 16],
    pub levels: [i8; TILE_LEN],
}

impl Fit {
    const ZERO: Self = Self {
        scales: [f16::ZERO; 8],
        offsets: [f16::ZERO; 8],
        multipliers: [0; 16],
        mins: [0; 16],
        levels: [0; TILE_LEN],
    };

    /// Eight levels as signed bytes.
    #[inline(always)]
    pub fn octet(&self, index: usize) -> u64 {
        octet(cast_slice(&self.levels), index)
    }

    /// Eight levels plus `bias`, right in the low seven bits.
    #[inline(always)]
    pub fn codes(&self, index: usize, bias: u8) -> u64 {
        (self.octet(index) & (0x7f * ONES)) + u64::from(bias) * ONES
    }
}

#[derive(Clone, Copy)]
struct Search<'a> {
    recipe: &'a Recipe,
    values: &'a [f32],
    row_len: usize,
    importance: Option<&'a [f32]>,
}

impl Job for Search<'_> {
    type Output = Fit;

    #[inline(always)]
    fn run_with<V: Lanes>(self) -> Fit {
        let (recipe, mut fit) = (self.recipe, Fit::ZERO);
        let mut tile = Tile::<V>::new(self.values, self.row_len, self.importance, recipe);
        match recipe.levels {
            Levels::Even { half } => scaled::search(&mut tile, recipe, &mut scaled::Even { half }, &mut fit),
            Levels::Iq4 => scaled::search(&mut tile, recipe, &mut scaled::Iq4, &mut fit),
            Levels::Offset { top } => offset::search(&mut tile, recipe, top, &mut fit),
            Levels::Grid(grid, extra) => grid::search(&mut tile, recipe, grid, extra, &mut fit),
        }
        tile.finish(recipe, &mut fit);
        fit
    }
}

/// The least error so far.
struct Record<V>(V);

impl<V: Lanes> Record<V> {
    #[inline(always)]
    fn new() -> Self {
        Self(V::splat(f32::INFINITY))
    }

    /// The lanes in which `error`, which a refit made of `before`, is a new record by more than its rounding noise.
    /// Values that several scales fit exactly then get the same one in every group, which suits the multipliers.
    #[inline(always)]
    fn submit(&mut self, error: V, before: V) -> V {
        let noise = before * V::splat(1e-5);
        let better = (error + noise).below(self.0);
        self.0 = better.select(error - noise, self.0);
        better
    }
}

/// `a / b`, or zero where `b` is all but zero.
#[inline(always)]
fn ratio<V: Lanes>(a: V, b: V) -> V {
    V::splat(1e-25).below(b.abs()) & (a / b)
}

/// The nearest finite half.
#[inline(always)]
fn to_half<V: Lanes>(x: f32) -> f16 {
    V::narrow(x.clamp(-f16::MAX.to_f32_const(), f16::MAX.to_f32_const()))
}

/// Rounds each lane to a finite half, and returns them in both forms.
#[inline(always)]
fn to_halves<V: Lanes>(x: V) -> ([f16; 8], V) {
    let (mut halves, mut lanes) = ([f16::ZERO; 8], x.to_array());
    for i in 0..8 {
        halves[i] = to_half::<V>(lanes[i]);
        lanes[i] = V::widen(halves[i]);
    }
    (halves, V::load(&lanes))
}

/// A block's scale, rounded away from zero so that the largest multiplier still reaches: subnormal halves are coarse.
#[inline(always)]
fn covering_half<V: Lanes>(x: f32) -> f32 {
    const SUBNORMAL_STEP: f32 = f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
    V::widen(to_half::<V>(if x == 0.0 { x } else { x + (0.49 * SUBNORMAL_STEP).copysign(x) }))
}

/// Stores eight groups' whole numbers.
#[inline(always)]
fn store_batch<V: Lanes>(numbers: V, batch: usize, target: &mut [i8; 16]) {
    target.as_chunks_mut().0[batch] = bytemuck::cast::<_, [i8; 8]>(numbers.to_octet().to_le_bytes());
}
