//! Formats that take four or eight weights at a time from a codebook.

use std::mem::MaybeUninit;

use super::super::scheme::{Nested, Sink};
use super::signed_grid::{self, Grid, SignedGrid, merged};
use super::{Blocks, Format, bits_of_step, codebook, finish, unsigned_scale};
use crate::dtype::Type;
use crate::dtype::codebooks::{
    IQ1_S_GRID, IQ1_SHIFT, IQ2_LEVELS, IQ2_S_GRID, IQ2_XS_GRID, IQ2_XXS_GRID, IQ3_S_GRID, IQ3_S_LEVELS, IQ3_XXS_GRID,
    IQ3_XXS_LEVELS,
};
use crate::simd::vector::Vector;

/// A codebook in words, from an expression for byte `$byte` of the word that replaces `$entry`, given as bytes.
macro_rules! recoded {
    ($grid:ident, |$entry:ident, $byte:ident| $value:expr) => {
        const {
            let (mut table, mut index) = ([0u32; $grid.len()], 0);
            while index < 4 * $grid.len() {
                let ($entry, $byte) = ($grid[index / 4].to_le_bytes(), index % 4);
                table[index / 4] |= ($value as u32) << (8 * $byte);
                index += 1;
            }
            table
        }
    };
}

// An entry holds the rank of each weight's level. Eight fit in a word as nibbles: the first four low, the others high.
static IQ1: [u32; 2048] = recoded!(IQ1_S_GRID, |e, i| e[i].wrapping_add(1) | e[i + 4].wrapping_add(1) << 4);
static IQ2_XXS: Grid =
    Grid::new(&recoded!(IQ2_XXS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4), IQ2_LEVELS, 1, IQ2_OFFSET);
static IQ2_XS: Grid =
    Grid::new(&recoded!(IQ2_XS_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4), IQ2_LEVELS, 1, IQ2_OFFSET);
static IQ2_S: Grid =
    Grid::new(&recoded!(IQ2_S_GRID, |e, i| (e[i] / 16) | (e[i + 4] / 16) << 4), IQ2_LEVELS, 1, IQ2_OFFSET);
static IQ3_XXS: Grid = Grid::new(&recoded!(IQ3_XXS_GRID, |e, i| e[i] / 8), IQ3_XXS_LEVELS, 2, Iq3Xxs::OFFSET);
static IQ3_S: Grid = Grid::new(&recoded!(IQ3_S_GRID, |e, i| e[i] / 2), IQ3_S_LEVELS, 1, Iq3S::OFFSET);

const IQ2_OFFSET: i16 = 43;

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

/// The low bytes of a pair of indices among the words from `first`.
#[inline(always)]
fn low_bytes<V: Vector>(block: &impl Blocks<V>, first: usize, pair: usize) -> V {
    block.word(first + pair / 2).pick_bytes(0x8001_8000 + 0x0002_0002 * (pair % 2) as u32)
}

/// Bytes 0 and 2 of a word, or 1 and 3, as the low bytes of a pair of indices. The high bytes are not cleared.
#[inline(always)]
fn alternate_bytes<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
    block.word(pair / 2).shift_right(pair % 2 * 8)
}

/// The high bits of a pair, from two adjacent fields of `width` bits at `offset` in a lane.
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
    const SIGNED_GRID: Option<&Grid> = Some(Self::GRID);
    type Scheme = Nested<1, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        signed_grid::decode::<V, Self, 32>(&block, sink);
        finish(sink, scaled(block.scale(), 0.125));
    }
}

impl SignedGrid for Iq2Xxs {
    const GRID: &Grid = &IQ2_XXS;

    #[inline(always)]
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
        low_bytes(block, pair / 2, pair)
    }

    #[inline(always)]
    fn two_pairs<V: Vector>(block: &impl Blocks<V>, first: usize) -> [V; 2] {
        [block.word(first).pick_bytes(0x0301_0200), V::zero()]
    }

    #[inline(always)]
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V {
        packed_signs(block.word(2 * group + 1))
    }

    #[inline(always)]
    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2] {
        [odd_scale(block.word(2 * group + 1), 28, 4); 2]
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
    const SIGNED_GRID: Option<&Grid> = Some(Self::GRID);
    type Scheme = Nested<2, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        signed_grid::decode::<V, Self, 32>(&block, sink);
        finish(sink, scaled(block.scale(), 0.125));
    }
}

impl SignedGrid for Iq2Xs {
    const GRID: &Grid = &IQ2_XS;

    #[inline(always)]
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
        block.word(pair)
    }

    #[inline(always)]
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V {
        let high_bytes =
            block.word(2 * group).pick_bytes(0x8080_0301) | block.word(2 * group + 1).pick_bytes(0x0301_8080);
        with_parity(high_bytes.byte_field(1, 7, 0))
    }

    #[inline(always)]
    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2] {
        nibble_scales(block, 16, group)
    }
}

pub struct Iq2S;

impl Format for Iq2S {
    const TYPE: Type = Type::IQ2_S;
    const SIGNED_GRID: Option<&Grid> = Some(Self::GRID);
    type Scheme = Nested<2, 2>;
    const OFFSET: i16 = IQ2_OFFSET;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        signed_grid::decode::<V, Self, 32>(&block, sink);
        finish(sink, scaled(block.scale(), 0.125));
    }
}

impl SignedGrid for Iq2S {
    const GRID: &Grid = &IQ2_S;

    #[inline(always)]
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
        low_bytes(block, 0, pair) | high_bits(block.word(16 + pair / 8), pair % 8 * 4, 2)
    }

    #[inline(always)]
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V {
        block.word(8 + group)
    }

    #[inline(always)]
    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2] {
        nibble_scales(block, 18, group)
    }
}

pub struct Iq3Xxs;

impl Format for Iq3Xxs {
    const TYPE: Type = Type::IQ3_XXS;
    const SIGNED_GRID: Option<&Grid> = Some(Self::GRID);
    type Scheme = Nested<2, 4>;
    /// All magnitudes are even, and are halved.
    const OFFSET: i16 = 31;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        signed_grid::decode::<V, Self, 64>(&block, sink);
        finish(sink, scaled(block.scale(), 0.5));
    }
}

impl SignedGrid for Iq3Xxs {
    const GRID: &Grid = &IQ3_XXS;

    #[inline(always)]
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
        alternate_bytes(block, pair)
    }

    #[inline(always)]
    fn two_pairs<V: Vector>(block: &impl Blocks<V>, first: usize) -> [V; 2] {
        [block.word(first / 2), V::zero()]
    }

    #[inline(always)]
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V {
        packed_signs(block.word(16 + group))
    }

    #[inline(always)]
    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2] {
        [odd_scale(block.word(16 + group), 28, 4); 2]
    }
}

pub struct Iq3S;

impl Format for Iq3S {
    const TYPE: Type = Type::IQ3_S;
    const SIGNED_GRID: Option<&Grid> = Some(Self::GRID);
    type Scheme = Nested<1, 8>;
    const OFFSET: i16 = 15;

    #[inline(always)]
    fn decode<V: Vector>(block: impl Blocks<V>, _: usize, sink: &mut impl Sink<V>) {
        signed_grid::decode::<V, Self, 64>(&block, sink);
        finish(sink, block.scale());
    }
}

impl SignedGrid for Iq3S {
    const GRID: &Grid = &IQ3_S;

    #[inline(always)]
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V {
        // The ninth bits of a pair lie two apart. They go to bit 8 of each half.
        let (bits, at) = (block.word(16 + pair / 16).shift_right(pair / 8 % 2 * 16), pair % 8 / 2 * 4 + pair % 2);
        let both = merged(bits, bits.shift_left(14), 0xffff);
        let ninths = if at < 8 { both.shift_left(8 - at) } else { both.shift_right(at - 8) };
        merged(alternate_bytes(block, pair), ninths, 0x00ff_00ff)
    }

    #[inline(always)]
    fn two_pairs<V: Vector>(block: &impl Blocks<V>, first: usize) -> [V; 2] {
        [block.word(first / 2), bits_of_step(block.word(16 + first / 16), first / 2 % 8)]
    }

    #[inline(always)]
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V {
        block.word(18 + group)
    }

    #[inline(always)]
    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2] {
        [odd_scale(block.word(26), 4 * group, 4); 2]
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
        let entries = codebook::entries(&IQ1, room, inlined!(|pair| low_bytes(&block, 0, pair) | high(pair)));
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
        let entries = codebook::entries(
            &IQ1,
            room,
            inlined!(|pair: usize| low_bytes(&block, 0, pair) | high_bits(nibble(2 * pair), 0, 4)),
        );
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
