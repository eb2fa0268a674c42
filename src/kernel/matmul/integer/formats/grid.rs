//! Formats that take four or eight weights at a time from a codebook.

use std::mem::MaybeUninit;

use super::super::scheme::{Nested, Sink};
use super::{Block, Entries, Format, bits_of_step, finish, unsigned_scale};
use crate::dtype::Type;
use crate::dtype::codebooks::{IQ1_S_GRID, IQ1_SHIFT, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_XXS_GRID};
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
        table
    }};
}

// Eight weights fit in a word as nibbles: the first four low, the others high.
static IQ1: [u32; 2048] = recoded!(IQ1_S_GRID, |e, i| e[i].wrapping_add(1) | e[i + 4].wrapping_add(1) << 4);
static IQ2_XXS: [u32; 256] = recoded!(IQ2_XXS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ2_XS: [u32; 512] = recoded!(IQ2_XS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ2_S: [u32; 1024] = recoded!(IQ2_S_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4);
static IQ3_XXS: [u32; 256] = recoded!(IQ3_XXS_GRID, |e, i| e[i] / 2 + Iq3Xxs::OFFSET as u8);
static IQ3_S: [u32; 512] = recoded!(IQ3_S_GRID, |e, i| e[i] + Iq3S::OFFSET as u8);

const IQ2_OFFSET: i16 = 43;

/// The magnitudes 8, 25 and 43, raised by the offset; the flipped nibbles give their negatives.
const IQ2_VALUES: [u8; 16] = [51, 68, 86, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 18, 35];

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

#[inline(always)]
fn iq2_step<V: Vector>(entries: &[V; 4], signs: V, step: usize) -> V {
    let nibbles = entries[step / 2].shift_right(step % 2 * 4);
    (nibbles ^ bits_of_step(signs, step)).byte_field(0, 4, 0).lookup(&IQ2_VALUES)
}

/// The low byte of index `index` among the words from `first`.
#[inline(always)]
fn index_byte<V: Vector, F: Format>(block: &Block<V, F>, first: usize, index: usize) -> V {
    block.word(first + index / 4).shift_right(index % 4 * 8) & V::splat(0xff)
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = Entries::new(&IQ2_XXS, room, inlined!(|index: usize| index_byte(&block, index / 4, index)));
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
fn nibble_scales<V: Vector, F: Format>(block: &Block<V, F>, first: usize, group: usize) -> [V; 2] {
    let word = block.word(first + group / 4);
    [odd_scale(word, group % 4 * 8, 4), odd_scale(word, group % 4 * 8 + 4, 4)]
}

pub struct Iq2Xs;

impl Format for Iq2Xs {
    const TYPE: Type = Type::IQ2_XS;
    type Scheme = Nested<2, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries =
            Entries::new(&IQ2_XS, room, inlined!(|index: usize| block.word(index / 2).shift_right(index % 2 * 16)));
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let high = inlined!(|index: usize| block.word(16 + index / 16).shift_right(index % 16 * 2).shift_left(8));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = Entries::new(&IQ2_S, room, inlined!(|index| index_byte(&block, 0, index) | high(index)));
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let room = &mut MaybeUninit::<[V; 64]>::uninit();
        let entries = Entries::new(&IQ3_XXS, room, inlined!(|index| index_byte(&block, 0, index)));
        for group in 0..8 {
            let fields = block.word(16 + group);
            let signs = packed_signs(fields);
            let weights = inlined!(|step: usize| {
                // Negating a raised weight subtracts it from twice the offset.
                let negative = bits_of_step(signs, step);
                (entries.get::<V>(8 * group + step) ^ negative)
                    .add_bytes(negative & V::splat_byte(2 * Self::OFFSET as u8 + 1))
            });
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let high = inlined!(|index: usize| block.word(16 + index / 32).shift_right(index % 32).shift_left(8));
        let room = &mut MaybeUninit::<[V; 64]>::uninit();
        let entries = Entries::new(&IQ3_S, room, inlined!(|index| index_byte(&block, 0, index) | high(index)));
        for group in 0..8 {
            let weights = inlined!(|step: usize| {
                // Raised weights are even and at most 30, so flipping the bits of 30 negates them.
                entries.get::<V>(8 * group + step) ^ (bits_of_step(block.word(18 + group), step) & V::splat_byte(30))
            });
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let fields = inlined!(|group: usize| block.word(8 + group / 2).shift_right(group % 2 * 16));
        let high = inlined!(|index: usize| fields(index / 4).shift_right(index % 4 * 3).shift_left(8));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries = Entries::new(&IQ1, room, inlined!(|index| index_byte(&block, 0, index) | high(index)));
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
    fn decode<V: Vector>(block: Block<V, Self>, _: usize, sink: &mut impl Sink<V>) {
        let nibble = inlined!(|index: usize| block.word(8 + index / 8).shift_right(index % 8 * 4));
        let room = &mut MaybeUninit::<[V; 32]>::uninit();
        let entries =
            Entries::new(&IQ1, room, inlined!(|index| index_byte(&block, 0, index) | nibble(index).shift_left(8)));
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
