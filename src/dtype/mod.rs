//! Element types and the conversion of their rows to and from `f32`.

#![forbid(unsafe_code)]

/// `table!(blank, |i| entry; len)` is `array::from_fn` for constants.
macro_rules! table {
    ($blank:expr, |$i:ident| $entry:expr; $len:expr) => {{
        let mut table = [$blank; $len];
        let mut $i = 0;
        while $i < table.len() {
            table[$i] = $entry;
            $i += 1;
        }
        table
    }};
}

mod bits;
pub mod blocks;
pub mod codebooks;
mod codec;
mod file_type;
pub mod fp8;
mod plain;
mod rows;
mod search;
#[cfg(test)]
mod tests;
mod types;

use codec::Codec;
pub use file_type::{FileType, RawFileType};
pub use types::{RawType, Type};

#[cfg(target_endian = "big")]
compile_error!("the block formats are written for little-endian machines");

/// Decodes whole blocks. The bytes need no alignment, and the two lengths must agree.
pub type ToFloat = fn(source: &[u8], target: &mut [f32]);

/// Encodes whole blocks. The bytes need no alignment, and the two lengths must agree.
pub type FromFloat = fn(source: &[f32], target: &mut [u8]);

impl Type {
    /// How kernels read this type.
    #[inline]
    pub fn decoder(self) -> Option<ToFloat> {
        Some(Codec::of(self).decode)
    }

    /// How kernels write this type; `None` where that takes an importance matrix. Integers are truncated towards zero.
    #[inline]
    pub fn encoder(self) -> Option<FromFloat> {
        (!self.needs_importance()).then(|| Codec::of(self).encode)
    }

    /// [`Self::encoder`] with the rounding of model files, which differs for Q8_0 and Q8_1.
    pub fn reference_encoder(self) -> Option<FromFloat> {
        (!self.needs_importance()).then(|| Codec::of(self).encode_reference)
    }

    /// Whether the type is too coarse to be of use without an importance matrix.
    pub const fn needs_importance(self) -> bool {
        matches!(self, Self::IQ2_XXS | Self::IQ2_XS | Self::IQ1_S)
    }
}
