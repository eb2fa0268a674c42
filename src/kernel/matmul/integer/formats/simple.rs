//! Formats with a float scale for each group or half of one.

use super::super::scheme::{Flat, FlatWithMinimum, Sink};
use super::{Blocks, Format, bits_of_step, raised};
use crate::dtype::Type;
use crate::dtype::codebooks::{FP4_VALUES, IQ4_NL_VALUES};
use crate::simd::vector::Vector;

const FP4_OFFSET: i16 = 12;
const FP4: [u8; 16] = raised(FP4_VALUES, FP4_OFFSET);

/// The weights that nibbles stand for in the IQ4 formats.
#[inline(always)]
pub(super) fn iq4_weights<V: Vector>(nibbles: V) -> V {
    nibbles.lookup(&const { raised(IQ4_NL_VALUES, V::SIGNED_BIAS as i16) })
}

pub struct Q1;

impl Format for Q1 {
    const TYPE: Type = Type::Q1_0;
    type Scheme = Flat<1, 8>;
    const OFFSET: i16 = 1;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        for group in 0..4 {
            let weights = inlined!(|step| bits_of_step(block.word(group), step) & V::splat_byte(2));
            sink.group(first + group, [block.scale(); 2], weights);
        }
    }
}

pub struct Q2;

impl Format for Q2 {
    const TYPE: Type = Type::Q2_0;
    type Scheme = Flat<1, 8>;
    const OFFSET: i16 = 1;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        for group in 0..2 {
            let weights = inlined!(|step: usize| {
                // A byte holds a whole step, so its four fields are spread over the lane.
                let byte = block.word(2 * group + step / 4).pick_bytes(0x8080_8000 | (step % 4) as u32);
                let nibbles = byte | byte.shift_left(12);
                (nibbles | nibbles.shift_left(6)) & V::splat_byte(3)
            });
            sink.group(first + group, [block.scale(); 2], weights);
        }
    }
}

pub struct Q4;

impl Format for Q4 {
    const TYPE: Type = Type::Q4_0;
    type Scheme = Flat<1, 8>;
    const OFFSET: i16 = 8;
    const DIRECT_COLUMNS: usize = 8;
    const SCALE_WORDS: Option<&[usize]> = Some(&[]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        sink.group(first, [block.scale(); 2], inlined!(|step| block.nibbles(0, step)));
    }
}

pub struct Q4Min;

impl Format for Q4Min {
    const TYPE: Type = Type::Q4_1;
    type Scheme = FlatWithMinimum<1, 8>;
    const DIRECT_COLUMNS: usize = 8;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        sink.group(first, block.word(0).split_f16(), inlined!(|step| block.nibbles(1, step)));
    }
}

/// A word of fifth bits at `first`, and then the nibbles.
#[inline(always)]
fn five_bits<V: Vector>(block: &impl Blocks<V>, first: usize, step: usize) -> V {
    block.nibbles(first + 1, step) | block.fifth_bits(first, step)
}

pub struct Q5;

impl Format for Q5 {
    const TYPE: Type = Type::Q5_0;
    type Scheme = Flat<1, 8>;
    const OFFSET: i16 = 16;
    const SCALE_WORDS: Option<&[usize]> = Some(&[]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        sink.group(first, [block.scale(); 2], inlined!(|step| five_bits(&block, 0, step)));
    }
}

pub struct Q5Min;

impl Format for Q5Min {
    const TYPE: Type = Type::Q5_1;
    type Scheme = FlatWithMinimum<1, 8>;
    /// Centering halves the sums, so that a whole group fits in 16 bits. The minimum makes up for it.
    const OFFSET: i16 = 16;
    const SCALE_WORDS: Option<&[usize]> = Some(&[0]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        let [scale, minimum] = block.word(0).split_f16();
        let center = scale.mul_add_floats(V::splat_float(Self::OFFSET.into()), minimum);
        sink.group(first, [scale, center], inlined!(|step| five_bits(&block, 1, step)));
    }
}

pub struct Q8;

impl Format for Q8 {
    const TYPE: Type = Type::Q8_0;
    type Scheme = Flat<1, 1>;
    const DIRECT_COLUMNS: usize = 8;
    const SCALE_WORDS: Option<&[usize]> = Some(&[]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        sink.group(
            first,
            [block.scale(); 2],
            inlined!(
                |step| block.whole_bytes(step, inlined!(|step| block.bytes(0, step) ^ V::splat_byte(V::SIGNED_BIAS)))
            ),
        );
    }
}

pub struct Iq4Nl;

impl Format for Iq4Nl {
    const TYPE: Type = Type::IQ4_NL;
    type Scheme = Flat<1, 1>;
    const NEGATABLE: bool = true;
    const SCALE_WORDS: Option<&[usize]> = Some(&[]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        sink.group(
            first,
            [block.scale(); 2],
            inlined!(|step| block.whole_bytes(step, inlined!(|step| iq4_weights(block.nibbles(0, step))))),
        );
    }
}

pub struct Mxfp4;

impl Format for Mxfp4 {
    const TYPE: Type = Type::MXFP4;
    type Scheme = Flat<1, 8>;
    const OFFSET: i16 = FP4_OFFSET;
    const DIRECT_COLUMNS: usize = 8;
    const SCALE_WORDS: Option<&[usize]> = Some(&[]);

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        // 2 to the power of the byte less 128. The second form is the larger just where that is subnormal.
        let exponent = block.odd_byte();
        let normal = exponent.add_words(V::splat(u32::MAX)).shift_left(23);
        let scale = normal.max_floats(exponent.add_words(V::splat(1)).shift_left(21));
        sink.group(first, [scale; 2], inlined!(|step| block.nibbles(0, step).lookup(&FP4)));
    }
}

pub struct Nvfp4;

impl Format for Nvfp4 {
    const TYPE: Type = Type::NVFP4;
    type Scheme = Flat<2, 4>;
    const OFFSET: i16 = FP4_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, first: usize, sink: &mut impl Sink<V>) {
        // The byte for NaN counts as zero. The rest of an E4M3 is the top of an F16 that is 128 times too small, given
        // that the table holds doubled values.
        let bytes = block.word(0);
        let bytes = bytes & (bytes.equal_bytes(V::splat_byte(0x7f)) ^ V::splat_byte(0xff)) & V::splat_byte(0x7f);
        for group in 0..2 {
            let [low, high] = bytes.pick_bytes(0x8001_8000 + 0x0002_0002 * group as u32).shift_left(7).split_f16();
            let scales = [low.mul_floats(V::splat_float(128.0)), high.mul_floats(V::splat_float(128.0))];
            let weights = inlined!(|step: usize| {
                block.word(1 + 4 * group + step / 4 * 2 + step % 2).byte_field(step / 2 % 2 * 4, 4, 0).lookup(&FP4)
            });
            sink.group(first + group, scales, weights);
        }
    }
}
