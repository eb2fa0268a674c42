//! A vector as two AVX2 registers.

use std::arch::x86_64::*;
use std::ops::{BitAnd, BitOr, BitXor};

use super::Vector;
use crate::simd::transpose::columns_of_8x4;

#[derive(Clone, Copy)]
pub(super) struct Avx2(__m256i, __m256i);

/// Evaluates `$body` for each register of the named vectors.
macro_rules! both {
    ($($name:ident = $vector:expr),* => $body:expr) => {
        // SAFETY: `select` only names this type on a CPU with AVX2, FMA and F16C.
        unsafe { Avx2({ $(let $name = $vector.0;)* $body }, { $(let $name = $vector.1;)* $body }) }
    };
}

macro_rules! both_floats {
    ($intrinsic:ident($($name:ident = $vector:expr),*)) => {
        both!($($name = $vector),* => _mm256_castps_si256($intrinsic($(_mm256_castsi256_ps($name)),*)))
    };
}

macro_rules! operator {
    ($trait:ident, $method:ident, $intrinsic:ident) => {
        impl $trait for Avx2 {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                both!(a = self, b = other => $intrinsic(a, b))
            }
        }
    };
}
operator!(BitAnd, bitand, _mm256_and_si256);
operator!(BitOr, bitor, _mm256_or_si256);
operator!(BitXor, bitxor, _mm256_xor_si256);

impl Vector for Avx2 {
    const NARROW_PARTIALS: bool = true;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `select` only names this type on a CPU with these features.
        unsafe { with_avx2(body) }
    }

    #[inline(always)]
    fn splat(word: u32) -> Self {
        both!( => _mm256_set1_epi32(word as i32))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        both!(at = (from, from.add(32)) => _mm256_loadu_si256(at.cast()))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe {
            _mm256_storeu_si256(to.cast(), self.0);
            _mm256_storeu_si256(to.add(32).cast(), self.1);
        }
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        both!(at = (from, from.add(8)) => _mm256_cvtepu8_epi32(_mm_loadl_epi64(at.cast())))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        both!(at = (from, from.add(16)) => _mm256_castps_si256(_mm256_cvtph_ps(_mm_loadu_si128(at.cast()))))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8) -> Self {
        both!(at = (from, from.add(16)) => _mm256_cvtepu16_epi32(_mm_loadu_si128(at.cast()))).shift_left(16)
    }

    #[inline(always)]
    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4] {
        // SAFETY: the caller's promise.
        let (low, high) = unsafe { (columns_of_8x4(from, stride), columns_of_8x4(from.add(8 * stride), stride)) };
        [Self(low[0], high[0]), Self(low[1], high[1]), Self(low[2], high[2]), Self(low[3], high[3])]
    }

    #[inline(always)]
    fn shift_left(self, bits: usize) -> Self {
        both!(a = self => _mm256_sllv_epi32(a, _mm256_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    fn shift_right(self, bits: usize) -> Self {
        both!(a = self => _mm256_srlv_epi32(a, _mm256_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    fn add_words(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_add_epi32(a, b))
    }

    #[inline(always)]
    fn mul_words(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_mullo_epi32(a, b))
    }

    #[inline(always)]
    fn add_bytes(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_add_epi8(a, b))
    }

    #[inline(always)]
    fn equal_bytes(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_cmpeq_epi8(a, b))
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        both!(a = self => _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(bytemuck::cast(*table)), a))
    }

    #[inline(always)]
    fn pick_bytes(self, order: u32) -> Self {
        const LANE_STARTS: [u32; 8] =
            [0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c, 0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c];
        both!(a = self, order = Self::splat(order) => {
            _mm256_shuffle_epi8(a, _mm256_or_si256(order, bytemuck::cast(LANE_STARTS)))
        })
    }

    #[inline(always)]
    fn signed_high_bytes(self) -> Self {
        both!(a = self => _mm256_srai_epi16::<8>(a))
    }

    #[inline(always)]
    fn split_f16(self) -> [Self; 2] {
        const APART: [[u8; 16]; 2] = [[0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2];
        let apart =
            both!(a = self => _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(a, bytemuck::cast(APART))));
        [
            both!(a = apart => _mm256_castps_si256(_mm256_cvtph_ps(_mm256_castsi256_si128(a)))),
            both!(a = apart => _mm256_castps_si256(_mm256_cvtph_ps(_mm256_extracti128_si256::<1>(a)))),
        ]
    }

    #[inline(always)]
    fn add_products(self, inputs: Self, partial: Self) -> Self {
        both!(w = self, x = inputs, sum = partial => _mm256_add_epi16(sum, _mm256_maddubs_epi16(w, x)))
    }

    #[inline(always)]
    fn signed_products(self, inputs: Self) -> Self {
        both!(w = self, x = inputs => _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w)))
    }

    #[inline(always)]
    fn widen(self, scale: Self) -> Self {
        self.dot_halves(scale)
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_madd_epi16(a, b))
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        both!(a = self => _mm256_castps_si256(_mm256_cvtepi32_ps(a)))
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        both_floats!(_mm256_add_ps(a = self, b = other))
    }

    #[inline(always)]
    fn mul_floats(self, other: Self) -> Self {
        both_floats!(_mm256_mul_ps(a = self, b = other))
    }

    #[inline(always)]
    fn mul_add_floats(self, factor: Self, term: Self) -> Self {
        both_floats!(_mm256_fmadd_ps(a = self, b = factor, c = term))
    }

    #[inline(always)]
    fn max_floats(self, other: Self) -> Self {
        both_floats!(_mm256_max_ps(a = self, b = other))
    }

    #[inline(always)]
    fn sum_floats(self) -> f32 {
        // SAFETY: as in `both`.
        unsafe {
            let eight = _mm256_add_ps(_mm256_castsi256_ps(self.0), _mm256_castsi256_ps(self.1));
            let four = _mm_add_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
            let two = _mm_add_ps(four, _mm_movehl_ps(four, four));
            _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)))
        }
    }
}
