//! A vector as an array, for any CPU.
//!
//! The operations are not inlined: in every kernel, they would multiply the library's size and build time.

use std::array::from_fn;
use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::{Pod, cast};
use half::f16;

use super::{LANES, Vector};

/// With `WIDE`, it sums byte products and sizes tiles as AVX-512 does.
#[derive(Clone, Copy)]
pub(super) struct Portable<const WIDE: bool>([u32; LANES]);

impl<const WIDE: bool> Portable<WIDE> {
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

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        impl<const WIDE: bool> $trait for Portable<WIDE> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: Self) -> Self {
                self.words(other, u32::$method)
            }
        }
    };
}
operator!(BitAnd, bitand);
operator!(BitOr, bitor);
operator!(BitXor, bitxor);

#[inline(never)]
fn widen_f16<const WIDE: bool>(halves: [u16; LANES]) -> Portable<WIDE> {
    Portable(halves.map(|half| f16::from_bits(half).to_f32_const().to_bits()))
}

impl<const WIDE: bool> Vector for Portable<WIDE> {
    type Floats = Self;
    const NARROW_PARTIALS: bool = !WIDE;
    const SIGNED_BIAS: u8 = if WIDE { 128 } else { 0 };
    const MANY_REGISTERS: bool = WIDE;
    const LONGEST_LOOKUP: usize = if WIDE { 512 } else { 0 };

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(never)]
    fn splat(word: u32) -> Self {
        Self([word; LANES])
    }

    #[inline(never)]
    unsafe fn load(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(never)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }

    #[inline(never)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u8; LANES]>().read() }.map(u32::from))
    }

    #[inline(never)]
    unsafe fn load_f16(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        widen_f16(unsafe { from.cast::<[u16; LANES]>().read_unaligned() })
    }

    #[inline(never)]
    unsafe fn load_bf16(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { from.cast::<[u16; LANES]>().read_unaligned() }.map(|half| u32::from(half) << 16))
    }

    #[inline(never)]
    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4] {
        from_fn(|column| {
            // SAFETY: the caller's promise.
            Self(from_fn(|row| unsafe { from.add(row * stride + 4 * column).cast::<u32>().read_unaligned() }))
        })
    }

    #[inline(never)]
    fn shift_left(self, bits: usize) -> Self {
        self.words(self, |a, _| a << bits)
    }

    #[inline(never)]
    fn shift_right(self, bits: usize) -> Self {
        self.words(self, |a, _| a >> bits)
    }

    #[inline(never)]
    fn add_words(self, other: Self) -> Self {
        self.words(other, u32::wrapping_add)
    }

    #[inline(never)]
    fn mul_words(self, other: Self) -> Self {
        self.words(other, u32::wrapping_mul)
    }

    #[inline(never)]
    fn add_bytes(self, other: Self) -> Self {
        self.bytes(other, u8::wrapping_add)
    }

    #[inline(never)]
    fn equal_bytes(self, other: Self) -> Self {
        self.bytes(other, |a, b| if a == b { 0xff } else { 0 })
    }

    #[inline(never)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        self.bytes(self, |a, _| table[usize::from(a & 15)])
    }

    #[inline(never)]
    fn pick_bytes(self, order: u32) -> Self {
        let picks = order.to_le_bytes().into_iter().enumerate().filter(|&(_, byte)| byte < 4);
        let moved = |(place, byte): (usize, u8)| {
            (self.shift_right(8 * usize::from(byte)) & Self::splat(0xff)).shift_left(8 * place)
        };
        picks.map(moved).fold(Self::zero(), Self::bitor)
    }

    #[inline(never)]
    fn signed_high_bytes(self) -> Self {
        self.halves(self, |a, _| a >> 8)
    }

    #[inline(never)]
    fn split_f16(self) -> [Self; 2] {
        [widen_f16(self.0.map(|word| word as u16)), widen_f16(self.0.map(|word| (word >> 16) as u16))]
    }

    #[inline(never)]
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

    #[inline(never)]
    fn widen(self, scale: Self) -> Self {
        if WIDE {
            self.words(scale, |sum, scale| sum.wrapping_mul(scale as i16 as u32))
        } else {
            self.dot_halves(scale)
        }
    }

    #[inline(never)]
    fn dot_halves(self, other: Self) -> Self {
        let product = |a: u32, b: u32| (i32::from(a as i16) * i32::from(b as i16)) as u32;
        self.words(other, |a, b| product(a, b).wrapping_add(product(a >> 16, b >> 16)))
    }

    #[inline(never)]
    fn to_floats(self) -> Self {
        self.words(self, |a, _| (a as i32 as f32).to_bits())
    }

    #[inline(never)]
    fn add_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a + b)
    }

    #[inline(never)]
    fn sub_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a - b)
    }

    #[inline(never)]
    fn mul_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| a * b)
    }

    /// Rounds twice, since the baseline may lack a fused instruction.
    #[inline(never)]
    fn mul_add_floats(self, factor: Self, term: Self) -> Self {
        self.mul_floats(factor).add_floats(term)
    }

    #[inline(never)]
    fn max_floats(self, other: Self) -> Self {
        self.reals(other, |a, b| if a > b { a } else { b })
    }

    #[inline(never)]
    fn sum_each(vectors: [Self; 4]) -> [f32; 4] {
        vectors.map(|vector| {
            let mut lanes: [f32; LANES] = cast(vector.0);
            for half in [8, 4, 2, 1] {
                (0..half).for_each(|lane| lanes[lane] += lanes[lane + half]);
            }
            lanes[0]
        })
    }
}
