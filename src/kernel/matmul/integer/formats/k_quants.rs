//! Formats of 256 weights with small integer scales.

use super::super::scheme::{Foldable, Nested, NestedWithMinimums, Sink};
use super::simple::iq4_weights;
use super::{Blocks, Format, finish, signed_scale, unsigned_scale};
use crate::dtype::Type;
use crate::simd::vector::Vector;

/// Ends a slice whose word `factors` holds the F16 of its scales and of its minimums, which are subtracted.
/// `minimums` gives four at a time, as bytes.
#[inline(always)]
fn finish_with_minimums<V: Vector>(sink: &mut impl Sink<V>, factors: V, minimums: impl Fn(usize) -> V) {
    let pairs = inlined!(|pair: usize| minimums(pair / 2).shift_right(pair % 2 * 8) & V::splat(0x00ff_00ff));
    sink.finish((factors ^ V::splat(1 << 31)).split_f16(), pairs);
}

/// The two-bit fields of a group among the 16 words from `first`.
#[inline(always)]
pub(super) fn two_bits<V: Vector>(block: &impl Blocks<V>, first: usize, half: usize, field: usize, step: usize) -> V {
    block.bytes(first + 8 * half, step).byte_field(2 * field, 2, 0)
}

pub struct Q2K;

impl Format for Q2K {
    const TYPE: Type = Type::Q2_K;
    type Scheme = Foldable<NestedWithMinimums<2, 4>>;
    const DIRECT_COLUMNS: usize = 8;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0, 17]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        for half in 0..2 {
            unroll!(field in [0, 1, 2, 3] {
                let (bytes, byte) = (block.word(2 * half + field / 2).byte_field(0, 4, 0), field % 2 * 2);
                let scales = [unsigned_scale(bytes, byte), unsigned_scale(bytes, byte + 1)];
                sink.group(4 * half + field, scales, inlined!(|step| two_bits(&block, 4, half, field, step)));
            });
        }
        finish_with_minimums(sink, block.word(20), inlined!(|word| block.word(word).byte_field(4, 4, 0)));
    }
}

pub struct Q3K;

impl Format for Q3K {
    const TYPE: Type = Type::Q3_K;
    type Scheme = Foldable<Nested<2, 4>>;
    const OFFSET: i16 = 4;
    const WIDE_DIRECT_COLUMNS: usize = 4;
    const SCALE_WORDS: Option<&[usize]> = Some(&[23]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        unroll!(half in [0, 1] {
            unroll!(field in [0, 1, 2, 3] {
                let low = block.word(24 + field / 2).byte_field(4 * half, 4, 0);
                let high = block.word(26).byte_field(4 * half + field / 2 * 2, 2, 4);
                let (bytes, byte) = ((low | high).add_bytes(V::splat_byte(-32i8 as u8)), field % 2 * 2);
                let weights = inlined!(|step| {
                    two_bits(&block, 8, half, field, step) | block.bytes(0, step).byte_field(4 * half + field, 1, 2)
                });
                sink.group(4 * half + field, [signed_scale(bytes, byte), signed_scale(bytes, byte + 1)], weights);
            });
        });
        finish(sink, block.scale());
    }
}

/// Four of the six-bit scales (`which` 0) or minimums (1) that Q4_K and Q5_K keep in words 1 to 3.
#[inline(always)]
fn six_bit_fields<V: Vector>(block: &impl Blocks<V>, which: usize, half: usize) -> V {
    let first_four = block.word(1 + which);
    if half == 0 {
        first_four.byte_field(0, 6, 0)
    } else {
        block.word(3).byte_field(4 * which, 4, 0) | first_four.byte_field(6, 2, 4)
    }
}

pub struct Q4K;

impl Format for Q4K {
    const TYPE: Type = Type::Q4_K;
    type Scheme = NestedWithMinimums<1, 8>;
    const DIRECT_COLUMNS: usize = 8;
    const WIDE_DIRECT_COLUMNS: usize = 16;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        for pair in 0..4 {
            let bytes = six_bit_fields(&block, 0, pair / 2);
            unroll!(nibble in [0, 1] {
                let weights = inlined!(|step: usize| block.bytes(4 + 8 * pair, step).byte_field(4 * nibble, 4, 0));
                sink.group(2 * pair + nibble, [unsigned_scale(bytes, pair % 2 * 2 + nibble); 2], weights);
            });
        }
        finish_with_minimums(sink, block.word(0), inlined!(|half| six_bit_fields(&block, 1, half)));
    }
}

pub struct Q5K;

impl Format for Q5K {
    const TYPE: Type = Type::Q5_K;
    type Scheme = NestedWithMinimums<1, 4>;
    const WIDE_DIRECT_COLUMNS: usize = 4;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        unroll!(pair in [0, 1, 2, 3] {
            let bytes = six_bit_fields(&block, 0, pair / 2);
            unroll!(nibble in [0, 1] {
                let group = 2 * pair + nibble;
                let weights = inlined!(|step: usize| {
                    let fifth_bits = block.bytes(4, step).byte_field(group, 1, 4);
                    block.bytes(12 + 8 * pair, step).byte_field(4 * nibble, 4, 0) | fifth_bits
                });
                sink.group(group, [unsigned_scale(bytes, group % 4); 2], weights);
            });
        });
        finish_with_minimums(sink, block.word(0), inlined!(|half| six_bit_fields(&block, 1, half)));
    }
}

pub struct Q6K;

impl Format for Q6K {
    const TYPE: Type = Type::Q6_K;
    type Scheme = Nested<2, 4>;
    const OFFSET: i16 = 32;
    const DIRECT_COLUMNS: usize = 6;
    const SCALE_WORDS: Option<&[usize]> = Some(&[48]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        for half in 0..2 {
            unroll!(field in [0, 1, 2, 3] {
                let (bytes, byte) = (block.word(48 + 2 * half + field / 2), field % 2 * 2);
                let weights = inlined!(|step: usize| {
                    let low = block.bytes(16 * half + field % 2 * 8, step).byte_field(field / 2 * 4, 4, 0);
                    low | block.bytes(32 + 8 * half, step).byte_field(2 * field, 2, 4)
                });
                sink.group(4 * half + field, [signed_scale(bytes, byte), signed_scale(bytes, byte + 1)], weights);
            });
        }
        finish(sink, block.scale());
    }
}

pub struct Iq4Xs;

impl Format for Iq4Xs {
    const TYPE: Type = Type::IQ4_XS;
    type Scheme = Nested<1, 1>;
    const NEGATABLE: bool = true;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        // Each byte gets the high bits of two scales, as word 1 has their low ones.
        let highs = block.word(0).pick_bytes(0x0303_0202);
        let highs = (highs & V::splat(0x000f_000f)) | (highs.shift_right(4) & V::splat(0x0f00_0f00));
        let scales = inlined!(|which: usize| {
            (block.word(1).byte_field(4 * which, 4, 0) | highs.byte_field(2 * which, 2, 4))
                .add_bytes(V::splat_byte(-32i8 as u8))
        });
        let (even, odd) = (scales(0), scales(1));
        for pair in 0..4 {
            unroll!(which in [0, 1] {
                let (group, scale) = (2 * pair + which, signed_scale([even, odd][which], pair));
                let bytes = inlined!(|step| iq4_weights(block.nibbles(2 + 4 * group, step)));
                sink.group(group, [scale; 2], inlined!(|step| block.whole_bytes(step, bytes)));
            });
        }
        finish(sink, block.word(0).split_f16()[0]);
    }
}
