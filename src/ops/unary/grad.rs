//! The gradients of the pointwise ops of one tensor.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Xielu, silu_back};
use crate::error::Result;
use crate::ops::Backward;
use crate::ops::Placement::New;
use crate::ops::formula::Formula;
use crate::simd::math::{GELU_CUBIC, GELU_LINEAR, GELU_QUICK_SLOPE};
use crate::tensor::TensorRef;
use crate::tensor::UnaryOp::{self, Abs, Exp, GeluErf, Hardsigmoid, Neg, Sgn, Sigmoid, Step};

/// Beyond this magnitude the slope of every GELU is exactly 0 or 1, and its terms could overflow.
const SATURATED: f32 = 16.0;
/// Below this magnitude the slope of GELU is one half.
const TINY: f32 = 1e-10;

/// Multiplies the gradient by what `slope` makes of the source, which it gets as F32.
fn chain(step: &mut Backward, slope: impl FnOnce(Formula, TensorRef) -> Result<TensorRef>) -> Result<()> {
    let (f, grad) = (Formula(step.ctx), step.grad);
    step.source(0, |x| f.mul(grad, slope(f, f.floats(x)?)?))
}

pub fn sqr(step: &mut Backward) -> Result<()> {
    chain(step, |f, x| f.scale(x, 2.0))
}

pub fn sqrt(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    step.source(0, |_| Formula(ctx).scale(Formula(ctx).div(grad, node)?, 0.5))
}

pub fn log(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, .. } = *step;
    step.source(0, |x| Formula(ctx).div(grad, x))
}

pub fn sin(step: &mut Backward) -> Result<()> {
    chain(step, |f, x| super::cos(f.0, x, New))
}

pub fn cos(step: &mut Backward) -> Result<()> {
    chain(step, |f, x| f.apply(Neg, super::sin(f.0, x, New)?))
}

pub fn scale(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    step.source(0, |_| Formula(ctx).scale(grad, node.params()))
}

pub fn clamp(step: &mut Backward) -> Result<()> {
    let [min, max] = step.node.params();
    chain(step, |f, x| f.equal(x, f.clamp(x, min, max)?))
}

pub fn leaky_relu(step: &mut Backward) -> Result<()> {
    let (node, slope) = (step.node, step.node.params::<f32>());
    chain(step, |f, x| {
        let signs = if slope >= 0.0 { surviving(f, x, node)? } else { x };
        f.affine(f.apply(Step, signs)?, 1.0 - slope, slope)
    })
}

/// For a slope that the source and the result tell equally well: the result, if it has replaced the source.
fn surviving(f: Formula, x: TensorRef, node: TensorRef) -> Result<TensorRef> {
    if node.view_src().is_some() { f.floats(node) } else { Ok(x) }
}

pub fn unary(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let f = Formula(ctx);
    match UnaryOp::of(node)? {
        Sgn | Step | UnaryOp::Floor | UnaryOp::Ceil | UnaryOp::Round | UnaryOp::Trunc => Ok(()),
        Neg => step.source(0, |_| f.apply(Neg, grad)),
        Exp => step.source(0, |_| f.mul(grad, node)),
        Sigmoid => chain(step, sigmoid_slope),
        UnaryOp::Silu => step.source(0, |x| silu_back(ctx, grad, f.floats(x)?)),
        UnaryOp::GeluQuick => step.source(0, |x| silu_back(ctx, grad, f.scale(f.floats(x)?, GELU_QUICK_SLOPE as f32)?)),
        Abs => chain(step, |f, x| f.apply(Sgn, x)),
        UnaryOp::Relu => chain(step, |f, x| f.apply(Step, surviving(f, x, node)?)),
        UnaryOp::Tanh => chain(step, |f, _| f.affine(super::sqr(ctx, f.floats(node)?, New)?, -1.0, 1.0)),
        UnaryOp::Elu => chain(step, |f, x| f.apply(Exp, f.clamp(x, f32::NEG_INFINITY, 0.0)?)),
        UnaryOp::Expm1 => chain(step, |f, x| f.apply(Exp, x)),
        UnaryOp::Softplus => chain(step, |f, x| f.apply(Sigmoid, x)),
        Hardsigmoid => chain(step, hardsigmoid_slope),
        UnaryOp::Hardswish => chain(step, |f, x| {
            f.add(f.mul(hardsigmoid_slope(f, x)?, f.clamp(x, -3.0, 3.0)?)?, f.apply(Hardsigmoid, x)?)
        }),
        UnaryOp::Gelu => chain(step, gelu_slope),
        GeluErf => chain(step, gelu_erf_slope),
        UnaryOp::Xielu => chain(step, |f, x| xielu_slope(f, x, node.params())),
    }
}

fn hardsigmoid_slope(f: Formula, x: TensorRef) -> Result<TensorRef> {
    f.scale(f.apply(Step, f.affine(f.apply(Abs, x)?, -1.0, 3.0)?)?, 1.0 / 6.0)
}

/// `σ(u) (1 + x u' σ(-u))`, for the cubic `u(x)`.
fn gelu_slope(f: Formula, x: TensorRef) -> Result<TensorRef> {
    let x = f.clamp(x, -SATURATED, SATURATED)?;
    let square = super::sqr(f.0, x, New)?;
    let cubic = |weight: f64| f.mul(f.affine(square, (weight * GELU_CUBIC) as f32, GELU_LINEAR as f32)?, x);
    let u = cubic(1.0)?;
    let closing = f.mul(cubic(3.0)?, f.apply(Sigmoid, f.apply(Neg, u)?)?)?;
    f.mul(f.apply(Sigmoid, u)?, f.affine(closing, 1.0, 1.0)?)
}

/// `Φ(x) + x φ(x)`. No op gives `Φ`, but GELU over `x` does, and the slopes at `x` and `-x` add up to 1.
fn gelu_erf_slope(f: Formula, x: TensorRef) -> Result<TensorRef> {
    let left = f.apply(Neg, f.clamp(f.apply(Abs, x)?, TINY, SATURATED)?)?;
    let peak = 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let density = f.apply(Exp, f.affine(super::sqr(f.0, left, New)?, -0.5, peak.ln())?)?;
    let on_the_left = f.add(f.div(f.apply(GeluErf, left)?, left)?, f.mul(density, left)?)?;
    let is_right = f.apply(Step, x)?;
    f.add(f.mul(f.affine(is_right, -2.0, 1.0)?, on_the_left)?, is_right)
}

fn xielu_slope(f: Formula, x: TensorRef, Xielu { alpha_n, alpha_p, beta, eps, .. }: Xielu) -> Result<TensorRef> {
    let capped = f.clamp(x, f32::NEG_INFINITY, eps.min(0.0))?;
    let rising = f.mul(f.apply(Exp, capped)?, f.apply(Step, f.affine(x, -1.0, eps)?)?)?;
    let left = f.mul(f.affine(rising, alpha_n, -alpha_n)?, f.affine(f.apply(Step, x)?, -1.0, 1.0)?)?;
    f.add(f.affine(f.apply(UnaryOp::Relu, x)?, 2.0 * alpha_p, beta)?, left)
}

/// `σ(x) σ(-x)`. `SIGMOID_BACK` would be one node, but no GPU plugin has it.
fn sigmoid_slope(f: Formula, x: TensorRef) -> Result<TensorRef> {
    f.mul(f.apply(Sigmoid, x)?, f.apply(Sigmoid, f.apply(Neg, x)?)?)
}

pub fn of_sigmoid_back(step: &mut Backward) -> Result<()> {
    let (f, node) = (Formula(step.ctx), step.node);
    step.through(f.mul(sigmoid_slope(f, f.floats(node.operand(1)?)?)?, node.operand(0)?)?)
}

pub fn of_silu_back(step: &mut Backward) -> Result<()> {
    let (f, node) = (Formula(step.ctx), step.node);
    let x = f.floats(node.operand(1)?)?;
    step.through(f.mul(f.add(f.mul(sigmoid_slope(f, x)?, x)?, f.apply(Sigmoid, x)?)?, node.operand(0)?)?)
}
