use std::f64::consts::{PI, SQRT_2};

use ggml::ops::unary;
use ggml::tensor::UnaryOp;

use super::harness::*;

unsafe extern "C" {
    safe fn erfc(x: f64) -> f64;
}

pub fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `x * gate`, with its limit where the gate has closed.
fn gated(x: f64, gate: f64) -> f64 {
    if gate == 0.0 { 0.0 } else { x * gate }
}

/// The definition of every function that has no parameters.
pub fn exact(kind: UnaryOp, x: f64) -> f64 {
    let hard = ((x + 3.0) / 6.0).clamp(0.0, 1.0);
    match kind {
        _ if x.is_nan() => x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::Sgn => f64::from(x > 0.0) - f64::from(x < 0.0),
        UnaryOp::Neg => -x,
        UnaryOp::Step => f64::from(x > 0.0),
        UnaryOp::Tanh => x.tanh(),
        UnaryOp::Elu => x.max(0.0) + x.min(0.0).exp_m1(),
        UnaryOp::Relu => x.max(0.0),
        UnaryOp::Sigmoid => logistic(x),
        UnaryOp::Gelu => gated(x, logistic((8.0 / PI).sqrt() * (x + 0.044715 * x.powi(3)))),
        UnaryOp::GeluQuick => gated(x, logistic(1.702 * x)),
        UnaryOp::GeluErf => gated(x, 0.5 * erfc(-x / SQRT_2)),
        UnaryOp::Silu => gated(x, logistic(x)),
        UnaryOp::Hardswish => gated(x, hard),
        UnaryOp::Hardsigmoid => hard,
        UnaryOp::Exp => x.exp(),
        UnaryOp::Expm1 => x.exp_m1(),
        UnaryOp::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Round => x.round(),
        UnaryOp::Trunc => x.trunc(),
        UnaryOp::Xielu => panic!("xIELU has parameters"),
    }
}

/// A case for each kind of [`UnaryOp`], followed by the family's other cases.
macro_rules! kinds {
    ($($case:ident: $kind:ident),*; $($other:ident),*) => {
        $(fn $case(d: &Draw) -> Result<Check> {
            of_kind(d, UnaryOp::$kind)
        })*
        cases![$($case,)* $($other),*];
    };
}

kinds!(
    abs: Abs, sgn: Sgn, neg: Neg, step: Step, tanh: Tanh, elu: Elu, relu: Relu, sigmoid: Sigmoid, gelu: Gelu,
    gelu_quick: GeluQuick, gelu_erf: GeluErf, silu: Silu, hardswish: Hardswish, hardsigmoid: Hardsigmoid, exp: Exp,
    expm1: Expm1, softplus: Softplus, floor: Floor, ceil: Ceil, round: Round, trunc: Trunc;
    xielu, sqr, sqrt, log, sin, cos, scale, clamp, leaky_relu, silu_back, sigmoid_back
);

fn wide(d: &Draw) -> TensorRef {
    d.float_in(d.shape(), -5.0..5.0)
}

fn maps(d: &Draw, a: TensorRef, node: TensorRef, function: impl Fn(f64) -> f64 + 'static) -> Result<Check> {
    d.expect_within(1e-6, node, move |v| v[a].map(&function))
}

fn of_kind(d: &Draw, kind: UnaryOp) -> Result<Check> {
    let a = wide(d);
    maps(d, a, unary::unary(d.ctx, a, kind, d.placement())?, move |x| exact(kind, x))
}

fn xielu(d: &Draw) -> Result<Check> {
    let (a, [left, right, beta], eps) = (wide(d), [(); 3].map(|()| d.real(0.1..1.0)), d.pick(&[-1e-6, -0.5]));
    let [alpha_n, alpha_p] = [left, right].map(|alpha| exact(UnaryOp::Softplus, alpha.into()));
    let (node, beta) = (unary::xielu(d.ctx, a, left, right, beta, eps)?, f64::from(beta));
    maps(d, a, node, move |x| {
        beta * x + if x > 0.0 { alpha_p * x * x } else { (beta + alpha_n) * (x.min(eps.into()).exp_m1() - x) }
    })
}

fn sqr(d: &Draw) -> Result<Check> {
    let a = wide(d);
    maps(d, a, unary::sqr(d.ctx, a, d.placement())?, |x| x * x)
}

fn sqrt(d: &Draw) -> Result<Check> {
    let a = d.float_in(d.shape(), 0.1..9.0);
    maps(d, a, unary::sqrt(d.ctx, a, d.placement())?, f64::sqrt)
}

fn log(d: &Draw) -> Result<Check> {
    let a = d.float_in(d.shape(), 0.1..9.0);
    maps(d, a, unary::log(d.ctx, a, d.placement())?, f64::ln)
}

fn sin(d: &Draw) -> Result<Check> {
    let a = wide(d);
    maps(d, a, unary::sin(d.ctx, a, d.placement())?, f64::sin)
}

fn cos(d: &Draw) -> Result<Check> {
    let a = wide(d);
    maps(d, a, unary::cos(d.ctx, a, d.placement())?, f64::cos)
}

fn scale(d: &Draw) -> Result<Check> {
    let (a, factor, bias) = (wide(d), d.real(-2.0..2.0), d.pick(&[0.0, 0.7]));
    maps(d, a, unary::scale_bias(d.ctx, a, factor, bias, d.placement())?, move |x| {
        x * f64::from(factor) + f64::from(bias)
    })
}

fn clamp(d: &Draw) -> Result<Check> {
    let (a, min, max) = (wide(d), d.pick(&[-1.3, f32::NEG_INFINITY]), d.pick(&[2.1, f32::INFINITY]));
    maps(d, a, unary::clamp(d.ctx, a, min, max, d.placement())?, move |x| x.clamp(min.into(), max.into()))
}

fn leaky_relu(d: &Draw) -> Result<Check> {
    let (a, slope) = (wide(d), d.real(-0.5..0.5));
    maps(d, a, unary::leaky_relu(d.ctx, a, slope, d.placement())?, move |x| x.max(0.0) + f64::from(slope) * x.min(0.0))
}

fn silu_back(d: &Draw) -> Result<Check> {
    let x = wide(d);
    let (grad, slope) = (d.float(x.shape()), |x: f64| logistic(x) * (1.0 + x * logistic(-x)));
    d.expect(unary::silu_back(d.ctx, grad, x)?, move |v| Array::from_fn(x.shape(), |i| v[grad][i] * slope(v[x][i])))
}

fn sigmoid_back(d: &Draw) -> Result<Check> {
    let x = wide(d);
    let (grad, slope) = (d.float(x.shape()), |x: f64| logistic(x) * logistic(-x));
    d.expect(unary::sigmoid_back(d.ctx, grad, x)?, move |v| Array::from_fn(x.shape(), |i| v[grad][i] * slope(v[x][i])))
}
