//! The register tiles of direct attention. The lanes run along a key.
//!
//! A row's sums have the same order in every shape of tile, so it does not matter which rows share one.

use super::coming::Request;
use crate::kernel::matmul::Stored;
use crate::simd::vector::{LANES, Vector};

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
    /// Vectors in a key.
    pub vectors: usize,
    pub rows: usize,
    /// The query or the sums of each row.
    pub operands: *mut Floats,
    /// The first row's vector of scores. Those of the other rows are `runs` apart.
    pub scores: *mut Floats,
    pub runs: usize,
}

impl RunProduct<'_> {
    /// For `KEYS`, sets the scores from the queries. Otherwise adds the values, weighted by the scores, to the sums.
    /// `request` advances by one for each product of two vectors.
    ///
    /// # Safety
    /// The pointers are valid as described, and the cache holds `T`.
    pub unsafe fn run<V: Vector, T: Stored, const KEYS: bool>(product: &RunProduct, request: &mut Request) {
        V::enter(
            #[inline(always)]
            move || {
                let (mut product, mut left) = (*product, *request);
                while product.rows > 0 {
                    // SAFETY: the caller's promise.
                    let done = unsafe {
                        match product.rows {
                            1 => product.tile::<V, T, KEYS, 1, 4>(&mut left),
                            2 if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, 2, 4>(&mut left),
                            2 => product.tile::<V, T, KEYS, 2, 2>(&mut left),
                            3 | 5 | 6 if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, 3, 4>(&mut left),
                            3 | 5 | 6 => product.tile::<V, T, KEYS, 3, 1>(&mut left),
                            _ if const { V::MANY_REGISTERS } => product.tile::<V, T, KEYS, TILE_ROWS, 4>(&mut left),
                            _ => product.tile::<V, T, KEYS, TILE_ROWS, 1>(&mut left),
                        }
                    };
                    product.rows -= done;
                    product.operands = product.operands.wrapping_add(done * product.vectors);
                    product.scores = product.scores.wrapping_add(done * product.runs);
                }
                *request = left;
            },
        )
    }

    /// Keeps the sums of `ROWS` by `SPAN` keys in registers, or by `SPAN` vectors of the values.
    #[inline(always)]
    unsafe fn tile<V: Vector, T: Stored, const KEYS: bool, const ROWS: usize, const SPAN: usize>(
        &self,
        request: &mut Request,
    ) -> usize {
        // SAFETY: the promise to `run`.
        unsafe {
            if KEYS {
                for first in (0..RUN).step_by(SPAN) {
                    request.advance(ROWS * SPAN * self.vectors);
                    self.score::<V, T, ROWS, SPAN>(first);
                }
                return ROWS;
            }
            for first in 0..self.vectors / SPAN {
                request.advance(ROWS * SPAN * RUN);
                self.add::<V, T, ROWS, SPAN>(first * SPAN);
            }
            for first in self.vectors / SPAN * SPAN..self.vectors {
                request.advance(ROWS * RUN);
                self.add::<V, T, ROWS, 1>(first);
            }
        }
        ROWS
    }

    #[inline(always)]
    unsafe fn score<V: Vector, T: Stored, const ROWS: usize, const SPAN: usize>(&self, first: usize) {
        let mut sums = [[V::zero(); 4]; ROWS];
        // SAFETY: the promise to `run`.
        unsafe {
            for vector in 0..self.vectors {
                for key in 0..SPAN {
                    let elements = T::load::<V>(self.cache.add(self.offsets[first + key] + vector * LANES * T::BYTES));
                    for row in 0..ROWS {
                        let query = V::from_floats(&*self.operands.add(row * self.vectors + vector));
                        let sum = &mut sums[(row * SPAN + key) / 4][(row * SPAN + key) % 4];
                        *sum = elements.mul_add_floats(query, *sum);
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

    #[inline(always)]
    unsafe fn add<V: Vector, T: Stored, const ROWS: usize, const SPAN: usize>(&self, first: usize) {
        let mut sums = [[V::zero(); SPAN]; ROWS];
        // SAFETY: the promise to `run`.
        unsafe {
            for key in 0..RUN {
                let from = self.cache.add(self.offsets[key] + first * LANES * T::BYTES);
                for vector in 0..SPAN {
                    let elements = T::load::<V>(from.add(vector * LANES * T::BYTES));
                    for row in 0..ROWS {
                        let weight = V::splat_float((*self.scores.add(row * self.runs))[key]);
                        sums[row][vector] = elements.mul_add_floats(weight, sums[row][vector]);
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
