//! Formats for models that were trained with weights of two or three values.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{BlockFormat, Rounded, Values, magnitude, reciprocal, to_octets};
use crate::dtype::Type;
use crate::dtype::bits::{Plane, fields, gather, sixteen_bits};
use crate::simd::floats::{F32x16, splat};
use crate::simd::vector::Vector;

type Pairs = Plane<32, 2>;

/// 128 values: `d` where bit `j` of `qs` is set, else `-d`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ1_0 {
    pub d: f16,
    pub qs: [u8; 16],
}

/// 64 values `d * (code - 1)`, four consecutive codes in each byte, the first lowest.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ2_0 {
    pub d: f16,
    pub qs: [u8; 16],
}

/// 256 values `d * (digit - 1)`. A byte is a fraction of 256 whose first five digits in base 3 are codes.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockTq1_0 {
    /// Digit `n` of byte `j` is code `j + 32 * n`; of byte `32 + j`, code `160 + j + 16 * n`.
    pub qs: [u8; 48],
    /// Digit `n` of byte `j` is code `240 + j + 4 * n`, for four digits.
    pub qh: [u8; 4],
    pub d: f16,
}

/// 256 values `d * (code - 1)`, with the codes as in Q2_K.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockTq2_0 {
    pub qs: [u8; 64],
    pub d: f16,
}

#[inline(always)]
fn from_digits<V: Vector>(digits: V, d: f32) -> [f32; 16] {
    ((F32x16::from_integers(digits) - 1.0) * d).to_array()
}

/// The scale, and each value as 0, 1 or 2. Halves go away from zero.
#[inline(always)]
fn to_digits<V: Vector, const OCTETS: usize>(x: &Values) -> (f16, [u64; OCTETS]) {
    let d = magnitude::<V>(x);
    let (inverse, one) = (reciprocal(d), splat(1.0));
    let mut digits = [0; OCTETS];
    for (digits, x) in digits.as_chunks_mut().0.iter_mut().zip(x) {
        let x = F32x16::<V>::load(x) * inverse;
        *digits = to_octets(splat(-0.5).below(x).keep(one) + splat(0.5f32.next_down()).below(x).keep(one));
    }
    (V::f32_to_f16(d), digits)
}

impl BlockFormat for BlockQ1_0 {
    const TYPE: Type = Type::Q1_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for i in 0..8 {
            out[i] = from_digits(sixteen_bits::<V>(&self.qs, i).shift_left(1), d);
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ1_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let mut qs = [0; 16];
        // The order of this sum is part of the bytes.
        let mut sum = 0.0;
        for i in 0..8 {
            let values = F32x16::<V>::load(&x[i]);
            let [low, high] = to_octets(values.below(splat(0.0)).keep(splat(1.0)));
            (qs[2 * i], qs[2 * i + 1]) = (!gather(low), !gather(high));
            sum = values.abs().to_array().iter().fold(sum, |sum, size| sum + size);
        }
        Self { d: V::f32_to_f16(sum / 128.0), qs }
    }
}

impl BlockFormat for BlockQ2_0 {
    const TYPE: Type = Type::Q2_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for i in 0..4 {
            out[i] = from_digits(fields::<V, 2>(u32::from_le_bytes(self.qs.as_chunks().0[i])), d);
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ2_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, digits) = to_digits::<V, 8>(x);
        let mut qs = [0; 16];
        for i in 0..8 {
            let twos = digits[i] | digits[i] >> 6;
            let fours = twos | twos >> 12;
            (qs[2 * i], qs[2 * i + 1]) = (fours as u8, (fours >> 32) as u8);
        }
        Self { d, qs }
    }
}

/// For each eight bytes of `BlockTq1_0::qs`: the octet of codes in their first digit, and the step to the next digit's.
const TQ1_OCTETS: [(usize, usize); 6] = [(0, 4), (1, 4), (2, 4), (3, 4), (20, 2), (21, 2)];

/// Takes the leading digit in base 3 out of each lane's fraction of 256.
#[inline(always)]
fn next_digits<V: Vector>(fractions: &mut V) -> V {
    let tripled = fractions.add_words(fractions.shift_left(1));
    *fractions = tripled & V::splat(0xff);
    tripled.shift_right(8)
}

/// Five digits in base 3 as a fraction of 256, rounded up so that they all come back.
#[inline(always)]
fn fraction(number: u8) -> u8 {
    (u16::from(number) * 256).div_ceil(243) as u8
}

impl BlockFormat for BlockTq1_0 {
    const TYPE: Type = Type::TQ1_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        // For each sixteen bytes: where the values of their first digits go, and the step to those of the next.
        for (part, (first, step)) in [(0, 2), (1, 2), (10, 1)].into_iter().enumerate() {
            let mut fractions = V::from_bytes(&self.qs.as_chunks().0[part]);
            for n in 0..5 {
                out[first + n * step] = from_digits(next_digits(&mut fractions), d);
            }
        }
        // Multiplying by a power of three drops that many leading digits.
        let powers = V::from_words(&[1, 1, 1, 1, 3, 3, 3, 3, 9, 9, 9, 9, 27, 27, 27, 27]);
        let mut fractions = V::from_bytes(&bytemuck::cast([self.qh; 4])).mul_words(powers) & V::splat(0xff);
        out[15] = from_digits(next_digits(&mut fractions), d);
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockTq1_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, digits) = to_digits::<V, 32>(x);
        let numbers = TQ1_OCTETS.map(|(first, step)| (0..5).fold(0, |sum, n| 3 * sum + digits[first + n * step]));
        let last = bytemuck::cast::<_, [u32; 4]>([digits[30], digits[31]]).iter().fold(0, |sum, four| 3 * (sum + four));
        Self { qs: bytemuck::cast::<_, [u8; 48]>(numbers).map(fraction), qh: last.to_le_bytes().map(fraction), d }
    }
}

impl BlockFormat for BlockTq2_0 {
    const TYPE: Type = Type::TQ2_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for run in 0..2 {
            for i in (0..8).map(|part| 8 * run + part) {
                out[i] = from_digits::<V>(Pairs::get(&self.qs, i), d);
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockTq2_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, digits) = to_digits::<V, 32>(x);
        let mut qs = [0; 64];
        for i in 0..32 {
            Pairs::put(&mut qs, i, digits[i]);
        }
        Self { qs, d }
    }
}
