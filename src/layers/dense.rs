//! Layers with weights.

use super::pointwise::step;
use super::{Unary, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::binary::{add, div, mul, sub};
use crate::ops::formula::{Formula, shaped};
use crate::ops::{index, legal, matmul, norm};
use crate::tensor::{Context, TensorRef};

/// `vector` as F32, if it has one element for each of `len` things.
fn one_each(ctx: &Context, vector: TensorRef, len: usize) -> Result<TensorRef> {
    ensure!(vector.shape() == [len, 1, 1, 1], "{vector} must be a vector of {len} elements");
    Formula(ctx).floats(vector)
}

/// `x` times `weight`, plus `bias`. Both are vectors along dimension `dim`, and either may be missing.
fn scale_and_shift(
    ctx: &Context,
    mut x: TensorRef,
    dim: usize,
    weight: Option<TensorRef>,
    bias: Option<TensorRef>,
) -> Result<TensorRef> {
    let len = x.shape()[dim];
    let along = |vector| {
        shaped(ctx, one_each(ctx, vector, len)?, std::array::from_fn(|other| if other == dim { len } else { 1 }))
    };
    if let Some(weight) = weight {
        x = mul(ctx, x, along(weight)?, New)?;
    }
    bias.map_or(Ok(x), |bias| add(ctx, x, along(bias)?, New))
}

/// Maps each row of `x` by `weight`, which is `[inputs, outputs]`.
pub fn linear(ctx: &Context, x: TensorRef, weight: TensorRef, bias: Option<TensorRef>) -> Result<TensorRef> {
    let ([inputs, n1, n2, n3], outputs) = (x.shape(), weight.shape()[1]);
    ensure!(weight.shape() == [inputs, outputs, 1, 1], "the weight {weight} must be a matrix with rows like {x}");
    let weight = if legal::is_real(weight.dtype()) { weight } else { Formula(ctx).floats(weight)? };
    // As one matrix, the batch also gives the weight's gradient in one product.
    let rows = shaped(ctx, Formula(ctx).floats(x)?, [inputs, x.layout().rows(), 1, 1])?;
    let product = matmul::mul_mat(ctx, weight, legal::layout(ctx, rows, |layout| layout.has_contiguous_rows())?)?;
    shaped(ctx, scale_and_shift(ctx, product, 0, None, bias)?, [outputs, n1, n2, n3])
}

pub fn layer_norm(
    ctx: &Context,
    x: TensorRef,
    weight: Option<TensorRef>,
    bias: Option<TensorRef>,
    eps: f32,
) -> Result<TensorRef> {
    scale_and_shift(ctx, norm::norm(ctx, Formula(ctx).floats(x)?, eps, New)?, 0, weight, bias)
}

/// Normalizes the channels, which are dimension `dim`, by their stored mean and variance.
pub fn batch_norm(
    ctx: &Context,
    x: TensorRef,
    dim: usize,
    [weight, bias, mean, variance]: [TensorRef; 4],
    eps: f32,
) -> Result<TensorRef> {
    ensure!(dim < 4, "the channels must be dimension 0, 1, 2 or 3");
    let each = |vector| one_each(ctx, vector, x.shape()[dim]);
    let scale =
        div(ctx, each(weight)?, unary(ctx, Unary::Sqrt, Formula(ctx).affine(each(variance)?, 1.0, eps)?)?, New)?;
    let shift = sub(ctx, each(bias)?, mul(ctx, each(mean)?, scale, New)?, New)?;
    scale_and_shift(ctx, Formula(ctx).floats(x)?, dim, Some(scale), Some(shift))
}

/// The rows of the matrix `table` that `ids` name, as `[row length, the shape of ids]`.
pub fn embedding(ctx: &Context, table: TensorRef, ids: TensorRef) -> Result<TensorRef> {
    let [n0, n1, n2, n3] = ids.shape();
    ensure!(table.shape()[2..] == [1, 1], "the table {table} must be a matrix");
    ensure!(ids.dtype().is_integer() && n3 == 1, "the ids {ids} must be integers, in at most three dimensions");
    let listed =
        shaped(ctx, legal::contiguous(ctx, Formula(ctx).converted(ids, Type::I32)?)?, [ids.elements(), 1, 1, 1])?;
    shaped(ctx, index::get_rows(ctx, table, listed)?, [table.shape()[0], n0, n1, n2])
}

/// Zeroes `x` where `noise`, which is uniform from 0 to 1, is below `rate`. The rest grows to keep the mean.
pub fn dropout(ctx: &Context, x: TensorRef, noise: TensorRef, rate: f32) -> Result<TensorRef> {
    ensure!((0.0..1.0).contains(&rate), "the rate of dropout must be at least 0 and below 1, not {rate}");
    legal::same_shape(x, noise)?;
    let dropped = step(ctx, Formula(ctx).affine(Formula(ctx).floats(noise)?, -1.0, rate)?)?;
    let growth = (1.0 - rate).recip();
    mul(ctx, Formula(ctx).floats(x)?, Formula(ctx).affine(dropped, -growth, growth)?, New)
}
