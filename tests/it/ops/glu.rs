use ggml::ops::glu::{self, Glu};
use ggml::tensor::{GluOp, UnaryOp};

use super::harness::*;
use super::unary::{exact, logistic};

cases![plain_gates, other_gelus, limited_gates];

fn plain_gates(d: &Draw) -> Result<Check> {
    gated(d, d.in_turn(&[GluOp::Reglu, GluOp::Geglu, GluOp::Swiglu]))
}

fn other_gelus(d: &Draw) -> Result<Check> {
    gated(d, d.in_turn(&[GluOp::GegluErf, GluOp::GegluQuick]))
}

fn limited_gates(d: &Draw) -> Result<Check> {
    gated(d, d.in_turn(&[GluOp::SwigluOai, GluOp::SwigluClamp]))
}

fn gated(d: &Draw, kind: GluOp) -> Result<Check> {
    let (shape, split, swapped) = (d.shape(), d.flip(), d.flip());
    let params = Glu { kind, swapped, alpha: 1.7, limit: d.real(0.5..2.5) };
    let a = d.float(with(shape, 0, if split { shape[0] } else { 2 * shape[0] }));
    let (b, alpha, limit) = (split.then(|| d.float(shape)), f64::from(params.alpha), f64::from(params.limit));
    d.expect(glu::glu(d.ctx, a, b, params)?, move |v| {
        Array::from_fn(shape, |i| {
            let half = |second: bool| v[a][with(i, 0, i[0] + usize::from(second) * shape[0])];
            let (gate, up) = b.map_or_else(|| (half(swapped), half(!swapped)), |b| (v[a][i], v[b][i]));
            let (low, within) = (gate.min(limit), up.clamp(-limit, limit));
            match kind {
                GluOp::Reglu => exact(UnaryOp::Relu, gate) * up,
                GluOp::Geglu => exact(UnaryOp::Gelu, gate) * up,
                GluOp::Swiglu => exact(UnaryOp::Silu, gate) * up,
                GluOp::GegluErf => exact(UnaryOp::GeluErf, gate) * up,
                GluOp::GegluQuick => exact(UnaryOp::GeluQuick, gate) * up,
                GluOp::SwigluClamp => exact(UnaryOp::Silu, low) * within,
                GluOp::SwigluOai => low * logistic(alpha * low) * (within + 1.0),
            }
        })
    })
}
