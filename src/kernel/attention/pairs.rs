//! Tiles of BF16 keys as they are stored, for CPUs that multiply two pairs of such numbers at once.
//!
//! The keys stay exact, and the queries are rounded to BF16 before they are scaled, so that those of that type stay exact too.

use half::bf16;

use super::run::Floats;
use super::tiled::{TILE, visit_row};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::matmul::{Outer, OuterKernel, Prefetch, Twin};
use crate::kernel::{Path, Row, Scratch, View};
use crate::simd::transpose::transposed;
use crate::simd::vector::{BYTES, LANES, Vector};
use crate::simd::{Level, convert};

pub struct PairRows<'a> {
    plane: View<'a>,
    kernel: OuterKernel,
    /// In words, each a pair.
    stride: usize,
    words: Scratch<u32>,
}

impl<'a> PairRows<'a> {
    /// `None` if floats serve these keys better. `V` is the vector type of `level`.
    pub fn new<V: Vector>(plane: View<'a>, level: Level) -> Result<Option<Self>> {
        let (width, is_dense) = (plane.shape()[0], plane.layout.has_contiguous_rows());
        if !(level.has_bf16_products() && plane.dtype() == Type::BF16 && is_dense && width.is_multiple_of(2)) {
            return Ok(None);
        }
        Path::KeysAsPairs.note();
        // An odd number of cache lines keeps the rows from falling into the same few sets.
        let stride = ((width / 2).div_ceil(LANES) | 1) * LANES;
        Ok(Some(Self { plane, kernel: OuterKernel::new::<V, true>(), stride, words: Scratch::new(TILE * stride)? }))
    }

    fn pairs(&self) -> usize {
        self.plane.shape()[0] / 2
    }

    /// An absent row counts as zeros.
    pub fn load(&mut self, rows: impl Iterator<Item = Option<usize>>) {
        let (plane, pairs) = (self.plane, self.pairs());
        for (row, words) in rows.zip(self.words.chunks_mut(self.stride)) {
            let bytes = bytemuck::cast_slice_mut::<u32, u8>(&mut words[..pairs]);
            let Some(row) = row else {
                bytes.fill(0);
                continue;
            };
            // SAFETY: `visit_row` checks the row, and `new` that its elements are adjacent.
            bytes.copy_from_slice(unsafe { std::slice::from_raw_parts(visit_row(&plane, row), 4 * pairs) });
        }
    }

    /// Starts `strip` with a vector for each pair of the queries of up to 16 `rows`.
    pub fn read_queries(&self, queries: View, rows: impl Iterator<Item = Row>, strip: &mut [Floats]) -> Result<()> {
        let (mut exact, mut words) = (Scratch::new(2 * self.pairs())?, Scratch::filled(0.0, LANES * self.pairs())?);
        for ([head, query, batch], words) in rows.zip(words.chunks_mut(self.pairs())) {
            queries.read([query, head, batch], 0, &mut exact)?;
            convert::f32_to_bf16(&exact, bytemuck::cast_slice_mut::<f32, bf16>(words));
        }
        transposed(&words, LANES, self.pairs(), strip.as_flattened_mut());
        Ok(())
    }

    /// Sets a vector for each of the first `keys`. A second strip has its queries `twin` later, and its scores a tile later.
    pub fn score(&self, queries: &[Floats], twin: Option<usize>, scale: f32, keys: usize, scores: &mut [Floats]) {
        let (depth, strips) = (self.pairs(), 1 + usize::from(twin.is_some()));
        assert!(twin.unwrap_or(0) + depth <= queries.len() && keys <= TILE && strips * TILE <= scores.len());
        let (vectors, scalars, sums) =
            (queries.as_ptr().cast(), self.words.as_ptr().cast(), scores.as_mut_ptr().cast());
        let outer = Outer { vectors, depth, scalars, stride: 4 * self.stride, columns: keys, sums, accumulate: false };
        let twin = twin.map(|later| Twin::in_panel(later * BYTES, TILE * LANES));
        // SAFETY: asserted above, and `new` has checked the level.
        unsafe { self.kernel.run(outer, twin, &mut Prefetch::new(scalars, 0)) };
        for scores in scores.chunks_mut(TILE).take(strips) {
            vectorized!(scores[..keys].as_flattened_mut().iter_mut().for_each(|score| *score *= scale));
        }
    }
}
