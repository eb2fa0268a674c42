//! Decodes one block of 16 rows at once. Each lane is a row, so the code reads like that for a single block.

mod codebook;
mod grid;
mod k_quants;
mod signed_grid;
mod simple;
mod ternary;

use self::signed_grid::Grid;
use super::blocks::{Blocks, bits_of_step};
use super::scheme::{Inputs, SchemeType, Sink};
use crate::dtype::Type;
use crate::simd::vector::Vector;

pub trait Format: 'static {
    const TYPE: Type;
    type Scheme: SchemeType;
    /// What a centered scheme's weights exceed their values by. Their sum must stay below 128.
    const OFFSET: i16 = 0;
    /// For weights of whole bytes: none is -128, so they can take the signs of their inputs.
    const NEGATABLE: bool = false;
    /// The most columns of a direct product at the `avx2` level. Beyond one pass, that pays only if decoding is cheap.
    const DIRECT_COLUMNS: usize = 4;
    /// The same with AVX-512 VNNI. A decoder that is unrolled whole has no registers for eight.
    const WIDE_DIRECT_COLUMNS: usize = 8;
    /// Set if the decoder reads its weights only through the methods of [`Blocks`] that take a step. It lists the first
    /// of every four words that hold its scales.
    const SCALE_WORDS: Option<&[usize]> = None;
    /// Set if the decoder is [`signed_grid::decode`].
    const SIGNED_GRID: Option<&Grid> = None;

    /// Passes on the block's groups, numbered from `first`, and finishes a nested slice.
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>);
}

/// What the format's decoder needs of the inputs.
pub fn inputs<V: Vector, F: Format>() -> Inputs {
    Inputs {
        offset: if F::Scheme::SCHEME.whole_bytes { V::SIGNED_BIAS.into() } else { F::OFFSET },
        woven: F::SIGNED_GRID.is_some_and(Grid::fits_registers::<V>),
    }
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

/// Byte `byte` of each lane as an integer scale.
#[inline(always)]
fn unsigned_scale<V: Vector>(bytes: V, byte: usize) -> V {
    bytes.pick_bytes(0x8000_8000 | (byte as u32 * 0x0001_0001))
}

#[inline(always)]
fn signed_scale<V: Vector>(bytes: V, byte: usize) -> V {
    bytes.pick_bytes(0x0080_0080 | (byte as u32 * 0x0100_0100)).signed_high_bytes()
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
