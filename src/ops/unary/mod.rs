//! Pointwise ops of one tensor.

mod grad;
mod kernels;

use bytemuck::{Pod, Zeroable};

pub use self::kernels::{cosines, sines};
use super::{OpDef, Placement, legal, node_like};
use crate::error::Result;
use crate::kernel::Activation;
use crate::simd::math;
use crate::tensor::{Context, Layout, Op, TensorRef, UnaryOp};

pub const SQR: OpDef = OpDef::new(c"SQR", c"x^2").run(kernels::sqr).in_place().row_local().grad(grad::sqr);
pub const SQRT: OpDef = OpDef::new(c"SQRT", c"√x").run(kernels::sqrt).in_place().row_local().grad(grad::sqrt);
pub const LOG: OpDef = OpDef::new(c"LOG", c"log(x)").run(kernels::log).in_place().row_local().grad(grad::log);
pub const SIN: OpDef = OpDef::new(c"SIN", c"sin(x)").run(kernels::sin).row_local().grad(grad::sin);
pub const COS: OpDef = OpDef::new(c"COS", c"cos(x)").run(kernels::cos).row_local().grad(grad::cos);
pub const SCALE: OpDef = OpDef::new(c"SCALE", c"x*v").run(kernels::scale).in_place().row_local().grad(grad::scale);
pub const CLAMP: OpDef = OpDef::new(c"CLAMP", c"clamp(x)").run(kernels::clamp).in_place().row_local().grad(grad::clamp);
pub const LEAKY_RELU: OpDef =
    OpDef::new(c"LEAKY_RELU", c"leaky_relu(x)").run(kernels::leaky_relu).row_local().grad(grad::leaky_relu);
pub const UNARY: OpDef = OpDef::new(c"UNARY", c"unary(x)").run(kernels::unary).in_place().row_local().grad(grad::unary);
pub const SILU_BACK: OpDef =
    OpDef::new(c"SILU_BACK", c"silu_back(x)").run(kernels::silu_back).in_place().row_local().grad(grad::of_silu_back);
pub const SIGMOID_BACK: OpDef = OpDef::new(c"SIGMOID_BACK", c"sigmoid_back(x)")
    .run(kernels::sigmoid_back)
    .in_place()
    .row_local()
    .grad(grad::of_sigmoid_back);

/// The parameters of an xIELU node, with both alphas already constrained.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Xielu {
    kind: i32,
    alpha_n: f32,
    alpha_p: f32,
    beta: f32,
    eps: f32,
}

fn plain(ctx: &Context, op: Op, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    node_like(ctx, op, legal::real(a)?, placement, [a])
}

/// For the ops whose rows plugins expect to be contiguous.
fn on_rows(ctx: &Context, op: Op, a: TensorRef, params: impl Pod, placement: Placement) -> Result<TensorRef> {
    let stand_in = legal::layout(ctx, legal::real(a)?, Layout::has_contiguous_rows)?;
    legal::on_behalf_of(ctx, a, stand_in, placement, |a, placement| {
        Ok(plain(ctx, op, a, placement)?.with_params(params))
    })
}

pub fn sqr(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    plain(ctx, Op::Sqr, a, placement)
}

pub fn sqrt(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    plain(ctx, Op::Sqrt, a, placement)
}

pub fn log(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    plain(ctx, Op::Log, a, placement)
}

pub fn sin(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    plain(ctx, Op::Sin, a, placement)
}

pub fn cos(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    plain(ctx, Op::Cos, a, placement)
}

pub fn scale(ctx: &Context, a: TensorRef, factor: f32, placement: Placement) -> Result<TensorRef> {
    scale_bias(ctx, a, factor, 0.0, placement)
}

pub fn scale_bias(ctx: &Context, a: TensorRef, factor: f32, bias: f32, placement: Placement) -> Result<TensorRef> {
    on_rows(ctx, Op::Scale, a, [factor, bias], placement)
}

pub fn clamp(ctx: &Context, a: TensorRef, min: f32, max: f32, placement: Placement) -> Result<TensorRef> {
    ensure!(!min.is_nan() && !max.is_nan(), "{a} cannot be clamped to [{min}, {max}]: both bounds must be numbers");
    Ok(plain(ctx, Op::Clamp, a, placement)?.with_params([min, max]))
}

pub fn leaky_relu(ctx: &Context, a: TensorRef, negative_slope: f32, placement: Placement) -> Result<TensorRef> {
    Ok(plain(ctx, Op::LeakyRelu, a, placement)?.with_params(negative_slope))
}

/// Every function of [`UnaryOp`]: there is no constructor for each.
pub fn unary(ctx: &Context, a: TensorRef, kind: UnaryOp, placement: Placement) -> Result<TensorRef> {
    on_rows(ctx, Op::Unary, a, kind as i32, placement)
}

pub fn xielu(ctx: &Context, a: TensorRef, alpha_n: f32, alpha_p: f32, beta: f32, eps: f32) -> Result<TensorRef> {
    let (alpha_n, alpha_p) = (beta + math::softplus(alpha_n), math::softplus(alpha_p));
    let params = Xielu { kind: UnaryOp::Xielu as i32, alpha_n, alpha_p, beta, eps };
    Ok(plain(ctx, Op::Unary, a, Placement::New)?.with_params(params))
}

/// Whether [`with_activation`] takes the node.
pub fn is_activation(node: TensorRef) -> bool {
    node.op() == Op::Clamp || (node.op() == Op::Unary && UnaryOp::of(node).is_ok())
}

/// Calls `body` once, with what the node does to each element.
pub fn with_activation(node: Option<TensorRef>, body: impl FnOnce(Option<Activation>) -> Result<()>) -> Result<()> {
    let Some(node) = node else { return body(None) };
    if node.op() == Op::Clamp {
        return body(Some(Activation::Clamp(node.params())));
    }
    if UnaryOp::of(node)? == UnaryOp::Relu {
        return body(Some(Activation::Clamp([0.0, f32::INFINITY])));
    }
    let mut body = Some(body);
    kernels::with_function(node, &mut |_, kernel| {
        body.take().map_or(Ok(()), |body| body(Some(Activation::Function(kernel))))
    })
}

pub fn silu_back(ctx: &Context, grad: TensorRef, x: TensorRef) -> Result<TensorRef> {
    backward(ctx, Op::SiluBack, grad, x, Placement::New)
}

pub fn sigmoid_back(ctx: &Context, grad: TensorRef, x: TensorRef) -> Result<TensorRef> {
    backward(ctx, Op::SigmoidBack, grad, x, Placement::New)
}

/// A node that carries `grad` back through an op, given a `value` of the forward pass.
pub(super) fn backward(
    ctx: &Context,
    op: Op,
    grad: TensorRef,
    value: TensorRef,
    placement: Placement,
) -> Result<TensorRef> {
    legal::same_shape(legal::real(grad)?, legal::real(value)?)?;
    node_like(ctx, op, grad, placement, [grad, value])
}
