//! Finds the scales and levels that give values the least weighted squared error.
//!
//! A format stores each value as a *level*, a small number that is multiplied by the scale of the value's *group* of 16
//! or 32. The search works on *chunks* of 256 values: one block of a K or IQ format, or eight blocks of 32.
//!
//! Each SIMD lane works on a group of its own, so trying a scale costs one pass with no sum across lanes. The search
//! tries a range of scales, rounds the values to levels for each, and refits the scale to those levels by least squares.
//! Where a group's scale must be a small multiple of its block's, it then tries the multiples around the best one.

use bytemuck::cast_slice;
use half::f16;

use super::bits::{ONES, octet};
use crate::simd::floats::{F32x16, Mask, splat};
use crate::simd::vector::{self, LANES, Selector, Vector};

mod grid;
mod groups;
mod offset;
mod scaled;

pub use grid::{Extra, Grid};
use groups::Groups;
pub use scaled::nearest_iq4;

pub const CHUNK_LEN: usize = 256;
const LONGEST_GROUP: usize = 32;

/// Up to [`CHUNK_LEN`] values: whole blocks of one row, or whole rows, which do not affect one another.
#[derive(Clone, Copy, Default)]
pub struct Chunk<'a> {
    pub values: &'a [f32],
    /// For each value.
    pub importance: Option<&'a [f32]>,
}

/// What a format can store, and where to look.
pub struct Recipe {
    /// Values that share a scale: 16 or 32.
    pub group: usize,
    /// `None` where every group is a block with a scale of its own.
    pub multipliers: Option<Multipliers>,
    pub levels: Levels,
    pub sweeps: &'static [Sweep],
    /// The squared error of a value `x` is weighted by `importance * sqrt(1 + emphasis * x² / mean(x²))`. A plain
    /// least-squares fit makes large values too small, and in a dot product such a bias adds up while noise cancels.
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

    /// The chunks whose groups fill the lanes of a vector: one or two.
    pub const fn chunks_at_once(&self) -> usize {
        LANES * self.group / CHUNK_LEN
    }

    /// Fits [`Self::chunks_at_once`] chunks, each by itself; a missing one is empty. A block with an infinity, a NaN or
    /// values beyond the format's range gets a NaN scale.
    pub fn fit(&self, chunks: [Chunk; 2], row_len: usize) -> [Fit; 2] {
        vector::run(Search { recipe: self, chunks, row_len })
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

/// What a value can be, in units of its group's scale. This also decides what the numbers of a [`Sweep`] mean.
#[derive(Clone, Copy)]
pub enum Levels {
    /// The integers from `-half` to `half - 1`. A sweep's number is the level that the group's value of largest
    /// magnitude is put on: -8 tries the scale `peak / -8`.
    Even { half: f32 },
    /// `IQ4_NL_VALUES`. Sweeps are as for `Even`.
    Iq4,
    /// The integers from zero to `top`, above an offset. A sweep's number is how many steps the group's least value lies
    /// below level zero, or its greatest above `top`; every pair of the two is tried. Multipliers must be `UpTo`.
    Offset { top: f32 },
    /// The points of a grid. A sweep's number is the level that the group's typical magnitude is put on, which is the
    /// fourth root of the mean of `x⁴`.
    Grid(&'static Grid, Extra),
}

/// Evenly spaced numbers, each of which gives one scale to try. [`Levels`] says how.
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

/// The outcome for one chunk.
pub struct Fit {
    /// For each block.
    pub scales: [f16; 8],
    /// For each block. Without multipliers it is added to each value (`m` of Q4_1). With them, a group's min times this
    /// is subtracted (`dmin` of Q4_K).
    pub offsets: [f16; 8],
    /// For each group.
    pub multipliers: [i8; 16],
    /// For each group.
    pub mins: [i8; 16],
    pub levels: [i8; CHUNK_LEN],
}

impl Fit {
    const ZERO: Self = Self {
        scales: [f16::ZERO; 8],
        offsets: [f16::ZERO; 8],
        multipliers: [0; 16],
        mins: [0; 16],
        levels: [0; CHUNK_LEN],
    };

    /// Eight levels as signed bytes.
    #[inline(always)]
    pub fn octet(&self, index: usize) -> u64 {
        octet(cast_slice(&self.levels), index)
    }

    /// Eight levels plus `bias`. Only the low seven bits of each byte are meaningful.
    #[inline(always)]
    pub fn codes(&self, index: usize, bias: u8) -> u64 {
        (self.octet(index) & (0x7f * ONES)) + u64::from(bias) * ONES
    }
}

struct Search<'a> {
    recipe: &'a Recipe,
    chunks: [Chunk<'a>; 2],
    row_len: usize,
}

impl Selector for Search<'_> {
    type Output = [Fit; 2];

    fn with<V: Vector>(self) -> [Fit; 2] {
        V::enter(
            #[inline(always)]
            || {
                let recipe = self.recipe;
                let mut groups = Groups::<V>::new(self.chunks, self.row_len, recipe);
                let choice = match recipe.levels {
                    Levels::Even { half } => scaled::search(&groups, recipe, &mut scaled::Even { half }),
                    Levels::Iq4 => scaled::search(&groups, recipe, &mut scaled::Iq4),
                    Levels::Offset { top } => offset::search(&groups, recipe, top),
                    Levels::Grid(grid, extra) => grid::search(&mut groups, recipe, grid, extra),
                };
                groups.finish(&choice, recipe)
            },
        )
    }
}

/// The least error that each group has had so far.
struct LeastError<V>(F32x16<V>);

impl<V: Vector> LeastError<V> {
    #[inline(always)]
    fn new() -> Self {
        Self(splat(f32::INFINITY))
    }

    /// Notes the `error` of a trial, and returns the lanes in which it is the least so far.
    ///
    /// It was computed by subtracting from `error_before_refit`, so its rounding noise is relative to that. A trial must
    /// win by more than the noise. Otherwise chance would choose among scales that fit equally well, and the groups of a
    /// block would get scales too different for their multipliers.
    #[inline(always)]
    fn improved_by(&mut self, error: F32x16<V>, error_before_refit: F32x16<V>) -> Mask<V> {
        let noise = error_before_refit * 1e-5;
        let better = (error + noise).below(self.0);
        self.0 = better.select(error - noise, self.0);
        better
    }
}

/// `a / b`, or zero where `b` is all but zero.
#[inline(always)]
fn ratio<V: Vector>(a: F32x16<V>, b: F32x16<V>) -> F32x16<V> {
    splat(1e-25).below(b.abs()).keep(a / b)
}

const LARGEST_F16: f32 = f16::MAX.to_f32_const();

/// The nearest finite F16 numbers. NaN stays.
#[inline(always)]
fn to_finite_f16<V: Vector>(x: F32x16<V>) -> [f16; LANES] {
    splat(LARGEST_F16).min(splat(-LARGEST_F16).max(x)).to_f16()
}

/// Whether a scale has the largest F16 magnitude, as [`to_finite_f16`] leaves any that is out of range.
#[inline(always)]
fn is_saturated(scale: f16) -> bool {
    scale == f16::MAX || scale == f16::MIN
}

/// A block's scale as an F16 number, before its multipliers are chosen. Subnormal F16 numbers are far apart, so these
/// are rounded away from zero: else the largest multiplier might fall well short of the largest group's scale.
#[inline(always)]
fn first_block_scale<V: Vector>(x: F32x16<V>) -> F32x16<V> {
    const SUBNORMAL_STEP: f32 = f16::MIN_POSITIVE_SUBNORMAL.to_f32_const();
    let nudge = splat(0.0).below(x.abs()).keep(splat(0.49 * SUBNORMAL_STEP));
    F32x16::from_f16(&to_finite_f16(x + nudge.with_signs_of(x)))
}

/// A block's `refitted` scale as F16. If its `first` scale was out of range, it stays so for [`Groups::finish`] to see.
#[inline(always)]
fn final_block_scale<V: Vector>(first: F32x16<V>, refitted: F32x16<V>) -> [f16; LANES] {
    to_finite_f16(splat(LARGEST_F16.next_down()).below(first.abs()).select(first, refitted))
}
