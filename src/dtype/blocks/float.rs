//! Four-bit floats (E2M1) under an eight-bit scale.

use bytemuck::{Pod, Zeroable};

use super::basic::{Nibbles, nibbles};
use super::{Block, Rounded, Values, magnitude};
use crate::dtype::bits::Plane;
use crate::dtype::codebooks::FP4_VALUES;
use crate::dtype::{Type, fp8};
use crate::simd::lanes::Lanes;

type ShortNibbles = Plane<8, 4>;

/// 32 values `scale() * FP4_VALUES[code]`, with `qs` as in Q4_0.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockMxfp4 {
    /// An exponent with bias 127; 255 is NaN.
    pub e: u8,
    pub qs: [u8; 16],
}

/// 4 groups of 16 values `scale(group) * FP4_VALUES[code]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockNvfp4 {
    /// Unsigned E4M3 numbers.
    pub d: [u8; 4],
    /// For each group, byte `j` of 8 holds code `j` in its low half and code `j + 8` in its high half.
    pub qs: [u8; 32],
}

/// The nearest codes. A tie goes towards zero, and zero is always positive.
#[inline(always)]
fn nearest<V: Lanes>(x: &[f32; 8], scale: f32) -> u64 {
    let x = V::load(x);
    let mut code = V::zero();
    for upper in 1..8 {
        let middle = f32::from(FP4_VALUES[upper - 1] + FP4_VALUES[upper]) / 2.0;
        code = code + (V::splat(middle * scale).below(x.abs()) & V::splat(1.0));
    }
    (code + (x.below(V::splat(-0.5 * scale)) & V::splat(8.0))).to_octet()
}

impl BlockMxfp4 {
    /// Half the stored power of two, as the table's values are doubled.
    #[inline(always)]
    pub fn scale(&self) -> f32 {
        f32::from_bits(if self.e < 2 { 1 << (21 + self.e) } else { u32::from(self.e - 1) << 23 })
    }
}

impl Block for BlockMxfp4 {
    const TYPE: Type = Type::MXFP4;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        let scale = V::splat(self.scale());
        for i in 0..4 {
            out[i] = (V::from_table(&FP4_VALUES, Nibbles::get(&self.qs, i)) * scale).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.e != u8::MAX
    }
}

impl Rounded for BlockMxfp4 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
        // The logarithm rounds up just below a power of two, so the float's own exponent would give other bytes.
        let mut block = Self { e: (magnitude::<V>(x).log2().floor() + (127.0 - 2.0)) as u8, qs: [0; 16] };
        let mut codes = [0; 4];
        for i in 0..4 {
            codes[i] = nearest::<V>(&x[i], block.scale());
        }
        block.qs = nibbles(codes);
        block
    }
}

impl BlockNvfp4 {
    /// Half the stored number, as the table's values are doubled. The top bit is ignored, except that 0x7f means zero
    /// and 0xff 480.
    #[inline(always)]
    pub fn scale(&self, group: usize) -> f32 {
        static SCALES: [f32; 256] = table!(0.0, |code| match code {
            0x7f => 0.0,
            0xff => 240.0,
            _ => fp8::VALUES[code & 0x7f] / 2.0,
        }; 256);
        SCALES[usize::from(self.d[group])]
    }

    /// Ties go up, a subnormal never rounds up to a normal number, and all of the top binade is the largest number.
    #[inline(always)]
    fn scale_code(x: f32) -> u8 {
        if x < fp8::SMALLEST_NORMAL {
            return ((x * fp8::SUBNORMAL_STEPS + 0.5) as u8).min(7);
        }
        let code = ((x.to_bits() + (1 << (fp8::DROPPED_BITS - 1))) >> fp8::DROPPED_BITS) - fp8::REBIAS;
        if code < 0x78 { code as u8 } else { 0x7e }
    }
}

impl Block for BlockNvfp4 {
    const TYPE: Type = Type::NVFP4;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        for i in 0..8 {
            let values = V::from_table(&FP4_VALUES, ShortNibbles::get(&self.qs, i));
            out[i] = (values * V::splat(self.scale(i / 2))).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        true
    }
}

impl Rounded for BlockNvfp4 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
        let mut block = Self::zeroed();
        for group in 0..4 {
            block.d[group] = Self::scale_code(magnitude::<V>(&x[2 * group..][..2]) / 6.0);
            let scale = block.scale(group);
            if scale != 0.0 {
                for i in [2 * group, 2 * group + 1] {
                    ShortNibbles::put(&mut block.qs, i, nearest::<V>(&x[i], scale));
                }
            }
        }
        block
    }
}
