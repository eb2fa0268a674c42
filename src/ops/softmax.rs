//! Softmax.

use super::formula::{Formula, shaped};
use super::pad::zero_extended;
use super::unary::backward;
use super::{Backward, Node, OpDef, Placement, generate, legal, node_like, repeat};
use crate::dtype::Type;
use crate::error::Result;
use crate::kernel::attention::alibi_slope;
use crate::kernel::{Exec, ViewMut};
use crate::simd::math::exp_nonpositive;
use crate::simd::reduce;
use crate::tensor::{Context, Op, TensorRef, UnaryOp};

pub const SOFT_MAX: OpDef = OpDef::new(c"SOFT_MAX", c"soft_max(x)").run(run).in_place().grad(grad);
pub const SOFT_MAX_BACK: OpDef =
    OpDef::new(c"SOFT_MAX_BACK", c"soft_max_back(x)").run(run_back).in_place().row_local().grad(back_grad);

/// The work for an element, against an addition.
const COST: usize = 4;

pub fn soft_max(ctx: &Context, a: TensorRef, placement: Placement) -> Result<TensorRef> {
    soft_max_ext(ctx, a, None, 1.0, 0.0, placement)
}

/// The softmax of each row of `scale * a + slope * mask`, where the slope is ALiBi's for the row's head.
pub fn soft_max_ext(
    ctx: &Context,
    a: TensorRef,
    mask: Option<TensorRef>,
    scale: f32,
    max_bias: f32,
    placement: Placement,
) -> Result<TensorRef> {
    ensure!(mask.is_some() || max_bias <= 0.0, "a max_bias of {max_bias} for {a} needs a mask to hold the positions");
    let legalize = |mask| {
        check_mask(a, mask)?;
        legal::contiguous(ctx, legal::dtype(ctx, mask, &[Type::F32, Type::F16])?)
    };
    let mask = mask.map(legalize).transpose()?;
    legal::on_behalf_of(ctx, a, legal::contiguous(ctx, legal::float(a)?)?, placement, |a, placement| {
        Ok(node_like(ctx, Op::SoftMax, a, placement, [Some(a), mask])?.with_params([scale, max_bias]))
    })
}

/// Gives each head one more logit, which takes its share of the row's weight but has no place in the result.
pub fn soft_max_add_sinks(result: TensorRef, sinks: Option<TensorRef>) -> Result<()> {
    // An in-place call on a strided view ends in a copy from the softmax.
    let node = if result.op() == Op::Cpy { result.operand(0)? } else { result };
    ensure!(node.op() == Op::SoftMax, "{result} is not the result of a softmax");
    if let Some(sinks) = sinks {
        ensure!(node.src(2).is_none(), "{result} has sinks already");
        check_sinks(node, sinks)?;
    }
    node.set_src(2, sinks);
    Ok(())
}

/// The gradient of the logits, from the gradient and the value of the softmax. ALiBi plays no part in it.
pub fn soft_max_ext_back(
    ctx: &Context,
    grad: TensorRef,
    y: TensorRef,
    scale: f32,
    max_bias: f32,
    placement: Placement,
) -> Result<TensorRef> {
    Ok(backward(ctx, Op::SoftMaxBack, grad, y, placement)?.with_params([scale, max_bias]))
}

fn check_mask(a: TensorRef, mask: TensorRef) -> Result<()> {
    let ([len, rows, heads, batch], shape) = (a.shape(), mask.shape());
    ensure!(shape[0] == len, "the rows of {a} and of its mask {mask} must have the same length");
    ensure!(shape[1] >= rows, "the mask {mask} needs at least the {rows} rows of {a}");
    ensure!(
        heads.is_multiple_of(shape[2]) && batch.is_multiple_of(shape[3]),
        "dimensions 2 and 3 of the mask {mask} must divide those of {a}"
    );
    Ok(())
}

fn check_sinks(a: TensorRef, sinks: TensorRef) -> Result<()> {
    let heads = a.shape()[2];
    ensure!(
        legal::float(sinks)?.shape()[0] == heads && (!sinks.is_empty() || a.is_empty()),
        "{sinks} must be [{heads}], a sink for each head of {a}"
    );
    Ok(())
}

/// What to subtract from the logits. It is never minus infinity, so a row that is masked out whole gets weights of zero.
#[inline(always)]
pub(super) fn peak_of(logits: &[f32]) -> f32 {
    reduce::max(logits, |x| x).max(f32::MIN)
}

/// Replaces logits by their softmax. A `sink` of minus infinity is no sink.
pub fn soft_max_row(row: &mut [f32], sink: f32) {
    vectorized! {
        let peak = peak_of(row).max(sink);
        for x in row.iter_mut() {
            *x = exp_nonpositive(*x - peak);
        }
        normalize(row, sink - peak);
    }
}

/// [`soft_max_row`] that leaves the logits where they are, and so saves a pass.
fn soft_max_into(logits: &[f32], sink: f32, row: &mut [f32]) {
    let peak = vectorized!(peak_of(logits)).max(sink);
    pointwise!(row, |logits| exp_nonpositive(logits - peak));
    vectorized!(normalize(row, sink - peak));
}

#[inline(always)]
fn normalize(weights: &mut [f32], sink: f32) {
    let total = reduce::sum(weights, |x| x) + f64::from(exp_nonpositive(sink));
    let factor = if total == 0.0 { 0.0 } else { total.recip() as f32 };
    for weight in weights {
        *weight *= factor;
    }
}

fn run(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let (tensor, logits, [scale, max_bias]) = (node.tensor(), node.matching_src(0)?, node.params::<[f32; 2]>());
    tensor.src(1).map_or(Ok(()), |mask| check_mask(tensor, mask))?;
    tensor.src(2).map_or(Ok(()), |sinks| check_sinks(tensor, sinks))?;
    let sinks = node.optional_src(2)?.map(|sinks| exec.read::<f32>(sinks)).transpose()?;
    let (sinks, heads) = (sinks.as_deref(), logits.shape()[2]);
    let sink = |head: usize| sinks.map_or(f32::NEG_INFINITY, |sinks| sinks[head]);
    match node.optional_src(1)? {
        Some(mask) => exec.map_rows(dst, [logits, mask], COST, |[_, head, _], [x, mask], y| {
            let slope = alibi_slope(max_bias, head, heads);
            // A hidden score may be NaN, from a cell of the cache that was never written.
            pointwise!(y, |x, mask| if mask == f32::NEG_INFINITY { mask } else { mask.mul_add(slope, x * scale) });
            soft_max_row(y, sink(head));
            Ok(())
        }),
        None => exec.map_rows(dst, [logits], COST, |[_, head, _], [x], y| {
            if scale == 1.0 {
                soft_max_into(x, sink(head), y);
            } else {
                pointwise!(y, |x| x * scale);
                soft_max_row(y, sink(head));
            }
            Ok(())
        }),
    }
}

fn run_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let scale: f32 = node.params();
    exec.map_rows(dst, [node.matching_src(0)?, node.matching_src(1)?], 2, |_, [grad, y], out| {
        let expected = vectorized!(reduce::dot(grad, y)) as f32;
        pointwise!(out, |grad, y| (grad - expected) * y * scale);
        Ok(())
    })
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (f, [scale, max_bias], [len, rows, heads, _]) = (Formula(ctx), node.params(), node.shape());
    let back =
        |scale| soft_max_ext_back(ctx, legal::contiguous(ctx, grad)?, f.floats(node)?, scale, 0.0, Placement::New);
    if !step.wanted[1..].contains(&true) {
        return step.source(0, |_| back(scale));
    }
    let of_logits = back(1.0)?;
    step.source(0, |_| f.scale(of_logits, scale))?;
    step.source(1, |mask| {
        let sloped = if max_bias > 0.0 { f.mul(of_logits, alibi_slopes(ctx, max_bias, heads)?)? } else { of_logits };
        let [_, _, m2, m3] = mask.shape();
        zero_extended(ctx, f.summed_to(sloped, [len, rows, m2, m3])?, [0; 4], mask.shape())
    })?;
    // Raising every logit and the sink alike changes nothing.
    step.source(2, |sinks| {
        let slopes = f.scale(f.summed_to(of_logits, [1, 1, heads, 1])?, -1.0)?;
        zero_extended(ctx, shaped(ctx, slopes, [heads, 1, 1, 1])?, [0; 4], sinks.shape())
    })
}

/// [`alibi_slope`] for each index of dimension 2.
fn alibi_slopes(ctx: &Context, max_bias: f32, heads: usize) -> Result<TensorRef> {
    let (f, regular) = (Formula(ctx), 1 << heads.ilog2());
    let steps = |count, first| f.affine(generate::numbers(ctx, count)?, 1.0, first);
    let steps = repeat::concat(ctx, steps(regular, 1.0)?, steps(heads - regular, 0.5)?, 0)?;
    let exponents = f.scale(steps, -max_bias * std::f32::consts::LN_2 / regular as f32)?;
    shaped(ctx, f.apply(UnaryOp::Exp, exponents)?, [1, 1, heads, 1])
}

fn back_grad(step: &mut Backward) -> Result<()> {
    let (f, node) = (Formula(step.ctx), step.node);
    let (grad, y) = (f.floats(node.operand(0)?)?, node.operand(1)?);
    step.through(f.scale(f.mul(f.sub(grad, f.dots(grad, y)?)?, y)?, node.params())?)
}
