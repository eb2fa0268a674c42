//! Evenly spaced levels under one scale.

use bytemuck::{Pod, Zeroable, cast};
use half::f16;

use super::{BlockFormat, Rounded, Searched, Values, bounds, magnitude, peak, reciprocal, round_away, to_octets};
use crate::dtype::Type;
use crate::dtype::bits::{Plane, gather, sixteen_bits};
use crate::dtype::search::{Fit, Levels, Recipe, Sweep};
use crate::simd::floats::F32x16;
use crate::simd::vector::Vector;

/// Byte `j` holds code `j` in its low half and code `j + 16` in its high half.
pub(super) type Nibbles = Plane<16, 4>;

/// 32 values `d * (code - 8)`. Byte `j` of `qs` holds code `j` in its low half and code `j + 16` in its high half.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ4_0 {
    pub d: f16,
    pub qs: [u8; 16],
}

/// 32 values `d * code + m`, with `qs` as in Q4_0.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ4_1 {
    pub d: f16,
    pub m: f16,
    pub qs: [u8; 16],
}

/// 32 values `d * (code - 16)`. `qs` holds the low four bits as in Q4_0, and bit `j` of `qh` the fifth of code `j`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ5_0 {
    pub d: f16,
    pub qh: [u8; 4],
    pub qs: [u8; 16],
}

/// 32 values `d * code + m`, with the codes as in Q5_0.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ5_1 {
    pub d: f16,
    pub m: f16,
    pub qh: [u8; 4],
    pub qs: [u8; 16],
}

/// 32 values `d * qs[j]`.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ8_0 {
    pub d: f16,
    pub qs: [i8; 32],
}

/// Q8_0 with the sum of the values in `s`. For activations.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ8_1 {
    pub d: f16,
    pub s: f16,
    pub qs: [i8; 32],
}

/// 256 values `d * qs[j]`, with the sum of each 16 codes in `bsums`. For activations.
#[repr(C, packed)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct BlockQ8K {
    pub d: f32,
    pub qs: [i8; 256],
    pub bsums: [i16; 16],
}

/// The 32 codes of a block, as octets.
type Codes = [u64; 4];

#[inline(always)]
pub(super) fn nibbles(codes: Codes) -> [u8; 16] {
    let mut qs = [0; 16];
    for i in 0..4 {
        Nibbles::put(&mut qs, i, codes[i]);
    }
    qs
}

#[inline(always)]
fn fifth_bits([a, b, c, d]: Codes) -> [u8; 4] {
    [gather(a >> 4), gather(b >> 4), gather(c >> 4), gather(d >> 4)]
}

#[inline(always)]
fn five_bits<V: Vector>(qs: &[u8; 16], qh: &[u8; 4], i: usize) -> F32x16<V> {
    F32x16::from_integers(Nibbles::get::<V>(qs, i) | sixteen_bits::<V>(qh, i).shift_left(4))
}

/// Puts the peak on code 0, which stands for `-middle`.
#[inline(always)]
fn centred<V: Vector>(x: &Values, middle: f32) -> (f16, Codes) {
    let d = peak::<V>(x) / -middle;
    let inverse = reciprocal(d);
    let mut codes = [[0; 2]; 2];
    for i in 0..2 {
        codes[i] = to_octets((F32x16::<V>::load(&x[i]) * inverse + (middle + 0.5)).clamp(0.0, 2.0 * middle - 1.0));
    }
    (V::f32_to_f16(d), cast(codes))
}

/// Puts the least value on code 0 and the greatest on `top`.
#[inline(always)]
fn spanned<V: Vector>(x: &Values, top: f32) -> (f16, f16, Codes) {
    let (mut low, high) = bounds::<V>(x);
    if low == 0.0 {
        // The sign of the first zero is stored.
        low = x.as_flattened().iter().copied().find(|&x| x == 0.0).unwrap_or(low);
    }
    let d = (high - low).abs() / top;
    let inverse = reciprocal(d);
    let mut codes = [[0; 2]; 2];
    for i in 0..2 {
        codes[i] = to_octets(((F32x16::<V>::load(&x[i]) - low) * inverse + 0.5).clamp(0.0, top));
    }
    (V::f32_to_f16(d), V::f32_to_f16(low), cast(codes))
}

fn searched_codes(fit: &Fit, block: usize, bias: u8) -> Codes {
    std::array::from_fn(|i| fit.codes(4 * block + i, bias))
}

impl BlockFormat for BlockQ4_0 {
    const TYPE: Type = Type::Q4_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for i in 0..2 {
            out[i] = ((F32x16::<V>::from_integers(Nibbles::get(&self.qs, i)) - 8.0) * d).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ4_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, codes) = centred::<V>(x, 8.0);
        Self { d, qs: nibbles(codes) }
    }
}

impl Searched for BlockQ4_0 {
    const RECIPE: Recipe =
        Recipe::per_block(Levels::Even { half: 8.0 }, &[Sweep::new(-9.6, -6.6, 21), Sweep::new(6.4, 7.8, 8)]);

    fn pack(fit: &Fit, block: usize) -> Self {
        Self { d: fit.scales[block], qs: nibbles(searched_codes(fit, block, 8)) }
    }
}

impl BlockFormat for BlockQ4_1 {
    const TYPE: Type = Type::Q4_1;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, m) = (V::f16_to_f32(self.d), V::f16_to_f32(self.m));
        for i in 0..2 {
            out[i] = (F32x16::<V>::from_integers(Nibbles::get(&self.qs, i)) * d + m).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.m.is_finite()
    }
}

impl Rounded for BlockQ4_1 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, m, codes) = spanned::<V>(x, 15.0);
        Self { d, m, qs: nibbles(codes) }
    }
}

impl Searched for BlockQ4_1 {
    const RECIPE: Recipe = Recipe::per_block(Levels::Offset { top: 15.0 }, &[Sweep::new(-0.6, 0.9, 6)]);

    fn pack(fit: &Fit, block: usize) -> Self {
        Self { d: fit.scales[block], m: fit.offsets[block], qs: nibbles(searched_codes(fit, block, 0)) }
    }
}

impl BlockFormat for BlockQ5_0 {
    const TYPE: Type = Type::Q5_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let d = V::f16_to_f32(self.d);
        for i in 0..2 {
            out[i] = ((five_bits::<V>(&self.qs, &self.qh, i) - 16.0) * d).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ5_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, codes) = centred::<V>(x, 16.0);
        Self { d, qh: fifth_bits(codes), qs: nibbles(codes) }
    }
}

impl Searched for BlockQ5_0 {
    const RECIPE: Recipe = Recipe::per_block(Levels::Even { half: 16.0 }, &[Sweep::new(-17.4, -13.2, 29)]);

    fn pack(fit: &Fit, block: usize) -> Self {
        let codes = searched_codes(fit, block, 16);
        Self { d: fit.scales[block], qh: fifth_bits(codes), qs: nibbles(codes) }
    }
}

impl BlockFormat for BlockQ5_1 {
    const TYPE: Type = Type::Q5_1;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        let (d, m) = (V::f16_to_f32(self.d), V::f16_to_f32(self.m));
        for i in 0..2 {
            out[i] = (five_bits::<V>(&self.qs, &self.qh, i) * d + m).to_array();
        }
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.m.is_finite()
    }
}

impl Rounded for BlockQ5_1 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, m, codes) = spanned::<V>(x, 31.0);
        Self { d, m, qh: fifth_bits(codes), qs: nibbles(codes) }
    }
}

impl Searched for BlockQ5_1 {
    const RECIPE: Recipe = Recipe::per_block(Levels::Offset { top: 31.0 }, &[Sweep::new(-0.9, 0.6, 6)]);

    fn pack(fit: &Fit, block: usize) -> Self {
        let codes = searched_codes(fit, block, 0);
        Self { d: fit.scales[block], m: fit.offsets[block], qh: fifth_bits(codes), qs: nibbles(codes) }
    }
}

#[inline(always)]
fn scale_bytes<V: Vector>(qs: &[i8], d: f32, out: &mut Values) {
    for (i, qs) in qs.as_chunks().0.iter().enumerate() {
        out[i] = (F32x16::<V>::from_i8(qs) * d).to_array();
    }
}

#[inline(always)]
fn round_bytes<V: Vector, const N: usize>(x: &Values, inverse: f32) -> [i8; N] {
    let mut qs = [0; N];
    for (qs, x) in qs.as_chunks_mut().0.iter_mut().zip(x) {
        *qs = (F32x16::<V>::load(x) * inverse).round().to_i8();
    }
    qs
}

/// The rounding of graphs: one division, ties to even.
#[inline(always)]
fn bytes<V: Vector>(x: &Values) -> (f32, [i8; 32]) {
    let largest = magnitude::<V>(x);
    (largest / 127.0, round_bytes::<V, 32>(x, if largest == 0.0 { 0.0 } else { 127.0 / largest }))
}

/// The rounding of model files: the reciprocal of the scale, ties away from zero.
#[inline(always)]
fn reference_bytes<V: Vector>(x: &Values) -> (f32, [i8; 32]) {
    let d = magnitude::<V>(x) / 127.0;
    let mut qs = [[0; 16]; 2];
    for i in 0..2 {
        qs[i] = round_away(F32x16::<V>::load(&x[i]) * reciprocal(d));
    }
    (d, cast(qs))
}

#[inline(always)]
fn code_sum(qs: &[i8]) -> i16 {
    // A sum of unsigned bytes is one instruction.
    qs.iter().map(|&code| u32::from(code as u8 ^ 0x80)).sum::<u32>() as i16 - 128 * qs.len() as i16
}

impl BlockFormat for BlockQ8_0 {
    const TYPE: Type = Type::Q8_0;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        scale_bytes::<V>(&self.qs, V::f16_to_f32(self.d), out);
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ8_0 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let (d, qs) = bytes::<V>(x);
        Self { d: V::f32_to_f16(d), qs }
    }

    #[inline(always)]
    fn encode_reference<V: Vector>(x: &Values) -> Self {
        let (d, qs) = reference_bytes::<V>(x);
        Self { d: V::f32_to_f16(d), qs }
    }
}

impl BlockQ8_1 {
    #[inline(always)]
    fn new<V: Vector>((d, qs): (f32, [i8; 32])) -> Self {
        Self { d: V::f32_to_f16(d), s: V::f32_to_f16(f32::from(code_sum(&qs)) * d), qs }
    }
}

impl BlockFormat for BlockQ8_1 {
    const TYPE: Type = Type::Q8_1;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        scale_bytes::<V>(&self.qs, V::f16_to_f32(self.d), out);
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite() && self.s.is_finite()
    }
}

impl Rounded for BlockQ8_1 {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        Self::new::<V>(bytes::<V>(x))
    }

    #[inline(always)]
    fn encode_reference<V: Vector>(x: &Values) -> Self {
        Self::new::<V>(reference_bytes::<V>(x))
    }
}

impl BlockFormat for BlockQ8K {
    const TYPE: Type = Type::Q8_K;

    #[inline(always)]
    fn decode<V: Vector>(&self, out: &mut Values) {
        scale_bytes::<V>(&self.qs, self.d, out);
    }

    fn is_finite(&self) -> bool {
        self.d.is_finite()
    }
}

impl Rounded for BlockQ8K {
    #[inline(always)]
    fn encode<V: Vector>(x: &Values) -> Self {
        let inverse = -127.0 / peak::<V>(x);
        if inverse.is_infinite() {
            return Self::zeroed();
        }
        let qs = round_bytes::<V, 256>(x, inverse);
        let mut bsums = [0; 16];
        for (sums, groups) in bsums.as_chunks_mut::<4>().0.iter_mut().zip(qs.as_chunks().0.as_chunks::<4>().0) {
            let group = inlined!(|index: usize| F32x16::<V>::from_i8(&groups[index]).0);
            let exact = V::sum_each([group(0), group(1), group(2), group(3)]);
            for index in 0..4 {
                sums[index] = exact[index] as i16;
            }
        }
        Self { d: 1.0 / inverse, qs, bsums }
    }
}
