//! Pointwise ops of one tensor.

use crate::capi::args::build;
use crate::ops::{Placement, unary};
use crate::tensor::{ContextPtr, RawUnaryOp, TensorPtr, UnaryOp};

/// The square of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sqr(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sqr(ctx, a, Placement::New))
}

/// `ggml_sqr` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sqr_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sqr(ctx, a, Placement::InPlace))
}

/// The square root of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sqrt(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sqrt(ctx, a, Placement::New))
}

/// `ggml_sqrt` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sqrt_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sqrt(ctx, a, Placement::InPlace))
}

/// The natural logarithm of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::log(ctx, a, Placement::New))
}

/// `ggml_log` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::log(ctx, a, Placement::InPlace))
}

/// The sine of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sin(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sin(ctx, a, Placement::New))
}

/// `ggml_sin` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sin_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::sin(ctx, a, Placement::InPlace))
}

/// The cosine of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cos(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::cos(ctx, a, Placement::New))
}

/// `ggml_cos` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cos_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::cos(ctx, a, Placement::InPlace))
}

/// `s * x` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_scale(ctx: ContextPtr, a: TensorPtr, s: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::scale(ctx, a, s, Placement::New))
}

/// `ggml_scale` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_scale_inplace(ctx: ContextPtr, a: TensorPtr, s: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::scale(ctx, a, s, Placement::InPlace))
}

/// `s * x + b` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_scale_bias(ctx: ContextPtr, a: TensorPtr, s: f32, b: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::scale_bias(ctx, a, s, b, Placement::New))
}

/// `ggml_scale_bias` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_scale_bias_inplace(ctx: ContextPtr, a: TensorPtr, s: f32, b: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::scale_bias(ctx, a, s, b, Placement::InPlace))
}

/// Each element, limited to the range from `min` to `max`. NaN stays NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_clamp(ctx: ContextPtr, a: TensorPtr, min: f32, max: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::clamp(ctx, a, min, max, Placement::New))
}

/// `ggml_clamp` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_clamp_inplace(ctx: ContextPtr, a: TensorPtr, min: f32, max: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::clamp(ctx, a, min, max, Placement::InPlace))
}

/// `x` where it is positive, else `negative_slope * x`. With `inplace` it overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_leaky_relu(
    ctx: ContextPtr,
    a: TensorPtr,
    negative_slope: f32,
    inplace: bool,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| {
        unary::leaky_relu(ctx, a, negative_slope, if inplace { Placement::InPlace } else { Placement::New })
    })
}

/// The gradient `a` times the derivative of SiLU at `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_silu_back(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| unary::silu_back(ctx, a, b))
}

/// The gradient `a` times the derivative of the sigmoid at `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sigmoid_back(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| unary::sigmoid_back(ctx, a, b))
}

/// The xIELU activation: `p * x * x + beta * x` for positive `x`, else `n * (expm1(min(x, eps)) - x) + beta * x`, where
/// `p = softplus(alpha_p)` and `n = beta + softplus(alpha_n)`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_xielu(
    ctx: ContextPtr,
    a: TensorPtr,
    alpha_n: f32,
    alpha_p: f32,
    beta: f32,
    eps: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::xielu(ctx, a, alpha_n, alpha_p, beta, eps))
}

/// Applies the function `op` to each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_unary(ctx: ContextPtr, a: TensorPtr, op: RawUnaryOp) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, op.get()?, Placement::New))
}

/// `ggml_unary` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_unary_inplace(ctx: ContextPtr, a: TensorPtr, op: RawUnaryOp) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, op.get()?, Placement::InPlace))
}

/// The magnitude of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_abs(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Abs, Placement::New))
}

/// `ggml_abs` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_abs_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Abs, Placement::InPlace))
}

/// -1, 0 or 1, by the sign of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sgn(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Sgn, Placement::New))
}

/// `ggml_sgn` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sgn_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Sgn, Placement::InPlace))
}

/// Each element, negated.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_neg(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Neg, Placement::New))
}

/// `ggml_neg` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_neg_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Neg, Placement::InPlace))
}

/// 1 for each positive element, and 0 for the other numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_step(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Step, Placement::New))
}

/// `ggml_step` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_step_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Step, Placement::InPlace))
}

/// The hyperbolic tangent of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tanh(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Tanh, Placement::New))
}

/// `ggml_tanh` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tanh_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Tanh, Placement::InPlace))
}

/// `x` where it is positive, else `exp(x) - 1`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_elu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Elu, Placement::New))
}

/// `ggml_elu` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_elu_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Elu, Placement::InPlace))
}

/// `max(x, 0)` for each element. NaN stays NaN.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_relu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Relu, Placement::New))
}

/// `ggml_relu` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_relu_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Relu, Placement::InPlace))
}

/// `1 / (1 + exp(-x))` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sigmoid(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Sigmoid, Placement::New))
}

/// `ggml_sigmoid` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sigmoid_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Sigmoid, Placement::InPlace))
}

/// GELU in its tanh form: `x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Gelu, Placement::New))
}

/// `ggml_gelu` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Gelu, Placement::InPlace))
}

/// GELU in its exact form: `x / 2 * (1 + erf(x / sqrt(2)))`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu_erf(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::GeluErf, Placement::New))
}

/// `ggml_gelu_erf` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu_erf_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::GeluErf, Placement::InPlace))
}

/// GELU in its sigmoid form: `x * sigmoid(1.702 * x)`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu_quick(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::GeluQuick, Placement::New))
}

/// `ggml_gelu_quick` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gelu_quick_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::GeluQuick, Placement::InPlace))
}

/// `x * sigmoid(x)` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_silu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Silu, Placement::New))
}

/// `ggml_silu` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_silu_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Silu, Placement::InPlace))
}

/// `x * hardsigmoid(x)` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_hardswish(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Hardswish, Placement::New))
}

/// `(x + 3) / 6` for each element, limited to the range from 0 to 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_hardsigmoid(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Hardsigmoid, Placement::New))
}

/// The exponential of each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_exp(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Exp, Placement::New))
}

/// `ggml_exp` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_exp_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Exp, Placement::InPlace))
}

/// `exp(x) - 1` for each element, accurate near zero too.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_expm1(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Expm1, Placement::New))
}

/// `ggml_expm1` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_expm1_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Expm1, Placement::InPlace))
}

/// `log(1 + exp(x))` for each element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_softplus(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Softplus, Placement::New))
}

/// `ggml_softplus` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_softplus_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Softplus, Placement::InPlace))
}

/// Each element, rounded down.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_floor(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Floor, Placement::New))
}

/// `ggml_floor` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_floor_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Floor, Placement::InPlace))
}

/// Each element, rounded up.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_ceil(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Ceil, Placement::New))
}

/// `ggml_ceil` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_ceil_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Ceil, Placement::InPlace))
}

/// Each element, rounded to the nearest integer; halves go away from zero.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_round(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Round, Placement::New))
}

/// `ggml_round` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_round_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Round, Placement::InPlace))
}

/// Each element, rounded towards zero.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_trunc(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Trunc, Placement::New))
}

/// `ggml_trunc` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_trunc_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| unary::unary(ctx, a, UnaryOp::Trunc, Placement::InPlace))
}
