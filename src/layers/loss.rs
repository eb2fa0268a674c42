//! Cross entropy with class indices, and gradient clipping.

use super::pointwise::{is_nonzero, not, step};
use super::{Binary, Unary, binary, unary};
use crate::dtype::Type;
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::binary::{add, div, mul};
use crate::ops::formula::{Formula, shaped};
use crate::ops::unary::clamp;
use crate::ops::{generate, index, legal, loss, reduce, repeat};
use crate::tensor::{Context, TensorRef};

/// One class for each row of logits, as F32 vectors.
#[derive(Clone, Copy)]
pub struct ClassLabels {
    /// -1 where the label is ignored.
    pub classes: TensorRef,
    /// A scalar: how many are not ignored.
    pub count: TensorRef,
}

impl ClassLabels {
    pub fn new(ctx: &Context, logits: TensorRef, labels: TensorRef, ignored: i32) -> Result<Self> {
        let (classes, rows) = (logits.shape()[0], logits.layout().rows());
        ensure!(
            labels.dtype().is_integer() && labels.elements() == rows,
            "the labels {labels} must be {rows} integers, one for each row of {logits}"
        );
        let labels = shaped(ctx, Formula(ctx).floats(labels)?, [rows, 1, 1, 1])?;
        let counts = is_nonzero(ctx, Formula(ctx).affine(labels, 1.0, -(ignored as f32))?)?;
        // Looking each class up among all of them makes the computation fail on one that does not exist.
        let all = shaped(ctx, generate::numbers(ctx, classes)?, [1, classes, 1, 1])?;
        let found = index::get_rows(ctx, all, Formula(ctx).converted(mul(ctx, labels, counts, New)?, Type::I32)?)?;
        found.set_name(b"class of each label");
        let classes = add(ctx, shaped(ctx, found, [rows, 1, 1, 1])?, Formula(ctx).affine(counts, 1.0, -1.0)?, New)?;
        Ok(Self { classes, count: reduce::sum(ctx, counts)? })
    }

    /// The mean over the labels that count, or 0 if none does.
    pub fn cross_entropy(self, ctx: &Context, logits: TensorRef) -> Result<TensorRef> {
        let (classes, rows) = (logits.shape()[0], logits.layout().rows());
        let labels = shaped(ctx, self.classes, [1, rows, 1, 1])?;
        let one_hot = not(ctx, is_nonzero(ctx, binary(ctx, Binary::Sub, generate::numbers(ctx, classes)?, labels)?)?)?;
        let logits = shaped(ctx, legal::contiguous(ctx, Formula(ctx).floats(logits)?)?, one_hot.shape())?;
        let loss = loss::cross_entropy_loss(ctx, self.without_ignored(ctx, logits)?, one_hot)?;
        div(ctx, Formula(ctx).affine(loss, rows as f32, 0.0)?, clamp(ctx, self.count, 1.0, f32::MAX, New)?, New)
    }

    /// The matrix `logits` with a constant in place of each ignored row. Plugins give a row a gradient even if it has no
    /// label, and multiplying the row by 0 would turn a logit of minus infinity into NaN.
    fn without_ignored(self, ctx: &Context, logits: TensorRef) -> Result<TensorRef> {
        let [classes, rows, ..] = logits.shape();
        let spare_first = repeat::concat(ctx, generate::numbers(ctx, classes)?, logits, 1)?;
        let counts = step(ctx, Formula(ctx).affine(self.classes, 1.0, 1.0)?)?;
        let positions = mul(ctx, Formula(ctx).affine(generate::numbers(ctx, rows)?, 1.0, 1.0)?, counts, New)?;
        index::get_rows(ctx, spare_first, Formula(ctx).converted(positions, Type::I32)?)
    }
}

pub fn cross_entropy(ctx: &Context, logits: TensorRef, labels: TensorRef, ignored: i32) -> Result<TensorRef> {
    ClassLabels::new(ctx, logits, labels, ignored)?.cross_entropy(ctx, logits)
}

/// The scalar, at most 1, that brings the joint length of all `gradients` down to `max_norm`.
pub fn clip_factor(ctx: &Context, gradients: &[TensorRef], max_norm: f32) -> Result<TensorRef> {
    // PyTorch adds the same, so that gradients of zero divide well.
    const EPS: f32 = 1e-6;
    ensure!(max_norm > 0.0, "the largest norm of the gradients must be above 0, not {max_norm}");
    let mut squares = generate::numbers(ctx, 1)?;
    for &gradient in gradients {
        squares = add(ctx, squares, reduce::sum(ctx, unary(ctx, Unary::Square, gradient)?)?, New)?;
    }
    let norm = Formula(ctx).affine(unary(ctx, Unary::Sqrt, squares)?, 1.0, EPS)?;
    clamp(ctx, div(ctx, generate::fill(ctx, norm, max_norm, New)?, norm, New)?, 0.0, 1.0, New)
}
