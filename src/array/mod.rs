//! The kernels of lazy tensors for which ggml has no op: exact integers, booleans, any strides and up to eight axes.
//!
//! Shapes are in NumPy's order here, and strides count elements. A kernel is made for the [`Operand`]s that it will read,
//! and gets their bytes when it runs. Its result is contiguous.

#![forbid(unsafe_code)]

pub mod attention;
pub mod checks;
mod dtype;
pub mod fft;
pub mod formula;
mod functions;
mod geometry;
pub mod indexing;
mod operand;
pub mod packed;
pub mod paste;
pub mod product_gradients;
pub mod reduce;
pub mod rows;

pub use dtype::{DType, Extra};
pub use geometry::{Axis, Geometry, MAX_AXES, Span};
pub use operand::{Operand, Scalar};
