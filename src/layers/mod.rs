//! The building blocks of models, composed from ordinary ops, so that they have gradients and run on any backend.
//!
//! Shapes are in ggml's order. Unlike the ops, these broadcast as NumPy does: a length matches itself and 1.

#![forbid(unsafe_code)]

mod attention;
mod dense;
mod loss;
mod pointwise;
pub mod random;
mod reduce;

pub use attention::{Attention, attention};
pub use dense::{batch_norm, dropout, embedding, layer_norm, linear, scale_and_shift};
pub use loss::{ClassLabels, clip_factor, cross_entropy};
pub use pointwise::{Binary, RawBinary, RawUnary, Unary, binary, power, select, unary};
pub use reduce::{RawReduction, Reduction, log_soft_max, reduce};

use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::{self, copy, repeat, view};
use crate::tensor::{Context, Shape, TensorRef};

/// F32 holds every integer up to this one.
pub const EXACT_IN_F32: usize = 1 << 24;

/// `a`, cast unless it has the type already. The next three also add no node where none is needed.
pub fn converted(ctx: &Context, a: TensorRef, dtype: Type) -> Result<TensorRef> {
    if a.dtype() == dtype { Ok(a) } else { copy::cast(ctx, a, dtype) }
}

pub fn floats(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    converted(ctx, a, Type::F32)
}

pub fn shaped(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    if a.shape() == shape { Ok(a) } else { view::reshape(ctx, a, shape) }
}

pub fn repeated(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    if a.shape() == shape { Ok(a) } else { repeat::repeat(ctx, a, shape) }
}

/// `a * factor + bias`
fn affine(ctx: &Context, a: TensorRef, factor: f32, bias: f32) -> Result<TensorRef> {
    ops::unary::scale_bias(ctx, a, factor, bias, New)
}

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
