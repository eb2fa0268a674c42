//! Activations.

use super::Entry;
use super::arithmetic::mapped;
use crate::error::Result;
use crate::lazy::Tensor;
use crate::onnx::call::{Operator, plain};
use crate::onnx::setup::Setup;

pub const OPERATORS: &[Entry] = &[
    ("Celu", 1..=1, |node| with_alpha(node, 1.0, |x, alpha| x.greater(0.0)?.select(x, (x / alpha)?.expm1()? * alpha))),
    ("Elu", 1..=1, |node| with_alpha(node, 1.0, elu)),
    ("Gelu", 1..=1, |node| mapped(gelu(node)?)),
    ("GeGLU", 2..=2, |node| gelu(node).and_then(|gelu| plain(move |call| gelu(call.tensor(0)?) * call.tensor(1)?))),
    ("HardSigmoid", 1..=1, hard_sigmoid_of),
    ("HardSwish", 1..=1, |_| mapped(|x| x * hard_sigmoid(x, 1.0 / 6.0, 0.5))),
    ("LeakyRelu", 1..=1, |node| with_alpha(node, 0.01, leaky_relu)),
    ("Mish", 1..=1, |_| mapped(|x| x * x.softplus()?.tanh())),
    ("PRelu", 2..=2, prelu),
    ("Relu", 1..=1, |_| mapped(Tensor::relu)),
    ("Selu", 1..=1, selu),
    ("Shrink", 1..=1, shrink),
    ("Softplus", 1..=1, |_| mapped(Tensor::softplus)),
    ("Softsign", 1..=1, |_| mapped(softsign)),
    ("Swish", 1..=1, |node| with_alpha(node, 1.0, swish)),
    ("SwiGLU", 2..=2, swiglu),
    ("ThresholdedRelu", 1..=1, |node| with_alpha(node, 1.0, thresholded_relu)),
];

pub const MICROSOFT: &[Entry] = &[
    ("BiasGelu", 2..=2, |_| biased(Tensor::gelu)),
    ("FastGelu", 1..=2, |_| biased(Tensor::gelu_tanh)),
    ("Gelu", 1..=1, |_| mapped(Tensor::gelu)),
    ("QuickGelu", 1..=1, |node| with_alpha(node, 1.702, swish)),
];

type Function = fn(&Tensor) -> Result<Tensor>;

pub fn elu(x: &Tensor, alpha: f32) -> Result<Tensor> {
    x.greater(0.0)?.select(x, x.expm1()? * alpha)
}

pub fn leaky_relu(x: &Tensor, alpha: f32) -> Result<Tensor> {
    if alpha > 0.0 && alpha <= 1.0 { x.maximum(x * alpha) } else { x.less(0.0)?.select(x * alpha, x) }
}

pub fn thresholded_relu(x: &Tensor, alpha: f32) -> Result<Tensor> {
    x.greater(alpha)?.select(x, 0.0)
}

pub fn hard_sigmoid(x: &Tensor, alpha: f32, beta: f32) -> Result<Tensor> {
    ((x * alpha)? + beta)?.clip(0.0, 1.0)
}

pub fn softsign(x: &Tensor) -> Result<Tensor> {
    x / (x.abs()? + 1.0)
}

fn swish(x: &Tensor, alpha: f32) -> Result<Tensor> {
    if alpha == 1.0 { x.silu() } else { x * (x * alpha)?.sigmoid() }
}

fn with_alpha(node: &mut Setup, default: f32, function: fn(&Tensor, f32) -> Result<Tensor>) -> Result<Operator> {
    let alpha = node.float("alpha", default)?;
    plain(move |call| function(call.tensor(0)?, alpha))
}

/// The activation that ONNX Runtime has fused into an operator, with the numbers that it takes.
pub fn fused(node: &mut Setup, numbers: Vec<f32>) -> Result<impl Fn(Tensor) -> Result<Tensor> + use<>> {
    type Fused = fn(&Tensor, [f32; 2]) -> Result<Tensor>;
    let known: [(_, (usize, Fused)); 7] = [
        ("", (0, |x, _| Ok(x.clone()))),
        ("Relu", (0, |x, _| x.relu())),
        ("Tanh", (0, |x, _| x.tanh())),
        ("Sigmoid", (0, |x, _| x.sigmoid())),
        ("LeakyRelu", (1, |x, [alpha, _]| leaky_relu(x, alpha))),
        ("Clip", (2, |x, [least, most]| x.clip(least, most))),
        ("HardSigmoid", (2, |x, [alpha, beta]| hard_sigmoid(x, alpha, beta))),
    ];
    let (count, function) = node.choice("activation", &known)?;
    if numbers.len() != count {
        node.lacks(format_args!("the numbers {numbers:?} for its activation"));
    }
    let numbers = [0, 1].map(|at| numbers.get(at).copied().unwrap_or_default());
    Ok(move |x| function(&x, numbers))
}

fn biased(function: Function) -> Result<Operator> {
    plain(move |call| function(&super::plus(call.tensor(0)?.clone(), call.maybe_tensor(1)?)?))
}

fn gelu(node: &mut Setup) -> Result<Function> {
    node.choice("approximate", &[("none", Tensor::gelu as Function), ("tanh", Tensor::gelu_tanh)])
}

fn hard_sigmoid_of(node: &mut Setup) -> Result<Operator> {
    let (alpha, beta) = (node.float("alpha", 0.2)?, node.float("beta", 0.5)?);
    plain(move |call| hard_sigmoid(call.tensor(0)?, alpha, beta))
}

fn prelu(_: &mut Setup) -> Result<Operator> {
    plain(|call| {
        let x = call.tensor(0)?;
        x.less(0)?.select(x * call.tensor(1)?, x)
    })
}

fn selu(node: &mut Setup) -> Result<Operator> {
    let (alpha, gamma) = (node.float("alpha", 1.673_263_2)?, node.float("gamma", 1.050_701)?);
    plain(move |call| elu(call.tensor(0)?, alpha)? * gamma)
}

fn shrink(node: &mut Setup) -> Result<Operator> {
    let (bias, bound) = (node.float("bias", 0.0)?, node.float("lambd", 0.5)?);
    plain(move |call| {
        let x = call.tensor(0)?;
        x.less(-bound)?.select(x + bias, x.greater(bound)?.select(x - bias, 0.0))
    })
}

fn swiglu(node: &mut Setup) -> Result<Operator> {
    let alpha = node.float("alpha", 1.0)?;
    plain(move |call| swish(call.tensor(0)?, alpha) * call.tensor(1)?)
}
