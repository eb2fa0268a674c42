//! The two ways in which a decoder reads one block of each of 16 rows.

use std::marker::PhantomData;
use std::ops::Range;

use super::super::weights::{BlockParts, STRIP};
use super::formats::Format;
use crate::simd::opaque;
use crate::simd::vector::{BYTES, Vector};

/// Each lane of a word or a scale is a row. The 32 weights that each row has in a group come as eight *steps*, and the
/// implementation decides which weights a step holds. So a decoder treats every byte of every step alike.
///
/// Words are counted without the odd field.
pub trait Blocks<V: Vector> {
    fn word(&self, index: usize) -> V;
    /// The odd field as an F16.
    fn scale(&self) -> V;
    fn odd_byte(&self) -> V;

    /// A step of the eight words from `first`.
    fn bytes(&self, first: usize, step: usize) -> V;
    /// A step of the four words from `first`: their low nibbles, and then their high ones.
    fn nibbles(&self, first: usize, step: usize) -> V;
    /// A step of the bits of a word, with 16 for each that is set.
    fn fifth_bits(&self, word: usize, step: usize) -> V;
    /// A step of weights that use all eight bits, in the form that the sink takes. `bytes` gives their steps, raised by
    /// the vector's bias.
    fn whole_bytes(&self, step: usize, bytes: impl Fn(usize) -> V) -> V;
}

/// 0xff for each of the four weights of step `step` whose bit is set among the 32 in each lane of `bits`.
#[inline(always)]
pub fn bits_of_step<V: Vector>(bits: V, step: usize) -> V {
    let mask = V::splat(0x0804_0201 << (step % 2 * 4));
    (bits.pick_bytes((step / 2) as u32 * 0x0101_0101) & mask).equal_bytes(mask)
}

/// Interleaved blocks. A step is four weights of every row.
pub struct Interleaved<F> {
    start: *const u8,
    format: PhantomData<F>,
}

impl<F: Format> Interleaved<F> {
    const PARTS: BlockParts = BlockParts::of(F::TYPE);

    /// # Safety
    /// 16 interleaved blocks of the format start here.
    #[inline(always)]
    pub unsafe fn new(start: *const u8) -> Self {
        Self { start, format: PhantomData }
    }
}

impl<V: Vector, F: Format> Blocks<V> for Interleaved<F> {
    #[inline(always)]
    fn word(&self, index: usize) -> V {
        debug_assert!(index < Self::PARTS.words);
        // SAFETY: the decoders, which the tests run with the assertion on, stay inside the block.
        unsafe { V::load(self.start.add(STRIP * Self::PARTS.odd_bytes + BYTES * index)) }
    }

    #[inline(always)]
    fn scale(&self) -> V {
        debug_assert!(Self::PARTS.odd_bytes == 2);
        // SAFETY: the odd fields come first.
        unsafe { V::load_f16(self.start) }
    }

    #[inline(always)]
    fn odd_byte(&self) -> V {
        // SAFETY: the odd fields come first.
        unsafe { V::load_bytes(self.start) }
    }

    #[inline(always)]
    fn bytes(&self, first: usize, step: usize) -> V {
        self.word(first + step)
    }

    #[inline(always)]
    fn nibbles(&self, first: usize, step: usize) -> V {
        V::byte_field(self.word(first + step % 4), step / 4 * 4, 4, 0)
    }

    #[inline(always)]
    fn fifth_bits(&self, word: usize, step: usize) -> V {
        bits_of_step::<V>(self.word(word), step) & V::splat_byte(16)
    }

    #[inline(always)]
    fn whole_bytes(&self, step: usize, bytes: impl Fn(usize) -> V) -> V {
        if V::NARROW_PARTIALS { bytes(step / 2).shift_left(8 - step % 2 * 8).signed_high_bytes() } else { bytes(step) }
    }
}

/// Blocks that lie in plain rows. Step `n` is the whole group of row `n` on one side, and of row `n + 8` on the other.
pub struct InRows<F> {
    /// Where the words of rows 0, 4, 8 and 12 start. With the stride, these reach all rows from few registers.
    starts: [*const u8; 4],
    stride: usize,
    scales: Interleaved<F>,
}

impl<F: Format> InRows<F> {
    /// # Safety
    /// Each of 16 rows has a block from `first` on. `scales` has their odd fields and [`Format::SCALE_WORDS`], where
    /// interleaved blocks would.
    #[inline(always)]
    pub unsafe fn new(first: *const u8, stride: usize, scales: *const u8) -> Self {
        let start = inlined!(|row: usize| opaque(first.wrapping_add(Interleaved::<F>::PARTS.words_at + row * stride)));
        let scales = Interleaved { start: scales, format: PhantomData };
        Self { starts: [start(0), start(4), start(8), start(12)], stride, scales }
    }

    /// Where some words of the two rows of a step start.
    #[inline(always)]
    fn sides(&self, words: Range<usize>, step: usize) -> [*const u8; 2] {
        debug_assert!(words.end <= Interleaved::<F>::PARTS.words && step < 8);
        let offset = step % 4 * self.stride + 4 * words.start;
        [self.starts[step / 4].wrapping_add(offset), self.starts[step / 4 + 2].wrapping_add(offset)]
    }
}

impl<V: Vector, F: Format> Blocks<V> for InRows<F> {
    #[inline(always)]
    fn word(&self, index: usize) -> V {
        debug_assert!(F::SCALE_WORDS.unwrap_or_default().iter().any(|&first| (first..first + 4).contains(&index)));
        self.scales.word(index)
    }

    #[inline(always)]
    fn scale(&self) -> V {
        self.scales.scale()
    }

    #[inline(always)]
    fn odd_byte(&self) -> V {
        self.scales.odd_byte()
    }

    #[inline(always)]
    fn bytes(&self, first: usize, step: usize) -> V {
        // SAFETY: the decoders, which the tests run with the assertion in `sides` on, stay inside the block.
        unsafe { V::load_sides(self.sides(first..first + 8, step)) }
    }

    #[inline(always)]
    fn nibbles(&self, first: usize, step: usize) -> V {
        // SAFETY: as above.
        unsafe { V::load_nibbles(self.sides(first..first + 4, step)) }
    }

    #[inline(always)]
    fn fifth_bits(&self, word: usize, step: usize) -> V {
        // SAFETY: as above.
        unsafe { V::load_fifth_bits(self.sides(word..word + 1, step)) }
    }

    #[inline(always)]
    fn whole_bytes(&self, step: usize, bytes: impl Fn(usize) -> V) -> V {
        bytes(step)
    }
}
