//! A vector of sixteen 32-bit words, for the kernels that the compiler cannot vectorize by itself.
//!
//! The width is the same at every level, so a kernel is written once and data layouts do not depend on the CPU.

use std::f32::consts::{LN_2, LOG2_E};
use std::ops::{BitAnd, BitOr, BitXor};

use half::f16;

use super::math;

pub const LANES: usize = 16;
/// The size of a vector, and of a cache line.
pub const BYTES: usize = 4 * LANES;

/// Repeats a statement for each listed constant. The compiler gives up on unrolling loops with large bodies.
macro_rules! unroll {
    ($index:ident in [$($value:literal),+] $body:block) => { $({ let $index: usize = $value; $body })+ };
}

/// Marks a closure that uses vectors: left as a function of its own, it would be compiled for the baseline.
macro_rules! inlined {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}

/// Implements `&`, `|` and `^` by passing the name of each intrinsic to the macro `$apply`, after the two operands.
#[allow(unused_macros)]
macro_rules! bit_operators {
    ([$($generics:tt)*] $type:ty, $apply:ident, $and:ident, $or:ident, $xor:ident) => {
        bit_operators!(@ [$($generics)*] $type, $apply, BitAnd, bitand, $and);
        bit_operators!(@ [$($generics)*] $type, $apply, BitOr, bitor, $or);
        bit_operators!(@ [$($generics)*] $type, $apply, BitXor, bitxor, $xor);
    };
    (@ [$($generics:tt)*] $type:ty, $apply:ident, $trait:ident, $method:ident, $intrinsic:ident) => {
        impl<$($generics)*> std::ops::$trait for $type {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                $apply!(a = self, b = other => $intrinsic(a, b))
            }
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod check;
mod dispatch;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

pub(super) use check::first_wrong_operation;
pub use dispatch::{Selector, run, run_plain, select, select_for_floats};

/// Each lane is four bytes, two 16-bit halves, an integer or a float, as the method says. Integer sums wrap.
///
/// Code gets a type only from [`select`], which proves that the CPU has its instructions. Every use of it belongs inside
/// [`Vector::enter`], and must be inlined there.
pub trait Vector: Copy + 'static + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self> {
    /// The type for code that multiplies no bytes. Levels that name the same one share one copy of that code.
    type Floats: Vector;
    /// How [`Self::add_products`] keeps a lane's sum. If true, as two 16-bit sums, of bytes 0 and 1 and of bytes 2 and 3,
    /// which soon overflow. If false, as one 32-bit sum.
    const NARROW_PARTIALS: bool;
    /// What to add to a signed weight before [`Self::add_products`] takes it: 128 where the instruction wants unsigned
    /// bytes (VNNI), else 0.
    const SIGNED_BIAS: u8;
    /// Whether [`Self::add_products`] is exact for all bytes on both sides, inputs of -128 too.
    const TAKES_ANY_BYTES: bool = !Self::NARROW_PARTIALS;
    /// Whether the registers hold 32 vectors rather than 8.
    const MANY_REGISTERS: bool;
    /// Whether [`Self::add_paired_products`] is faster than four products.
    const PAIRS: bool = false;
    /// The longest table in which [`Self::lookup_halves`] is faster than [`Self::gather`].
    const LONGEST_LOOKUP: usize = 0;
    /// Whether [`Self::add_half_products`] outruns two multiplications of floats.
    const FAST_HALVES: bool = false;
    /// Whether kernels should use the operations on *sides*, the first eight lanes and the last eight. Then
    /// [`Self::add_products`] also takes other inputs in each lane.
    const HAS_SIDES: bool = false;

    /// Runs `body` in a function that is compiled for this level. Write the closure in the call, with
    /// `#[inline(always)]`: one from `inlined!` would be called through a shim that is not inlined.
    fn enter<R>(body: impl FnOnce() -> R) -> R;

    fn splat(word: u32) -> Self;
    /// # Safety
    /// 64 bytes are readable. No pointer of this trait needs alignment.
    unsafe fn load(from: *const u8) -> Self;
    /// # Safety
    /// 64 bytes are writable.
    unsafe fn store(self, to: *mut u8);
    /// Sixteen bytes, each in a lane of its own.
    /// # Safety
    /// They are readable.
    unsafe fn load_bytes(from: *const u8) -> Self;
    /// Sixteen signed bytes, each in a lane of its own.
    fn from_signed_bytes(bytes: &[i8; LANES]) -> Self;
    /// The entries of `table` that sixteen bytes below 16 name, each in a lane of its own.
    fn from_entries(table: &[i8; 16], indices: &[u8; LANES]) -> Self;
    /// Sixteen F16 values as floats.
    /// # Safety
    /// They are readable.
    unsafe fn load_f16(from: *const u8) -> Self;
    /// Sixteen BF16 values as floats.
    /// # Safety
    /// They are readable.
    unsafe fn load_bf16(from: *const u8) -> Self;
    /// The four columns of sixteen rows of four words.
    /// # Safety
    /// Each row is readable.
    unsafe fn load_columns(from: *const u8, stride: usize) -> [Self; 4];

    fn shift_left(self, bits: usize) -> Self;
    fn shift_right(self, bits: usize) -> Self;
    fn add_words(self, other: Self) -> Self;
    fn mul_words(self, other: Self) -> Self;
    fn add_bytes(self, other: Self) -> Self;
    /// 0xff in each byte that equals the other's, else 0.
    fn equal_bytes(self, other: Self) -> Self;
    /// Replaces each byte, which is below 16, by its entry.
    fn lookup(self, table: &[u8; 16]) -> Self;
    /// Replaces each lane by the entry that its low three bits name.
    fn lookup_floats(self, table: &[f32; 8]) -> Self;
    /// `yes` in the lanes that are all ones here, and `no` in those that are zero.
    fn blend(self, yes: Self, no: Self) -> Self;
    /// Rearranges each lane: byte `i` of `order` names the byte that goes to place `i`, or is 0x80 for a zero.
    fn pick_bytes(self, order: u32) -> Self;
    /// Each half becomes its own high byte, sign extended.
    fn signed_high_bytes(self) -> Self;
    /// The low and the high halves, read as F16, as floats.
    fn split_f16(self) -> [Self; 2];

    /// Multiplies each lane's four bytes by those of `inputs`, and adds the products to the lane's `partial` sum.
    ///
    /// The inputs are the same in every lane, and signed, from -127 to 127. These bytes are from 0 to 127 with
    /// [`Self::NARROW_PARTIALS`], unsigned with a [`Self::SIGNED_BIAS`], and otherwise signed.
    fn add_products(self, inputs: Self, partial: Self) -> Self;
    /// A partial sum as an integer, times the signed 16-bit `scale` that both halves of its lane hold.
    fn widen(self, scale: Self) -> Self;
    /// The sum of the products of the signed halves.
    fn dot_halves(self, other: Self) -> Self;

    fn to_floats(self) -> Self;
    fn add_floats(self, other: Self) -> Self;
    fn sub_floats(self, other: Self) -> Self;
    fn mul_floats(self, other: Self) -> Self;
    fn div_floats(self, other: Self) -> Self;
    fn sqrt_floats(self) -> Self;
    /// To the nearest integer, ties to even.
    fn round_floats(self) -> Self;
    /// `self * factor + term`. Only the portable level rounds twice.
    fn mul_add_floats(self, factor: Self, term: Self) -> Self;
    /// `other` where either is NaN.
    fn max_floats(self, other: Self) -> Self;
    /// `other` where either is NaN.
    fn min_floats(self, other: Self) -> Self;
    /// All ones in each lane that is less than the other's, else zero.
    fn less_floats(self, other: Self) -> Self;
    /// The greatest lane. None may be NaN, and zeros of both signs give either.
    fn largest_float(self) -> f32;
    /// The sum of the lanes of each vector.
    fn sum_each(vectors: [Self; 4]) -> [f32; 4];
    /// Truncates and saturates. NaN, and whatever overflows an `i32`, give -128.
    fn floats_to_i8(self) -> [i8; LANES];
    /// Rounds to nearest, ties to even.
    fn floats_to_f16(self) -> [f16; LANES];

    /// Converts one number with this level's instructions. The `half` crate would look for them at each call.
    fn f16_to_f32(value: f16) -> f32;
    /// Rounds to nearest, ties to even.
    fn f32_to_f16(value: f32) -> f16;

    /// The same vector. The compiler no longer knows which bits are clear, and so cannot move a mask into each later use.
    #[inline(always)]
    fn sealed(self) -> Self {
        self
    }

    /// Whether this CPU has [`Self::lookup_bytes`], which is twice as fast as [`Self::lookup_halves`].
    #[inline(always)]
    fn looks_up_bytes() -> bool {
        false
    }

    /// Replaces each byte by its entry in a table of 256 or 512. An index's ninth bit is the lowest of its byte in `ninths`.
    ///
    /// # Safety
    /// The vector [says that it can](Self::looks_up_bytes), or is plain code.
    #[inline(always)]
    unsafe fn lookup_bytes(self, ninths: Self, table: &[u8]) -> Self {
        let [mut bytes, ninths]: [[u8; BYTES]; 2] = bytemuck::cast([self.floats(), ninths.floats()]);
        for (byte, ninth) in bytes.iter_mut().zip(ninths) {
            *byte = table[usize::from(u16::from_le_bytes([*byte, ninth])) % table.len()];
        }
        Self::from_floats(&bytemuck::cast(bytes))
    }

    /// [`Self::lookup`] for bytes below 128, whose high nibbles are ignored.
    #[inline(always)]
    fn lookup_low_nibbles(self, table: &[u8; 16]) -> Self {
        self.byte_field(0, 4, 0).lookup(table)
    }

    /// [`Self::load_columns`] for rows of eight words.
    ///
    /// # Safety
    /// Each row is readable.
    #[inline(always)]
    unsafe fn load_eight_columns(from: *const u8, stride: usize) -> [[Self; 4]; 2] {
        // SAFETY: the caller's promise.
        unsafe { [Self::load_columns(from, stride), Self::load_columns(from.add(16), stride)] }
    }

    /// The first two bytes of sixteen rows.
    ///
    /// # Safety
    /// They are readable.
    #[inline(always)]
    unsafe fn load_column_of_halves(from: *const u8, stride: usize) -> [u16; LANES] {
        let mut halves = [0; LANES];
        for row in 0..LANES {
            // SAFETY: the caller's promise.
            halves[row] = unsafe { from.add(row * stride).cast::<u16>().read_unaligned() };
        }
        halves
    }

    /// Each lane's entry in `table`. Scalar loads outrun the gather instructions of many CPUs.
    ///
    /// # Safety
    /// Every index lies inside the table.
    #[inline(always)]
    unsafe fn gather(table: &[u32], indices: &[u32; LANES]) -> Self {
        let mut entries = [0; LANES];
        // SAFETY: the caller's promise, and the array is a vector long.
        unsafe {
            for lane in 0..LANES {
                entries[lane] = *table.get_unchecked(indices[lane] as usize);
            }
            Self::load(entries.as_ptr().cast())
        }
    }

    /// The even ones of 32 words, and the odd ones.
    ///
    /// # Safety
    /// All 32 are readable.
    #[inline(always)]
    unsafe fn load_pairs(from: *const u8) -> [Self; 2] {
        // SAFETY: the caller's promise.
        let pairs = unsafe { from.cast::<[[u32; 2]; LANES]>().read_unaligned() };
        let (mut evens, mut odds) = ([0; LANES], [0; LANES]);
        for lane in 0..LANES {
            [evens[lane], odds[lane]] = pairs[lane];
        }
        [Self::from_words(&evens), Self::from_words(&odds)]
    }

    /// Each lane moves to the next, and the last of `before` takes the first.
    #[inline(always)]
    fn moved_up(self, before: Self) -> Self {
        // SAFETY: the array holds a vector from there.
        unsafe { Self::load([before.floats(), self.floats()].as_flattened()[LANES - 1..].as_ptr().cast()) }
    }

    /// Each lane moves to the one before, and the first of `after` takes the last.
    #[inline(always)]
    fn moved_down(self, after: Self) -> Self {
        // SAFETY: the array holds a vector from there.
        unsafe { Self::load([self.floats(), after.floats()].as_flattened()[1..].as_ptr().cast()) }
    }

    /// Writes eight rows of four words as four rows of eight. Strides are in bytes.
    ///
    /// # Safety
    /// Both matrices are valid and apart.
    #[inline(always)]
    unsafe fn transpose_8x4(from: *const u8, stride: usize, to: *mut u8, to_stride: usize) {
        for column in 0..4 {
            for row in 0..8 {
                // SAFETY: the caller's promise.
                unsafe {
                    to.add(column * to_stride + 4 * row)
                        .copy_from_nonoverlapping(from.add(row * stride + 4 * column), 4)
                };
            }
        }
    }

    /// Replaces each half by its entry, counted modulo the table's length, which is 256 or 512.
    #[inline(always)]
    fn lookup_halves(self, table: &[u16]) -> Self {
        let halves: [u16; 2 * LANES] = bytemuck::cast(self.floats());
        Self::from_floats(&bytemuck::cast(halves.map(|index| table[usize::from(index) % table.len()])))
    }

    /// Adds the products of the halves, read as BF16, to the floats of `sum`. Subnormal numbers may count as zero.
    ///
    /// # Safety
    /// The vector's level [has such products](super::Level::has_bf16_products).
    #[inline(always)]
    unsafe fn add_bf16_products(self, other: Self, sum: Self) -> Self {
        let high = Self::splat(0xffff_0000);
        self.shift_left(16).mul_add_floats(other.shift_left(16), (self & high).mul_add_floats(other & high, sum))
    }

    /// Adds [`Self::dot_halves`] to `sum`.
    #[inline(always)]
    fn add_half_products(self, other: Self, sum: Self) -> Self {
        sum.add_words(self.dot_halves(other))
    }

    /// [`Self::add_products`] with one of four adjacent words in every lane. Arm loads all four as one register.
    ///
    /// # Safety
    /// All four are readable, and `word` is below 4.
    #[inline(always)]
    unsafe fn add_products_from(self, words: *const u8, word: usize, partial: Self) -> Self {
        // SAFETY: the caller's promise.
        self.add_products(unsafe { Self::splat_from(words.add(4 * word)) }, partial)
    }

    /// [`Self::mul_add_floats`] with one float in every lane of `factor`, for a tile whose sums fill the registers.
    #[inline(always)]
    fn mul_add_splat(self, factor: Self, term: Self) -> Self {
        self.mul_add_floats(factor, term)
    }

    /// Two vectors in the form that [`Self::add_paired_products`] takes.
    #[inline(always)]
    fn paired(vectors: [Self; 2]) -> [Self; 2] {
        vectors
    }

    #[inline(always)]
    fn unpaired(vectors: [Self; 2]) -> [Self; 2] {
        vectors
    }

    /// [`Self::add_products`] for a pair of vectors of bytes, which meet two words of inputs for each of a pair of sums.
    #[inline(always)]
    fn add_paired_products([first, second]: [Self; 2], inputs: [[u32; 2]; 2], sums: [Self; 2]) -> [Self; 2] {
        let add = inlined!(
            |[a, b]: [u32; 2], sum| second.add_products(Self::splat(b), first.add_products(Self::splat(a), sum))
        );
        [add(inputs[0], sums[0]), add(inputs[1], sums[1])]
    }

    /// 32 bytes for each [side](Self::HAS_SIDES).
    ///
    /// # Safety
    /// They are readable.
    unsafe fn load_sides(from: [*const u8; 2]) -> Self {
        // SAFETY: the caller's promise.
        Self::from_words(&bytemuck::cast(from.map(|from| unsafe { from.cast::<[u8; 32]>().read() })))
    }

    /// For each side, the low nibbles of 16 bytes and then their high ones, each in a byte.
    ///
    /// # Safety
    /// They are readable.
    unsafe fn load_nibbles(from: [*const u8; 2]) -> Self {
        // SAFETY: the caller's promise.
        let sides = from.map(|from| unsafe { from.cast::<[u8; 16]>().read() });
        Self::from_words(&bytemuck::cast(sides.map(|bytes| [0, 4].map(|shift| bytes.map(|byte| byte >> shift & 15)))))
    }

    /// For each side, a byte for each bit of a word: 16 if it is set, or else 0.
    ///
    /// # Safety
    /// The words are readable.
    unsafe fn load_fifth_bits(from: [*const u8; 2]) -> Self {
        // SAFETY: the caller's promise.
        let words = from.map(|from| unsafe { from.cast::<u32>().read_unaligned() });
        let bytes: [u8; BYTES] = std::array::from_fn(|bit| (words[bit / 32] >> (bit % 32) & 1) as u8 * 16);
        Self::from_words(&bytemuck::cast(bytes))
    }

    /// Takes `N` lanes, which is 1, 2 or 4, from each vector in turn. It works within each four lanes, or each side if
    /// `N` is 4: the first result gets the first half of those, and the second the rest.
    fn zip_lanes<const N: usize>(self, other: Self) -> [Self; 2] {
        let (both, span) = ([self.floats(), other.floats()], 4.max(2 * N));
        [0, span / 2].map(|half| {
            let source = |lane: usize| lane / span * span + half + lane % span / (2 * N) * N + lane % N;
            Self::from_floats(&std::array::from_fn(|lane| both[lane / N % 2][source(lane)]))
        })
    }

    fn add_halves(self, other: Self) -> Self {
        let [a, b]: [[u16; 2 * LANES]; 2] = bytemuck::cast([self.floats(), other.floats()]);
        let sums: [u16; 2 * LANES] = std::array::from_fn(|half| a[half].wrapping_add(b[half]));
        Self::from_words(&bytemuck::cast(sums))
    }

    /// For each half of a lane, the sum of the products of its two signed bytes. No byte of `other` is -128. It takes
    /// less work if `self` is the same in many calls.
    fn dot_byte_pairs(self, other: Self) -> Self {
        let [a, b]: [[[i8; 2]; 2 * LANES]; 2] = bytemuck::cast([self.floats(), other.floats()]);
        let sum = |half: usize| (0..2).map(|byte| i16::from(a[half][byte]) * i16::from(b[half][byte])).sum();
        Self::from_words(&bytemuck::cast(std::array::from_fn::<i16, { 2 * LANES }, _>(sum)))
    }

    /// Makes the compiler finish this value here. Left alone, it regroups chains of integer sums and runs out of registers.
    #[inline(always)]
    fn pinned(self) -> Self {
        self
    }

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0)
    }

    #[inline(always)]
    fn splat_byte(byte: u8) -> Self {
        Self::splat(u32::from_ne_bytes([byte; 4]))
    }

    #[inline(always)]
    fn splat_float(value: f32) -> Self {
        Self::splat(value.to_bits())
    }

    /// # Safety
    /// A word is readable.
    #[inline(always)]
    unsafe fn splat_from(from: *const u8) -> Self {
        // SAFETY: the caller's promise.
        Self::splat(unsafe { from.cast::<u32>().read_unaligned() })
    }

    /// Sixteen unsigned bytes, each in a lane of its own.
    #[inline(always)]
    fn from_bytes(bytes: &[u8; LANES]) -> Self {
        // SAFETY: the array holds sixteen bytes.
        unsafe { Self::load_bytes(bytes.as_ptr()) }
    }

    #[inline(always)]
    fn from_words(words: &[u32; LANES]) -> Self {
        Self::from_floats(bytemuck::cast_ref(words))
    }

    #[inline(always)]
    fn from_floats(floats: &[f32; LANES]) -> Self {
        // SAFETY: the array is a vector long.
        unsafe { Self::load(floats.as_ptr().cast()) }
    }

    #[inline(always)]
    fn floats(self) -> [f32; LANES] {
        let mut floats = [0.0; LANES];
        // SAFETY: the array is a vector long.
        unsafe { self.store(floats.as_mut_ptr().cast()) };
        floats
    }

    /// [`math::exp_nonpositive`] in each lane.
    #[inline(always)]
    fn exp_nonpositive(self) -> Self {
        let (x, offset) = (Self::splat_float(-88.0).max_floats(self), Self::splat_float(math::EXPONENT_ROUNDER));
        let rounded = x.mul_add_floats(Self::splat_float(LOG2_E), offset);
        let rest = rounded.sub_floats(offset).mul_add_floats(Self::splat_float(-LN_2), x);
        let mut sum = Self::splat_float(math::EXP_SERIES[5]);
        unroll!(degree in [4, 3, 2, 1, 0] {
            sum = sum.mul_add_floats(rest, Self::splat_float(math::EXP_SERIES[degree]));
        });
        sum.mul_floats(rounded.shift_left(23))
    }

    /// The field of `width` bits at `offset` in each byte, moved to bit `place`.
    #[inline(always)]
    fn byte_field(self, offset: usize, width: usize, place: usize) -> Self {
        let moved = if offset >= place { self.shift_right(offset - place) } else { self.shift_left(place - offset) };
        moved & Self::splat_byte((((1u32 << width) - 1) << place) as u8)
    }
}
