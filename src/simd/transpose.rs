//! Transposes 32-bit words.

use super::vector::{self, Selector, Vector};

/// Writes the transpose of the `rows` rows of `columns` floats that start `from` to the start of `to`.
pub fn transposed(from: &[f32], rows: usize, columns: usize, to: &mut [f32]) {
    assert!(from.len().min(to.len()) >= rows * columns);
    // SAFETY: both slices hold the matrix.
    unsafe { transpose_words(from.as_ptr().cast(), 4 * columns, to.as_mut_ptr().cast(), 4 * rows, rows, columns) }
}

/// Reads `rows` rows of `columns` words and writes `columns` rows of `rows` words. Strides are in bytes.
///
/// # Safety
/// Both matrices are valid and apart. They need no alignment.
pub unsafe fn transpose_words(
    from: *const u8,
    stride: usize,
    to: *mut u8,
    to_stride: usize,
    rows: usize,
    columns: usize,
) {
    let transposition = Transposition { from, stride, to, to_stride, rows, columns };
    if rows >= 8 && columns >= 4 {
        return vector::run(transposition);
    }
    for column in 0..columns {
        for row in 0..rows {
            // SAFETY: the word lies inside both matrices.
            unsafe { transposition.target(row, column).copy_from_nonoverlapping(transposition.source(row, column), 4) };
        }
    }
}

/// The arguments of [`transpose_words`], whose promise they keep.
struct Transposition {
    from: *const u8,
    stride: usize,
    to: *mut u8,
    to_stride: usize,
    rows: usize,
    columns: usize,
}

impl Transposition {
    #[inline(always)]
    fn source(&self, row: usize, column: usize) -> *const u8 {
        self.from.wrapping_add(row * self.stride + 4 * column)
    }

    #[inline(always)]
    fn target(&self, row: usize, column: usize) -> *mut u8 {
        self.to.wrapping_add(column * self.to_stride + 4 * row)
    }
}

/// Moves eight rows and four columns at a time, so the matrix must have that many. Where they do not divide its size,
/// the last piece overlaps the one before.
impl Selector for Transposition {
    type Output = ();

    fn with<V: Vector>(self) {
        V::enter(
            #[inline(always)]
            move || {
                for column in (0..self.columns).step_by(4).map(|column| column.min(self.columns - 4)) {
                    for row in (0..self.rows).step_by(8).map(|row| row.min(self.rows - 8)) {
                        // SAFETY: the piece lies inside both matrices.
                        unsafe {
                            V::transpose_8x4(
                                self.source(row, column),
                                self.stride,
                                self.target(row, column),
                                self.to_stride,
                            )
                        };
                    }
                }
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Level;

    #[test]
    fn every_size_is_transposed_at_every_level() {
        Level::with_each_active(|level| {
            for (rows, columns) in (0..36).flat_map(|rows| (0..10).map(move |columns| (rows, columns))) {
                let from: Vec<f32> = (0..rows * columns).map(|index| index as f32).collect();
                let mut to = vec![-1.0; from.len() + 1];
                transposed(&from, rows, columns, &mut to);
                let expected = (0..from.len()).map(|index| from[index % rows * columns + index / rows]);
                assert!(expected.chain([-1.0]).eq(to), "{rows} by {columns} at {level:?}");
            }
        });
    }
}
