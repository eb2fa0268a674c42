//! The kernels of the pointwise ops of one tensor.

use super::Xielu;
use crate::error::Result;
use crate::kernel::{Exec, ViewMut};
use crate::ops::Node;
use crate::simd::math::{self, at_least, at_most};
use crate::simd::reduce;
use crate::tensor::{TensorRef, UnaryOp};

/// The work for an element, against an addition.
const CHEAP: usize = 1;
const TRANSCENDENTAL: usize = 4;

type Kernel<'a> = &'a (dyn Fn([&[f32]; 1], &mut [f32]) + Sync);

fn map(node: &Node, dst: ViewMut, exec: &Exec, cost: usize, kernel: Kernel) -> Result<()> {
    exec.map_elements(dst, [node.src(0)?], cost, kernel)
}

pub fn sqr(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    map(node, dst, exec, CHEAP, &|[x], y| pointwise!(y, |x| x * x))
}

pub fn sqrt(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    map(node, dst, exec, TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| x.sqrt()))
}

pub fn log(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    map(node, dst, exec, TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::log(x)))
}

pub fn sin(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    map(node, dst, exec, TRANSCENDENTAL, &|[x], y| sines(x, y))
}

pub fn cos(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    map(node, dst, exec, TRANSCENDENTAL, &|[x], y| cosines(x, y))
}

pub fn sines(x: &[f32], y: &mut [f32]) {
    pointwise!(y, |x| math::sin_near(x));
    redo_far_angles(x, y, f32::sin);
}

pub fn cosines(x: &[f32], y: &mut [f32]) {
    pointwise!(y, |x| math::cos_near(x));
    redo_far_angles(x, y, f32::cos);
}

fn redo_far_angles(x: &[f32], y: &mut [f32], function: fn(f32) -> f32) {
    if vectorized!(reduce::max(x, f32::abs)) > math::NEAR {
        x.iter().zip(y).filter(|(x, _)| x.abs() > math::NEAR).for_each(|(&x, y)| *y = function(x));
    }
}

pub fn scale(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let [factor, bias]: [f32; 2] = node.params();
    // Only a negative zero leaves the sign of a zero product alone.
    let bias = if bias == 0.0 { -0.0 } else { bias };
    map(node, dst, exec, CHEAP, &|[x], y| pointwise!(y, |x| x.mul_add(factor, bias)))
}

pub fn clamp(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let [min, max]: [f32; 2] = node.params();
    map(node, dst, exec, CHEAP, &|[x], y| pointwise!(y, |x| at_least(at_most(x, max), min)))
}

pub fn leaky_relu(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let slope: f32 = node.params();
    map(node, dst, exec, CHEAP, &|[x], y| pointwise!(y, |x| if x > 0.0 { x } else { slope * x }))
}

pub fn unary(node: &Node, mut dst: ViewMut, exec: &Exec) -> Result<()> {
    with_function(node.tensor(), &mut |cost, kernel| map(node, dst.by_ref(), exec, cost, kernel))
}

/// Calls `body` once, with the cost and the kernel of a `UNARY` node.
pub fn with_function(node: TensorRef, body: &mut dyn FnMut(usize, Kernel) -> Result<()>) -> Result<()> {
    match UnaryOp::of(node)? {
        UnaryOp::Abs => body(CHEAP, &|[x], y| pointwise!(y, |x| x.abs())),
        UnaryOp::Sgn => body(CHEAP, &|[x], y| pointwise!(y, |x| if x.abs() > 0.0 { 1f32.copysign(x) } else { x })),
        UnaryOp::Neg => body(CHEAP, &|[x], y| pointwise!(y, |x| -x)),
        UnaryOp::Step => body(CHEAP, &|[x], y| pointwise!(y, |x| if x > 0.0 { 1.0 } else { math::relu(x).abs() })),
        UnaryOp::Relu => body(CHEAP, &|[x], y| pointwise!(y, |x| math::relu(x))),
        UnaryOp::Hardsigmoid => body(CHEAP, &|[x], y| pointwise!(y, |x| hardsigmoid(x))),
        UnaryOp::Hardswish => body(CHEAP, &|[x], y| pointwise!(y, |x| at_least(x, -3.0) * hardsigmoid(x))),
        UnaryOp::Floor => body(CHEAP, &|[x], y| pointwise!(y, |x| x.floor())),
        UnaryOp::Ceil => body(CHEAP, &|[x], y| pointwise!(y, |x| x.ceil())),
        UnaryOp::Round => body(CHEAP, &|[x], y| pointwise!(y, |x| x.round())),
        UnaryOp::Trunc => body(CHEAP, &|[x], y| pointwise!(y, |x| x.trunc())),
        UnaryOp::Tanh => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::tanh(x))),
        UnaryOp::Elu => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| if x > 0.0 { x } else { math::expm1(x) })),
        UnaryOp::Sigmoid => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::sigmoid(x))),
        UnaryOp::Gelu => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::gelu(x))),
        UnaryOp::GeluQuick => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::gelu_quick(x))),
        UnaryOp::GeluErf => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::gelu_erf(x))),
        UnaryOp::Silu => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::silu(x))),
        UnaryOp::Exp => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::exp(x))),
        UnaryOp::Expm1 => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::expm1(x))),
        UnaryOp::Softplus => body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| math::softplus(x))),
        UnaryOp::Xielu => {
            let params: Xielu = node.params();
            body(TRANSCENDENTAL, &|[x], y| pointwise!(y, |x| xielu(x, params)))
        }
    }
}

#[inline(always)]
fn hardsigmoid(x: f32) -> f32 {
    at_most(at_least(x + 3.0, 0.0), 6.0) * (1.0 / 6.0)
}

#[inline(always)]
fn xielu(x: f32, Xielu { alpha_n, alpha_p, beta, eps, .. }: Xielu) -> f32 {
    let left = math::expm1(at_most(x, eps)).mul_add(alpha_n, (beta - alpha_n) * x);
    if x > 0.0 { x * x.mul_add(alpha_p, beta) } else { left }
}

pub fn silu_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.map_elements(dst, [node.src(0)?, node.src(1)?], TRANSCENDENTAL, |[grad, x], y| {
        pointwise!(y, |grad, x| grad * math::silu_slope(x))
    })
}

pub fn sigmoid_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    exec.map_elements(dst, [node.src(0)?, node.src(1)?], TRANSCENDENTAL, |[grad, x], y| {
        pointwise!(y, |grad, x| grad * math::sigmoid_slope(x))
    })
}
