//! A vector as an array, for any CPU.

use std::array::from_fn;
use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::{Pod, cast};
use half::f16;
use half::slice::HalfFloatSliceExt;

use super::{LANES, Vector};
use crate::simd::Level;

/// Whether the architecture has no faster vector.
pub(super) const IS_ONLY_LEVEL: bool = Level::ALL.len() == 1;

/// With `WIDE`, it sums byte products as AVX-512 does, and claims as many registers.
///
/// With `INLINE` its operations are inlined, which is several times as fast and slow to build. The many integer kernels
/// get that only where this is the only level. A native build, which has a better one, does without.
#[derive(Clone, Copy)]
pub(super) struct Portable<const WIDE: bool, const INLINE: bool = false>([u32; LANES]);

impl<const WIDE: bool, const INLINE: bool> Portable<WIDE, INLINE> {
    /// Combines the two vectors as arrays of `N` items of `T`.
    #[inline]
    fn zip<T: Pod, const N: usize>(self, other: Self, combine: impl Fn(T, T) -> T) -> Self {
        let (mut a, b): ([T; N], [T; N]) = (cast(self.0), cast(other.0));
        for i in 0..N {
            a[i] = combine(a[i], b[i]);
        }
        Self(cast(a))
    }

    #[inline]
    fn words(self, other: Self, combine: impl Fn(u32, u32) -> u32) -> Self {
        self.zip::<u32, LANES>(other, combine)
    }

    #[inline]
    fn bytes(self, other: Self, combine: impl Fn(u8, u8) -> u8) -> Self {
        self.zip::<u8, { 4 * LANES }>(other, combine)
    }

    #[inline]
    fn halves(self, other: Self, combine: impl Fn(i16, i16) -> i16) -> Self {
        self.zip::<i16, { 2 * LANES }>(other, combine)
    }

    #[inline]
    fn reals(self, other: Self, combine: impl Fn(f32, f32) -> f32) -> Self {
        self.zip::<f32, LANES>(other, combine)
    }
}

/// The bits of the float that equals the F16 in the low half of `word`. Unlike the `half` crate's, it has no branches.
#[inline(always)]
fn widen_f16(word: u32) -> u32 {
    const REBIAS: u32 = (127 - 15) << 23;
    const SUBNORMAL_UNIT: f32 = 1.0 / (1 << 24) as f32;
    let magnitude = (word & 0x7fff) as i32;
    let all_if = |condition: bool| u32::from(condition).wrapping_neg();
    let normal = ((magnitude as u32) << 13) + REBIAS + (all_if(magnitude >= 0x7c00) & REBIAS);
    let (subnormal, is_subnormal) = ((magnitude as f32 * SUBNORMAL_UNIT).to_bits(), all_if(magnitude < 0x400));
    let quiet = all_if(magnitude > 0x7c00) & 1 << 22;
    is_subnormal & subnormal | !is_subnormal & normal | quiet | (word & 0x8000) << 16
}

/// Implements a trait twice: with the `operations` inlined and without.
macro_rules! implement {
    ($trait:ident { $($shared:item)* } operations { $($operation:item)* }) => {
        impl<const WIDE: bool> $trait for Portable<WIDE, true> {
            $($shared)*
            $(#[inline(always)] $operation)*
        }

        impl<const WIDE: bool> $trait for Portable<WIDE, false> {
            $($shared)*
            $(#[inline(never)] $operation)*
        }
    };
}

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        implement! {
            $trait { type Output = Self; }
            operations { fn $method(self, other: Self) -> Self { self.words(other, u32::$method) } }
        }
    };
}
operator!(BitAnd, bitand);
operator!(BitOr, bitor);
operator!(BitXor, bitxor);

implement! { Vector {
    type Floats = Portable<WIDE, { !cfg!(native) }>;
    const NARROW_PARTIALS: bool = !WIDE;
    const SIGNED_BIAS: u8 = if WIDE { 128 } else { 0 };
    const MANY_REGISTERS: bool = WIDE;
    // Plain code gains nothing by these two, but lets any machine test their kernels as CPUs with VNNI run them.
    const FAST_HALVES: bool = WIDE;
    const HAS_SIDES: bool = WIDE;
    const LONGEST_LOOKUP: usize = if WIDE { 512 } else { 0 };

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    /// The model of AVX-512 says yes and no in turn, so that the tests take both ways. They give the same bits.
    #[inline(always)]
    fn looks_up_bytes() -> bool {
        static TURN: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
        WIDE && TURN.fetch_not(std::sync::atomic::Ordering::Relaxed)
    }
} operations {
    fn splat(word: u32) -> Self {
        Self([word; LANES])
    }

    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    unsafe fn load_bytes(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u8; LANES]>().read() }.map(u32::from))
    }

    unsafe fn load_f16(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        let words = Self(unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(u32::from));
        words.words(words, |word, _| widen_f16(word))
    }

    unsafe fn load_bf16(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(|half| u32::from(half) << 16))
    }

    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4] {
        from_fn(|column| {
            // SAFETY: the caller's promise.
            Self(from_fn(|row| unsafe { from.add(row * stride + 4 * column).cast::<u32>().read_unaligned() }))
        })
    }

    fn shift_left(self, bits: usize) -> Self {
        self.words(self, |a, _| a << bits)
    }

    fn shift_right(self, bits: usize) -> Self {
        self.words(self, |a, _| a >> bits)
    }

    fn add_words(self, other: Self) -> Self {
        self.words(other, u32::wrapping_add)
    }

    fn mul_words(self, other: Self) -> Self {
        self.words(other, u32::wrapping_mul)
    }

    fn add_bytes(self, other: Self) -> Self {
        self.bytes(other, u8::wrapping_add)
    }

    fn equal_bytes(self, other: Self) -> Self {
        self.bytes(other, |a, b| if a == b { 0xff } else { 0 })
    }

    fn lookup(self, table: &[u8; 16]) -> Self {
        self.bytes(self, |a, _| table[usize::from(a & 15)])
    }

    fn pick_bytes(self, order: u32) -> Self {
        let picks = order.to_le_bytes().into_iter().enumerate().filter(|&(_, byte)| byte < 4);
        let moved = |(place, byte): (usize, u8)| {
            (self.shift_right(8 * usize::from(byte)) & Self::splat(0xff)).shift_left(8 * place)
        };
        picks.map(moved).fold(Self::zero(), Self::bitor)
    }

    fn signed_high_bytes(self) -> Self {
        self.halves(self, |a, _| a >> 8)
    }

    fn split_f16(self) -> [Self; 2] {
        [self.words(self, |word, _| widen_f16(word)), self.words(self, |word, _| widen_f16(word >> 16))]
    }

    fn add_products(self, inputs: Self, partial: Self) -> Self {
        if WIDE {
            let product =
                |w: u32, x: u32, byte: u32| i32::from((w >> (8 * byte)) as u8) * i32::from((x >> (8 * byte)) as i8);
            return partial
                .add_words(self.words(inputs, |w, x| (0..4).map(|byte| product(w, x, byte)).sum::<i32>() as u32));
        }
        let products = self.halves(inputs, |w, x| ((w << 8 >> 8) * (x << 8 >> 8)).wrapping_add((w >> 8) * (x >> 8)));
        partial.halves(products, i16::wrapping_add)
    }

    fn widen(self, scale: Self) -> Self {
        if WIDE {
            self.words(scale, |sum, scale| sum.wrapping_mul(scale as i16 as u32))
        } else {
            self.dot_halves(scale)
        }
    }

    fn dot_halves(self, other: Self) -> Self {
        let product = |a: u32, b: u32| (i32::from(a as i16) * i32::from(b as i16)) as u32;
        self.words(other, |a, b| product(a, b).wrapping_add(product(a >> 16, b >> 16)))
    }

    fn to_floats(self) -> Self {
        self.words(self, |a, _| (a as i32 as f32).to_bits())
    }

    fn add_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a + b)
    }

    fn sub_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a - b)
    }

    fn mul_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a * b)
    }

    /// Rounds twice, since the baseline may lack a fused instruction.
    fn mul_add_floats(self, factor: Self, term: Self) -> Self {
        self.mul_floats(factor).add_floats(term)
    }

    fn max_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| if a > b { a } else { b })
    }

    fn min_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| if a < b { a } else { b })
    }

    fn div_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a / b)
    }

    fn sqrt_floats(self) -> Self {
        self.reals(self, |a, _| a.sqrt())
    }

    fn round_floats(self) -> Self {
        // From here up every float is an integer. `round_ties_even` is a library call at the x86-64 baseline.
        const WHOLE: f32 = (1 << 23) as f32;
        self.reals(self, |a, _| if a.abs() < WHOLE { (a.abs() + WHOLE - WHOLE).copysign(a) } else { a })
    }

    fn less_floats(self, other: Self) -> Self {
        self.words(other, |a, b| if f32::from_bits(a) < f32::from_bits(b) { u32::MAX } else { 0 })
    }

    fn blend(self, yes: Self, no: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] & yes.0[lane] | !self.0[lane] & no.0[lane]))
    }

    fn lookup_floats(self, table: &[f32; 8]) -> Self {
        self.words(self, |index, _| table[index as usize % 8].to_bits())
    }

    fn from_signed_bytes(bytes: &[i8; LANES]) -> Self {
        Self(bytes.map(|byte| byte as u32))
    }

    fn from_entries(table: &[i8; 16], indices: &[u8; LANES]) -> Self {
        Self(indices.map(|index| table[usize::from(index & 15)] as u32))
    }

    fn floats_to_i8(self) -> [i8; LANES] {
        self.0.map(f32::from_bits).map(|a| if a < i32::MAX as f32 { a as i8 } else { i8::MIN })
    }

    fn floats_to_f16(self) -> [f16; LANES] {
        let mut halves = [f16::ZERO; LANES];
        halves.convert_from_f32_slice(bytemuck::cast_slice(&self.0));
        halves
    }

    fn f16_to_f32(value: f16) -> f32 {
        f32::from_bits(widen_f16(value.to_bits().into()))
    }

    fn f32_to_f16(value: f32) -> f16 {
        f16::from_f32(value)
    }

    fn largest_float(self) -> f32 {
        self.0.map(f32::from_bits).into_iter().fold(f32::NEG_INFINITY, |a, b| if a > b { a } else { b })
    }

    fn sum_each(vectors: [Self; 4]) -> [f32; 4] {
        vectors.map(|vector| {
            let mut lanes: [f32; LANES] = cast(vector.0);
            for half in [8, 4, 2, 1] {
                (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
            }
            lanes[0]
        })
    }
}}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_f16_widens_exactly() {
        for bits in 0..=u16::MAX {
            assert_eq!(
                widen_f16(u32::from(bits) | 0xabcd_0000),
                f16::from_bits(bits).to_f32_const().to_bits(),
                "{bits:#x}"
            );
        }
    }
}
