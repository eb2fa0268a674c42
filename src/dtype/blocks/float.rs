//! Four-bit floats (E2M1) under an eight-bit scale.

use bytemuck::{Pod, Zeroable, cast};

use super::basic::{Nibbles, nibbles};
use super::{BlockFormat, Rounded, Values, look_up, magnitude, to_octets};
use crate::dtype::bits::{ONES, octet};
use crate::dtype::codebooks::FP4_VALUES;
use crate::dtype::{Type, fp8};
use crate::simd::floats::{F32x16, splat};
use crate::simd::vector::Vector;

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
fn nearest<V: Vector>(x: &[f32; 16], scale: f32) -> [u64; 2] {
    let x = F32x16::<V>::load(x);
    let mut code = splat(0.0);
    for upper in 1..8 {
        let middle = f32::from(FP4_VALUES[upper - 1] + FP4_VALUES[upper]) / 2.0;
        code = code + splat(middle * scale).below(x.abs()).keep(splat(1.0));
    }
    to_octets(code + x.below(splat(-0.5 * scale)).keep(splat(8.0)))
}

impl BlockMxfp4 {
    /// Half the stored power of two, as the table's values are doubled.
    #[inline(always)]
    pub fn scale(&self) -> f32 {
        f32::from_bits(if self.e < 2 { 1 << (21 + self.e) } else { u32::from(self.e - 1) << 23 })
    }
}

impl BlockFormat for BlockMxfp4 {
    const TYPE: Type = Type::MXFP4;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        for i in 0..2 {
            out[i] = (look_up::<V>(&FP4_VALUES, Nibbles::octets(&self.qs, i)) * self.scale()).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.e != u8::MAX
    }
}

impl Rounded for BlockMxfp4 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        // The logarithm rounds up just below a power of two, so the float's own exponent would give other bytes.
        let mut block = Self { e: (magnitude::<V>(x).log2().floor() + (127.0 - 2.0)) as u8, qs: [0; 16] };
        block.qs = nibbles(cast([nearest::<V>(&x[0], block.scale()), nearest::<V>(&x[1], block.scale())]));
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

impl BlockFormat for BlockNvfp4 {
    const TYPE: Type = Type::NVFP4;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        for group in 0..4 {
            let pairs = octet(&self.qs, group);
            let codes = [pairs & (15 * ONES), pairs >> 4 & (15 * ONES)];
            out[group] = (look_up::<V>(&FP4_VALUES, codes) * self.scale(group)).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        true
    }
}

impl Rounded for BlockNvfp4 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let mut block = Self::zeroed();
        for group in 0..4 {
            block.d[group] = Self::scale_code(magnitude::<V>(&x[group..][..1]) / 6.0);
            let scale = block.scale(group);
            if scale != 0.0 {
                let [low, high] = nearest::<V>(&x[group], scale);
                block.qs.as_chunks_mut().0[group] = (low | high << 4).to_le_bytes();
            }
        }
        block
    }
}
