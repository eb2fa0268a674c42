//! Decodes the formats whose weights are a codebook's magnitudes with a sign each.
//!
//! A vector that can hold the codebook in registers looks up two entries in each lane. Taking them apart would cost as much as
//! the lookup, so its steps hold two weights of each, and the inputs are [woven](super::super::scheme::Inputs::woven) to match.

use std::mem::MaybeUninit;

use super::super::scheme::Sink;
use super::{Blocks, Format, bits_of_step, codebook, raised};
use crate::kernel::Path;
use crate::simd::vector::Vector;

/// The longest codebook that any vector holds in registers.
const MOST_HELD: usize = 512;

/// A codebook of the ranks of the weights' levels, in each form that some vector wants.
pub struct Grid {
    /// Weights in an entry: eight with ranks of two bits, or four with three.
    weights: usize,
    /// A rank in the low nibble of each byte, and the next four in the high nibbles.
    words: &'static [u32],
    /// The even weights' ranks in the low byte, and the odd ones' in the high byte.
    halves: [u16; MOST_HELD],
    /// The low bytes of those, and the high ones.
    bytes: [[u8; MOST_HELD]; 2],
    /// What each rank stands for, raised by the format's offset. A negative weight has all bits of its rank flipped.
    flipped_levels: [u8; 16],
    /// The same, where a negative weight has the bit above its rank set.
    flagged_levels: [u8; 16],
}

impl Grid {
    pub const fn new<const N: usize>(words: &'static [u32], levels: [i8; N], divisor: i8, offset: i16) -> Self {
        let (weights, flag) = (if N <= 4 { 8 } else { 4 }, N.next_power_of_two());
        let (mut halves, mut bytes, mut place) = ([0; MOST_HELD], [[0; MOST_HELD]; 2], 0);
        while words.len() <= MOST_HELD && place < words.len() * weights {
            let (index, weight) = (place / weights, place % weights);
            let rank = (words[index] >> (weight % 4 * 8 + weight / 4 * 4) & 0xf) as u8;
            assert!((rank as usize) < N);
            bytes[weight % 2][index] |= rank << (weight / 2 * 16 / weights);
            halves[index] = u16::from_le_bytes([bytes[0][index], bytes[1][index]]);
            place += 1;
        }
        let (mut flipped, mut flagged, mut rank) = ([0; 16], [0; 16], 0);
        while rank < N {
            let level = levels[rank] / divisor;
            (flipped[rank], flipped[15 - rank], flagged[rank], flagged[flag + rank]) = (level, -level, level, -level);
            rank += 1;
        }
        let (flipped_levels, flagged_levels) = (raised(flipped, offset), raised(flagged, offset));
        Self { weights, words, halves, bytes, flipped_levels, flagged_levels }
    }

    pub const fn fits_registers<V: Vector>(&self) -> bool {
        self.words.len() <= V::LONGEST_LOOKUP
    }
}

/// Where a format keeps the parts of its block.
pub trait SignedGrid: Format {
    const GRID: &'static Grid;

    /// Two indices, as [`codebook::entries`] takes them.
    fn pair<V: Vector>(block: &impl Blocks<V>, pair: usize) -> V;

    /// The low bytes of the indices of two pairs, which take turns, and then bytes whose lowest bit is their ninth.
    #[inline(always)]
    fn two_pairs<V: Vector>(block: &impl Blocks<V>, first: usize) -> [V; 2] {
        alternated([Self::pair(block, first), Self::pair(block, first + 1)])
    }

    /// A bit for each weight of the group, which is set for a negative one.
    fn signs<V: Vector>(block: &impl Blocks<V>, group: usize) -> V;

    fn scales<V: Vector>(block: &impl Blocks<V>, group: usize) -> [V; 2];
}

/// Passes on the groups of a block, which has `COUNT` entries.
#[inline(always)]
pub fn decode<V: Vector, G: SignedGrid, const COUNT: usize>(block: &impl Blocks<V>, sink: &mut impl Sink<V>) {
    const { assert!(COUNT * G::GRID.weights == 256 && G::SIGNED_GRID.is_some()) };
    let (grid, room) = (G::GRID, &mut MaybeUninit::<[V; COUNT]>::uninit());
    if const { G::GRID.fits_registers::<V>() } {
        let ranks = woven_ranks::<V, G, COUNT>(block, room);
        for group in 0..8 {
            let ranks = inlined!(|step: usize| match COUNT {
                32 => ranks[4 * group + step / 4 * 2 + step % 2].shift_right(step % 4 / 2 * 4),
                _ => ranks[8 * group + step],
            });
            let weights = inlined!(|step| ranks(step).lookup_low_nibbles(&grid.flagged_levels));
            sink.group(group, G::scales(block, group), weights);
        }
        return;
    }
    let entries = codebook::entries(grid.words, room, inlined!(|pair| G::pair(block, pair)));
    for group in 0..8 {
        let words = if const { COUNT == 32 } { entries.of_group(group) } else { [V::zero(); 4] };
        let signs = G::signs(block, group);
        let weights = inlined!(|step: usize| {
            let ranks = match COUNT {
                32 => words[step / 2].shift_right(step % 2 * 4),
                _ => entries.get(8 * group + step),
            };
            (ranks ^ bits_of_step(signs, step)).byte_field(0, 4, 0).lookup(&grid.flipped_levels)
        });
        sink.group(group, G::scales(block, group), weights);
    }
}

/// The ranks of a block, each with its sign in the bit above, in the low nibbles of a vector for each step. For ranks of two
/// bits, the high nibbles hold the step two later. The top bit of each byte is clear, also once those are shifted down.
/// They are stored first, or each product would wait for a long chain of work.
#[inline(never)]
fn woven_ranks<'a, V: Vector, G: SignedGrid, const COUNT: usize>(
    block: &impl Blocks<V>,
    room: &'a mut MaybeUninit<[V; COUNT]>,
) -> &'a [V; COUNT] {
    if V::looks_up_bytes() {
        Path::LookedUpBytes.note();
        let look_up = inlined!(move |first: usize| {
            let [low, ninth] = G::two_pairs(block, first);
            // SAFETY: the vector has just said that it can.
            let plane = inlined!(|plane: usize| unsafe {
                low.lookup_bytes(ninth, &G::GRID.bytes[plane][..const { G::GRID.words.len() }])
            });
            alternated([plane(0), plane(1)])
        });
        return weave::<V, G, COUNT>(block, room, look_up);
    }
    Path::LookedUpHalves.note();
    let look_up = inlined!(
        move |pair: usize| G::pair(block, pair).lookup_halves(&G::GRID.halves[..const { G::GRID.words.len() }])
    );
    weave::<V, G, COUNT>(block, room, inlined!(move |first: usize| [look_up(first), look_up(first + 1)]))
}

/// `entries` looks up two pairs.
#[inline(always)]
fn weave<'a, V: Vector, G: SignedGrid, const COUNT: usize>(
    block: &impl Blocks<V>,
    room: &'a mut MaybeUninit<[V; COUNT]>,
    entries: impl Fn(usize) -> [V; 2],
) -> &'a [V; COUNT] {
    V::enter(
        #[inline(always)]
        || {
            let first = room.as_mut_ptr().cast::<[[V; 2]; 2]>();
            unroll!(group in [0, 1, 2, 3, 4, 5, 6, 7] {
                let all_signs = G::signs(block, group);
                // Bit `2 n` of each byte is the sign of its weight in step `n` of half the group.
                let signs = inlined!(|half: usize| {
                    let doubled = all_signs.pick_bytes(0x0101_0000 + 0x0202_0202 * half as u32);
                    merged(doubled, doubled.shift_right(1), 0x00ff_00ff)
                });
                unroll!(half in [0, 1] {
                    let place = group * COUNT / 32 + half;
                    if half < COUNT / 32 {
                        let [early, late] = entries(2 * place);
                        let ranks = match COUNT {
                            32 => [narrow_ranks(early, signs(0)), narrow_ranks(late, signs(1))],
                            _ => {
                                let signs = signs(half).sealed();
                                [wide_ranks(early, signs, 0), wide_ranks(late, signs, 4)]
                            }
                        };
                        // SAFETY: the room has four vectors for every two pairs.
                        unsafe { first.add(place).write(ranks) };
                    }
                });
            });
        },
    );
    // SAFETY: every place was written.
    unsafe { room.assume_init_ref() }
}

#[inline(always)]
fn narrow_ranks<V: Vector>(pair: V, signs: V) -> [V; 2] {
    let signs = (signs & V::splat_byte(0x55)).sealed();
    [merged(pair, signs.shift_left(2), 0x3333_3333), merged(pair.shift_right(2), signs, 0x3333_3333)]
}

#[inline(always)]
fn wide_ranks<V: Vector>(pair: V, signs: V, first_sign: usize) -> [V; 2] {
    [pair | signs.byte_field(first_sign, 1, 3), pair.shift_right(4) | signs.byte_field(first_sign + 2, 1, 3)]
}

/// The low bytes of the halves of both, in turn, and then the high bytes. It is its own inverse.
#[inline(always)]
fn alternated<V: Vector>([a, b]: [V; 2]) -> [V; 2] {
    [merged(a, b.shift_left(8), 0x00ff_00ff), merged(a.shift_right(8), b, 0x00ff_00ff)]
}

/// The bits of `inside` that `mask` has, and the other bits of `outside`.
#[inline(always)]
pub fn merged<V: Vector>(inside: V, outside: V, mask: u32) -> V {
    ((inside ^ outside) & V::splat(mask).sealed()) ^ outside
}
