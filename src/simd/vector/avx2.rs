//! A vector as two AVX2 registers.

use std::arch::x86_64::*;

use bytemuck::cast;
use half::f16;

use super::{LANES, Vector};

/// Rounding to the nearest integer, whatever the thread's rounding mode.
pub(super) const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;

/// With `VNNI`, byte products are summed in one instruction.
#[derive(Clone, Copy)]
pub(super) struct Avx2<const VNNI: bool>(__m256i, __m256i);

/// Evaluates `$body` for each register of the named vectors.
macro_rules! both {
    ($($name:ident = $vector:expr),* => $body:expr) => {
        // SAFETY: `select` only names this type on a CPU with its features.
        unsafe { Self({ $(let $name = $vector.0;)* $body }, { $(let $name = $vector.1;)* $body }) }
    };
}

macro_rules! both_floats {
    ($intrinsic:ident $(::<$mode:ident>)? ($($name:ident = $vector:expr),*)) => {
        both!($($name = $vector),* => _mm256_castps_si256($intrinsic$(::<$mode>)?($(_mm256_castsi256_ps($name)),*)))
    };
}

bit_operators!([const VNNI: bool] Avx2<VNNI>, both, _mm256_and_si256, _mm256_or_si256, _mm256_xor_si256);

/// The sum of the lanes of each register.
///
/// # Safety
/// The CPU has AVX2.
#[inline(always)]
pub(super) unsafe fn sum_each_of_eight([a, b, c, d]: [__m256; 4]) -> [f32; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
        let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
        let all = _mm256_add_ps(_mm256_shuffle_ps::<0b01_00_01_00>(ab, cd), _mm256_shuffle_ps::<0b11_10_11_10>(ab, cd));
        cast(_mm_add_ps(_mm256_castps256_ps128(all), _mm256_extractf128_ps::<1>(all)))
    }
}

/// The greatest lane of a register.
///
/// # Safety
/// The CPU has AVX2.
#[inline(always)]
pub(super) unsafe fn largest_of_eight(eight: __m256) -> f32 {
    // SAFETY: the caller's promise.
    unsafe {
        let four = _mm_max_ps(_mm256_castps256_ps128(eight), _mm256_extractf128_ps::<1>(eight));
        let two = _mm_max_ps(four, _mm_movehl_ps(four, four));
        _mm_cvtss_f32(_mm_max_ss(two, _mm_movehdup_ps(two)))
    }
}

/// The four columns of eight rows of four words.
///
/// # Safety
/// The CPU has AVX2, and each row is readable.
#[inline(always)]
unsafe fn columns_of_8x4(from: *const u8, stride: usize) -> [__m256i; 4] {
    // SAFETY: the caller's promise.
    unsafe {
        let a = _mm256_loadu2_m128i(from.add(4 * stride).cast(), from.cast());
        let b = _mm256_loadu2_m128i(from.add(5 * stride).cast(), from.add(stride).cast());
        let c = _mm256_loadu2_m128i(from.add(6 * stride).cast(), from.add(2 * stride).cast());
        let d = _mm256_loadu2_m128i(from.add(7 * stride).cast(), from.add(3 * stride).cast());
        let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        [
            _mm256_unpacklo_epi64(ab_low, cd_low),
            _mm256_unpackhi_epi64(ab_low, cd_low),
            _mm256_unpacklo_epi64(ab_high, cd_high),
            _mm256_unpackhi_epi64(ab_high, cd_high),
        ]
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn pin(mut register: __m256i) -> __m256i {
    // SAFETY: there is no instruction.
    unsafe { std::arch::asm!("/* {} */", inout(ymm_reg) register, options(nostack, preserves_flags)) };
    register
}

/// The compiler would split the intrinsic into a multiplication and an addition.
#[inline]
#[target_feature(enable = "avx2,avxvnni")]
fn add_half_products(a: __m256i, b: __m256i, mut sum: __m256i) -> __m256i {
    // SAFETY: the instruction uses only these registers, and belongs to the enabled features.
    unsafe {
        std::arch::asm!("{{vex}} vpdpwssd {}, {}, {}", inout(ymm_reg) sum, in(ymm_reg) a, in(ymm_reg) b, options(pure, nomem, nostack, preserves_flags))
    };
    sum
}

impl<const VNNI: bool> Vector for Avx2<VNNI> {
    type Floats = Avx2<false>;
    const NARROW_PARTIALS: bool = !VNNI;
    const SIGNED_BIAS: u8 = if VNNI { 128 } else { 0 };
    const MANY_REGISTERS: bool = false;
    const FAST_HALVES: bool = true;
    const HAS_SIDES: bool = true;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c")]
        fn with_avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline]
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        fn with_vnni<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `select` only names this type on a CPU with these features.
        unsafe { if VNNI { with_vnni(body) } else { with_avx2(body) } }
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
    unsafe fn load_pairs(from: *const u8) -> [Self; 2] {
        let starts = (from.cast::<f32>(), from.cast::<f32>().wrapping_add(LANES));
        let in_halves = [
            both!(at = starts => cast(_mm256_shuffle_ps::<0b10_00_10_00>(_mm256_loadu_ps(at), _mm256_loadu_ps(at.add(8))))),
            both!(at = starts => cast(_mm256_shuffle_ps::<0b11_01_11_01>(_mm256_loadu_ps(at), _mm256_loadu_ps(at.add(8))))),
        ];
        let in_order = inlined!(|words: Self| both!(a = words => _mm256_permute4x64_epi64::<0b11_01_10_00>(a)));
        [in_order(in_halves[0]), in_order(in_halves[1])]
    }

    #[inline(always)]
    fn moved_up(self, before: Self) -> Self {
        both!(a = self, b = (before.1, self.0) => _mm256_alignr_epi8::<12>(a, _mm256_permute2x128_si256::<0x21>(b, a)))
    }

    #[inline(always)]
    fn moved_down(self, after: Self) -> Self {
        both!(a = self, b = (self.1, after.0) => _mm256_alignr_epi8::<4>(_mm256_permute2x128_si256::<0x21>(a, b), a))
    }

    #[inline(always)]
    unsafe fn gather(table: &[u32], indices: &[u32; LANES]) -> Self {
        both!(first = (0, 8) => {
            // Loads are the limit, so one brings two indices. Blends run on more ports than insertions do.
            let entry = inlined!(|index: u32| _mm256_set1_epi32(*table.get_unchecked(index as usize) as i32));
            let pair = inlined!(|lane: usize| {
                let mut two = indices.as_ptr().add(first + lane).cast::<u64>().read_unaligned();
                std::arch::asm!("/* {} */", inout(reg) two, options(pure, nomem, nostack, preserves_flags));
                _mm256_blend_epi32::<0b1010_1010>(pin(entry(two as u32)), pin(entry((two >> 32) as u32)))
            });
            let four = inlined!(|lane: usize| _mm256_blend_epi32::<0b1100_1100>(pair(lane), pair(lane + 2)));
            _mm256_blend_epi32::<0b1111_0000>(four(0), four(4))
        })
    }

    #[inline(always)]
    unsafe fn load_sides([first, second]: [*const u8; 2]) -> Self {
        both!(at = (first, second) => _mm256_loadu_si256(at.cast()))
    }

    #[inline(always)]
    unsafe fn load_nibbles([first, second]: [*const u8; 2]) -> Self {
        let twice = both!(at = (first, second) => _mm256_broadcastsi128_si256(_mm_loadu_si128(at.cast())));
        both!(a = twice => _mm256_srlv_epi64(a, _mm256_setr_epi64x(0, 0, 4, 4))) & Self::splat_byte(15)
    }

    #[inline(always)]
    unsafe fn load_fifth_bits([first, second]: [*const u8; 2]) -> Self {
        const OWN_BYTE: [[u8; 8]; 4] = [[0; 8], [1; 8], [2; 8], [3; 8]];
        const OWN_BIT: [[u8; 8]; 4] = [[1, 2, 4, 8, 16, 32, 64, 128]; 4];
        // The highest bit makes a byte negative, which changes the sign of its result.
        const SIXTEEN: [[i8; 8]; 4] = [[16, 16, 16, 16, 16, 16, 16, -16]; 4];
        both!(at = (first, second) => {
            let bytes = _mm256_shuffle_epi8(_mm256_set1_epi32(at.cast::<i32>().read_unaligned()), cast(OWN_BYTE));
            _mm256_sign_epi8(cast(SIXTEEN), _mm256_and_si256(bytes, cast(OWN_BIT)))
        })
    }

    #[inline(always)]
    fn zip_lanes<const N: usize>(self, other: Self) -> [Self; 2] {
        [
            both!(a = self, b = other => match N {
                1 => _mm256_unpacklo_epi32(a, b),
                2 => _mm256_unpacklo_epi64(a, b),
                _ => _mm256_permute2x128_si256::<0x20>(a, b),
            }),
            both!(a = self, b = other => match N {
                1 => _mm256_unpackhi_epi32(a, b),
                2 => _mm256_unpackhi_epi64(a, b),
                _ => _mm256_permute2x128_si256::<0x31>(a, b),
            }),
        ]
    }

    #[inline(always)]
    fn add_halves(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_add_epi16(a, b))
    }

    #[inline(always)]
    fn dot_byte_pairs(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_maddubs_epi16(_mm256_abs_epi8(a), _mm256_sign_epi8(b, a)))
    }

    #[inline(always)]
    fn pinned(self) -> Self {
        both!(a = self => pin(a))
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
        both!(a = self => _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(cast(*table)), a))
    }

    #[inline(always)]
    fn pick_bytes(self, order: u32) -> Self {
        const LANE_STARTS: [u32; 8] =
            [0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c, 0, 0x0404_0404, 0x0808_0808, 0x0c0c_0c0c];
        both!(a = self, order = Self::splat(order) => {
            _mm256_shuffle_epi8(a, _mm256_or_si256(order, cast(LANE_STARTS)))
        })
    }

    #[inline(always)]
    fn signed_high_bytes(self) -> Self {
        both!(a = self => _mm256_srai_epi16::<8>(a))
    }

    #[inline(always)]
    fn split_f16(self) -> [Self; 2] {
        const APART: [[u8; 16]; 2] = [[0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]; 2];
        let apart = both!(a = self => _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_shuffle_epi8(a, cast(APART))));
        [
            both!(a = apart => _mm256_castps_si256(_mm256_cvtph_ps(_mm256_castsi256_si128(a)))),
            both!(a = apart => _mm256_castps_si256(_mm256_cvtph_ps(_mm256_extracti128_si256::<1>(a)))),
        ]
    }

    #[inline(always)]
    fn add_products(self, inputs: Self, partial: Self) -> Self {
        if VNNI {
            return both!(w = self, x = inputs, sum = partial => _mm256_dpbusd_avx_epi32(sum, w, x));
        }
        both!(w = self, x = inputs, sum = partial => _mm256_add_epi16(sum, _mm256_maddubs_epi16(w, x)))
    }

    #[inline(always)]
    fn widen(self, scale: Self) -> Self {
        if VNNI { self.mul_words(both!(a = scale => _mm256_srai_epi32::<16>(a))) } else { self.dot_halves(scale) }
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        both!(a = self, b = other => _mm256_madd_epi16(a, b))
    }

    #[inline(always)]
    fn add_half_products(self, other: Self, sum: Self) -> Self {
        if VNNI {
            return both!(a = self, b = other, sum = sum => add_half_products(a, b, sum));
        }
        sum.add_words(self.dot_halves(other))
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
    fn sub_floats(self, other: Self) -> Self {
        both_floats!(_mm256_sub_ps(a = self, b = other))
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
    fn min_floats(self, other: Self) -> Self {
        both_floats!(_mm256_min_ps(a = self, b = other))
    }

    #[inline(always)]
    fn div_floats(self, other: Self) -> Self {
        both_floats!(_mm256_div_ps(a = self, b = other))
    }

    #[inline(always)]
    fn sqrt_floats(self) -> Self {
        both_floats!(_mm256_sqrt_ps(a = self))
    }

    #[inline(always)]
    fn round_floats(self) -> Self {
        both_floats!(_mm256_round_ps::<NEAREST>(a = self))
    }

    #[inline(always)]
    fn less_floats(self, other: Self) -> Self {
        both_floats!(_mm256_cmp_ps::<_CMP_LT_OQ>(a = self, b = other))
    }

    #[inline(always)]
    fn blend(self, yes: Self, no: Self) -> Self {
        both_floats!(_mm256_blendv_ps(a = no, b = yes, mask = self))
    }

    #[inline(always)]
    fn lookup_floats(self, table: &[f32; 8]) -> Self {
        both!(indices = self => _mm256_castps_si256(_mm256_permutevar8x32_ps(cast(*table), indices)))
    }

    #[inline(always)]
    fn from_signed_bytes(bytes: &[i8; LANES]) -> Self {
        let [low, high]: [i64; 2] = cast(*bytes);
        both!(eight = (low, high) => _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(eight)))
    }

    #[inline(always)]
    fn from_entries(table: &[i8; 16], indices: &[u8; LANES]) -> Self {
        // SAFETY: as in `both`.
        Self::from_signed_bytes(&cast(unsafe { _mm_shuffle_epi8(cast(*table), cast(*indices)) }))
    }

    #[inline(always)]
    unsafe fn transpose_8x4(from: *const u8, stride: usize, to: *mut u8, to_stride: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            let columns = columns_of_8x4(from, stride);
            unroll!(index in [0, 1, 2, 3] { _mm256_storeu_si256(to.add(index * to_stride).cast(), columns[index]) });
        }
    }

    #[inline(always)]
    fn floats_to_i8(self) -> [i8; LANES] {
        let whole = both!(a = self => _mm256_cvttps_epi32(_mm256_castsi256_ps(a)));
        // SAFETY: as in `both`.
        unsafe {
            // Packing works within each half of a register, which leaves the fours in the order 0, 2, 1, 3.
            let halves = _mm256_packs_epi32(whole.0, whole.1);
            let bytes = _mm_packs_epi16(_mm256_castsi256_si128(halves), _mm256_extracti128_si256::<1>(halves));
            cast(_mm_shuffle_epi32::<0b11_01_10_00>(bytes))
        }
    }

    #[inline(always)]
    fn floats_to_f16(self) -> [f16; LANES] {
        // SAFETY: as in `both`.
        let eight = inlined!(|a| unsafe { _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_castsi256_ps(a)) });
        cast([eight(self.0), eight(self.1)])
    }

    #[inline(always)]
    fn f16_to_f32(value: f16) -> f32 {
        // SAFETY: as in `both`. The assembly has no instruction.
        unsafe {
            // Left alone, the compiler inserts the number into an old register, and so waits for whatever wrote that.
            let mut halves = _mm_set1_epi16(value.to_bits() as i16);
            std::arch::asm!("/* {} */", inout(xmm_reg) halves, options(pure, nomem, nostack, preserves_flags));
            _mm_cvtss_f32(_mm_cvtph_ps(halves))
        }
    }

    #[inline(always)]
    fn f32_to_f16(value: f32) -> f16 {
        // SAFETY: as in `both`.
        let bits = unsafe { _mm_cvtsi128_si32(_mm_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm_set_ss(value))) };
        f16::from_bits(bits as u16)
    }

    #[inline(always)]
    fn largest_float(self) -> f32 {
        // SAFETY: as in `both`.
        unsafe { largest_of_eight(_mm256_max_ps(_mm256_castsi256_ps(self.0), _mm256_castsi256_ps(self.1))) }
    }

    #[inline(always)]
    fn sum_each([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: as in `both`.
        unsafe {
            let eight = inlined!(|all: Self| _mm256_add_ps(_mm256_castsi256_ps(all.0), _mm256_castsi256_ps(all.1)));
            sum_each_of_eight([eight(a), eight(b), eight(c), eight(d)])
        }
    }
}
