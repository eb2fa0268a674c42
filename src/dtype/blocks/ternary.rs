//! Formats for models that were trained with weights of two or three values.

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::{Block, Rounded, Values, magnitude, reciprocal};
use crate::dtype::Type;
use crate::dtype::bits::{Plane, octet, spread};
use crate::simd::lanes::Lanes;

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
fn from_digits<V: Lanes>(digits: u64, d: f32) -> [f32; 8] {
    ((V::from_octet(digits) - V::splat(1.0)) * V::splat(d)).to_array()
}

/// The scale, and each value as 0, 1 or 2. Halves go away from zero.
#[inline(always)]
fn to_digits<V: Lanes, const OCTETS: usize>(x: &Values) -> (f16, [u64; OCTETS]) {
    let d = magnitude::<V>(x);
    let (inverse, one) = (V::splat(reciprocal(d)), V::splat(1.0));
    let mut digits = [0; OCTETS];
    for i in 0..OCTETS {
        let x = V::load(&x[i]) * inverse;
        digits[i] = ((V::splat(-0.5).below(x) & one) + (V::splat(0.5f32.next_down()).below(x) & one)).to_octet();
    }
    (V::narrow(d), digits)
}

impl Block for BlockQ1_0 {
    const TYPE: Type = Type::Q1_0;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        let d = V::widen(self.d);
        for i in 0..16 {
            out[i] = from_digits::<V>(spread(self.qs[i]) << 1, d);
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ1_0 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
        let mut qs = [0; 16];
        // The order of this sum is part of the bytes.
        let mut sum = 0.0;
        for i in 0..16 {
            qs[i] = !V::load(&x[i]).below(V::zero()).sign_bits();
            sum = x[i].iter().fold(sum, |sum, x| sum + x.abs());
        }
        Self { d: V::narrow(sum / 128.0), qs }
    }
}

impl Block for BlockQ2_0 {
    const TYPE: Type = Type::Q2_0;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        let d = V::widen(self.d);
        for i in 0..8 {
            let fours = u64::from(self.qs[2 * i]) | u64::from(self.qs[2 * i + 1]) << 32;
            let twos = fours | fours << 12;
            out[i] = from_digits::<V>((twos | twos << 6) & 0x0303_0303_0303_0303, d);
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ2_0 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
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

/// Takes the leading digit in base 3 out of each byte.
#[inline(always)]
fn next_digits(fractions: &mut u64) -> u64 {
    const EVEN: u64 = 0x00ff_00ff_00ff_00ff;
    let (even, odd) = ((*fractions & EVEN) * 3, (*fractions >> 8 & EVEN) * 3);
    *fractions = even & EVEN | (odd & EVEN) << 8;
    even >> 8 & EVEN | odd & !EVEN
}

/// Five digits in base 3 as a fraction of 256, rounded up so that they all come back.
#[inline(always)]
fn fraction(number: u8) -> u8 {
    (u16::from(number) * 256).div_ceil(243) as u8
}

impl Block for BlockTq1_0 {
    const TYPE: Type = Type::TQ1_0;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        let d = V::widen(self.d);
        for word in 0..6 {
            let ((first, step), mut fractions) = (TQ1_OCTETS[word], octet(&self.qs, word));
            for n in 0..5 {
                out[first + n * step] = from_digits::<V>(next_digits(&mut fractions), d);
            }
        }
        let mut fractions = u32::from_le_bytes(self.qh).into();
        for i in 30..32 {
            out[i] = from_digits::<V>(next_digits(&mut fractions) | next_digits(&mut fractions) << 32, d);
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockTq1_0 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
        let (d, digits) = to_digits::<V, 32>(x);
        let numbers = TQ1_OCTETS.map(|(first, step)| (0..5).fold(0, |sum, n| 3 * sum + digits[first + n * step]));
        let last = bytemuck::cast::<_, [u32; 4]>([digits[30], digits[31]]).iter().fold(0, |sum, four| 3 * (sum + four));
        Self { qs: bytemuck::cast::<_, [u8; 48]>(numbers).map(fraction), qh: last.to_le_bytes().map(fraction), d }
    }
}

impl Block for BlockTq2_0 {
    const TYPE: Type = Type::TQ2_0;

    #[inline(always)]
    fn decode<V: Lanes>(&self, out: &mut Values) {
        let d = V::widen(self.d);
        for group in 0..8 {
            for part in 0..4 {
                out[4 * group + part] = from_digits::<V>(Pairs::get(&self.qs, 4 * group + part), d);
            }
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockTq2_0 {
    #[inline(always)]
    fn encode<V: Lanes>(x: &Values) -> Self {
        let (d, digits) = to_digits::<V, 32>(x);
        let mut qs = [0; 64];
        for i in 0..32 {
            Pairs::put(&mut qs, i, digits[i]);
        }
        Self { qs, d }
    }
}
