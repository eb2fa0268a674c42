//! A float product on one thread, whose left operand is read in place through two tables of offsets. So that may be a
//! matrix, its transpose, or all the patches of an image.

use crate::simd::vector::{self, LANES, Selector, Vector};

/// Adds `left[rows[m] + depths[k]] * right[k * stride + n]`, over all `k`, to the sum for row `m` and column `n`.
#[derive(Clone, Copy)]
pub struct TabledProduct<'a> {
    pub left: &'a [f32],
    pub rows: &'a [usize],
    pub depths: &'a [usize],
    pub right: &'a [f32],
    pub stride: usize,
    /// A multiple of [`LANES`].
    pub columns: usize,
}

impl TabledProduct<'_> {
    /// The rows of `sums` are `stride` apart.
    pub fn add_to(self, sums: &mut [f32], stride: usize) {
        let (Some(row), Some(depth)) = (self.rows.iter().max(), self.depths.iter().max()) else { return };
        assert!(self.columns.is_multiple_of(LANES) && row + depth < self.left.len());
        assert!((self.depths.len() - 1) * self.stride + self.columns <= self.right.len());
        vector::run(Job { product: self, sums, stride });
    }
}

/// Only `add_to` makes one, after checking that the tables stay inside the operands.
struct Job<'a> {
    product: TabledProduct<'a>,
    sums: &'a mut [f32],
    stride: usize,
}

impl Selector for Job<'_> {
    type Output = ();

    fn with<V: Vector>(mut self) {
        V::enter(
            #[inline(always)]
            move || {
                let mut column = 0;
                while column < self.product.columns {
                    column += match (self.product.columns - column) / LANES {
                        4.. if const { V::MANY_REGISTERS } => self.tiles::<V, 6, 4>(column),
                        2.. if const { V::MANY_REGISTERS } => self.tiles::<V, 8, 2>(column),
                        _ => self.tiles::<V, 6, 1>(column),
                    };
                }
            },
        )
    }
}

impl Job<'_> {
    /// Does all rows of `VECTORS` vectors from `column` on, and returns how many columns that is.
    #[inline(always)]
    fn tiles<V: Vector, const ROWS: usize, const VECTORS: usize>(&mut self, column: usize) -> usize {
        let TabledProduct { left, rows, depths, right, stride, .. } = self.product;
        for (tile, rows) in rows.chunks(ROWS).enumerate() {
            // A short tile computes its last row again.
            let starts: [_; ROWS] = std::array::from_fn(|row| left[rows[row.min(rows.len() - 1)]..].as_ptr());
            let (mut sums, mut factors) = ([[V::zero(); VECTORS]; ROWS], right[column..].as_ptr());
            for &depth in depths {
                let mut vectors = [V::zero(); VECTORS];
                for vector in 0..VECTORS {
                    // SAFETY: `add_to` has checked that each row of `right` has all the columns.
                    vectors[vector] = V::from_floats(unsafe { &*factors.add(vector * LANES).cast() });
                }
                for row in 0..ROWS {
                    // SAFETY: `add_to` has checked the largest sum of two offsets.
                    let factor = V::splat_float(unsafe { *starts[row].add(depth) });
                    for vector in 0..VECTORS {
                        sums[row][vector] = vectors[vector].mul_add_floats(factor, sums[row][vector]);
                    }
                }
                factors = factors.wrapping_add(stride);
            }
            for row in 0..ROWS {
                if row < rows.len() {
                    let totals = &mut self.sums[(tile * ROWS + row) * self.stride + column..][..VECTORS * LANES];
                    let totals = totals.as_chunks_mut().0;
                    for vector in 0..VECTORS {
                        totals[vector] = V::from_floats(&totals[vector]).add_floats(sums[row][vector]).floats();
                    }
                }
            }
        }
        VECTORS * LANES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_of_tile_gives_the_plain_sums() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (count, depth, columns) in [(1, 1, 16), (7, 5, 48), (13, 9, 112), (6, 0, 32)] {
            let mut whole = |len: usize| (0..len).map(|_| f32::from(rng.i8(-9..9))).collect::<Vec<_>>();
            let (left, right, mut sums) = (whole(100), whole(depth * 120), whole(count * 130));
            let [rows, depths] = [count, depth].map(|len| (0..len).map(|_| rng.usize(..50)).collect::<Vec<_>>());
            let mut expected = sums.clone();
            for (m, n) in (0..count).flat_map(|m| (0..columns).map(move |n| (m, n))) {
                expected[m * 130 + n] +=
                    (0..depth).map(|k| left[rows[m] + depths[k]] * right[k * 120 + n]).sum::<f32>();
            }
            TabledProduct { left: &left, rows: &rows, depths: &depths, right: &right, stride: 120, columns }
                .add_to(&mut sums, 130);
            assert_eq!(sums, expected);
        }
    }
}
