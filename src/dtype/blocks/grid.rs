//! The IQ1, IQ2 and IQ3 formats: 256 values, each four or eight of them a point of a fixed grid.
//!
//! A group's scale is an odd multiple of the block's: `2 * code + 1`. A set sign bit makes its element negative.

use bytemuck::{Pod, Zeroable, cast};
use half::f16;

use super::{BlockFormat, Searched, Values};
use crate::dtype::Type;
use crate::dtype::bits::{ONES, field, gather, put_field, sixteen_bits};
use crate::dtype::codebooks::{
    EVEN_SIGN_MASKS, IQ1_S_GRID, IQ1_SHIFT, IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID,
    IQ3_S_LEVELS, IQ3_XXS_GRID, IQ3_XXS_LEVELS, patterns,
};
use crate::dtype::search::{Extra, Fit, Grid, Levels, Multipliers, Recipe, Sweep};
use crate::simd::floats::F32x16;
use crate::simd::vector::Vector;

/// 8 groups of 32 values `d * (2 * scale + 1) / 8 * ±IQ2_XXS_GRID[index]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq2Xxs {
    pub d: f16,
    /// For each group, four one-byte indices, then a word with four 7-bit `EVEN_SIGNS` and the scale on top.
    pub qs: [[u32; 2]; 8],
}

/// 16 groups of 16 values `d * (2 * scale + 1) / 8 * ±IQ2_XS_GRID[index]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq2Xs {
    pub d: f16,
    /// A 9-bit index under a 7-bit `EVEN_SIGNS`.
    pub qs: [u16; 32],
    /// Four bits a group, the first lowest.
    pub scales: [u8; 8],
}

/// 16 groups of 16 values `d * (2 * scale + 1) / 8 * ±IQ2_S_GRID[index]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq2S {
    pub d: f16,
    /// The low eight bits of each index.
    pub qs: [u8; 32],
    pub signs: [u8; 32],
    /// The high two bits of each index, the first lowest.
    pub qh: [u8; 8],
    /// Four bits a group, the first lowest.
    pub scales: [u8; 8],
}

/// 8 groups of 32 values `d * (2 * scale + 1) / 4 * ±IQ3_XXS_GRID[index]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq3Xxs {
    pub d: f16,
    /// An index for each four values.
    pub qs: [u8; 64],
    /// For each group, four 7-bit `EVEN_SIGNS` and the scale on top.
    pub signs_and_scales: [u32; 8],
}

/// 8 groups of 32 values `d * (2 * scale + 1) * ±IQ3_S_GRID[index]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq3S {
    pub d: f16,
    /// The low eight bits of the index for each four values.
    pub qs: [u8; 64],
    /// The ninth bit of each index.
    pub qh: [u8; 8],
    pub signs: [u8; 32],
    /// Four bits a group, the first lowest.
    pub scales: [u8; 4],
}

/// 8 groups of 32 values `d * (2 * scale + 1) * (IQ1_S_GRID[index] ± 1/8)`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq1S {
    pub d: f16,
    /// The low eight bits of each index.
    pub qs: [u8; 32],
    /// For each group, from the bottom: the high three bits of its four indices, a 3-bit scale, the sign of the 1/8.
    pub qh: [u16; 8],
}

/// 16 groups of 16 values `d() * (2 * scale + 1) * (IQ1_S_GRID[index] ± 1/8)`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockIq1M {
    /// The low eight bits of each index.
    pub qs: [u8; 32],
    /// Four bits for each index, the first lowest: its high three under the sign of the 1/8.
    pub qh: [u8; 16],
    /// Each word has four 3-bit scales under four bits of the block's scale, the first lowest.
    pub scales: [u16; 4],
}

/// The search counts IQ1 levels in eighths, which makes the shift a whole step.
static IQ1_POINTS: Grid = Grid::new(&patterns::IQ1, &[-8, 0, 8]);
static IQ2_XXS_POINTS: Grid = Grid::new(&patterns::IQ2_XXS, &IQ2_LEVELS);
static IQ2_XS_POINTS: Grid = Grid::new(&patterns::IQ2_XS, &IQ2_LEVELS);
static IQ2_S_POINTS: Grid = Grid::new(&patterns::IQ2_S, &IQ2_LEVELS);
static IQ3_XXS_POINTS: Grid = Grid::new(&patterns::IQ3_XXS, &IQ3_XXS_LEVELS);
static IQ3_S_POINTS: Grid = Grid::new(&patterns::IQ3_S, &IQ3_S_LEVELS);

/// At two bits, a least-squares fit makes the values about 6% too small. Scaling them up by half of that adds a little
/// squared error, but brings a model's outputs closer to the original's.
const fn iq2_recipe(group: usize, grid: &'static Grid, extra: Extra, sweeps: &'static [Sweep]) -> Recipe {
    let multipliers = Multipliers::Odd { top: 31, unit: 0.125 };
    Recipe { boost: 1.03, ..Recipe::grouped(group, multipliers, Levels::Grid(grid, extra), sweeps) }
}

#[inline(always)]
fn odd_multiple(d: f32, code: u8) -> f32 {
    d * f32::from(2 * code + 1)
}

/// Sixteen `magnitudes`, negated in the bytes that `masks` cover. No magnitude is zero, so nothing carries.
#[inline(always)]
fn signed<V: Vector>(magnitudes: [u64; 2], masks: [u64; 2]) -> F32x16<V> {
    let negate = |half: usize| (magnitudes[half] ^ masks[half]) + (masks[half] & ONES);
    F32x16::from_i8(&cast([negate(0), negate(1)]))
}

/// Sixteen `magnitudes`, negated where the sixteen `signs` from bit `16 * index` on are set.
#[inline(always)]
fn negated<V: Vector>(magnitudes: [u64; 2], signs: &[u8], index: usize) -> F32x16<V> {
    F32x16::from_i8(&cast(magnitudes)).with_signs_of(F32x16(sixteen_bits::<V>(signs, index).shift_left(31)))
}

#[inline(always)]
fn even_signs(bits: u32) -> u64 {
    (&EVEN_SIGN_MASKS)[bits as usize & 127]
}

fn signs(fit: &Fit, octet: usize) -> u8 {
    gather(fit.octet(octet) >> 7)
}

fn scale_code(fit: &Fit, group: usize) -> u8 {
    fit.multipliers[group] as u8 / 2
}

fn signs_and_scale(fit: &Fit, group: usize) -> u32 {
    (0..4).rfold(scale_code(fit, group).into(), |word, part| word << 7 | u32::from(signs(fit, 4 * group + part) & 127))
}

fn is_shifted_down(fit: &Fit, octet: usize) -> bool {
    fit.levels[8 * octet] & 7 == 7
}

impl BlockFormat for BlockIq2Xxs {
    const TYPE: Type = Type::IQ2_XXS;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, grid) = (V::f16_to_f32(self.d) / 8.0, &IQ2_XXS_GRID);
        for group in 0..8 {
            let [indices, word] = self.qs[group];
            let scale = odd_multiple(d, (word >> 28) as u8);
            for half in 0..2 {
                let point = |part: usize| grid[usize::from(indices.to_le_bytes()[2 * half + part])];
                let signs = [even_signs(word >> (14 * half)), even_signs(word >> (14 * half + 7))];
                out[2 * group + half] = (signed::<V>([point(0), point(1)], signs) * scale).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq2Xxs {
    const RECIPE: Recipe = iq2_recipe(32, &IQ2_XXS_POINTS, Extra::EvenSigns, &[Sweep::new(17.0, 29.0, 5)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let indices = |group: usize| std::array::from_fn(|part| IQ2_XXS_POINTS.index(fit, 4 * group + part) as u8);
        let qs = std::array::from_fn(|group| [u32::from_le_bytes(indices(group)), signs_and_scale(fit, group)]);
        Self { d: fit.scales[0], qs }
    }
}

impl BlockFormat for BlockIq2Xs {
    const TYPE: Type = Type::IQ2_XS;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, grid) = (V::f16_to_f32(self.d) / 8.0, &IQ2_XS_GRID);
        for group in 0..16 {
            let scale = odd_multiple(d, field::<4>(&self.scales, group));
            let (first, second) = (u32::from(self.qs[2 * group]), u32::from(self.qs[2 * group + 1]));
            let points = [grid[first as usize & 511], grid[second as usize & 511]];
            out[group] = (signed::<V>(points, [even_signs(first >> 9), even_signs(second >> 9)]) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq2Xs {
    const RECIPE: Recipe = iq2_recipe(16, &IQ2_XS_POINTS, Extra::EvenSigns, &[Sweep::new(18.0, 34.0, 6)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let qs = std::array::from_fn(|i| IQ2_XS_POINTS.index(fit, i) | u16::from(signs(fit, i)) << 9);
        let mut block = Self { d: fit.scales[0], qs, scales: [0; 8] };
        (0..16).for_each(|group| put_field::<4>(&mut block.scales, group, scale_code(fit, group)));
        block
    }
}

impl BlockFormat for BlockIq2S {
    const TYPE: Type = Type::IQ2_S;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, grid) = (V::f16_to_f32(self.d) / 8.0, &IQ2_S_GRID);
        let point = |i: usize| grid[usize::from(self.qs[i]) | usize::from(field::<2>(&self.qh, i)) << 8];
        for group in 0..16 {
            let scale = odd_multiple(d, field::<4>(&self.scales, group));
            out[group] =
                (negated::<V>([point(2 * group), point(2 * group + 1)], &self.signs, group) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq2S {
    const RECIPE: Recipe = iq2_recipe(16, &IQ2_S_POINTS, Extra::Signs, &[Sweep::new(20.0, 32.0, 4)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], ..Self::zeroed() };
        for i in 0..32 {
            let [low, high] = IQ2_S_POINTS.index(fit, i).to_le_bytes();
            (block.qs[i], block.signs[i]) = (low, signs(fit, i));
            put_field::<2>(&mut block.qh, i, high);
        }
        (0..16).for_each(|group| put_field::<4>(&mut block.scales, group, scale_code(fit, group)));
        block
    }
}

impl BlockFormat for BlockIq3Xxs {
    const TYPE: Type = Type::IQ3_XXS;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, grid) = (V::f16_to_f32(self.d) / 4.0, &IQ3_XXS_GRID);
        for group in 0..8 {
            let word = self.signs_and_scales[group];
            let scale = odd_multiple(d, (word >> 28) as u8);
            for half in 0..2 {
                let point = |part: usize| grid[usize::from(self.qs[8 * group + 4 * half + part])];
                let signs = [even_signs(word >> (14 * half)), even_signs(word >> (14 * half + 7))];
                out[2 * group + half] =
                    (signed::<V>(cast([point(0), point(1), point(2), point(3)]), signs) * scale).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq3Xxs {
    const RECIPE: Recipe = Recipe::grouped(
        32,
        Multipliers::Odd { top: 31, unit: 0.25 },
        Levels::Grid(&IQ3_XXS_POINTS, Extra::EvenSigns),
        &[Sweep::new(22.0, 42.0, 11)],
    );

    fn pack(fit: &Fit, _: usize) -> Self {
        Self {
            d: fit.scales[0],
            qs: std::array::from_fn(|i| IQ3_XXS_POINTS.index(fit, i) as u8),
            signs_and_scales: std::array::from_fn(|group| signs_and_scale(fit, group)),
        }
    }
}

impl BlockFormat for BlockIq3S {
    const TYPE: Type = Type::IQ3_S;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, grid) = (V::f16_to_f32(self.d), &IQ3_S_GRID);
        let point = |i: usize| grid[usize::from(self.qs[i]) | usize::from(field::<1>(&self.qh, i)) << 8];
        for group in 0..8 {
            let scale = odd_multiple(d, field::<4>(&self.scales, group));
            for i in [2 * group, 2 * group + 1] {
                let points = [point(4 * i), point(4 * i + 1), point(4 * i + 2), point(4 * i + 3)];
                out[i] = (negated::<V>(cast(points), &self.signs, i) * scale).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq3S {
    const RECIPE: Recipe = Recipe::grouped(
        32,
        Multipliers::Odd { top: 31, unit: 1.0 },
        Levels::Grid(&IQ3_S_POINTS, Extra::Signs),
        &[Sweep::new(6.0, 10.5, 10)],
    );

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], signs: std::array::from_fn(|i| signs(fit, i)), ..Self::zeroed() };
        for i in 0..64 {
            let [low, high] = IQ3_S_POINTS.index(fit, i).to_le_bytes();
            block.qs[i] = low;
            put_field::<1>(&mut block.qh, i, high);
        }
        (0..8).for_each(|group| put_field::<4>(&mut block.scales, group, scale_code(fit, group)));
        block
    }
}

impl BlockFormat for BlockIq1S {
    const TYPE: Type = Type::IQ1_S;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for group in 0..8 {
            let word = self.qh[group];
            let scale = odd_multiple(d, (word >> 12 & 7) as u8);
            let shift = f32::from_bits(IQ1_SHIFT.to_bits() | u32::from(word >> 15) << 31);
            let point = |part: usize| {
                (&IQ1_S_GRID)[usize::from(self.qs[4 * group + part]) | usize::from(word >> (3 * part) & 7) << 8]
            };
            for half in 0..2 {
                let points = F32x16::<V>::from_i8(&cast([point(2 * half), point(2 * half + 1)]));
                out[2 * group + half] = ((points + shift) * scale).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockIq1S {
    const RECIPE: Recipe = Recipe::grouped(
        32,
        Multipliers::Odd { top: 15, unit: IQ1_SHIFT },
        Levels::Grid(&IQ1_POINTS, Extra::Shift { span: 32 }),
        &[Sweep::new(7.0, 7.0, 1)],
    );

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], ..Self::zeroed() };
        for group in 0..8 {
            let mut word = u16::from(is_shifted_down(fit, 4 * group)) << 15 | u16::from(scale_code(fit, group)) << 12;
            for part in 0..4 {
                let index = IQ1_POINTS.index(fit, 4 * group + part);
                block.qs[4 * group + part] = index as u8;
                word |= index >> 8 << (3 * part);
            }
            block.qh[group] = word;
        }
        block
    }
}

impl BlockIq1M {
    #[inline(always)]
    pub fn d(&self) -> f16 {
        f16::from_bits({ self.scales }.iter().rfold(0, |bits, word| bits << 4 | word >> 12))
    }
}

impl BlockFormat for BlockIq1M {
    const TYPE: Type = Type::IQ1_M;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        /// The shifts of a group's sixteen values, by the signs of its two points.
        static SHIFTS: [[f32; 16]; 4] = table!([0.0; 16], |signs| table!(0.0, |i| if signs >> (i / 8) & 1 == 0 { IQ1_SHIFT } else { -IQ1_SHIFT }; 16); 4);
        let d = V::f16_to_f32(self.d());
        for group in 0..16 {
            let scale = odd_multiple(d, (self.scales[group / 4] >> (group % 4 * 3) & 7) as u8);
            let high = usize::from(self.qh[group]);
            let point =
                |half: usize| (&IQ1_S_GRID)[usize::from(self.qs[2 * group + half]) | (high >> (4 * half) & 7) << 8];
            let points = F32x16::<V>::from_i8(&cast([point(0), point(1)]));
            let shifts = F32x16::load(&SHIFTS[high >> 3 & 1 | high >> 6 & 2]);
            out[group] = ((points + shifts) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d().is_finite()
    }
}

impl Searched for BlockIq1M {
    const RECIPE: Recipe = Recipe::grouped(
        16,
        Multipliers::Odd { top: 15, unit: IQ1_SHIFT },
        Levels::Grid(&IQ1_POINTS, Extra::Shift { span: 8 }),
        &[Sweep::new(6.0, 7.6, 2)],
    );

    fn pack(fit: &Fit, _: usize) -> Self {
        let scales = std::array::from_fn(|word| {
            let top = fit.scales[0].to_bits() >> (4 * word) & 15;
            (0..4).rfold(top, |bits, part| bits << 3 | u16::from(scale_code(fit, 4 * word + part)))
        });
        let mut block = Self { scales, ..Self::zeroed() };
        for i in 0..32 {
            let [low, high] = IQ1_POINTS.index(fit, i).to_le_bytes();
            block.qs[i] = low;
            put_field::<4>(&mut block.qh, i, high | u8::from(is_shifted_down(fit, i)) << 3);
        }
        block
    }
}
