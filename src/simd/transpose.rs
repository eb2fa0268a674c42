//! Transposes 32-bit words.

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
    let source = |row: usize, column: usize| from.wrapping_add(row * stride + 4 * column);
    let target = |row: usize, column: usize| to.wrapping_add(column * to_stride + 4 * row);
    #[allow(unused_mut)]
    let (mut whole_rows, mut whole_columns) = (0, 0);
    #[cfg(target_arch = "x86_64")]
    if super::Level::active() >= super::Level::Avx2 {
        (whole_rows, whole_columns) = (rows / 8 * 8, columns / 4 * 4);
        // SAFETY: the level has AVX2, and the blocks lie inside both matrices.
        unsafe { transpose_blocks(from, stride, to, to_stride, whole_rows, whole_columns) };
    }
    for column in 0..columns {
        for row in if column < whole_columns { whole_rows } else { 0 }..rows {
            // SAFETY: the word lies inside both matrices.
            unsafe { target(row, column).copy_from_nonoverlapping(source(row, column), 4) };
        }
    }
}

/// [`transpose_words`] for whole blocks of eight rows and four columns.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn transpose_blocks(from: *const u8, stride: usize, to: *mut u8, to_stride: usize, rows: usize, columns: usize) {
    for column in (0..columns).step_by(4) {
        for row in (0..rows).step_by(8) {
            // SAFETY: the caller's promise.
            unsafe {
                for (index, words) in
                    columns_of_8x4(from.add(row * stride + 4 * column), stride).into_iter().enumerate()
                {
                    std::arch::x86_64::_mm256_storeu_si256(
                        to.add((column + index) * to_stride + 4 * row).cast(),
                        words,
                    );
                }
            }
        }
    }
}

/// The four columns of eight rows of four words.
///
/// # Safety
/// The CPU has AVX2, and each row is readable.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(super) unsafe fn columns_of_8x4(from: *const u8, stride: usize) -> [std::arch::x86_64::__m256i; 4] {
    use std::arch::x86_64::*;
    // SAFETY: the caller's promise.
    unsafe {
        let a = _mm256_loadu2_m128i(from.add(4 * stride).cast(), from.cast());
        let b = _mm256_loadu2_m128i(from.add(5 * stride).cast(), from.add(stride).cast());
        let c = _mm256_loadu2_m128i(from.add(6 * stride).cast(), from.add(2 * stride).cast());
        let d = _mm256_loadu2_m128i(from.add(7 * stride).cast(), from.add(3 * stride).cast());
        let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
        let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
        [
            _mm256_unpacklo_epi64(ab_low, cd_low),
            _mm256_unpackhi_epi64(ab_low, cd_low),
            _mm256_unpacklo_epi64(ab_high, cd_high),
            _mm256_unpackhi_epi64(ab_high, cd_high),
        ]
    }
}
