//! The gradients of a rope.

use super::params::{Pairing, Params};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::composed::{narrowed, plain};
use crate::ops::formula::{Formula, shaped};
use crate::ops::{Backward, generate, node_like, repeat, view};
use crate::tensor::{Context, Op, TensorRef};

/// Divided by this, any angle equals its sine.
const SHRINK: f32 = (1u64 << 44) as f32;

pub fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, grad, node, .. } = *step;
    let (inverse, sources) =
        (if node.op() == Op::Rope { Op::RopeBack } else { Op::Rope }, [Some(grad), node.src(1), node.src(2)]);
    step.source(0, |_| Ok(node_like(ctx, inverse, grad, New, sources)?.with_params(node.params::<Params>())))?;
    step.source(2, |factors| of_factors(ctx, node, grad, factors))
}

/// A factor divides its pair's angle, and a pair that turns moves at right angles to itself.
fn of_factors(ctx: &Context, node: TensorRef, grad: TensorRef, factors: TensorRef) -> Result<TensorRef> {
    let (f, params) = (Formula(ctx), node.params::<Params>());
    let pairs = params.pairs();
    if pairs == 0 {
        return f.zeros_like(factors);
    }
    let ([g0, g1], [y0, y1]) = (members(ctx, grad, params)?, members(ctx, node, params)?);
    let by_angle = f.sub(f.mul(g1, y0)?, f.mul(g0, y1)?)?;
    let summed = f.summed_to(f.mul(by_angle, angles(ctx, node, factors)?)?, [pairs, 1, 1, 1])?;
    let all = shaped(ctx, plain(ctx, factors)?, [factors.elements(), 1, 1, 1])?;
    let mut slopes = f.scale(f.div(summed, narrowed(ctx, all, 0, 0..pairs)?)?, -1.0)?;
    if all.elements() > pairs {
        slopes = repeat::concat(ctx, slopes, generate::zeros(ctx, Type::F32, [all.elements() - pairs, 1, 1, 1])?, 0)?;
    }
    shaped(ctx, slopes, factors.shape())
}

/// The angle of each pair and token, read from the pair (1, 0) after a far slower turn.
fn angles(ctx: &Context, node: TensorRef, factors: TensorRef) -> Result<TensorRef> {
    let (f, params) = (Formula(ctx), Params { offset: 0, attn_factor: 1.0, ..node.params() });
    let (pairs, tokens) = (params.pairs(), node.shape()[2]);
    let run = if params.pairing() == Pairing::Neighbours { 1 } else { pairs };
    let unit = f.repeated_to(f.affine(f.numbers_along(1, 2)?, -1.0, 1.0)?, [run, 2, pairs / run, tokens])?;
    let unit = shaped(ctx, unit, [2 * pairs, 1, tokens, 1])?;
    let sources = [Some(unit), node.src(1), Some(f.scale(plain(ctx, factors)?, SHRINK)?)];
    let [_, sines] = members(ctx, node_like(ctx, node.op(), unit, New, sources)?.with_params(params), params)?;
    f.scale(sines, SHRINK / params.magnitude())
}

/// The first and the second element of each pair in the rows of `a`.
fn members(ctx: &Context, a: TensorRef, params: Params) -> Result<[TensorRef; 2]> {
    let a = plain(ctx, a)?;
    let (mut layout, size) = (a.layout(), size_of::<f32>());
    let (step, apart) = if params.pairing() == Pairing::Neighbours { (2, 1) } else { (1, params.pairs()) };
    (layout.shape[0], layout.strides[0]) = (params.pairs(), step * size);
    let member = |first: usize| plain(ctx, view::strided(ctx, a, layout, (params.offset as usize + first) * size)?);
    Ok([member(0)?, member(apart)?])
}
