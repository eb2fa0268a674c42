//! Element types and the conversion of their rows to and from `f32`.

mod plain;
mod types;

pub use types::{RawType, Type};

/// Decodes whole blocks. The bytes need no alignment, and the two lengths must agree.
pub type ToFloat = fn(source: &[u8], target: &mut [f32]);

/// Encodes whole blocks. The bytes need no alignment, and the two lengths must agree.
pub type FromFloat = fn(source: &[f32], target: &mut [u8]);

impl Type {
    /// How kernels read this type.
    pub fn decoder(self) -> Option<ToFloat> {
        plain::codec(self).map(|codec| codec.0)
    }

    /// How kernels write this type; `None` where that takes an importance matrix. Integers are truncated towards zero.
    pub fn encoder(self) -> Option<FromFloat> {
        plain::codec(self).map(|codec| codec.1)
    }
}
