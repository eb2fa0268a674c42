//! Decodes one block of 16 rows at once. Each lane is a row, so the code reads like that for a single block.

mod codebook;
mod grid;
mod k_quants;
mod simple;
mod ternary;

use std::marker::PhantomData;

use super::super::weights::{BlockParts, STRIP};
use super::PASS_COLUMNS;
use super::scheme::{SchemeType, Sink};
use crate::dtype::Type;
use crate::simd::vector::{BYTES, Vector};

pub trait Format: 'static {
    const TYPE: Type;
    type Scheme: SchemeType;
    /// What a centered scheme's weights exceed their values by. Their sum must stay below 128.
    const OFFSET: i16 = 0;
    /// The most columns of a direct product at the `avx2` level. Beyond one pass, that pays only if decoding is cheap.
    const DIRECT_COLUMNS: usize = PASS_COLUMNS;

    /// Passes on the block's groups, numbered from `first`, and finishes a nested slice.
    fn decode<V: Vector>(block: StripBlock<V, Self>, first: usize, sink: &mut impl Sink<V>);
}

/// Picks functions for one format.
pub trait FormatSelector {
    type Output;
    fn with<F: Format>(self) -> Self::Output;
}

pub fn select<S: FormatSelector>(dtype: Type, selector: S) -> Option<S::Output> {
    macro_rules! among {
        ($($family:ident: $($format:ident),+;)+) => {
            match dtype {
                $($(<$family::$format as Format>::TYPE => Some(selector.with::<$family::$format>()),)+)+
                _ => None,
            }
        };
    }
    among! {
        simple: Q1, Q2, Q4, Q4Min, Q5, Q5Min, Q8, Iq4Nl, Mxfp4, Nvfp4;
        k_quants: Q2K, Q3K, Q4K, Q5K, Q6K, Iq4Xs;
        grid: Iq1S, Iq1M, Iq2Xxs, Iq2Xs, Iq2S, Iq3Xxs, Iq3S;
        ternary: Tq1, Tq2;
    }
}

type Marker<V, F> = PhantomData<(V, fn(&F))>;

/// The interleaved blocks of a strip at one place.
pub struct StripBlock<V, F: ?Sized> {
    start: *const u8,
    types: Marker<V, F>,
}

impl<V: Vector, F: Format + ?Sized> StripBlock<V, F> {
    const PARTS: BlockParts = BlockParts::of(F::TYPE);

    /// # Safety
    /// 16 interleaved blocks of the format start here.
    #[inline(always)]
    pub unsafe fn new(start: *const u8) -> Self {
        Self { start, types: PhantomData }
    }

    /// Words are counted without the odd field.
    #[inline(always)]
    fn word(&self, index: usize) -> V {
        debug_assert!(index < Self::PARTS.words);
        // SAFETY: the decoders in this module, which the tests run with the assertion on, stay inside the block.
        unsafe { V::load(self.start.add(STRIP * Self::PARTS.odd_bytes + BYTES * index)) }
    }

    /// The odd field as an F16.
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

    /// Step `step` of 32 weights in the four words from `first`: their low nibbles, and then their high ones.
    #[inline(always)]
    fn nibbles(&self, first: usize, step: usize) -> V {
        self.word(first + step % 4).byte_field(step / 4 * 4, 4, 0)
    }
}

/// Byte `byte` of each lane as an integer scale.
#[inline(always)]
fn unsigned_scale<V: Vector>(bytes: V, byte: usize) -> V {
    bytes.pick_bytes(0x8000_8000 | (byte as u32 * 0x0001_0001))
}

#[inline(always)]
fn signed_scale<V: Vector>(bytes: V, byte: usize) -> V {
    bytes.pick_bytes(0x0080_0080 | (byte as u32 * 0x0100_0100)).signed_high_bytes()
}

/// 0xff for each of the four weights of step `step` whose bit is set among the 32 of `bits`.
#[inline(always)]
fn bits_of_step<V: Vector>(bits: V, step: usize) -> V {
    let mask = V::splat(0x0804_0201 << (step % 2 * 4));
    (bits.pick_bytes((step / 2) as u32 * 0x0101_0101) & mask).equal_bytes(mask)
}

/// A step of weights that use all eight bits, from `bytes`, which gives four at a time raised by the vector's bias.
#[inline(always)]
fn whole_bytes<V: Vector>(step: usize, bytes: impl Fn(usize) -> V) -> V {
    if V::NARROW_PARTIALS { bytes(step / 2).shift_left(8 - step % 2 * 8).signed_high_bytes() } else { bytes(step) }
}

/// Signed values as a lookup table, each raised by `offset`.
const fn raised(values: [i8; 16], offset: i16) -> [u8; 16] {
    let (mut table, mut index) = ([0; 16], 0);
    while index < 16 {
        table[index] = (values[index] as i16 + offset) as u8;
        index += 1;
    }
    table
}

/// Ends a nested slice that has no minimums.
#[inline(always)]
fn finish<V: Vector>(sink: &mut impl Sink<V>, factor: V) {
    sink.finish([factor; 2], inlined!(|_| factor));
}
