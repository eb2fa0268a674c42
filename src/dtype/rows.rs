//! Whole rows of any type: quantizing, checking and multiplying them.

use super::codec::Codec;
use super::{Type, fp8};
use crate::error::Result;
use crate::log::{self, Level};
use crate::simd::reduce;

/// Values that a dot product decodes at a time; every block length divides it.
const PIECE: usize = 512;

impl Type {
    /// Bytes for `len` elements, where a part of a block counts in proportion: clients size contexts so.
    pub fn proportional_bytes(self, len: i64) -> Result<usize> {
        ensure!(len >= 0, "a row cannot have {len} elements");
        let bytes = (len as u128 * self.block_bytes() as u128) >> self.block_len().trailing_zeros();
        usize::try_from(bytes).map_err(|_| error!("{len} {self} elements do not fit in memory"))
    }

    /// Bytes in a row of `len` elements, where the length comes from a client.
    pub fn checked_row_bytes(self, len: i64) -> Result<usize> {
        let (bytes, block) = (self.proportional_bytes(len)?, self.block_len());
        ensure!(bytes <= isize::MAX as usize, "{len} {self} elements do not fit in memory");
        ensure!(len as usize & (block - 1) == 0, "{len} elements are not a whole number of {self} blocks of {block}");
        Ok(bytes)
    }

    /// Quantizes rows of `row_len` values for a model file. `importance` has a weight for each column.
    pub fn quantize(self, source: &[f32], row_len: usize, importance: Option<&[f32]>, target: &mut [u8]) -> Result<()> {
        ensure!(importance.is_some() || !self.needs_importance(), "{self} needs an importance matrix");
        if let Some(value) = self.clipped(source) {
            log::line(Level::Warn, format_args!("{self} cannot hold {value}; such values are clipped to its largest"));
        }
        let codec = Codec::of(self);
        // Only the caches of graphs need the quick rounding of IQ4_NL.
        match codec.search.filter(|_| importance.is_some() || self == Self::IQ4_NL) {
            None => (codec.encode_reference)(source, target),
            Some(search) => search(source, row_len, importance, target),
        }
        Ok(())
    }

    /// The largest magnitude in `values`, if this format would clip it with no trace that validation could find.
    pub(super) fn clipped(self, values: &[f32]) -> Option<f32> {
        // Up to half a step above the largest number, clipping is only rounding. Four-bit floats end with 4 and 6.
        let limit = match self {
            Self::F8_E4M3 => fp8::LARGEST + 16.0,
            Self::NVFP4 => fp8::LARGEST * 7.0,
            _ => return None,
        };
        Some(vectorized!(reduce::max(values, f32::abs))).filter(|&largest| largest > limit)
    }

    /// Checks that `bytes` are whole blocks that hold no infinity or NaN.
    pub fn validate(self, bytes: &[u8]) -> Result<()> {
        let (len, size) = (bytes.len(), self.block_bytes());
        let noun = if self.is_quantized() { "block" } else { "element" };
        ensure!(len.is_multiple_of(size), BadFile: "{len} bytes are not a whole number of {self} {noun}s of {size} bytes");
        match (Codec::of(self).find_non_finite)(bytes) {
            None => Ok(()),
            Some(index) => bail!(BadFile: "{self} {noun} {index} of {} holds an infinity or NaN", len / size),
        }
    }

    /// The type that the other operand has in ggml's dot product with this one; `None` where it has no such product.
    pub const fn dot_partner(self) -> Option<Self> {
        Some(match self {
            Self::F64 | Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::Q8_1 | Self::Q8_K => return None,
            Self::F32 | Self::F16 | Self::F8_E4M3 => Self::F32,
            Self::BF16 => Self::BF16,
            Self::Q4_1 | Self::Q5_1 => Self::Q8_1,
            _ if self.block_len() == 256 => Self::Q8_K,
            _ => Self::Q8_0,
        })
    }

    /// The dot product of a row of this type and an equally long one of type `other`.
    pub fn dot(self, row: &[u8], other: Self, other_row: &[u8]) -> f32 {
        let (mut a, mut b, mut sum) = ([0.0; PIECE], [0.0; PIECE], 0.0);
        for (piece, other_piece) in row.chunks(self.row_bytes(PIECE)).zip(other_row.chunks(other.row_bytes(PIECE))) {
            let len = piece.len() / self.block_bytes() * self.block_len();
            (Codec::of(self).decode)(piece, &mut a[..len]);
            (Codec::of(other).decode)(other_piece, &mut b[..len]);
            sum += vectorized!(reduce::dot(&a[..len], &b[..len]));
        }
        sum as f32
    }
}
