//! Gated linear units: an activation of one operand, the gate, times the other.

use super::composed::{narrowed, plain};
use super::formula::Formula;
use super::{Backward, Node, OpDef, Placement, legal, node};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::{Exec, ViewMut};
use crate::simd::math::{self, at_least, at_most};
use crate::tensor::{Context, GluOp, Layout, Op, Shape, TensorRef, UnaryOp};

pub const GLU: OpDef = OpDef::new(c"GLU", c"glu(x)").run(run).row_local().grad(grad);

/// What a GLU node computes.
#[derive(Clone, Copy, Debug)]
pub struct Glu {
    pub kind: GluOp,
    /// With one source: whether the gate is the second half of each row rather than the first.
    pub swapped: bool,
    /// The slope inside the sigmoid of `SwigluOai`.
    pub alpha: f32,
    /// Where `SwigluOai` and `SwigluClamp` cut their operands off.
    pub limit: f32,
}

impl Glu {
    pub fn new(kind: GluOp, swapped: bool) -> Self {
        Self { kind, swapped, alpha: 0.0, limit: 0.0 }
    }

    pub fn of(node: TensorRef) -> Result<Self> {
        let swapped = node.param::<i32>(1) != 0;
        Ok(Self { kind: GluOp::of(node)?, swapped, alpha: node.param(2), limit: node.param(3) })
    }

    /// Fills `out` from slices that are at least as long.
    pub fn apply(self, gate: &[f32], up: &[f32], out: &mut [f32]) {
        let Self { alpha, limit, .. } = self;
        match self.kind {
            GluOp::Reglu => pointwise!(out, |gate, up| math::relu(gate) * up),
            GluOp::Geglu => pointwise!(out, |gate, up| math::gelu(gate) * up),
            GluOp::GegluErf => pointwise!(out, |gate, up| math::gelu_erf(gate) * up),
            GluOp::GegluQuick => pointwise!(out, |gate, up| math::gelu_quick(gate) * up),
            GluOp::Swiglu => pointwise!(out, |gate, up| math::silu(gate) * up),
            GluOp::SwigluClamp => pointwise!(out, |gate, up| math::silu(at_most(gate, limit)) * within(up, limit)),
            GluOp::SwigluOai => pointwise!(out, |gate, up| {
                // A finite gate gives zero, not NaN, where the sigmoid has closed.
                let gate = at_least(at_most(gate, limit), f32::MIN);
                gate * math::sigmoid(alpha * gate) * (within(up, limit) + 1.0)
            }),
        }
    }

    /// Where the gate and the other operand start in a single source, whose rows are twice `len`.
    fn starts(self, len: usize) -> [usize; 2] {
        if self.swapped { [len, 0] } else { [0, len] }
    }
}

#[inline(always)]
fn within(x: f32, limit: f32) -> f32 {
    at_least(at_most(x, limit), -limit)
}

/// Every GLU. `a` is the gate of `b`; without `b`, the rows of `a` hold both.
pub fn glu(ctx: &Context, a: TensorRef, b: Option<TensorRef>, params: Glu) -> Result<TensorRef> {
    let shape = result_shape(a, b)?;
    ensure!(params.limit >= 0.0, "the limit for {a} is {}, but must be zero or more", params.limit);
    let common = if b.is_none_or(|b| b.dtype() == a.dtype()) { a.dtype() } else { Type::F32 };
    let evenly_spaced = |layout: &Layout| layout.is_contiguous_between(1, 4);
    let legalize = |operand| legal::layout(ctx, legal::dtype(ctx, operand, &[common])?, evenly_spaced);
    let (stand_in, b) = (legalize(a)?, b.map(legalize).transpose()?);
    let words = [params.kind as u32, params.swapped.into(), params.alpha.to_bits(), params.limit.to_bits()];
    legal::on_behalf_of(ctx, a, stand_in, Placement::New, |a, _| {
        Ok(node(ctx, Op::Glu, common, shape, [Some(a), b])?.with_params(words))
    })
}

fn result_shape(a: TensorRef, b: Option<TensorRef>) -> Result<Shape> {
    let mut shape = legal::float(a)?.shape();
    match b {
        Some(b) => legal::same_shape(a, legal::float(b)?)?,
        None => shape[0] /= 2,
    }
    Ok(shape)
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (tensor, a) = (node.tensor(), node.src(0)?);
    let (params, shape) = (Glu::of(tensor)?, result_shape(tensor.operand(0)?, tensor.src(1))?);
    ensure!(tensor.shape() == shape, "the result must have the shape {shape:?}");
    let operands = match node.optional_src(1)? {
        Some(b) => [a, b],
        None => params.starts(shape[0]).map(|start| a.narrowed(0, start..start + shape[0])),
    };
    exec.map_elements(dst, operands, 4, |[gate, up], out| params.apply(gate, up, out))
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let (f, params @ Glu { alpha, limit, .. }, len) = (Formula(ctx), Glu::of(node)?, node.shape()[0]);
    let (gate, up) = match node.src(1) {
        Some(b) => (f.floats(node.operand(0)?)?, f.floats(b)?),
        None => {
            let (both, [gate, up]) = (plain(ctx, node.operand(0)?)?, params.starts(len));
            (narrowed(ctx, both, 0, gate..gate + len)?, narrowed(ctx, both, 0, up..up + len)?)
        }
    };
    let (gate, up) = match params.kind {
        GluOp::SwigluClamp | GluOp::SwigluOai => {
            (f.clamp(gate, f32::NEG_INFINITY, limit)?, f.clamp(up, -limit, limit)?)
        }
        _ => (gate, up),
    };
    let gated = |function| f.mul(f.apply(function, gate)?, up);
    step.through(match params.kind {
        GluOp::Reglu => gated(UnaryOp::Relu),
        GluOp::Geglu => gated(UnaryOp::Gelu),
        GluOp::GegluErf => gated(UnaryOp::GeluErf),
        GluOp::GegluQuick => gated(UnaryOp::GeluQuick),
        GluOp::Swiglu | GluOp::SwigluClamp => gated(UnaryOp::Silu),
        GluOp::SwigluOai => {
            f.mul(f.mul(f.apply(UnaryOp::Sigmoid, f.scale(gate, alpha)?)?, gate)?, f.affine(up, 1.0, 1.0)?)
        }
    }?)
}
