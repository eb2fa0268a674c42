//! The building blocks of models, composed from ordinary ops, so that they have gradients and run on any backend.
//!
//! Shapes are in ggml's order. Unlike the ops, these broadcast as NumPy does: a length matches itself and 1.

#![forbid(unsafe_code)]

mod attention;
mod dense;
mod functions;
mod loss;
mod pointwise;
pub mod random;
mod reduce;

pub use attention::{Attention, attend, attention};
pub use dense::{batch_norm, dropout, embedding, layer_norm, linear};
pub use functions::{Binary, RawBinary, RawReduction, RawUnary, Reduction, Unary};
pub use loss::{ClassLabels, clip_factor, cross_entropy};
use pointwise::unary;
pub use pointwise::{binary, ggml_unary, select};
pub use reduce::reduce;

use crate::error::Result;
use crate::tensor::{Shape, TensorRef};

/// F32 holds every integer up to this one.
const EXACT_IN_F32: usize = 1 << 24;

/// The shape that all of `operands` broadcast to.
fn common_shape(operands: &[TensorRef]) -> Result<Shape> {
    let longest = |dim: usize| operands.iter().map(|a| a.shape()[dim]).find(|&len| len != 1).unwrap_or(1);
    let shape: Shape = std::array::from_fn(longest);
    match operands.iter().find(|&&a| !broadcasts_to(a, shape)) {
        Some(a) => bail!("{a} cannot be broadcast to {shape:?}: each length must be the same, or 1"),
        None => Ok(shape),
    }
}

fn broadcasts_to(a: TensorRef, shape: Shape) -> bool {
    a.shape().into_iter().zip(shape).all(|(own, len)| own == len || own == 1)
}
