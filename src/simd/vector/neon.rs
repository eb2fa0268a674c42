//! A vector as four NEON registers.

use std::arch::aarch64::*;
use std::arch::asm;

use bytemuck::cast;
use half::f16;

use super::{LANES, Vector};

/// With `DOT`, byte products are summed in one instruction; with `I8MM` too, those of two rows and two columns are.
#[derive(Clone, Copy)]
pub(super) struct Neon<const DOT: bool, const I8MM: bool>([uint32x4_t; 4]);

/// Evaluates `$body` for each register of the named vectors, which take whatever element type it asks for.
macro_rules! each {
    ($($name:ident = $vector:expr),* => $body:expr) => {{
        $(let $name = $vector.0;)*
        quarters!(_quarter => { $(let $name = cast($name[_quarter]);)* $body })
    }};
}

/// Evaluates `$body` for each register's number.
macro_rules! quarters {
    ($index:ident => $body:expr) => { quarters!($index in 0, 1, 2, 3 => $body) };
    ($index:ident in $($value:literal),+ => $body:expr) => {
        // SAFETY: `select` only names this type on a CPU with its features, and pointers are the caller's promise.
        unsafe { Self([$({ let $index: usize = $value; cast($body) }),+]) }
    };
}

bit_operators!([const DOT: bool, const I8MM: bool] Neon<DOT, I8MM>, each, vandq_u32, vorrq_u32, veorq_u32);

/// The intrinsics for this instruction and the next three are not stable.
#[inline(always)]
fn widen_f16(halves: uint16x4_t) -> float32x4_t {
    let floats;
    // SAFETY: the instruction is in the baseline, and only uses registers.
    unsafe { asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) halves, options(pure, nomem, nostack)) };
    floats
}

#[inline(always)]
fn narrow_to_f16(floats: float32x4_t) -> uint16x4_t {
    let halves;
    // SAFETY: the instruction is in the baseline, and only uses registers.
    unsafe { asm!("fcvtn {:v}.4h, {:v}.4s", lateout(vreg) halves, in(vreg) floats, options(pure, nomem, nostack)) };
    halves
}

/// Every lane meets the four bytes of one of the `words`.
///
/// It is not marked pure, so it stays in the order that it is written in. The compiler's own order runs out of registers.
#[inline]
#[target_feature(enable = "dotprod")]
fn dot_bytes<const WORD: usize>(mut sum: int32x4_t, bytes: int8x16_t, words: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction only uses registers.
    unsafe {
        asm!(
            "sdot {:v}.4s, {:v}.16b, {:v}.4b[{}]", inout(vreg) sum, in(vreg) bytes, in(vreg) words, const WORD,
            options(nomem, nostack, preserves_flags),
        )
    };
    sum
}

/// Not marked pure, like [`dot_bytes`].
#[inline(always)]
fn add_scaled(mut sum: float32x4_t, floats: float32x4_t, factor: f32) -> float32x4_t {
    // SAFETY: the instruction is in the baseline, and only uses registers.
    unsafe {
        asm!("fmla {:v}.4s, {:v}.4s, {:v}.s[0]", inout(vreg) sum, in(vreg) floats, in(vreg) factor, options(nomem, nostack))
    };
    sum
}

/// Adds the products of two rows and two columns of eight bytes.
#[inline]
#[target_feature(enable = "i8mm")]
fn multiply_bytes(mut sums: int32x4_t, rows: int8x16_t, columns: int8x16_t) -> int32x4_t {
    // SAFETY: the instruction only uses registers.
    unsafe {
        asm!("smmla {:v}.4s, {:v}.16b, {:v}.16b", inout(vreg) sums, in(vreg) rows, in(vreg) columns, options(pure, nomem, nostack))
    };
    sums
}

impl<const DOT: bool, const I8MM: bool> Vector for Neon<DOT, I8MM> {
    type Floats = Neon<false, false>;
    const NARROW_PARTIALS: bool = false;
    const SIGNED_BIAS: u8 = 0;
    const TAKES_ANY_BYTES: bool = DOT;
    const MANY_REGISTERS: bool = false;
    const PAIRS: bool = I8MM;

    #[inline(always)]
    fn enter<R>(body: impl FnOnce() -> R) -> R {
        #[inline]
        #[target_feature(enable = "dotprod")]
        fn with_dotprod<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[inline]
        #[target_feature(enable = "dotprod,i8mm")]
        fn with_i8mm<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: `select` only names this type on a CPU with its features.
        unsafe {
            match (DOT, I8MM) {
                (_, true) => with_i8mm(body),
                (true, _) => with_dotprod(body),
                _ => body(),
            }
        }
    }

    #[inline(always)]
    fn splat(word: u32) -> Self {
        each!( => vdupq_n_u32(word))
    }

    #[inline(always)]
    unsafe fn load(from: *const u8) -> Self {
        quarters!(quarter => vld1q_u8(from.add(16 * quarter)))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u8) {
        // SAFETY: the caller's promise.
        unroll!(quarter in [0, 1, 2, 3] { unsafe { vst1q_u8(to.add(16 * quarter), cast(self.0[quarter])) } });
    }

    #[inline(always)]
    unsafe fn load_bytes(from: *const u8) -> Self {
        quarters!(quarter => {
            let halves = vmovl_u8(vld1_u8(from.add(quarter / 2 * 8)));
            if quarter.is_multiple_of(2) { vmovl_u16(vget_low_u16(halves)) } else { vmovl_high_u16(halves) }
        })
    }

    #[inline(always)]
    unsafe fn load_f16(from: *const u8) -> Self {
        quarters!(quarter => widen_f16(cast(vld1_u8(from.add(8 * quarter)))))
    }

    #[inline(always)]
    unsafe fn load_bf16(from: *const u8) -> Self {
        quarters!(quarter => vshll_n_u16::<16>(cast(vld1_u8(from.add(8 * quarter)))))
    }

    #[inline(always)]
    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4] {
        let every_fourth =
            inlined!(|row: usize| quarters!(quarter => vld1q_u8(from.add((4 * quarter + row) * stride))));
        let (a, b, c, d) = (every_fourth(0), every_fourth(1), every_fourth(2), every_fourth(3));
        let (ab_low, ab_high) = (each!(x = a, y = b => vzip1q_u32(x, y)), each!(x = a, y = b => vzip2q_u32(x, y)));
        let (cd_low, cd_high) = (each!(x = c, y = d => vzip1q_u32(x, y)), each!(x = c, y = d => vzip2q_u32(x, y)));
        [
            each!(x = ab_low, y = cd_low => vzip1q_u64(x, y)),
            each!(x = ab_low, y = cd_low => vzip2q_u64(x, y)),
            each!(x = ab_high, y = cd_high => vzip1q_u64(x, y)),
            each!(x = ab_high, y = cd_high => vzip2q_u64(x, y)),
        ]
    }

    #[inline(always)]
    fn shift_left(self, bits: usize) -> Self {
        each!(a = self => vshlq_u32(a, vdupq_n_s32(bits as i32)))
    }

    #[inline(always)]
    fn shift_right(self, bits: usize) -> Self {
        each!(a = self => vshlq_u32(a, vdupq_n_s32(-(bits as i32))))
    }

    /// Shifted as bytes, a field at the top needs no mask.
    #[inline(always)]
    fn byte_field(self, offset: usize, width: usize, place: usize) -> Self {
        let (shift, mask) = (place as i8 - offset as i8, (((1u32 << width) - 1) << place) as u8);
        each!(a = self => vandq_u8(vshlq_u8(a, vdupq_n_s8(shift)), vdupq_n_u8(mask)))
    }

    #[inline(always)]
    fn add_words(self, other: Self) -> Self {
        each!(a = self, b = other => vaddq_u32(a, b))
    }

    #[inline(always)]
    fn mul_words(self, other: Self) -> Self {
        each!(a = self, b = other => vmulq_u32(a, b))
    }

    #[inline(always)]
    fn add_bytes(self, other: Self) -> Self {
        each!(a = self, b = other => vaddq_u8(a, b))
    }

    #[inline(always)]
    fn equal_bytes(self, other: Self) -> Self {
        each!(a = self, b = other => vceqq_u8(a, b))
    }

    #[inline(always)]
    fn lookup(self, table: &[u8; 16]) -> Self {
        each!(a = self => vqtbl1q_u8(cast(*table), a))
    }

    #[inline(always)]
    fn pick_bytes(self, order: u32) -> Self {
        let order = [order, order | 0x0404_0404, order | 0x0808_0808, order | 0x0c0c_0c0c];
        each!(a = self => vqtbl1q_u8(a, cast(order)))
    }

    #[inline(always)]
    fn signed_high_bytes(self) -> Self {
        each!(a = self => vshrq_n_s16::<8>(a))
    }

    #[inline(always)]
    fn split_f16(self) -> [Self; 2] {
        [each!(a = self => widen_f16(vmovn_u32(a))), each!(a = self => widen_f16(vshrn_n_u32::<16>(a)))]
    }

    #[inline(always)]
    fn add_products(self, inputs: Self, partial: Self) -> Self {
        if DOT {
            return each!(w = self, sum = partial => dot_bytes::<0>(sum, w, cast(inputs.0[0])));
        }
        each!(w = self, x = inputs, sum = partial => {
            vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)))
        })
    }

    #[inline(always)]
    unsafe fn add_products_from(self, words: *const u8, word: usize, partial: Self) -> Self {
        match word {
            // SAFETY: the caller's promise.
            _ if !DOT => self.add_products(unsafe { Self::splat_from(words.add(4 * word)) }, partial),
            0 => each!(w = self, sum = partial => dot_bytes::<0>(sum, w, vld1q_s8(words.cast()))),
            1 => each!(w = self, sum = partial => dot_bytes::<1>(sum, w, vld1q_s8(words.cast()))),
            2 => each!(w = self, sum = partial => dot_bytes::<2>(sum, w, vld1q_s8(words.cast()))),
            _ => each!(w = self, sum = partial => dot_bytes::<3>(sum, w, vld1q_s8(words.cast()))),
        }
    }

    #[inline(always)]
    fn paired([a, b]: [Self; 2]) -> [Self; 2] {
        if I8MM { [each!(x = a, y = b => vzip1q_u32(x, y)), each!(x = a, y = b => vzip2q_u32(x, y))] } else { [a, b] }
    }

    #[inline(always)]
    fn unpaired([a, b]: [Self; 2]) -> [Self; 2] {
        if I8MM { [each!(x = a, y = b => vuzp1q_u32(x, y)), each!(x = a, y = b => vuzp2q_u32(x, y))] } else { [a, b] }
    }

    #[inline(always)]
    fn add_paired_products(bytes: [Self; 2], inputs: [[u32; 2]; 2], sums: [Self; 2]) -> [Self; 2] {
        let add = inlined!(|index: usize| match (I8MM, inputs[index]) {
            (true, _) => each!(w = bytes[index], sum = sums[index] => multiply_bytes(sum, w, cast(inputs))),
            (false, [a, b]) =>
                bytes[1].add_products(Self::splat(b), bytes[0].add_products(Self::splat(a), sums[index])),
        });
        [add(0), add(1)]
    }

    #[inline(always)]
    fn widen(self, scale: Self) -> Self {
        self.mul_words(each!(a = scale => vshrq_n_s32::<16>(a)))
    }

    #[inline(always)]
    fn dot_halves(self, other: Self) -> Self {
        // Kernels use each operand many times, so sorting the halves first costs less than adding pairs afterwards.
        let (a, b): ([int16x8_t; 4], [int16x8_t; 4]) = (cast(self.0), cast(other.0));
        quarters!(quarter => {
            let (first, second) = (quarter & 2, quarter | 1);
            let (a_low, a_high) = (vuzp1q_s16(a[first], a[second]), vuzp2q_s16(a[first], a[second]));
            let (b_low, b_high) = (vuzp1q_s16(b[first], b[second]), vuzp2q_s16(b[first], b[second]));
            if quarter == first {
                vmlal_s16(vmull_s16(vget_low_s16(a_low), vget_low_s16(b_low)), vget_low_s16(a_high), vget_low_s16(b_high))
            } else {
                vmlal_high_s16(vmull_high_s16(a_low, b_low), a_high, b_high)
            }
        })
    }

    #[inline(always)]
    fn to_floats(self) -> Self {
        each!(a = self => vcvtq_f32_s32(a))
    }

    #[inline(always)]
    fn add_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vaddq_f32(a, b))
    }

    #[inline(always)]
    fn sub_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vsubq_f32(a, b))
    }

    #[inline(always)]
    fn mul_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vmulq_f32(a, b))
    }

    #[inline(always)]
    fn mul_add_floats(self, factor: Self, term: Self) -> Self {
        each!(a = self, b = factor, c = term => vfmaq_f32(c, a, b))
    }

    #[inline(always)]
    fn mul_add_splat(self, factor: Self, term: Self) -> Self {
        each!(a = self, sum = term => add_scaled(sum, a, vgetq_lane_f32::<0>(cast(factor.0[0]))))
    }

    #[inline(always)]
    fn max_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vbslq_f32(vcgtq_f32(a, b), a, b))
    }

    #[inline(always)]
    fn min_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vbslq_f32(vcltq_f32(a, b), a, b))
    }

    #[inline(always)]
    fn div_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vdivq_f32(a, b))
    }

    #[inline(always)]
    fn sqrt_floats(self) -> Self {
        each!(a = self => vsqrtq_f32(a))
    }

    #[inline(always)]
    fn round_floats(self) -> Self {
        each!(a = self => vrndnq_f32(a))
    }

    #[inline(always)]
    fn less_floats(self, other: Self) -> Self {
        each!(a = self, b = other => vcltq_f32(a, b))
    }

    #[inline(always)]
    fn blend(self, yes: Self, no: Self) -> Self {
        each!(mask = self, yes = yes, no = no => vbslq_u32(mask, yes, no))
    }

    #[inline(always)]
    fn lookup_floats(self, table: &[f32; 8]) -> Self {
        let [low, high]: [uint8x16_t; 2] = cast(*table);
        // The instruction looks up bytes, so entry `i` is bytes `4 * i` to `4 * i + 3`.
        let bytes = (self & Self::splat(7)).mul_words(Self::splat(0x0404_0404)) | Self::splat(0x0302_0100);
        each!(indices = bytes => vqtbl2q_u8(uint8x16x2_t(low, high), indices))
    }

    #[inline(always)]
    fn from_signed_bytes(bytes: &[i8; LANES]) -> Self {
        let eights: [int8x8_t; 2] = cast(*bytes);
        quarters!(quarter => {
            let halves = vmovl_s8(eights[quarter / 2]);
            if quarter.is_multiple_of(2) { vmovl_s16(vget_low_s16(halves)) } else { vmovl_high_s16(halves) }
        })
    }

    #[inline(always)]
    fn from_entries(table: &[i8; 16], indices: &[u8; LANES]) -> Self {
        // SAFETY: this is in the baseline.
        Self::from_signed_bytes(&cast(unsafe { vqtbl1q_u8(cast(*table), cast(*indices)) }))
    }

    #[inline(always)]
    unsafe fn load_pairs(from: *const u8) -> [Self; 2] {
        let low = quarters!(quarter => vld1q_u8(from.add(32 * quarter)));
        let high = quarters!(quarter => vld1q_u8(from.add(32 * quarter + 16)));
        [each!(a = low, b = high => vuzp1q_u32(a, b)), each!(a = low, b = high => vuzp2q_u32(a, b))]
    }

    #[inline(always)]
    fn moved_up(self, before: Self) -> Self {
        each!(a = Self([before.0[3], self.0[0], self.0[1], self.0[2]]), b = self => vextq_u32::<3>(a, b))
    }

    #[inline(always)]
    fn moved_down(self, after: Self) -> Self {
        each!(a = self, b = Self([self.0[1], self.0[2], self.0[3], after.0[0]]) => vextq_u32::<1>(a, b))
    }

    #[inline(always)]
    unsafe fn transpose_8x4(from: *const u8, stride: usize, to: *mut u8, to_stride: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            for first in [0, 4] {
                let row = inlined!(|row: usize| cast(vld1q_u8(from.add((first + row) * stride))));
                let (ac_low, ac_high) = (vzip1q_u32(row(0), row(2)), vzip2q_u32(row(0), row(2)));
                let (bd_low, bd_high) = (vzip1q_u32(row(1), row(3)), vzip2q_u32(row(1), row(3)));
                let columns = [
                    vzip1q_u32(ac_low, bd_low),
                    vzip2q_u32(ac_low, bd_low),
                    vzip1q_u32(ac_high, bd_high),
                    vzip2q_u32(ac_high, bd_high),
                ];
                unroll!(index in [0, 1, 2, 3] { vst1q_u8(to.add(index * to_stride + 4 * first), cast(columns[index])) });
            }
        }
    }

    #[inline(always)]
    fn floats_to_i8(self) -> [i8; LANES] {
        // Left alone, the conversion would give 0 for NaN and the greatest integer for what overflows.
        let fits = self.less_floats(Self::splat_float(i32::MAX as f32));
        let whole = fits.blend(each!(a = self => vcvtq_s32_f32(a)), Self::splat(1 << 31)).0;
        // SAFETY: these are in the baseline.
        unsafe {
            let eight =
                inlined!(|first: usize| vqmovn_high_s32(vqmovn_s32(cast(whole[first])), cast(whole[first + 1])));
            cast(vqmovn_high_s16(vqmovn_s16(eight(0)), eight(2)))
        }
    }

    #[inline(always)]
    fn floats_to_f16(self) -> [f16; LANES] {
        let four = inlined!(|quarter: usize| narrow_to_f16(cast(self.0[quarter])));
        cast([four(0), four(1), four(2), four(3)])
    }

    #[inline(always)]
    fn f16_to_f32(value: f16) -> f32 {
        cast::<_, [f32; 4]>(widen_f16(cast([value; 4])))[0]
    }

    #[inline(always)]
    fn f32_to_f16(value: f32) -> f16 {
        cast::<_, [f16; 4]>(narrow_to_f16(cast([value; 4])))[0]
    }

    #[inline(always)]
    fn largest_float(self) -> f32 {
        let [a, b, c, d]: [float32x4_t; 4] = cast(self.0);
        // SAFETY: these are in the baseline.
        unsafe { vmaxvq_f32(vmaxq_f32(vmaxq_f32(a, b), vmaxq_f32(c, d))) }
    }

    #[inline(always)]
    fn sum_each([a, b, c, d]: [Self; 4]) -> [f32; 4] {
        // SAFETY: these are in the baseline.
        unsafe {
            let four = inlined!(|all: Self| {
                vaddq_f32(vaddq_f32(cast(all.0[0]), cast(all.0[1])), vaddq_f32(cast(all.0[2]), cast(all.0[3])))
            });
            cast(vpaddq_f32(vpaddq_f32(four(a), four(b)), vpaddq_f32(four(c), four(d))))
        }
    }
}
