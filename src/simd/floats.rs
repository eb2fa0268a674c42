//! A [`Vector`] seen as sixteen floats, with operators, so that formulas read as they do on paper.
//!
//! Nothing here fuses a multiplication with an addition, so every operation gives the same bits at every level.

use std::ops::{Add, Div, Mul, Sub};

use half::f16;

use super::vector::{LANES, Vector};

/// Sixteen floats. The right side of an operator is another such value, or one `f32` for all lanes.
#[derive(Clone, Copy)]
pub struct F32x16<V>(pub V);

/// The outcome of a comparison: all ones in the lanes where it holds, and zeros in the others.
#[derive(Clone, Copy)]
pub struct Mask<V>(V);

/// `value` in every lane.
#[inline(always)]
pub fn splat<V: Vector>(value: f32) -> F32x16<V> {
    F32x16(V::splat_float(value))
}

macro_rules! operators {
    ($($trait:ident $method:ident $operation:ident;)+) => {$(
        impl<V: Vector> $trait for F32x16<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.0.$operation(other.0))
            }
        }

        impl<V: Vector> $trait<f32> for F32x16<V> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(splat(other))
            }
        }
    )+};
}
operators! {
    Add add add_floats;
    Sub sub sub_floats;
    Mul mul mul_floats;
    Div div div_floats;
}

impl<V: Vector> F32x16<V> {
    #[inline(always)]
    pub fn load(values: &[f32; LANES]) -> Self {
        Self(V::from_floats(values))
    }

    #[inline(always)]
    pub fn to_array(self) -> [f32; LANES] {
        self.0.floats()
    }

    /// Converts lanes that hold signed integers.
    #[inline(always)]
    pub fn from_integers(integers: V) -> Self {
        Self(integers.to_floats())
    }

    #[inline(always)]
    pub fn from_i8(values: &[i8; LANES]) -> Self {
        Self::from_integers(V::from_signed_bytes(values))
    }

    /// Truncates and saturates. NaN, and whatever overflows an `i32`, give -128.
    #[inline(always)]
    pub fn to_i8(self) -> [i8; LANES] {
        self.0.floats_to_i8()
    }

    #[inline(always)]
    pub fn from_f16(values: &[f16; LANES]) -> Self {
        // SAFETY: the array holds sixteen values.
        Self(unsafe { V::load_f16(values.as_ptr().cast()) })
    }

    /// Rounds to nearest, ties to even.
    #[inline(always)]
    pub fn to_f16(self) -> [f16; LANES] {
        self.0.floats_to_f16()
    }

    /// The entry of `table` that the low three bits of each lane of `indices` name.
    #[inline(always)]
    pub fn from_table(table: &[f32; 8], indices: V) -> Self {
        Self(indices.lookup_floats(table))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        Self(self.0 & V::splat(u32::MAX >> 1))
    }

    /// These values, none of which is negative, with the signs of `signs`.
    #[inline(always)]
    pub fn with_signs_of(self, signs: Self) -> Self {
        Self(self.0 | (signs.0 & V::splat(1 << 31)))
    }

    /// Gives `other` where either is NaN.
    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self(self.0.min_floats(other.0))
    }

    /// Gives `other` where either is NaN.
    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self(self.0.max_floats(other.0))
    }

    /// NaN gives `low`.
    #[inline(always)]
    pub fn clamp(self, low: f32, high: f32) -> Self {
        self.max(splat(low)).min(splat(high))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        Self(self.0.sqrt_floats())
    }

    /// To the nearest integer, ties to even.
    #[inline(always)]
    pub fn round(self) -> Self {
        Self(self.0.round_floats())
    }

    /// The lanes in which `self < other`.
    #[inline(always)]
    pub fn below(self, other: Self) -> Mask<V> {
        Mask(self.0.less_floats(other.0))
    }

    /// The greatest lane. None may be NaN.
    #[inline(always)]
    pub fn largest(self) -> f32 {
        self.0.largest_float()
    }
}

impl<V: Vector> Mask<V> {
    /// `yes` where the comparison holds, and `no` elsewhere.
    #[inline(always)]
    pub fn select(self, yes: F32x16<V>, no: F32x16<V>) -> F32x16<V> {
        F32x16(self.select_words(yes.0, no.0))
    }

    #[inline(always)]
    pub fn select_words(self, yes: V, no: V) -> V {
        self.0.blend(yes, no)
    }

    /// `values` where the comparison holds, and zero elsewhere.
    #[inline(always)]
    pub fn keep(self, values: F32x16<V>) -> F32x16<V> {
        F32x16(self.0 & values.0)
    }
}
