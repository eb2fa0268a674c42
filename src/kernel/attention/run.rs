//! The register tiles of direct attention. The lanes run along a key.
//!
//! A row's sums have the same order in every shape of tile, so it does not matter which rows share one.

use super::cached::Cached;
use crate::simd::prefetch;
use crate::simd::vector::{BYTES, LANES, Vector};

/// Keys that a kernel takes at once: a vector of scores.
pub const RUN: usize = LANES;
/// The most rows in a tile.
pub const TILE_ROWS: usize = 4;

pub type Floats = [f32; LANES];

/// One run of keys or values against some rows of one group.
#[derive(Clone, Copy)]
pub struct RunProduct<'a> {
    pub cache: *const u8,
    pub offsets: &'a [usize; RUN],
    /// Bytes from a key to the one that is requested from memory meanwhile.
    pub ahead: usize,
    /// Vectors in a key.
    pub vectors: usize,
    pub rows: usize,
    /// The query or the sums of each row.
    pub operands: *mut Floats,
    /// The first row's vector of scores. Those of the other rows are `runs` apart.
    pub scores: *mut Floats,
    pub runs: usize,
}

/// The tiles of a run take turns to request the next, so that the memory works as long as the arithmetic.
#[derive(Clone, Copy)]
struct Turn {
    tile: usize,
    /// A pass of a tile over some keys or vectors requests them if these bits of its number are the tile's.
    mask: usize,
}

impl Turn {
    #[inline(always)]
    fn first(rows: usize) -> Self {
        Self { tile: 0, mask: (1 << rows.div_ceil(TILE_ROWS).max(1).ilog2()) - 1 }
    }
}

impl RunProduct<'_> {
    /// For `KEYS`, sets the scores from the queries. Otherwise adds the values, weighted by the scores, to the sums.
    ///
    /// # Safety
    /// The pointers are valid as described, and the cache holds `T`.
    pub unsafe fn run<V: Vector, T: Cached, const KEYS: bool>(product: &RunProduct) {
        V::enter(
            #[inline(always)]
            move || {
                let (mut product, mut turn) = (*product, Turn::first(product.rows));
                while product.rows > 0 {
                    // SAFETY: the caller's promise.
                    let done = unsafe {
                        match product.rows {
                            1 => product.tile::<V, T, KEYS, 1, 4>(turn),
                            2 if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, 2, 4>(turn),
                            2 => product.tile::<V, T, KEYS, 2, 2>(turn),
                            3 | 5 | 6 if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, 3, 4>(turn),
                            3 | 5 | 6 => product.tile::<V, T, KEYS, 3, 1>(turn),
                            _ if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, TILE_ROWS, 4>(turn),
                            _ => product.tile::<V, T, KEYS, TILE_ROWS, 1>(turn),
                        }
                    };
                    (product.rows, turn.tile) = (product.rows - done, turn.tile + 1);
                    product.operands = product.operands.wrapping_add(done * product.vectors);
                    product.scores = product.scores.wrapping_add(done * product.runs);
                }
            },
        )
    }

    /// Keeps the sums of `ROWS` by `SPAN` keys in registers, or by `SPAN` vectors of the values.
    #[inline(always)]
    unsafe fn tile<V: Vector, T: Cached, const KEYS: bool, const ROWS: usize, const SPAN: usize>(
        &self,
        turn: Turn,
    ) -> usize {
        let ahead = |pass: usize| if pass & turn.mask == turn.tile { self.ahead } else { 0 };
        // SAFETY: the promise to `run`.
        unsafe {
            if KEYS {
                for first in (0..RUN).step_by(SPAN) {
                    self.score::<V, T, ROWS, SPAN>(first, ahead(first / SPAN));
                }
                return ROWS;
            }
            // A span that is shorter than a unit takes its halves in turn.
            let together = SPAN.max(T::VECTORS);
            for pass in 0..self.vectors / together {
                self.add::<V, T, ROWS, SPAN>(pass * together / T::VECTORS, 0, ahead(pass));
                if SPAN < T::VECTORS {
                    self.add::<V, T, ROWS, SPAN>(pass, 1, 0);
                }
            }
            for unit in self.vectors / together * together / T::VECTORS..self.vectors / T::VECTORS {
                self.add::<V, T, ROWS, 1>(unit, 0, ahead(unit));
                if T::VECTORS == 2 {
                    self.add::<V, T, ROWS, 1>(unit, 1, 0);
                }
            }
        }
        ROWS
    }

    #[inline(always)]
    unsafe fn score<V: Vector, T: Cached, const ROWS: usize, const SPAN: usize>(&self, first: usize, ahead: usize) {
        let mut sums = [[V::zero(); 4]; ROWS];
        // SAFETY: the promise to `run`.
        unsafe {
            for unit in 0..self.vectors / T::VECTORS {
                for key in 0..SPAN {
                    let from = self.cache.add(self.offsets[first + key] + unit * T::UNIT_BYTES);
                    prefetch::to_l2(from.wrapping_add(ahead));
                    let elements = T::load::<V>(from);
                    for half in 0..T::VECTORS {
                        for row in 0..ROWS {
                            let query =
                                V::from_floats(&*self.operands.add(row * self.vectors + unit * T::VECTORS + half));
                            let sum = &mut sums[(row * SPAN + key) / 4][(row * SPAN + key) % 4];
                            *sum = elements[half].mul_add_floats(query, *sum);
                        }
                    }
                }
            }
            let mut totals = [[0.0; 4]; ROWS];
            for four in 0..(ROWS * SPAN).div_ceil(4) {
                totals[four] = V::sum_each(sums[four]);
            }
            for row in 0..ROWS {
                (&mut *self.scores.add(row * self.runs))[first..first + SPAN]
                    .copy_from_slice(&totals.as_flattened()[row * SPAN..][..SPAN]);
            }
        }
    }

    /// Takes `SPAN` vectors of the values, from vector `skipped` of `unit` on.
    #[inline(always)]
    unsafe fn add<V: Vector, T: Cached, const ROWS: usize, const SPAN: usize>(
        &self,
        unit: usize,
        skipped: usize,
        ahead: usize,
    ) {
        let (mut sums, first) = ([[V::zero(); SPAN]; ROWS], unit * T::VECTORS + skipped);
        // SAFETY: the promise to `run`.
        unsafe {
            for key in 0..RUN {
                let from = self.cache.add(self.offsets[key] + unit * T::UNIT_BYTES);
                for later in 0..SPAN.div_ceil(T::VECTORS) {
                    let from = from.add(later * T::UNIT_BYTES);
                    if skipped == 0 && later.is_multiple_of(BYTES / T::UNIT_BYTES) {
                        prefetch::to_l2(from.wrapping_add(ahead));
                    }
                    let elements = T::load::<V>(from);
                    for half in 0..T::VECTORS.min(SPAN) {
                        for row in 0..ROWS {
                            let weight = V::splat_float((*self.scores.add(row * self.runs))[key]);
                            let sum = &mut sums[row][later * T::VECTORS + half];
                            *sum = elements[skipped + half].mul_add_floats(weight, *sum);
                        }
                    }
                }
            }
            for row in 0..ROWS {
                for vector in 0..SPAN {
                    let total = &mut *self.operands.add(row * self.vectors + first + vector);
                    *total = V::from_floats(total).add_floats(sums[row][vector]).floats();
                }
            }
        }
    }
}
