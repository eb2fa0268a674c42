//! Tiles of a quantized cache as 16-bit integers, for CPUs that multiply those faster than floats.
//!
//! The cache stays exact. What meets it is rounded to 16 bits: each block of a query, and for each block of the values, the
//! weights of a tile times that block's scales.

use bytemuck::{Pod, Zeroable};

use super::run::Floats;
use super::tiled::{TILE, visit_row};
use crate::dtype::Type;
use crate::dtype::blocks::{BlockQ4_0, BlockQ8_0};
use crate::error::Result;
use crate::kernel::{Path, Scratch, View};
use crate::simd::Level;
use crate::simd::vector::{self, LANES, Selector, Vector};

const BLOCK: usize = 2 * LANES;

/// A block whose values are one scale times small integers.
trait Integers: Pod {
    /// The scale, the first 16 integers and the others.
    fn split<V: Vector>(&self) -> (f32, [V; 2]);
}

impl Integers for BlockQ8_0 {
    #[inline(always)]
    fn split<V: Vector>(&self) -> (f32, [V; 2]) {
        let halves = self.qs.as_chunks().0;
        (V::f16_to_f32(self.d), [V::from_signed_bytes(&halves[0]), V::from_signed_bytes(&halves[1])])
    }
}

impl Integers for BlockQ4_0 {
    #[inline(always)]
    fn split<V: Vector>(&self) -> (f32, [V; 2]) {
        let (bytes, offset) = (V::from_bytes(&self.qs), V::splat(-8i32 as u32));
        (V::f16_to_f32(self.d), [(bytes & V::splat(15)).add_words(offset), bytes.shift_right(4).add_words(offset)])
    }
}

/// One block of each key, or of each value, of a tile.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Blocks {
    /// A word of a key holds elements `n` and `n + 16`. Values come in pairs of rows, with one element of both in a word.
    words: [[u32; LANES]; TILE],
    scales: [f32; TILE],
}

/// Up to a tile of rows. An absent one counts as zeros.
type Rows<'a> = [Option<&'a [u8]>; TILE];

#[derive(Clone, Copy)]
struct Kernels {
    load_keys: fn(&Rows, &mut [Blocks]),
    load_values: fn(&Rows, &mut [Blocks]),
    round_queries: fn(&mut [Floats]),
    score: fn(&[Blocks], &[Floats], &mut [Floats]),
    add_values: fn(&[Blocks], &[Floats], &mut [Floats]),
}

/// Some keys or values.
pub struct HalfRows<'a> {
    plane: View<'a>,
    kernels: Kernels,
    blocks: Scratch<Blocks>,
}

impl<'a> HalfRows<'a> {
    /// `None` if floats serve this cache better.
    pub fn new(plane: View<'a>, level: Level) -> Result<Option<Self>> {
        struct ForType(Type);
        impl Selector for ForType {
            type Output = Option<Kernels>;
            fn with<V: Vector>(self) -> Option<Kernels> {
                fn kernels<V: Vector, B: Integers>() -> Option<Kernels> {
                    Some(Kernels {
                        load_keys: load_keys::<V::Floats, B>,
                        load_values: load_values::<V::Floats, B>,
                        round_queries: round_queries::<V::Floats>,
                        score: score::<V>,
                        add_values: add_values::<V>,
                    })
                }
                match self.0 {
                    Type::Q8_0 if const { V::FAST_HALVES } => kernels::<V, BlockQ8_0>(),
                    Type::Q4_0 if const { V::FAST_HALVES } => kernels::<V, BlockQ4_0>(),
                    _ => None,
                }
            }
        }
        let kernels = vector::select(level, ForType(plane.dtype())).filter(|_| plane.layout.has_contiguous_rows());
        Path::CacheAsHalves.note_if(kernels.is_some());
        kernels.map(|kernels| Ok(Self { plane, kernels, blocks: Scratch::new(plane.shape()[0] / BLOCK)? })).transpose()
    }

    pub fn load<const KEYS: bool>(&mut self, stored: impl Iterator<Item = Option<usize>>) {
        let (plane, mut rows) = (self.plane, [None; TILE]);
        let row_bytes = plane.dtype().row_bytes(plane.shape()[0]);
        for (row, stored) in rows.iter_mut().zip(stored) {
            // SAFETY: `visit_row` checks the row, and `new` that its blocks are adjacent.
            *row = stored.map(|stored| unsafe { std::slice::from_raw_parts(visit_row(&plane, stored), row_bytes) });
        }
        (if KEYS { self.kernels.load_keys } else { self.kernels.load_values })(&rows, &mut self.blocks)
    }

    /// Changes a strip's queries into the form that [`Self::score`] takes.
    pub fn round_queries(&self, queries: &mut [Floats]) {
        (self.kernels.round_queries)(queries)
    }

    /// Sets a vector for each key of a whole tile.
    pub fn score(&self, queries: &[Floats], scores: &mut [Floats]) {
        (self.kernels.score)(&self.blocks, queries, scores)
    }

    /// `weights` has a vector for each row that was loaded, and `sums` one for each element.
    pub fn add_values(&self, weights: &[Floats], sums: &mut [Floats]) {
        (self.kernels.add_values)(&self.blocks, weights, sums)
    }
}

#[inline(always)]
fn split_block<V: Vector, B: Integers>(row: Option<&[u8]>, index: usize) -> (f32, [V; 2]) {
    match row {
        Some(row) => bytemuck::cast_slice::<u8, B>(row)[index].split(),
        None => (0.0, [V::zero(); 2]),
    }
}

/// The low halves of both in one word.
#[inline(always)]
fn joined<V: Vector>(low: V, high: V) -> V {
    (low & V::splat(0xffff)) | high.shift_left(16)
}

fn load_keys<V: Vector, B: Integers>(rows: &Rows, blocks: &mut [Blocks]) {
    V::enter(
        #[inline(always)]
        || {
            for (key, &row) in rows.iter().enumerate() {
                for (index, blocks) in blocks.iter_mut().enumerate() {
                    let (scale, [low, high]) = split_block::<V, B>(row, index);
                    (blocks.scales[key], blocks.words[key]) = (scale, bytemuck::cast(joined(low, high).floats()));
                }
            }
        },
    )
}

fn load_values<V: Vector, B: Integers>(rows: &Rows, blocks: &mut [Blocks]) {
    V::enter(
        #[inline(always)]
        || {
            for first in (0..TILE).step_by(2) {
                for (index, blocks) in blocks.iter_mut().enumerate() {
                    let (even, odd) =
                        (split_block::<V, B>(rows[first], index), split_block::<V, B>(rows[first + 1], index));
                    (blocks.scales[first], blocks.scales[first + 1]) = (even.0, odd.0);
                    for half in 0..2 {
                        blocks.words[first + half] = bytemuck::cast(joined(even.1[half], odd.1[half]).floats());
                    }
                }
            }
        },
    )
}

/// Rounds numbers up to a magnitude to 16 bits, in each lane.
struct Rounding<V> {
    /// What a rounded number is to be multiplied by.
    scale: V,
    inverse: V,
}

impl<V: Vector> Rounding<V> {
    #[inline(always)]
    fn up_to(largest: V) -> Self {
        // This leaves room for a thread that rounds upward.
        const LIMIT: f32 = (i16::MAX - 1) as f32;
        // The inverse of anything smaller would overflow.
        let largest = largest.max_floats(V::splat_float(1e-33));
        Self { scale: largest.div_floats(V::splat_float(LIMIT)), inverse: V::splat_float(LIMIT).div_floats(largest) }
    }

    #[inline(always)]
    fn pair(&self, low: V, high: V) -> V {
        // Adding this leaves the nearest integer in the low bits.
        let rounder = V::splat_float(12_582_912.0);
        joined(low.mul_add_floats(self.inverse, rounder), high.mul_add_floats(self.inverse, rounder))
    }
}

#[inline(always)]
fn magnitude<V: Vector>(floats: V) -> V {
    floats & V::splat(0x7fff_ffff)
}

/// Each block becomes 16 vectors of pairs, and then its scale, which is NaN if an element is not finite.
fn round_queries<V: Vector>(queries: &mut [Floats]) {
    V::enter(
        #[inline(always)]
        || {
            for block in queries.as_chunks_mut::<BLOCK>().0 {
                let (mut largest, mut check) = (V::zero(), V::zero());
                for element in &*block {
                    largest = magnitude(V::from_floats(element)).max_floats(largest);
                    check = V::from_floats(element).mul_add_floats(V::zero(), check);
                }
                let rounding = Rounding::up_to(largest);
                for pair in 0..LANES {
                    block[pair] =
                        rounding.pair(V::from_floats(&block[pair]), V::from_floats(&block[pair + LANES])).floats();
                }
                block[LANES] = rounding.scale.add_floats(check).floats();
            }
        },
    )
}

/// The sums of the products of `pairs` with some columns of words, as floats.
#[inline(always)]
fn products<V: Vector, const COLUMNS: usize>(pairs: &[Floats], word: impl Fn(usize, usize) -> u32) -> [V; COLUMNS] {
    let mut sums = [V::zero(); COLUMNS];
    for (four, pairs) in pairs.as_chunks::<4>().0.iter().enumerate() {
        unroll!(step in [0, 1, 2, 3] {
            let pair = V::from_floats(&pairs[step]);
            for column in 0..COLUMNS {
                sums[column] = pair.add_half_products(V::splat(word(4 * four + step, column)), sums[column]).pinned();
            }
        });
    }
    for sum in &mut sums {
        *sum = sum.to_floats();
    }
    sums
}

fn score<V: Vector>(blocks: &[Blocks], queries: &[Floats], scores: &mut [Floats]) {
    #[inline(always)]
    fn in_tiles<V: Vector, const COLUMNS: usize>(blocks: &[Blocks], queries: &[Floats], scores: &mut [Floats]) {
        scores[..TILE].fill([0.0; LANES]);
        for (blocks, query) in blocks.iter().zip(queries.as_chunks::<BLOCK>().0) {
            let keys = blocks.words.as_chunks::<COLUMNS>().0.iter().zip(blocks.scales.as_chunks::<COLUMNS>().0);
            for ((words, scales), scores) in keys.zip(scores.as_chunks_mut::<COLUMNS>().0) {
                let query = std::hint::black_box(query);
                let sums =
                    products::<V, COLUMNS>(&query[..LANES], inlined!(|pair: usize, key: usize| words[key][pair]));
                for key in 0..COLUMNS {
                    let sum = sums[key].mul_floats(V::from_floats(&query[LANES]));
                    scores[key] =
                        sum.mul_add_floats(V::splat_float(scales[key]), V::from_floats(&scores[key])).floats();
                }
            }
        }
    }
    V::enter(
        #[inline(always)]
        || match const { V::MANY_REGISTERS } {
            true => in_tiles::<V, 16>(blocks, queries, scores),
            false => in_tiles::<V, 4>(blocks, queries, scores),
        },
    )
}

fn add_values<V: Vector>(blocks: &[Blocks], weights: &[Floats], sums: &mut [Floats]) {
    #[inline(always)]
    fn in_tiles<V: Vector, const COLUMNS: usize>(blocks: &[Blocks], weights: &[Floats], sums: &mut [Floats]) {
        let mut room = Aligned([[0.0; LANES]; TILE]);
        let scaled = &mut room.0;
        for (blocks, sums) in blocks.iter().zip(sums.as_chunks_mut::<BLOCK>().0) {
            let (mut largest, mut check) = ([V::zero(); 2], V::zero());
            for (key, (scaled, weight)) in scaled.iter_mut().zip(weights).enumerate() {
                let product = V::from_floats(weight).mul_floats(V::splat_float(blocks.scales[key]));
                *scaled = product.floats();
                largest = [largest[1], magnitude(product).max_floats(largest[0])];
            }
            scaled[weights.len()..].fill([0.0; LANES]);
            // A maximum would lose a NaN.
            for scales in blocks.scales.as_chunks().0 {
                check = V::from_floats(scales).mul_add_floats(V::zero(), check);
            }
            let rounding = Rounding::up_to(largest[0].max_floats(largest[1]));
            let scale = rounding.scale.add_floats(V::splat_float(V::sum_each([check; 4])[0]));
            for pair in 0..TILE / 2 {
                scaled[pair] =
                    rounding.pair(V::from_floats(&scaled[2 * pair]), V::from_floats(&scaled[2 * pair + 1])).floats();
            }
            let words: &[[u32; BLOCK]; TILE / 2] = bytemuck::cast_ref(&blocks.words);
            for (tile, sums) in sums.as_chunks_mut::<COLUMNS>().0.iter_mut().enumerate() {
                let word = inlined!(|pair: usize, element: usize| words[pair][tile * COLUMNS + element]);
                let added = products::<V, COLUMNS>(&std::hint::black_box(&*scaled)[..TILE / 2], word);
                for element in 0..COLUMNS {
                    sums[element] = added[element].mul_add_floats(scale, V::from_floats(&sums[element])).floats();
                }
            }
        }
    }
    #[repr(align(64))]
    struct Aligned([Floats; TILE]);
    V::enter(
        #[inline(always)]
        || match const { V::MANY_REGISTERS } {
            true => in_tiles::<V, 16>(blocks, weights, sums),
            false => in_tiles::<V, 4>(blocks, weights, sums),
        },
    )
}
