//! Formats of 256 weights with small integer scales.

use super::super::scheme::{Nested, NestedWithMinimums, Sink};
use super::simple::iq4_weights;
use super::{Format, StripBlock, finish, signed_scale, unsigned_scale, whole_bytes};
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
pub(super) fn two_bits<V: Vector, F: Format>(
    block: &StripBlock<V, F>,
    first: usize,
    half: usize,
    field: usize,
    step: usize,
) -> V {
    block.word(first + 8 * half + step).byte_field(2 * field, 2, 0)
}

pub struct Q2K;

impl Format for Q2K {
    const TYPE: Type = Type::Q2_K;
    type Scheme = NestedWithMinimums<2, 4>;
    const DIRECT_COLUMNS: usize = 8;

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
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
    type Scheme = Nested<2, 4>;
    const OFFSET: i16 = 4;

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        for half in 0..2 {
            unroll!(field in [0, 1, 2, 3] {
                let low = block.word(24 + field / 2).byte_field(4 * half, 4, 0);
                let high = block.word(26).shift_right(4 * half).byte_field(field / 2 * 2, 2, 4);
                let (bytes, byte) = ((low | high).add_bytes(V::splat_byte(-32i8 as u8)), field % 2 * 2);
                let weights = inlined!(|step| {
                    two_bits(&block, 8, half, field, step) | block.word(step).shift_right(4 * half).byte_field(field, 1, 2)
                });
                sink.group(4 * half + field, [signed_scale(bytes, byte), signed_scale(bytes, byte + 1)], weights);
            });
        }
        finish(sink, block.scale());
    }
}

/// Four of the six-bit scales (`which` 0) or minimums (1) that Q4_K and Q5_K keep in words 1 to 3.
#[inline(always)]
fn six_bit_fields<V: Vector, F: Format>(block: &StripBlock<V, F>, which: usize, half: usize) -> V {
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

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        for pair in 0..4 {
            let bytes = six_bit_fields(&block, 0, pair / 2);
            unroll!(nibble in [0, 1] {
                let weights = inlined!(|step: usize| block.word(4 + 8 * pair + step).byte_field(4 * nibble, 4, 0));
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

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        for pair in 0..4 {
            let bytes = six_bit_fields(&block, 0, pair / 2);
            unroll!(nibble in [0, 1] {
                let group = 2 * pair + nibble;
                let weights = inlined!(|step: usize| {
                    let fifth_bits = block.word(4 + step).byte_field(group, 1, 0).shift_left(4);
                    block.word(12 + 8 * pair + step).byte_field(4 * nibble, 4, 0) | fifth_bits
                });
                sink.group(group, [unsigned_scale(bytes, group % 4); 2], weights);
            });
        }
        finish_with_minimums(sink, block.word(0), inlined!(|half| six_bit_fields(&block, 1, half)));
    }
}

pub struct Q6K;

impl Format for Q6K {
    const TYPE: Type = Type::Q6_K;
    type Scheme = Nested<2, 4>;
    const OFFSET: i16 = 32;
    const DIRECT_COLUMNS: usize = 6;

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        for half in 0..2 {
            unroll!(field in [0, 1, 2, 3] {
                let (bytes, byte) = (block.word(48 + 2 * half + field / 2), field % 2 * 2);
                let weights = inlined!(|step: usize| {
                    let low = block.word(16 * half + field % 2 * 8 + step).byte_field(field / 2 * 4, 4, 0);
                    low | block.word(32 + 8 * half + step).byte_field(2 * field, 2, 4)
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

    #[inline(always)]
    fn decode<V: Vector>(block: StripBlock<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        for group in 0..8 {
            let low = block.word(1).shift_right(4 * group) & V::splat(0x0f);
            let high = block.word(0).shift_right(12 + 2 * group) & V::splat(0x30);
            let scale = signed_scale((low | high).add_bytes(V::splat_byte(-32i8 as u8)), 0);
            sink.group(
                group,
                [scale; 2],
                inlined!(|step| whole_bytes(step, inlined!(|step| iq4_weights(block.nibbles(2 + 4 * group, step))))),
            );
        }
        finish(sink, block.word(0).split_f16()[0]);
    }
}
