//! Eight `f32` lanes, for code whose shape the compiler does not vectorize reliably.
//!
//! Every operation gives the same bits at every level. Whatever a [`Job`] calls with lanes must be `#[inline(always)]`,
//! closures included.

use std::ops::{Add, BitAnd, BitOr, Div, Mul, Sub};

use half::f16;

/// A mask is a value whose lanes are all ones or all zeros. An octet is eight bytes in a `u64`, the first lowest.
pub trait Lanes:
    Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
{
    fn splat(value: f32) -> Self;
    fn load(values: &[f32; 8]) -> Self;
    fn to_array(self) -> [f32; 8];
    /// Converts eight signed bytes.
    fn from_octet(octet: u64) -> Self;
    /// Converts the entries of `table` that eight bytes below 16 name.
    fn from_table(table: &[i8; 16], octet: u64) -> Self;
    /// Truncates to signed bytes, saturating. NaN and whatever overflows an `i32` give -128.
    fn to_octet(self) -> u64;
    /// Gives `other` where either is NaN.
    fn min(self, other: Self) -> Self;
    /// Gives `other` where either is NaN.
    fn max(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// To the nearest integer, ties to even.
    fn round(self) -> Self;
    fn below(self, other: Self) -> Self;
    /// `yes` where this mask is set, else `no`.
    fn select(self, yes: Self, no: Self) -> Self;
    /// The lanes' sign bits, the first lowest.
    fn sign_bits(self) -> u8;
    /// The lanes of this table that bits `shift..shift + 3` of `indices` name.
    fn pick(self, indices: Self, shift: u32) -> Self;
    /// The greatest lane.
    fn largest(self) -> f32;
    fn transpose(rows: [Self; 8]) -> [Self; 8];
    fn widen(value: f16) -> f32;
    fn narrow(value: f32) -> f16;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    #[inline(always)]
    fn splat_bits(bits: u32) -> Self {
        Self::splat(f32::from_bits(bits))
    }

    #[inline(always)]
    fn abs(self) -> Self {
        self & Self::splat_bits(u32::MAX >> 1)
    }

    /// NaN gives `low`.
    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        self.max(Self::splat(low)).min(Self::splat(high))
    }

    /// The sum of the lanes.
    #[inline(always)]
    fn total(self) -> f32 {
        let [a, b, c, d, e, f, g, h] = self.to_array();
        ((a + e) + (c + g)) + ((b + f) + (d + h))
    }
}

/// Work that is written once for any [`Lanes`].
pub trait Job: Sized {
    type Output;

    /// Mark it `#[inline(always)]`.
    fn run_with<V: Lanes>(self) -> Self::Output;

    /// Runs at the active level.
    #[inline]
    fn run(self) -> Self::Output {
        #[cfg(target_arch = "x86_64")]
        if super::Level::active() >= super::Level::Avx2 {
            // SAFETY: the active level is supported, and every level from AVX2 up includes it.
            return unsafe { avx2::run(self) };
        }
        self.run_with::<Portable>()
    }
}

#[derive(Clone, Copy)]
pub struct Portable([f32; 8]);

macro_rules! each_lane {
    (|$i:ident| $value:expr) => {{
        let mut lanes = [0.0; 8];
        let mut $i = 0;
        while $i < 8 {
            lanes[$i] = $value;
            $i += 1;
        }
        Portable(lanes)
    }};
}

macro_rules! portable_operators {
    ($($trait:ident $method:ident |$a:ident, $b:ident| $value:expr;)+) => {$(
        impl $trait for Portable {
            type Output = Self;

            #[inline]
            fn $method(self, other: Self) -> Self {
                each_lane!(|i| {
                    let ($a, $b) = (self.0[i], other.0[i]);
                    $value
                })
            }
        }
    )+};
}
portable_operators! {
    Add add |a, b| a + b;
    Sub sub |a, b| a - b;
    Mul mul |a, b| a * b;
    Div div |a, b| a / b;
    BitAnd bitand |a, b| f32::from_bits(a.to_bits() & b.to_bits());
    BitOr bitor |a, b| f32::from_bits(a.to_bits() | b.to_bits());
}

impl Lanes for Portable {
    #[inline]
    fn splat(value: f32) -> Self {
        Self([value; 8])
    }

    #[inline]
    fn load(values: &[f32; 8]) -> Self {
        Self(*values)
    }

    #[inline]
    fn to_array(self) -> [f32; 8] {
        self.0
    }

    #[inline]
    fn from_octet(octet: u64) -> Self {
        let bytes = octet.to_le_bytes();
        each_lane!(|i| f32::from(bytes[i] as i8))
    }

    #[inline]
    fn from_table(table: &[i8; 16], octet: u64) -> Self {
        let bytes = octet.to_le_bytes();
        each_lane!(|i| f32::from(table[usize::from(bytes[i] & 15)]))
    }

    #[inline]
    fn to_octet(self) -> u64 {
        u64::from_le_bytes(self.0.map(|x| if x < i32::MAX as f32 { x as i8 } else { i8::MIN } as u8))
    }

    #[inline]
    fn min(self, other: Self) -> Self {
        each_lane!(|i| if self.0[i] < other.0[i] { self.0[i] } else { other.0[i] })
    }

    #[inline]
    fn max(self, other: Self) -> Self {
        each_lane!(|i| if self.0[i] > other.0[i] { self.0[i] } else { other.0[i] })
    }

    #[inline]
    fn sqrt(self) -> Self {
        each_lane!(|i| self.0[i].sqrt())
    }

    #[inline]
    fn round(self) -> Self {
        // From here up every float is an integer. `round_ties_even` is a library call at the x86-64 baseline.
        const WHOLE: f32 = (1 << 23) as f32;
        each_lane!(|i| {
            let x = self.0[i];
            if x.abs() < WHOLE { (x.abs() + WHOLE - WHOLE).copysign(x) } else { x }
        })
    }

    #[inline]
    fn below(self, other: Self) -> Self {
        each_lane!(|i| f32::from_bits(if self.0[i] < other.0[i] { u32::MAX } else { 0 }))
    }

    #[inline]
    fn select(self, yes: Self, no: Self) -> Self {
        each_lane!(|i| if self.0[i].is_sign_negative() { yes.0[i] } else { no.0[i] })
    }

    #[inline]
    fn sign_bits(self) -> u8 {
        self.0.iter().rfold(0, |bits, x| bits << 1 | u8::from(x.is_sign_negative()))
    }

    #[inline]
    fn pick(self, indices: Self, shift: u32) -> Self {
        each_lane!(|i| self.0[(indices.0[i].to_bits() >> shift) as usize % 8])
    }

    #[inline]
    fn largest(self) -> f32 {
        let fours = self.max(each_lane!(|i| self.0[i ^ 4]));
        let pairs = fours.max(each_lane!(|i| fours.0[i ^ 2]));
        pairs.max(each_lane!(|i| pairs.0[i ^ 1])).0[0]
    }

    #[inline]
    fn transpose(rows: [Self; 8]) -> [Self; 8] {
        std::array::from_fn(|column| each_lane!(|row| rows[row].0[column]))
    }

    #[inline]
    fn widen(value: f16) -> f32 {
        value.to_f32()
    }

    #[inline]
    fn narrow(value: f32) -> f16 {
        f16::from_f32(value)
    }
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Add, BitAnd, BitOr, Div, Job, Lanes, Mul, Sub, f16};

    /// Private, so that only [`run`] can hand it to other code.
    #[derive(Clone, Copy)]
    struct Avx2(__m256);

    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn run<J: Job>(job: J) -> J::Output {
        job.run_with::<Avx2>()
    }

    macro_rules! methods {
        ($(fn $name:ident($($arguments:tt)*) -> $output:ty $body:block)+) => {$(
            #[inline(always)]
            fn $name($($arguments)*) -> $output {
                // SAFETY: this type is used only under `run`, so the CPU has these instructions. None touches memory.
                unsafe { $body }
            }
        )+};
    }

    macro_rules! operators {
        ($($trait:ident $method:ident $intrinsic:ident;)+) => {$(
            impl $trait for Avx2 {
                type Output = Self;
                methods! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
            }
        )+};
    }
    operators! {
        Add add _mm256_add_ps;
        Sub sub _mm256_sub_ps;
        Mul mul _mm256_mul_ps;
        Div div _mm256_div_ps;
        BitAnd bitand _mm256_and_ps;
        BitOr bitor _mm256_or_ps;
    }

    impl Lanes for Avx2 {
        #[inline(always)]
        fn load(values: &[f32; 8]) -> Self {
            Self(cast(*values))
        }

        #[inline(always)]
        fn to_array(self) -> [f32; 8] {
            cast(self.0)
        }

        methods! {
            fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value)) }
            fn min(self, other: Self) -> Self { Self(_mm256_min_ps(self.0, other.0)) }
            fn max(self, other: Self) -> Self { Self(_mm256_max_ps(self.0, other.0)) }
            fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
            fn round(self) -> Self { Self(_mm256_round_ps::<{ _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC }>(self.0)) }
            fn below(self, other: Self) -> Self { Self(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
            fn select(self, yes: Self, no: Self) -> Self { Self(_mm256_blendv_ps(no.0, yes.0, self.0)) }
            fn sign_bits(self) -> u8 { _mm256_movemask_ps(self.0) as u8 }
            fn widen(value: f16) -> f32 { _mm_cvtss_f32(_mm_cvtph_ps(_mm_cvtsi32_si128(value.to_bits().into()))) }

            fn narrow(value: f32) -> f16 {
                f16::from_bits(_mm_cvtsi128_si32(_mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_set_ss(value))) as u16)
            }

            fn from_octet(octet: u64) -> Self {
                Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(octet as i64))))
            }

            fn from_table(table: &[i8; 16], octet: u64) -> Self {
                let entries = _mm_shuffle_epi8(cast(*table), _mm_cvtsi64_si128(octet as i64));
                Self(_mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(entries)))
            }

            fn to_octet(self) -> u64 {
                let whole = _mm256_cvttps_epi32(self.0);
                let short = _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256::<1>(whole));
                _mm_cvtsi128_si64(_mm_packs_epi16(short, short)) as u64
            }

            fn pick(self, indices: Self, shift: u32) -> Self {
                let indices = _mm256_srl_epi32(_mm256_castps_si256(indices.0), _mm_cvtsi32_si128(shift as i32));
                Self(_mm256_permutevar8x32_ps(self.0, indices))
            }

            fn largest(self) -> f32 {
                let fours = _mm_max_ps(_mm256_castps256_ps128(self.0), _mm256_extractf128_ps::<1>(self.0));
                let pairs = _mm_max_ps(fours, _mm_movehl_ps(fours, fours));
                _mm_cvtss_f32(_mm_max_ss(pairs, _mm_movehdup_ps(pairs)))
            }

            fn transpose(rows: [Self; 8]) -> [Self; 8] {
                // Interleaving rows i and i + 2 twice transposes each 4x4 corner; then the corners change places.
                let mut corners = rows;
                for _ in 0..2 {
                    let before = corners;
                    for (from, to) in [(0, 0), (1, 2), (4, 4), (5, 6)] {
                        corners[to] = Self(_mm256_unpacklo_ps(before[from].0, before[from + 2].0));
                        corners[to + 1] = Self(_mm256_unpackhi_ps(before[from].0, before[from + 2].0));
                    }
                }
                let mut columns = corners;
                for i in 0..4 {
                    columns[i] = Self(_mm256_permute2f128_ps::<0x20>(corners[i].0, corners[i + 4].0));
                    columns[i + 4] = Self(_mm256_permute2f128_ps::<0x31>(corners[i].0, corners[i + 4].0));
                }
                columns
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Clone, Copy)]
    struct EveryOperation([[f32; 8]; 8], u64);

    impl Job for EveryOperation {
        type Output = Vec<u64>;

        fn run_with<V: Lanes>(self) -> Vec<u64> {
            let rows = self.0.map(|row| V::load(&row));
            let [a, b, c, ..] = rows;
            let table = std::array::from_fn(|i| 17 * i as i16 - 128).map(|entry| entry as i8);
            let mut results = vec![a + b, a - b, a * b, a / b, a & b, a | b, a.min(b), a.max(b), a.sqrt(), a.round()];
            results.extend([a.below(b).select(b, c), a.pick(b, 20), V::splat(a.largest())]);
            results.extend([V::from_octet(self.1), V::from_table(&table, self.1 & 0x0f0f_0f0f_0f0f_0f0f)]);
            results.push(V::splat(V::widen(V::narrow(self.0[0][0]))));
            results.extend(V::transpose(rows));
            let bits = |x: f32| if x.is_nan() { 1 << 32 } else { u64::from(x.to_bits()) };
            results.into_iter().flat_map(V::to_array).map(bits).chain([a.to_octet(), a.sign_bits().into()]).collect()
        }
    }

    #[test]
    fn the_active_level_gives_the_portable_bits() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut value = |_| match random.u8(..8) {
                0 => [0.0, -0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e9][random.usize(..6)],
                1 => f32::from_bits(random.u32(..)),
                _ => random.i32(-600..600) as f32 / 4.0,
            };
            let rows = std::array::from_fn(|_| std::array::from_fn(&mut value));
            let job = EveryOperation(rows, random.u64(..));
            assert_eq!(job.run(), job.run_with::<Portable>());
        }
    }
}
