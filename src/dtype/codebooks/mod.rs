//! The tables that are part of the file formats. A grid entry holds one byte for each element, the first lowest.

// These are constants so that kernels can derive their own tables from them at compile time.
#![allow(clippy::large_const_arrays)]

pub(super) mod patterns;

/// What the 4-bit codes of IQ4_NL and IQ4_XS stand for.
pub const IQ4_NL_VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

/// Twice the E2M1 numbers of MXFP4 and NVFP4.
pub const FP4_VALUES: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// The magnitudes in the grids.
pub const IQ2_LEVELS: [i8; 3] = [8, 25, 43];
pub const IQ3_XXS_LEVELS: [i8; 8] = [4, 12, 20, 28, 36, 44, 52, 62];
pub const IQ3_S_LEVELS: [i8; 8] = [1, 3, 5, 7, 9, 11, 13, 15];

/// The grid of IQ1_S and IQ1_M; each byte is -1, 0 or 1.
pub const IQ1_S_GRID: [u64; 2048] = eights(&patterns::IQ1, [-1, 0, 1]);
/// What IQ1_S and IQ1_M add to or take from every element of a grid point.
pub const IQ1_SHIFT: f32 = 0.125;
pub const IQ2_XXS_GRID: [u64; 256] = eights(&patterns::IQ2_XXS, IQ2_LEVELS);
pub const IQ2_XS_GRID: [u64; 512] = eights(&patterns::IQ2_XS, IQ2_LEVELS);
pub const IQ2_S_GRID: [u64; 1024] = eights(&patterns::IQ2_S, IQ2_LEVELS);
pub const IQ3_XXS_GRID: [u32; 256] = fours(&patterns::IQ3_XXS, IQ3_XXS_LEVELS);
pub const IQ3_S_GRID: [u32; 512] = fours(&patterns::IQ3_S, IQ3_S_LEVELS);

/// Seven stored sign bits completed with the eighth, which makes the number of negative elements even.
pub const EVEN_SIGNS: [u8; 128] = table!(0, |i| i as u8 | (i.count_ones() as u8 & 1) << 7; 128);

/// [`EVEN_SIGNS`] with a byte of ones for each negative element.
pub const EVEN_SIGN_MASKS: [u64; 128] = table!(0, |i| super::bits::spread(EVEN_SIGNS[i]) * 0xff; 128);

const fn eights<const N: usize>(patterns: &[u16; N], levels: [i8; 3]) -> [u64; N] {
    table!(0, |point| u64::from_le_bytes(table!(0, |i| levels[(patterns[point] >> (2 * i)) as usize & 3] as u8; 8)); N)
}

const fn fours<const N: usize>(patterns: &[u16; N], levels: [i8; 8]) -> [u32; N] {
    table!(0, |point| u32::from_le_bytes(table!(0, |i| levels[(patterns[point] >> (3 * i)) as usize & 7] as u8; 4)); N)
}
