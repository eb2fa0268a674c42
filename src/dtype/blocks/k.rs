//! The K formats: 256 values in groups, each group with a small integer multiple of the block's scale.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{BlockFormat, Searched, Values};
use crate::dtype::Type;
use crate::dtype::bits::Plane;
use crate::dtype::search::{Fit, Levels, Multipliers, Recipe, Sweep};
use crate::simd::floats::F32x16;
use crate::simd::vector::Vector;

type Bits = Plane<32, 1>;
type Pairs = Plane<32, 2>;
type Nibbles = Plane<32, 4>;
type WideNibbles = Plane<64, 4>;

/// 16 groups of 16 values `d * scale * code - dmin * min`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ2K {
    /// Each group's scale in the low half and min in the high half.
    pub scales: [u8; 16],
    /// For each 128 values, byte `j` of 32 holds codes `j`, `j + 32`, `j + 64` and `j + 96`, the first lowest.
    pub qs: [u8; 64],
    pub d: f16,
    pub dmin: f16,
}

/// 16 groups of 16 values `d * scale * (code - 4)`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ3K {
    /// Bit `k` of byte `j` is the third bit of code `j + 32 * k`.
    pub hmask: [u8; 32],
    /// The low two bits, as in Q2_K.
    pub qs: [u8; 64],
    /// See [`Self::scale`].
    pub scales: [u8; 12],
    pub d: f16,
}

/// 8 groups of 32 values `d * scale * code - dmin * min`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ4K {
    pub d: f16,
    pub dmin: f16,
    /// See [`Self::scales_and_mins`].
    pub scales: [u8; 12],
    /// For each 64 values, byte `j` of 32 holds code `j` in its low half and code `j + 32` in its high half.
    pub qs: [u8; 128],
}

/// Q4_K with five-bit codes.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ5K {
    pub d: f16,
    pub dmin: f16,
    pub scales: [u8; 12],
    /// Bit `k` of byte `j` is the fifth bit of code `j + 32 * k`.
    pub qh: [u8; 32],
    pub qs: [u8; 128],
}

/// 16 groups of 16 values `d * scales[group] * (code - 32)`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ6K {
    /// For each 128 values, byte `j` of 64 holds the low four bits of codes `j` and, in its high half, `j + 64`.
    pub ql: [u8; 128],
    /// The high two bits, laid out as the codes of Q2_K.
    pub qh: [u8; 64],
    pub scales: [i8; 16],
    pub d: f16,
}

impl BlockFormat for BlockQ2K {
    const TYPE: Type = Type::Q2_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, dmin) = (V::f16_to_f32(self.d), V::f16_to_f32(self.dmin));
        for group in 0..16 {
            let scale = d * f32::from(self.scales[group] & 15);
            let min = dmin * f32::from(self.scales[group] >> 4);
            out[group] = (F32x16::<V>::from_integers(Pairs::get(&self.qs, group)) * scale - min).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.dmin.is_finite()
    }
}

impl Searched for BlockQ2K {
    const RECIPE: Recipe =
        Recipe::grouped(16, Multipliers::UpTo(15), Levels::Offset { top: 3.0 }, &[Sweep::new(-0.25, 0.75, 5)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let scales = std::array::from_fn(|group| (fit.multipliers[group] | fit.mins[group] << 4) as u8);
        let mut block = Self { scales, qs: [0; 64], d: fit.scales[0], dmin: fit.offsets[0] };
        (0..32).for_each(|i| Pairs::put(&mut block.qs, i, fit.codes(i, 0)));
        block
    }
}

impl BlockQ3K {
    /// Six bits less 32: the low four in the halves of bytes 0 to 7, the high two in the quarters of bytes 8 to 11.
    #[inline(always)]
    pub fn scale(&self, group: usize) -> i8 {
        let low = self.scales[group % 8] >> (group / 8 * 4) & 15;
        let high = self.scales[8 + group % 4] >> (group / 4 * 2) & 3;
        (low | high << 4) as i8 - 32
    }
}

impl BlockFormat for BlockQ3K {
    const TYPE: Type = Type::Q3_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for group in 0..16 {
            let scale = d * f32::from(self.scale(group));
            let codes = Pairs::get::<V>(&self.qs, group) | Bits::get::<V>(&self.hmask, group).shift_left(2);
            out[group] = ((F32x16::from_integers(codes) - 4.0) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockQ3K {
    const RECIPE: Recipe = Recipe {
        emphasis: 0.3,
        ..Recipe::grouped(
            16,
            Multipliers::Signed(32),
            Levels::Even { half: 4.0 },
            &[Sweep::new(-5.0, -2.8, 12), Sweep::new(2.7, 3.6, 4)],
        )
    };

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], ..Self::zeroed() };
        for group in 0..16 {
            let scale = (fit.multipliers[group] + 32) as u8;
            block.scales[group % 8] |= (scale & 15) << (group / 8 * 4);
            block.scales[8 + group % 4] |= scale >> 4 << (group / 4 * 2);
        }
        for i in 0..32 {
            Pairs::put(&mut block.qs, i, fit.codes(i, 4));
            Bits::put(&mut block.hmask, i, fit.codes(i, 4) >> 2);
        }
        block
    }
}

impl BlockQ4K {
    /// Unpacks the six-bit scales and mins of Q4_K and Q5_K. Bytes 0 to 3 hold those of the first four groups' scales,
    /// and bytes 4 to 7 their mins. The other groups have their low four bits in the halves of bytes 8 to 11, and their
    /// high two on top of the first eight bytes.
    #[inline(always)]
    pub fn scales_and_mins(packed: &[u8; 12]) -> ([u8; 8], [u8; 8]) {
        let [scales, mins, lows] = bytemuck::cast::<_, [u32; 3]>(*packed);
        let unpack = |first: u32, lows: u32| [first & 0x3f3f_3f3f, lows & 0x0f0f_0f0f | first >> 2 & 0x3030_3030];
        (bytemuck::cast(unpack(scales, lows)), bytemuck::cast(unpack(mins, lows >> 4)))
    }
}

fn pack_scales_and_mins(fit: &Fit) -> [u8; 12] {
    let mut packed = [0; 12];
    for (half, values) in [fit.multipliers, fit.mins].into_iter().enumerate() {
        for j in 0..4 {
            let (first, second) = (values[j] as u8, values[j + 4] as u8);
            packed[4 * half + j] = first | second >> 4 << 6;
            packed[8 + j] |= (second & 15) << (4 * half);
        }
    }
    packed
}

/// `d * scale` for each of the eight groups, and then `dmin * min` for each.
#[inline(always)]
fn group_terms<V: Vector>(d: f16, dmin: f16, packed: &[u8; 12]) -> [f32; 16] {
    let (scales, mins) = BlockQ4K::scales_and_mins(packed);
    let units = F32x16::from_f16(&bytemuck::cast([[d; 8], [dmin; 8]]));
    (units * F32x16::<V>::from_i8(&bytemuck::cast([scales, mins]))).to_array()
}

impl BlockFormat for BlockQ4K {
    const TYPE: Type = Type::Q4_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let terms = group_terms::<V>(self.d, self.dmin, &self.scales);
        for group in 0..8 {
            for i in [2 * group, 2 * group + 1] {
                let codes = Nibbles::get::<V>(&self.qs, i);
                out[i] = (F32x16::from_integers(codes) * terms[group] - terms[8 + group]).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.dmin.is_finite()
    }
}

impl Searched for BlockQ4K {
    const RECIPE: Recipe =
        Recipe::grouped(32, Multipliers::UpTo(63), Levels::Offset { top: 15.0 }, &[Sweep::new(-0.5, 0.7, 5)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block =
            Self { d: fit.scales[0], dmin: fit.offsets[0], scales: pack_scales_and_mins(fit), qs: [0; 128] };
        (0..32).for_each(|i| Nibbles::put(&mut block.qs, i, fit.codes(i, 0)));
        block
    }
}

impl BlockFormat for BlockQ5K {
    const TYPE: Type = Type::Q5_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let terms = group_terms::<V>(self.d, self.dmin, &self.scales);
        for group in 0..8 {
            for i in [2 * group, 2 * group + 1] {
                let (low, high) = (Nibbles::octets(&self.qs, i), Bits::octets(&self.qh, i));
                let codes = bytemuck::cast([low[0] | high[0] << 4, low[1] | high[1] << 4]);
                out[i] = (F32x16::<V>::from_i8(&codes) * terms[group] - terms[8 + group]).to_array();
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.dmin.is_finite()
    }
}

impl Searched for BlockQ5K {
    const RECIPE: Recipe =
        Recipe::grouped(32, Multipliers::UpTo(63), Levels::Offset { top: 31.0 }, &[Sweep::new(-0.6, 0.6, 5)]);

    fn pack(fit: &Fit, _: usize) -> Self {
        let scales = pack_scales_and_mins(fit);
        let mut block = Self { d: fit.scales[0], dmin: fit.offsets[0], scales, ..Self::zeroed() };
        for i in 0..32 {
            Nibbles::put(&mut block.qs, i, fit.codes(i, 0));
            Bits::put(&mut block.qh, i, fit.codes(i, 0) >> 4);
        }
        block
    }
}

impl BlockFormat for BlockQ6K {
    const TYPE: Type = Type::Q6_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for group in 0..16 {
            let scale = d * f32::from(self.scales[group]);
            let codes = WideNibbles::get::<V>(&self.ql, group) | Pairs::get::<V>(&self.qh, group).shift_left(4);
            out[group] = ((F32x16::from_integers(codes) - 32.0) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Searched for BlockQ6K {
    const RECIPE: Recipe = Recipe {
        // At six bits the fit hardly shrinks the values.
        emphasis: 0.0,
        ..Recipe::grouped(16, Multipliers::Signed(128), Levels::Even { half: 32.0 }, &[Sweep::new(-33.0, -26.0, 24)])
    };

    fn pack(fit: &Fit, _: usize) -> Self {
        let mut block = Self { d: fit.scales[0], scales: fit.multipliers, ..Self::zeroed() };
        for i in 0..32 {
            WideNibbles::put(&mut block.ql, i, fit.codes(i, 32));
            Pairs::put(&mut block.qh, i, fit.codes(i, 32) >> 4);
        }
        block
    }
}
