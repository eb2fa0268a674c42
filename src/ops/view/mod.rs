//! Ops that only give memory another shape.

mod grad;

pub use grad::{lies_within, spread_over_span};

use super::copy::{check_same_count, cont_as};
use super::{Backward, OpDef};
use crate::error::Result;
use crate::tensor::{Context, Layout, Op, Shape, TensorRef};

pub const NONE: OpDef = OpDef::new(c"NONE", c"none");
pub const RESHAPE: OpDef = OpDef::new(c"RESHAPE", c"reshape(x)").grad(reshape_grad);
pub const VIEW: OpDef = OpDef::new(c"VIEW", c"view(x)").grad(grad::grad);
pub const PERMUTE: OpDef = OpDef::new(c"PERMUTE", c"permute(x)").grad(permute_grad);
pub const TRANSPOSE: OpDef = OpDef::new(c"TRANSPOSE", c"transpose(x)").grad(transpose_grad);

/// A view where the strides of `a` allow one, else a copy.
pub fn reshape(ctx: &Context, a: TensorRef, shape: Shape) -> Result<TensorRef> {
    let contiguous = check_same_count(a, shape)?;
    if a.layout().is_contiguous() {
        return Ok(ctx.new_view(a, contiguous, 0)?.computed_by(Op::Reshape, [a]).name_after(a, " (reshaped)"));
    }
    match a.layout().reshaped(shape) {
        Some(layout) => strided(ctx, a, layout, 0),
        None => cont_as(ctx, a, shape),
    }
}

/// A view with contiguous rows, from byte `offset`. `strides` are those of dimensions 1 and up; where they end, the
/// dimensions follow without gaps.
pub fn view(ctx: &Context, a: TensorRef, shape: Shape, strides: &[usize], offset: usize) -> Result<TensorRef> {
    let mut layout = Layout::contiguous(a.dtype(), shape)?;
    for dim in 1..4 {
        let gapless = layout.strides[dim - 1].wrapping_mul(layout.block_shape()[dim - 1]);
        layout.strides[dim] = strides.get(dim - 1).copied().unwrap_or(gapless);
    }
    ensure!(
        strides.is_empty() || a.layout().has_contiguous_rows() || a.is_empty(),
        "the rows of {a} are not contiguous, so byte strides cannot describe a part of it; apply ggml_cont first"
    );
    strided(ctx, a, layout, offset)
}

/// A view with any layout, from byte `offset`.
pub fn strided(ctx: &Context, a: TensorRef, layout: Layout, offset: usize) -> Result<TensorRef> {
    Ok(ctx.new_view(a, layout, offset)?.computed_by(Op::View, [a]).name_after(a, " (view)").with_params(offset))
}

/// Dimension `i` of `a` becomes dimension `axes[i]`.
pub fn permute(ctx: &Context, a: TensorRef, axes: [i32; 4]) -> Result<TensorRef> {
    Ok(ctx
        .reordered_view(a, inverse(axes)?)?
        .computed_by(Op::Permute, [a])
        .name_after(a, " (permuted)")
        .with_params(axes))
}

pub fn transpose(ctx: &Context, a: TensorRef) -> Result<TensorRef> {
    Ok(ctx.reordered_view(a, [1, 0, 2, 3])?.computed_by(Op::Transpose, [a]).name_after(a, " (transposed)"))
}

fn inverse(axes: [i32; 4]) -> Result<[usize; 4]> {
    let mut inverse = [0; 4];
    for (dim, source) in (0..).zip(&mut inverse) {
        let position = axes.iter().position(|&axis| axis == dim);
        *source = position.ok_or_else(|| error!("the axes {axes:?} must be 0, 1, 2 and 3 in some order"))?;
    }
    Ok(inverse)
}

fn reshape_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |a| reshape(ctx, grad, a.shape()))
}

fn permute_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    step.source(0, |_| permute(ctx, grad, inverse(node.params())?.map(|axis| axis as i32)))
}

fn transpose_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |_| transpose(ctx, grad))
}
