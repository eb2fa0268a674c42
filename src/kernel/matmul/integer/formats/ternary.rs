//! Weights of -1, 0 and 1 under one scale.

use super::super::scheme::{Foldable, Nested, Sink};
use super::k_quants::two_bits;
use super::{Blocks, Format, finish};
use crate::dtype::Type;
use crate::simd::vector::Vector;

const UNIT_SCALE: u32 = 0x0001_0001;

pub struct Tq1;

/// The word that holds each step, and the power of three that brings its digit to the top of each byte.
const TQ1_STEPS: [(usize, u32); 64] = {
    let (mut steps, mut step) = ([(0, 0); 64], 0);
    while step < 64 {
        let (word, digit) = match step {
            0..40 => (step % 8, step / 8),
            40..60 => (8 + step % 4, (step - 40) / 4),
            _ => (12, step - 60),
        };
        steps[step] = (word, 3u32.pow(digit as u32));
        step += 1;
    }
    steps
};

impl Format for Tq1 {
    const TYPE: Type = Type::TQ1_0;
    type Scheme = Foldable<Nested<1, 8>>;
    const OFFSET: i16 = 1;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let low_bytes = V::splat(0x00ff_00ff);
        for group in 0..8 {
            let weights = inlined!(|step: usize| {
                let (word, power) = TQ1_STEPS[8 * group + step];
                // A byte is a fraction in base three; tripling it carries the top digit into the byte above.
                let digits = inlined!(|bytes: V| {
                    let fraction = (bytes & low_bytes).mul_words(V::splat(power)) & low_bytes;
                    fraction.add_words(fraction).add_words(fraction) & V::splat(0x0300_0300)
                });
                digits(block.word(word)).shift_right(8) | digits(block.word(word).shift_right(8))
            });
            sink.group(group, [V::splat(UNIT_SCALE); 2], weights);
        }
        finish(sink, block.scale());
    }
}

pub struct Tq2;

impl Format for Tq2 {
    const TYPE: Type = Type::TQ2_0;
    type Scheme = Foldable<Nested<1, 8>>;
    const OFFSET: i16 = 1;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        for group in 0..8 {
            let weights = inlined!(|step| two_bits(&block, 0, group / 4, group % 4, step));
            sink.group(group, [V::splat(UNIT_SCALE); 2], weights);
        }
        finish(sink, block.scale());
    }
}
