//! A vector as one AVX-512 register.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::f16;

use super::avx2::{Avx2, NEAREST, largest_of_eight, sum_each_of_eight};
use super::{BYTES, LANES, Vector};
use crate::simd::opaque;

/// With `VNNI`, byte products are summed in one instruction.
#[derive(Clone, Copy)]
pub(super) struct Avx512<const VNNI: bool>(__m512i);

/// Evaluates `$body` on the registers of the named vectors.
macro_rules! with {
    ($($name:ident = $vector:expr),* => $body:expr) => {{
        $(let $name = $vector.0;)*
        // SAFETY: `select` only names this type on a CPU with its features.
        unsafe { Self($body) }
    }};
}

macro_rules! with_floats {
    ($intrinsic:ident $(::<$mode:ident>)? ($($name:ident = $vector:expr),*)) => {
        with!($($name = $vector),* => _mm512_castps_si512($intrinsic$(::<$mode>)?($(_mm512_castsi512_ps($name)),*)))
    };
}

bit_operators!([const VNNI: bool] Avx512<VNNI>, with, _mm512_and_si512, _mm512_or_si512, _mm512_xor_si512);

#[inline]
#[target_feature(enable = "avx512f")]
fn pin(mut register: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(zmm_reg) register, options(nostack, preserves_flags)) };
    register
}

/// Unlike [`pin`], the compiler may move this, and share it between equal values.
#[inline]
#[target_feature(enable = "avx512f")]
fn seal(mut register: __m512i) -> __m512i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(zmm_reg) register, options(pure, nomem, nostack, preserves_flags)) };
    register
}

/// The compiler would split the intrinsic into a multiplication and an addition.
#[inline]
#[target_feature(enable = "avx512f,avx512vnni")]
fn add_half_products(a: __m512i, b: __m512i, mut sum: __m512i) -> __m512i {
    // SAFETY: the instruction uses only these registers, and belongs to the enabled features.
    unsafe {
        std::arch::asm!("vpdpwssd {}, {}, {}", inout(zmm_reg) sum, in(zmm_reg) a, in(zmm_reg) b, options(pure, nomem, nostack, preserves_flags))
    };
    sum
}

/// Where each of 16 rows starts. Four pointers and the stride reach them all, where 16 offsets would not fit in the registers.
#[inline(always)]
fn row_starts(first: *const u8, stride: usize) -> impl Fn(usize) -> *const u8 {
    let later = inlined!(|start: *const u8| opaque(start.wrapping_add(4 * stride)));
    let starts = [opaque(first), later(first), later(later(first)), later(later(later(first)))];
    inlined!(move |row: usize| starts[row / 4].wrapping_add(row % 4 * stride))
}

impl<const VNNI: bool> Avx512<VNNI> {
    /// Transposes four words by four within each quarter of the registers.
    #[inline(always)]
    fn transposed_quarters([a, b, c, d]: [__m512i; 4]) -> [Self; 4] {
        // SAFETY: as in `with`.
        unsafe {
            let (ab_low, ab_high) = (_mm512_unpacklo_epi32(a, b), _mm512_unpackhi_epi32(a, b));
            let (cd_low, cd_high) = (_mm512_unpacklo_epi32(c, d), _mm512_unpackhi_epi32(c, d));
            [
                Self(_mm512_unpacklo_epi64(ab_low, cd_low)),
                Self(_mm512_unpackhi_epi64(ab_low, cd_low)),
                Self(_mm512_unpacklo_epi64(ab_high, cd_high)),
                Self(_mm512_unpackhi_epi64(ab_high, cd_high)),
            ]
        }
    }
}

impl<const VNNI: bool> Vector for Avx512<VNNI> {
    type Floats = Avx512<false>;
    const NARROW_PARTIALS: bool = !VNNI;
    const SIGNED_BIAS: u8 = if VNNI { 128 } else { 0 };
    const MANY_REGISTERS: bool = true;
    const FAST_HALVES: bool = VNNI;
    const LONGEST_LOOKUP: usize = 512;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `select` only names this type on a CPU with these features.
        unsafe { if VNNI { with_vnni(body) } else { with_avx512(body) } }
    }

    #[inline(always)]
    fn splat(word: u32) -> Self {
        with!( => _mm512_set1_epi32(word as i32))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        with!( => _mm512_loadu_si512(from.cast()))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { _mm512_storeu_si512(to.cast(), self.0) }
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        with!( => _mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        with!( => _mm512_castps_si512(_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8) -> Self {
        with!( => _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))).shift_left(16)
    }

    #[inline(always)]
    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4] {
        // SAFETY: the caller's promise.
        unsafe {
            let start = row_starts(from, stride);
            let every_fourth = inlined!(|first: usize| {
                let row = inlined!(|quarter: usize| start(first + 4 * quarter).cast());
                let (low, high) = (_mm256_loadu2_m128i(row(1), row(0)), _mm256_loadu2_m128i(row(3), row(2)));
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(low), high)
            });
            Self::transposed_quarters([every_fourth(0), every_fourth(1), every_fourth(2), every_fourth(3)])
        }
    }

    #[inline(always)]
    unsafe fn load_eight_columns(from: *const u8, stride: usize) -> [[Self; 4]; 2] {
        // SAFETY: the caller's promise.
        unsafe {
            // Wider loads are half as many, for one more round of shuffles.
            let start = row_starts(from, stride);
            let two = inlined!(|first: usize| {
                let row = inlined!(|later: usize| _mm256_loadu_si256(start(first + later).cast()));
                _mm512_inserti64x4::<1>(_mm512_castsi256_si512(row(0)), row(4))
            });
            let every_fourth = inlined!(|first: usize| {
                let (low, high) = (two(first), two(first + 8));
                (_mm512_shuffle_i32x4::<0b10_00_10_00>(low, high), _mm512_shuffle_i32x4::<0b11_01_11_01>(low, high))
            });
            let (a, b, c, d) = (every_fourth(0), every_fourth(1), every_fourth(2), every_fourth(3));
            [Self::transposed_quarters([a.0, b.0, c.0, d.0]), Self::transposed_quarters([a.1, b.1, c.1, d.1])]
        }
    }

    #[inline(always)]
    unsafe fn load_column_of_halves(from: *const u8, stride: usize) -> [u16; LANES] {
        let start = row_starts(from, stride);
        // SAFETY: the caller's promise.
        unsafe {
            let eight = inlined!(|first: usize| {
                let half = inlined!(|row: usize| start(first + row).cast::<i16>().read_unaligned());
                _mm_setr_epi16(half(0), half(1), half(2), half(3), half(4), half(5), half(6), half(7))
            });
            cast(_mm512_castsi512_si256(seal(_mm512_castsi256_si512(_mm256_setr_m128i(eight(0), eight(8))))))
        }
    }

    #[inline(always)]
    fn sealed(self) -> Self {
        with!(a = self => seal(a))
    }

    #[inline(always)]
    fn pinned(self) -> Self {
        if VNNI { self } else { with!(a = self => pin(a)) }
    }

    #[inline(always)]
    fn shift_left(self, bits: usize) -> Self {
        with!(a = self => _mm512_sllv_epi32(a, _mm512_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    fn shift_right(self, bits: usize) -> Self {
        with!(a = self => _mm512_srlv_epi32(a, _mm512_set1_epi32(bits as i32)))
    }

    #[inline(always)]
    fn add_words(self, other: Self) -> Self {
        with!(a = self, b = other => _mm512_add_epi32(a, b))
    }

    #[inline(always)]
    fn mul_words(self, other: Self) -> Self {
        with!(a = self, b = other => _mm512_mullo_epi32(a, b))
    }

    #[inline(always)]
    fn add_bytes(self, other: Self) -> Self {
        with!(a = self, b = other => _mm512_add_epi8(a, b))
    }

    #[inline(always)]
    fn equal_bytes(self, other: Self) -> Self {
        with!(a = self, b = other => _mm512_movm_epi8(_mm512_cmpeq_epi8_mask(a, b)))
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        with!(a = self => _mm512_shuffle_epi8(_mm512_broadcast_i32x4(cast(*table)), a))
    }

    #[inline(always)]
    fn lookup_low_nibbles(self, table: &[u8; 16]) -> Self {
        self.lookup(table)
    }

    #[inline(always)]
    fn looks_up_bytes() -> bool {
        // Without VNNI it is left unused, so that `avx512-bw` tests the other way on the same CPU.
        VNNI && is_x86_feature_detected!("avx512vbmi")
    }

    #[inline(always)]
    unsafe fn lookup_bytes(self, ninths: Self, table: &[u8]) -> Self {
        // The intrinsic would need a vector type of its own, and so a second copy of every kernel.
        #[inline]
        #[target_feature(enable = "avx512f,avx512bw")]
        unsafe fn among_128(mut indices: __m512i, mask: __mmask64, low: __m512i, high: __m512i) -> __m512i {
            // SAFETY: the caller's promise.
            unsafe {
                std::arch::asm!(
                    "vpermi2b {}{{{}}}, {}, {}",
                    inout(zmm_reg) indices, in(kreg) mask, in(zmm_reg) low, in(zmm_reg) high,
                    options(pure, nomem, nostack, preserves_flags),
                )
            };
            indices
        }
        let parts = table.as_chunks::<BYTES>().0;
        let among_256 = inlined!(|first: usize| {
            with!(index = self => {
                let part = inlined!(|later: usize| _mm512_loadu_si512(parts[first + later].as_ptr().cast()));
                let is_late = _mm512_movepi8_mask(index);
                among_128(among_128(index, is_late, part(2), part(3)), !is_late, part(0), part(1))
            })
        });
        if table.len() == 256 {
            return among_256(0);
        }
        with!(clear = among_256(0), set = among_256(4), ninths = ninths => {
            _mm512_mask_blend_epi8(_mm512_test_epi8_mask(ninths, _mm512_set1_epi8(1)), clear, set)
        })
    }

    #[inline(always)]
    fn lookup_halves(self, table: &[u16]) -> Self {
        let parts = table.as_chunks::<32>().0;
        let by_bit = inlined!(|bit: i16, clear: Self, set: Self| {
            with!(a = clear, b = set, index = self => {
                _mm512_mask_blend_epi16(_mm512_test_epi16_mask(index, _mm512_set1_epi16(bit)), a, b)
            })
        });
        // A masked lookup leaves the other indices where they are, for the next one. That saves a blend.
        let among_128 = inlined!(|first: usize| {
            with!(index = self => {
                let part = inlined!(|later: usize| _mm512_loadu_si512(parts[first + later].as_ptr().cast()));
                let is_late = _mm512_test_epi16_mask(index, _mm512_set1_epi16(64));
                let early = _mm512_mask2_permutex2var_epi16(part(0), index, !is_late, part(1));
                _mm512_mask2_permutex2var_epi16(part(2), early, is_late, part(3))
            })
        });
        let among_256 = inlined!(|first: usize| by_bit(128, among_128(first), among_128(first + 4)));
        if table.len() == 256 { among_256(0) } else { by_bit(256, among_256(0), among_256(8)) }
    }

    #[inline(always)]
    unsafe fn add_bf16_products(self, other: Self, mut sum: Self) -> Self {
        // The intrinsic would need a vector type of its own, and so a second copy of every kernel.
        #[inline]
        #[target_feature(enable = "avx512f")]
        unsafe fn instruction(sum: &mut __m512i, a: __m512i, b: __m512i) {
            // SAFETY: the caller's promise.
            unsafe {
                std::arch::asm!(
                    "vdpbf16ps {}, {}, {}",
                    inout(zmm_reg) *sum, in(zmm_reg) a, in(zmm_reg) b,
                    options(pure, nomem, nostack, preserves_flags),
                )
            }
        }
        // SAFETY: the caller's promise.
        unsafe { instruction(&mut sum.0, self.0, other.0) };
        sum
    }

    #[inline(always)]
    fn pick_bytes(self, order: u32) -> Self {
        let lane_starts = with!( => _mm512_broadcast_i32x4(_mm_setr_epi32(0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c)));
        with!(a = self, order = Self::splat(order) | lane_starts => _mm512_shuffle_epi8(a, order))
    }

    #[inline(always)]
    fn signed_high_bytes(self) -> Self {
        with!(a = self => _mm512_srai_epi16::<8>(a))
    }

    #[inline(always)]
    fn split_f16(self) -> [Self; 2] {
        [
            with!(a = self => _mm512_castps_si512(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(a)))),
            with!(a = self.shift_right(16) => _mm512_castps_si512(_mm512_cvtph_ps(_mm512_cvtepi32_epi16(a)))),
        ]
    }

    #[inline(always)]
    fn add_products(self, inputs: Self, partial: Self) -> Self {
        if VNNI {
            return with!(w = self, x = inputs, sum = partial => _mm512_dpbusd_epi32(sum, w, x));
        }
        with!(w = self, x = inputs, sum = partial => _mm512_add_epi16(sum, _mm512_maddubs_epi16(w, x)))
    }

    #[inline(always)]
    fn widen(self, scale: Self) -> Self {
        if VNNI { self.mul_words(with!(a = scale => _mm512_srai_epi32::<16>(a))) } else { self.dot_halves(scale) }
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        with!(a = self, b = other => _mm512_madd_epi16(a, b))
    }

    #[inline(always)]
    fn add_half_products(self, other: Self, sum: Self) -> Self {
        if VNNI {
            return with!(a = self, b = other, sum = sum => add_half_products(a, b, sum));
        }
        sum.add_words(self.dot_halves(other))
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        with!(a = self => _mm512_castps_si512(_mm512_cvtepi32_ps(a)))
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        with_floats!(_mm512_add_ps(a = self, b = other))
    }

    #[inline(always)]
    fn sub_floats(self, other: Self) -> Self {
        with_floats!(_mm512_sub_ps(a = self, b = other))
    }

    #[inline(always)]
    fn mul_floats(self, other: Self) -> Self {
        with_floats!(_mm512_mul_ps(a = self, b = other))
    }

    #[inline(always)]
    fn mul_add_floats(self, factor: Self, term: Self) -> Self {
        with_floats!(_mm512_fmadd_ps(a = self, b = factor, c = term))
    }

    #[inline(always)]
    fn max_floats(self, other: Self) -> Self {
        with_floats!(_mm512_max_ps(a = self, b = other))
    }

    #[inline(always)]
    fn min_floats(self, other: Self) -> Self {
        with_floats!(_mm512_min_ps(a = self, b = other))
    }

    #[inline(always)]
    fn div_floats(self, other: Self) -> Self {
        with_floats!(_mm512_div_ps(a = self, b = other))
    }

    #[inline(always)]
    fn sqrt_floats(self) -> Self {
        with_floats!(_mm512_sqrt_ps(a = self))
    }

    #[inline(always)]
    fn round_floats(self) -> Self {
        with_floats!(_mm512_roundscale_ps::<NEAREST>(a = self))
    }

    #[inline(always)]
    fn less_floats(self, other: Self) -> Self {
        with!(a = self, b = other => {
            _mm512_movm_epi32(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(_mm512_castsi512_ps(a), _mm512_castsi512_ps(b)))
        })
    }

    #[inline(always)]
    fn blend(self, yes: Self, no: Self) -> Self {
        with!(mask = self, yes = yes, no = no => _mm512_mask_blend_epi32(_mm512_movepi32_mask(mask), no, yes))
    }

    #[inline(always)]
    fn lookup_floats(self, table: &[f32; 8]) -> Self {
        with!(indices = self => _mm512_permutexvar_epi32(indices, _mm512_broadcast_i32x8(cast(*table))))
    }

    #[inline(always)]
    fn from_signed_bytes(bytes: &[i8; LANES]) -> Self {
        with!( => _mm512_cvtepi8_epi32(cast(*bytes)))
    }

    #[inline(always)]
    fn from_entries(table: &[i8; 16], indices: &[u8; LANES]) -> Self {
        with!( => _mm512_cvtepi8_epi32(_mm_shuffle_epi8(cast(*table), cast(*indices))))
    }

    #[inline(always)]
    unsafe fn load_pairs(from: *const u8) -> [Self; 2] {
        let evens = Self::from_words(&[0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30]);
        // SAFETY: the caller's promise.
        let (low, high) = unsafe { (Self::load(from), Self::load(from.add(4 * LANES))) };
        let pick =
            inlined!(|places: Self| with!(a = low, at = places, b = high => _mm512_permutex2var_epi32(a, at, b)));
        [pick(evens), pick(evens | Self::splat(1))]
    }

    #[inline(always)]
    fn moved_up(self, before: Self) -> Self {
        with!(a = self, b = before => _mm512_alignr_epi32::<15>(a, b))
    }

    #[inline(always)]
    fn moved_down(self, after: Self) -> Self {
        with!(a = self, b = after => _mm512_alignr_epi32::<1>(b, a))
    }

    #[inline(always)]
    unsafe fn transpose_8x4(from: *const u8, stride: usize, to: *mut u8, to_stride: usize) {
        // SAFETY: the caller's promise.
        unsafe { Avx2::<false>::transpose_8x4(from, stride, to, to_stride) }
    }

    #[inline(always)]
    fn floats_to_i8(self) -> [i8; LANES] {
        // SAFETY: as in `with`.
        cast(unsafe { _mm512_cvtsepi32_epi8(_mm512_cvttps_epi32(_mm512_castsi512_ps(self.0))) })
    }

    #[inline(always)]
    fn floats_to_f16(self) -> [f16; LANES] {
        // SAFETY: as in `with`.
        cast(unsafe { _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm512_castsi512_ps(self.0)) })
    }

    #[inline(always)]
    fn f16_to_f32(value: f16) -> f32 {
        Avx2::<false>::f16_to_f32(value)
    }

    #[inline(always)]
    fn f32_to_f16(value: f32) -> f16 {
        Avx2::<false>::f32_to_f16(value)
    }

    #[inline(always)]
    fn largest_float(self) -> f32 {
        // SAFETY: as in `with`.
        unsafe {
            let floats = _mm512_castsi512_ps(self.0);
            largest_of_eight(_mm256_max_ps(_mm512_castps512_ps256(floats), _mm512_extractf32x8_ps::<1>(floats)))
        }
    }

    #[inline(always)]
    fn sum_each([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: as in `with`.
        unsafe {
            let eight = inlined!(|all: Self| {
                let floats = _mm512_castsi512_ps(all.0);
                _mm256_add_ps(_mm512_castps512_ps256(floats), _mm512_extractf32x8_ps::<1>(floats))
            });
            sum_each_of_eight([eight(a), eight(b), eight(c), eight(d)])
        }
    }
}
