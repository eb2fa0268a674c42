//! The gradients of the normalizations.

use std::ops::Range;

use super::{Groups, rms_norm_back};
use crate::error::Result;
use crate::ops::Backward;
use crate::ops::Placement::New;
use crate::ops::composed::{narrowed, plain};
use crate::ops::formula::{Formula, shaped};
use crate::ops::operands::{each, sources};
use crate::ops::reduce::mean;
use crate::ops::repeat::concat;
use crate::ops::unary::{sqr, sqrt};
use crate::tensor::{Context, TensorRef};

pub fn rms(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    step.source(0, |x| rms_norm_back(ctx, grad, Formula(ctx).floats(x)?, node.params()))
}

pub fn layer(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    step.source(0, |x| standardized_back(ctx, grad, x, node.params()))
}

/// Layer norm is the RMS norm of centred rows, and centring is its own transpose.
fn standardized_back(ctx: &Context, grad: TensorRef, x: TensorRef, eps: f32) -> Result<TensorRef> {
    let f = Formula(ctx);
    let centred = |rows| f.sub(rows, mean(ctx, rows)?);
    centred(rms_norm_back(ctx, grad, centred(f.floats(x)?)?, eps)?)
}

/// Takes each group as a row. A last group of fewer channels goes apart.
pub fn group(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let (groups, [width, height, channels, images]) = (node.params::<Groups>(), node.shape());
    let (each, x) = (groups.channels(node)?, node.operand(0)?);
    let back = |part: Range<usize>, each: usize| {
        let shape = [width * height * each, part.len() / each, images, 1];
        let [grad, x] = [grad, x].map(|all| shaped(ctx, plain(ctx, narrowed(ctx, all, 2, part.clone())?)?, shape));
        shaped(ctx, standardized_back(ctx, grad?, x?, groups.eps)?, [width, height, part.len(), images])
    };
    step.source(0, |_| match channels % each {
        0 => back(0..channels, each),
        rest => concat(ctx, back(0..channels - rest, each)?, back(channels - rest..channels, rest)?, 2),
    })
}

/// A row shorter than the epsilon is only scaled.
pub fn l2(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let f = Formula(ctx);
    step.source(0, |x| {
        let x = f.floats(x)?;
        let length = sqrt(ctx, f.dots(x, x)?, New)?;
        let divisor = f.clamp(length, node.params(), f32::INFINITY)?;
        let y = f.div(x, divisor)?;
        let along = f.mul(f.dots(grad, y)?, f.equal(length, divisor)?)?;
        f.div(f.sub(grad, f.mul(y, along)?)?, divisor)
    })
}

pub fn of_rms_back(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let (f, [grad, x]) = (Formula(ctx), each(ctx, sources(node)?, plain)?);
    let size = sqrt(ctx, f.affine(mean(ctx, sqr(ctx, x, New)?)?, 1.0, node.params())?, New)?;
    let y = f.div(x, size)?;
    step.through(f.div(f.sub(grad, f.mul(y, mean(ctx, f.mul(grad, y)?)?)?)?, size)?)
}
