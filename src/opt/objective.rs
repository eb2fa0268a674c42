//! The nodes that turn a model's outputs into a loss, and for a classifier into predictions.

use crate::dtype::Type;
use crate::error::Result;
use crate::layers::ClassLabels;
use crate::ops::Placement::New;
use crate::ops::formula::{Formula, shaped};
use crate::ops::{binary, legal, loss, reduce, unary, view};
use crate::raw::Raw;
use crate::tensor::{Context, TensorFlag, TensorRef};

/// What training minimizes. For a loss of your own, compute it in the outputs and choose their mean or sum.
///
/// C: enum ggml_opt_loss_type in ggml-opt.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LossType {
    Mean,
    Sum,
    /// The outputs are logits, and the labels probabilities.
    CrossEntropy,
    MeanSquaredError,
}
c_enum!(LossType, "loss type", [Mean, Sum, CrossEntropy, MeanSquaredError]);

/// C: enum ggml_opt_loss_type
pub type RawLossType = Raw<LossType>;

#[derive(Clone, Copy)]
pub struct Objective {
    pub labels: Option<TensorRef>,
    /// A mean is divided by the number of batches in a step, so that their gradients add up to that of one large batch.
    pub loss: TensorRef,
    pub predictions: Option<TensorRef>,
    pub correct: Option<TensorRef>,
    pub datapoints: usize,
    /// Where labels may be ignored, the F32 count of those that are not.
    pub counted: Option<TensorRef>,
}

fn named(tensor: TensorRef, name: &str, flag: TensorFlag) -> Result<TensorRef> {
    tensor.set_name(name.as_bytes());
    tensor.declare(flag).map(|()| tensor)
}

impl Objective {
    pub(super) fn new(ctx: &Context, kind: LossType, outputs: TensorRef, period: usize) -> Result<Self> {
        let outputs = legal::dtype(ctx, outputs, &[Type::F32])?;
        let new_labels = || named(ctx.new_tensor(Type::F32, outputs.shape())?, "labels", TensorFlag::Input);
        let divided = |sum, count: usize| unary::scale(ctx, sum, (count as f64 * period as f64).recip() as f32, New);
        let mean = |terms: TensorRef| divided(reduce::sum(ctx, terms)?, terms.elements());
        let (labels, loss) = match kind {
            LossType::Sum => (None, reduce::sum(ctx, outputs)?),
            LossType::Mean => (None, mean(outputs)?),
            LossType::MeanSquaredError => {
                let labels = new_labels()?;
                (Some(labels), mean(unary::sqr(ctx, binary::sub(ctx, outputs, labels, New)?, New)?)?)
            }
            LossType::CrossEntropy => {
                let labels = new_labels()?;
                let loss = loss::cross_entropy_loss(ctx, legal::contiguous(ctx, outputs)?, labels)?;
                (Some(labels), if period > 1 { divided(loss, 1)? } else { loss })
            }
        };
        named(loss, "loss", TensorFlag::Output)?.declare(TensorFlag::Loss)?;

        let plain =
            Self { labels, loss, predictions: None, correct: None, counted: None, datapoints: outputs.shape()[1] };
        let Some(labels) = labels.filter(|_| kind == LossType::CrossEntropy) else { return Ok(plain) };
        let matrix = [outputs.shape()[0], outputs.layout().rows(), 1, 1];
        let classes =
            |a: TensorRef| reduce::argmax(ctx, if a.shape() == matrix { a } else { view::reshape(ctx, a, matrix)? });
        let predictions = named(classes(outputs)?, "pred", TensorFlag::Output)?;
        let correct = named(reduce::count_equal(ctx, predictions, classes(labels)?)?, "ncorrect", TensorFlag::Output)?;
        Ok(Self { predictions: Some(predictions), correct: Some(correct), datapoints: matrix[1], ..plain })
    }

    /// Cross entropy with an I32 class for each row of the outputs.
    pub(super) fn of_classes(ctx: &Context, outputs: TensorRef, ignored: i32, period: usize) -> Result<Self> {
        let ([len, n1, n2, n3], datapoints) = (outputs.shape(), outputs.layout().rows());
        let logits = shaped(ctx, legal::dtype(ctx, outputs, &[Type::F32])?, [len, datapoints, 1, 1])?;
        let labels = named(ctx.new_tensor(Type::I32, [n1, n2, n3, 1])?, "labels", TensorFlag::Input)?;
        let read = ClassLabels::new(ctx, logits, labels, ignored)?;
        let loss = unary::scale(ctx, read.cross_entropy(ctx, logits)?, (period as f32).recip(), New)?;
        named(loss, "loss", TensorFlag::Output)?.declare(TensorFlag::Loss)?;
        let predictions = named(reduce::argmax(ctx, logits)?, "pred", TensorFlag::Output)?;
        let correct = reduce::count_equal(ctx, predictions, Formula(ctx).converted(read.classes, Type::I32)?)?;
        Ok(Self {
            labels: Some(labels),
            loss,
            predictions: Some(predictions),
            correct: Some(named(correct, "ncorrect", TensorFlag::Output)?),
            counted: Some(named(read.count, "counted", TensorFlag::Output)?),
            datapoints,
        })
    }

    /// The nodes that the client may read.
    pub(super) fn results(&self) -> impl Iterator<Item = TensorRef> + use<> {
        [Some(self.loss), self.predictions, self.correct, self.counted].into_iter().flatten()
    }
}
