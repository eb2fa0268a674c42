//! Formats that take four or eight weights at a time from a codebook.

use std::mem::MaybeUninit;

use super::super::scheme::{Nested, Sink};
use super::codebook::Codebook;
use super::{Blocks, Format, bits_of_step, finish, raised, unsigned_scale};
use crate::dtype::Type;
use crate::dtype::codebooks::{
    IQ1_S_GRID, IQ1_SHIFT, IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_S_LEVELS, IQ3_XXS_GRID,
    IQ3_XXS_LEVELS,
};
use crate::simd::vector::Vector;

/// A codebook in words, from an expression for byte `$byte` of the word that replaces `$entry`, given as bytes.
macro_rules! recoded {
    ($grid:ident, |$entry:ident, $byte:ident| $value:expr) => {{
        let (mut table, mut index) = ([0u32; $grid.len()], 0);
        while index < 4 * $grid.len() {
            let ($entry, $byte) = ($grid[index / 4].to_le_bytes(), index % 4);
            table[index / 4] |= ($value as u32) << (8 * $byte);
            index += 1;
        }
        Codebook::new(table)
    }};
}

// An entry holds the rank of each weight's level. Eight fit in a word as nibbles: the first four low, the others high.
static IQ1: Codebook<2048, 2> = recoded!(IQ1_S_GRID, |e, i| e[i].wrapping_add(1) | e[i + 4].wrapping_add(1) << 4);
static IQ2_XXS: Codebook<256, 2> = recoded!(IQ2_XXS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ2_XS: Codebook<512, 2> = recoded!(IQ2_XS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ2_S: Codebook<1024, 2> = recoded!(IQ2_S_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ3_XXS: Codebook<256, 4> = recoded!(IQ3_XXS_GRID, |e, i| e[i] / 8);
static IQ3_S: Codebook<512, 4> = recoded!(IQ3_S_GRID, |e, i| e[i] / 2);

/// What each rank stands for, raised by `offset`. Its flipped nibble stands for the negative.
const fn signed_levels<const N: usize>(levels: [i8; N], divisor: i8, offset: i16) -> [u8; 16] {
    let (mut values, mut rank) = ([0; 16], 0);
    while rank < N {
        (values[rank], values[15 - rank]) = (levels[rank] / divisor, -levels[rank] / divisor);
        rank += 1;
    }
    raised(values, offset)
}

const IQ2_OFFSET: i16 = 43;
const IQ2_VALUES: [u8; 16] = signed_levels(IQ2_LEVELS, 1, IQ2_OFFSET);

/// The integer scale `2 n + 1` for the field `n` of `width` bits at `offset` in a lane.
#[inline(always)]
fn odd_scale<V: Vector>(bits: V, offset: usize, width: usize) -> V {
    unsigned_scale((bits.shift_right(offset) & V::splat((1 << width) - 1)).shift_left(1) | V::splat(1), 0)
}

/// Completes bytes of seven signs with the eighth, which makes their number even.
#[inline(always)]
fn with_parity<V: Vector>(signs: V) -> V {
    const ODD: [u8; 16] = [0, 128, 128, 0, 128, 0, 0, 128, 128, 0, 0, 128, 0, 128, 128, 0];
    signs | (signs ^ signs.shift_right(4)).byte_field(0, 4, 0).lookup(&ODD)
}

/// The 32 signs of four adjacent fields of seven.
#[inline(always)]
fn packed_signs<V: Vector>(fields: V) -> V {
    let halves = (fields & V::splat(0x0000_3fff)) | (fields.shift_left(2) & V::splat(0x3fff_0000));
    with_parity((halves & V::splat(0x007f_007f)) | (halves.shift_left(1) & V::splat(0x7f00_7f00)))
}

/// The weights for the ranks in the low nibbles.
#[inline(always)]
fn signed_step<V: Vector>(ranks: V, signs: V, step: usize, values: &[u8; 16]) -> V {
    (ranks ^ bits_of_step(signs, step)).byte_field(0, 4, 0).lookup(values)
}

#[inline(always)]
fn iq2_step<V: Vector>(entries: &[V; 4], signs: V, step: usize) -> V {
    signed_step(entries[step / 2].shift_right(step % 2 * 4), signs, step, &IQ2_VALUES)
}

/// The low bytes of a pair of indices among the words from `first`.
#[inline(always)]
fn low_bytes<V: Vector>(block: &impl Blocks<V>, first: usize, pair: usize) -> V {
    block.word(first + pair / 2).pick_bytes(0x8001_8000 + 0x0002_0002 * (pair % 2) as u32)
}

/// Their high bits, from two adjacent fields of `width` bits at `offset` in a lane.
#[inline(always)]
fn high_bits<V: Vector>(bits: V, offset: usize, width: usize) -> V {
    let (fields, mask) = (bits.shift_right(offset), (1 << width) - 1);
    (fields.shift_left(8) & V::splat(mask << 8)) | (fields.shift_left(24 - width) & V::splat(mask << 24))
}

#[inline(always)]
fn scaled<V: Vector>(scale: V, factor: f32) -> V {
    scale.mul_floats(V::splat_float(factor))
}

pub struct Iq2Xxs;

impl Format for Iq2Xxs {
    const TYPE: Type = Type::IQ2_XXS;
    type Scheme = Nested<1, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = IQ2_XXS.entries(room, inlined!(|pair: usize| low_bytes(&block, pair / 2, pair)));
        for group in 0..8 {
            let entries = entries.of_group(group);
            let fields = block.word(2 * group + 1);
            let signs = packed_signs(fields);
            sink.group(group, [odd_scale(fields, 28, 4); 2], inlined!(|step| iq2_step(&entries, signs, step)));
        }
        finish(sink, scaled(block.scale(), 0.125));
    }
}

/// The two nibbles of a group's byte among the words from `first`, as scales.
#[inline(always)]
fn nibble_scales<V: Vector>(block: &impl Blocks<V>, first: usize, group: usize) -> [V; 2] {
    let word = block.word(first + group / 4);
    [odd_scale(word, group % 4 * 8, 4), odd_scale(word, group % 4 * 8 + 4, 4)]
}

pub struct Iq2Xs;

impl Format for Iq2Xs {
    const TYPE: Type = Type::IQ2_XS;
    type Scheme = Nested<2, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = IQ2_XS.entries(room, inlined!(|pair| block.word(pair)));
        for group in 0..8 {
            let entries = entries.of_group(group);
            let high_bytes =
                block.word(2 * group).pick_bytes(0x8080_0301) | block.word(2 * group + 1).pick_bytes(0x0301_8080);
            let signs = with_parity(high_bytes.byte_field(1, 7, 0));
            sink.group(group, nibble_scales(&block, 16, group), inlined!(|step| iq2_step(&entries, signs, step)));
        }
        finish(sink, scaled(block.scale(), 0.125));
    }
}

pub struct Iq2S;

impl Format for Iq2S {
    const TYPE: Type = Type::IQ2_S;
    type Scheme = Nested<2, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let high = inlined!(|pair: usize| high_bits(block.word(16 + pair / 8), pair % 8 * 4, 2));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = IQ2_S.entries(room, inlined!(|pair| low_bytes(&block, 0, pair) | high(pair)));
        for group in 0..8 {
            let entries = entries.of_group(group);
            let weights = inlined!(|step| iq2_step(&entries, block.word(8 + group), step));
            sink.group(group, nibble_scales(&block, 18, group), weights);
        }
        finish(sink, scaled(block.scale(), 0.125));
    }
}

pub struct Iq3Xxs;

impl Format for Iq3Xxs {
    const TYPE: Type = Type::IQ3_XXS;
    type Scheme = Nested<2, 4>;
    /// All magnitudes are even, and are halved.
    const OFFSET: i16 = 31;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 64]>::uninit();
        let entries = IQ3_XXS.entries(room, inlined!(|pair| low_bytes(&block, 0, pair)));
        let values = &const { signed_levels(IQ3_XXS_LEVELS, 2, Self::OFFSET) };
        for group in 0..8 {
            let fields = block.word(16 + group);
            let signs = packed_signs(fields);
            let weights = inlined!(|step: usize| signed_step(entries.get(8 * group + step), signs, step, values));
            sink.group(group, [odd_scale(fields, 28, 4); 2], weights);
        }
        finish(sink, scaled(block.scale(), 0.5));
    }
}

pub struct Iq3S;

impl Format for Iq3S {
    const TYPE: Type = Type::IQ3_S;
    type Scheme = Nested<1, 8>;
    const OFFSET: i16 = 15;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let high = inlined!(|pair: usize| high_bits(block.word(16 + pair / 16), pair % 16 * 2, 1));
        let room = &mut MaybeUninit::<[V; 64]>::uninit();
        let entries = IQ3_S.entries(room, inlined!(|pair| low_bytes(&block, 0, pair) | high(pair)));
        let values = &const { signed_levels(IQ3_S_LEVELS, 1, Self::OFFSET) };
        for group in 0..8 {
            let signs = block.word(18 + group);
            let weights = inlined!(|step: usize| signed_step(entries.get(8 * group + step), signs, step, values));
            sink.group(group, [odd_scale(block.word(26), 4 * group, 4); 2], weights);
        }
        finish(sink, block.scale());
    }
}

/// In eighths, a weight is -8, 0 or 8, shifted by one either way.
const IQ1_OFFSET: i16 = 9;

/// Bit `down` of `shifts` says that the shift is downwards.
#[inline(always)]
fn iq1_step<V: Vector>(entries: &[V; 4], step: usize, shifts: V, down: usize) -> V {
    let shift = (shifts.shift_right(down - 1).pick_bytes(0) & V::splat_byte(2)) ^ V::splat_byte(2);
    entries[step / 2].byte_field(step % 2 * 4, 2, 3) | shift
}

pub struct Iq1S;

impl Format for Iq1S {
    const TYPE: Type = Type::IQ1_S;
    type Scheme = Nested<1, 8>;
    const OFFSET: i16 = IQ1_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let fields = inlined!(|group: usize| block.word(8 + group / 2).shift_right(group % 2 * 16));
        let high = inlined!(|pair: usize| high_bits(fields(pair / 2), pair % 2 * 6, 3));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = IQ1.entries(room, inlined!(|pair| low_bytes(&block, 0, pair) | high(pair)));
        for group in 0..8 {
            let entries = entries.of_group(group);
            let fields = fields(group);
            sink.group(group, [odd_scale(fields, 12, 3); 2], inlined!(|step| iq1_step(&entries, step, fields, 15)));
        }
        finish(sink, scaled(block.scale(), IQ1_SHIFT));
    }
}

pub struct Iq1M;

impl Format for Iq1M {
    const TYPE: Type = Type::IQ1_M;
    type Scheme = Nested<2, 4>;
    const OFFSET: i16 = IQ1_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        let nibble = inlined!(|index: usize| block.word(8 + index / 8).shift_right(index % 8 * 4));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries =
            IQ1.entries(room, inlined!(|pair: usize| low_bytes(&block, 0, pair) | high_bits(nibble(2 * pair), 0, 4)));
        for group in 0..8 {
            let entries = entries.of_group(group);
            let (word, at) = (block.word(12 + group / 4), group / 2 % 2 * 16 + group % 2 * 6);
            let weights = inlined!(|step: usize| iq1_step(&entries, step, nibble(4 * group + step / 2), 3));
            sink.group(group, [odd_scale(word, at, 3), odd_scale(word, at + 3, 3)], weights);
        }
        // The F16 is spread over the top nibbles of the four 16-bit fields of scales.
        let byte =
            inlined!(|word: V| (word.shift_right(12) & V::splat(0x0f)) | (word.shift_right(24) & V::splat(0xf0)));
        let bits = byte(block.word(12)) | byte(block.word(13)).shift_left(8);
        finish(sink, scaled(bits.split_f16()[0], IQ1_SHIFT));
    }
}
