//! Losses.

use super::Placement::New;
use super::composed::plain;
use super::formula::Formula;
use super::operands::{each, expect, sources};
use super::reduce::sum_rows;
use super::{Backward, Node, OpDef, binary, legal, node, node_like, softmax, unary};
use crate::error::Result;
use crate::kernel::{Exec, RowReader, Scratch, ViewMut};
use crate::simd::{math, reduce};
use crate::tensor::{Context, Op, TensorRef};

pub const CROSS_ENTROPY_LOSS: OpDef = OpDef::new(c"CROSS_ENTROPY_LOSS", c"cross_entropy_loss(x,y)").run(run).grad(grad);
pub const CROSS_ENTROPY_LOSS_BACK: OpDef =
    OpDef::new(c"CROSS_ENTROPY_LOSS_BACK", c"cross_entropy_loss_back(x,y)").run(run_back).grad(back_grad);

/// The work for each logit.
const COST: usize = 8;

pub fn cross_entropy_loss(ctx: &Context, logits: TensorRef, labels: TensorRef) -> Result<TensorRef> {
    check_labels(logits, labels)?;
    node(ctx, Op::CrossEntropyLoss, logits.dtype(), [1; 4], [logits, labels])
}

pub fn cross_entropy_loss_back(
    ctx: &Context,
    grad: TensorRef,
    logits: TensorRef,
    labels: TensorRef,
) -> Result<TensorRef> {
    check_back([grad, logits, labels])?;
    node_like(ctx, Op::CrossEntropyLossBack, logits, New, [grad, logits, labels])
}

fn check_labels(logits: TensorRef, labels: TensorRef) -> Result<()> {
    expect("the label tensor", labels, legal::float(logits)?.shape())
}

fn check_back([grad, logits, labels]: [TensorRef; 3]) -> Result<()> {
    expect("the gradient of the loss", grad, [1; 4])?;
    check_labels(logits, labels)
}

fn run(node: &Node, mut dst: ViewMut, exec: &Exec) -> Result<()> {
    let [logits, labels] = sources(node.tensor())?;
    check_labels(logits, labels)?;
    expect("the result", node.tensor(), [1; 4])?;
    let (logits, labels) = (exec.input(node.src(0)?)?, exec.input(node.src(1)?)?);
    let (logits, labels) = (logits.view(), labels.view());
    let mut losses = Scratch::<f64>::new(if logits.layout().is_empty() { 0 } else { logits.layout().rows() })?;
    exec.workers.for_chunks(&mut losses, 1, logits.shape()[0] * COST + 64, |first, losses| {
        let (rows, mut logits, mut labels) =
            (logits.rows(first..first + losses.len()), RowReader::new(logits), RowReader::new(labels));
        for (row, loss) in rows.zip(losses) {
            let (logits, labels) = (logits.row(row)?, labels.row(row)?);
            *loss = vectorized!(row_loss(logits, labels));
        }
        Ok(())
    })?;
    dst.write([0; 3], 0, &[(losses.iter().fold(0.0, |sum, loss| sum + loss) / losses.len().max(1) as f64) as f32])
}

/// `Σ label · (log Σ exp(logits) − logit)`
#[inline(always)]
fn row_loss(logits: &[f32], labels: &[f32]) -> f64 {
    let max = reduce::max(logits, |x| x);
    // The largest logits add exactly 1 each. Summed apart, they do not swamp the small loss of a confident row.
    let ties = reduce::sum(logits, |x| if x == max { 1.0 } else { 0.0 });
    let rest = reduce::sum(
        logits,
        #[inline(always)]
        |x| if x == max { 0.0 } else { math::exp_nonpositive(x - max) },
    );
    // A class without a label adds nothing, even if its logit is masked with minus infinity.
    let gaps = reduce::sum_pairs(logits, labels, |x, label| if label == 0.0 { 0.0 } else { label * (max - x) });
    gaps + reduce::sum(labels, |label| label) * (ties - 1.0 + rest).ln_1p()
}

fn run_back(node: &Node, dst: ViewMut, exec: &Exec) -> Result<()> {
    let operands = sources(node.tensor())?;
    check_back(operands)?;
    expect("the result", node.tensor(), operands[1].shape())?;
    let scale = exec.read::<f32>(node.src(0)?)?[0] / dst.layout().rows() as f32;
    exec.map_rows(dst, [node.src(1)?, node.src(2)?], COST, |_, [logits, labels], slopes| {
        vectorized! {
            let max = softmax::peak_of(logits);
            for (slope, &x) in slopes.iter_mut().zip(logits) {
                *slope = math::exp_nonpositive(x - max);
            }
            // The largest logit weighs 1, unless a padding row masks them all.
            let total = reduce::sum(slopes, |weight| weight);
            let share = if total == 0.0 { 0.0 } else { (reduce::sum(labels, |label| label) / total) as f32 };
            slopes.iter_mut().zip(labels).for_each(|(slope, label)| *slope = (*slope * share - label) * scale);
        };
        Ok(())
    })
}

fn grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, grad, .. } = *step;
    let [logits, labels] = each(ctx, sources(node)?, plain)?;
    step.source(0, |_| cross_entropy_loss_back(ctx, grad, logits, labels))?;
    let factor = || unary::scale(ctx, grad, -(logits.layout().rows() as f32).recip(), New);
    step.source(1, |_| binary::mul(ctx, log_soft_max(ctx, logits)?, factor()?, New))
}

/// The logarithm of a softmax is lost where that underflows. Every class gives the same `logit − log p`, so this takes
/// their mean under `p`, in which the lost ones have no weight.
fn log_soft_max(ctx: &Context, logits: TensorRef) -> Result<TensorRef> {
    let shares = softmax::soft_max(ctx, logits, New)?;
    let logs = unary::log(ctx, unary::clamp(ctx, shares, f32::MIN_POSITIVE, 1.0, New)?, New)?;
    let offsets = binary::sub(ctx, unary::clamp(ctx, logits, f32::MIN, f32::MAX, New)?, logs, New)?;
    binary::sub(ctx, logits, sum_rows(ctx, binary::mul(ctx, offsets, shares, New)?)?, New)
}

fn back_grad(step: &mut Backward) -> Result<()> {
    let Backward { ctx, node, .. } = *step;
    let (f, [grad, logits, labels]) = (Formula(ctx), each(ctx, sources(node)?, plain)?);
    let slopes = f.sub(f.mul(softmax::soft_max(ctx, logits, New)?, sum_rows(ctx, labels)?)?, labels)?;
    step.through(f.mul(slopes, f.scale(grad, (logits.layout().rows() as f32).recip())?)?)
}
