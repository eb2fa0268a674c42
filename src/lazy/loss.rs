//! Losses over classes, and drawing a class.

use super::op::{Op, Rule};
use super::{DType, Operand, Tensor};
use crate::error::Result;
use crate::layers::Reduction;

/// How [`Tensor::sample`] draws. By default every class has the chance that the softmax gives it.
#[derive(Clone, Copy, Debug)]
pub struct Sampling {
    /// The logits are divided by it. At 0 the likeliest class is taken.
    pub temperature: f32,
    /// If set, only so many of the likeliest classes take part.
    pub top_k: Option<usize>,
    /// Of those, only the likeliest take part whose chances first add up to this.
    pub top_p: f32,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 1.0, top_k: None, top_p: 1.0 }
    }
}

/// # Classes
///
/// This tensor holds logits, with the classes along its last axis.
impl Tensor {
    /// The mean of [`Self::cross_entropies`] over the labels that count, or 0 if none does.
    pub fn cross_entropy(&self, labels: &Self, ignored: i32) -> Result<Self> {
        let losses = self.cross_entropies(labels, ignored)?;
        let count = if labels.dtype().is_real() {
            Self::full(&[], losses.elements())
        } else {
            labels.not_equal(ignored)?.sum(..)
        };
        losses.sum(..)? / count?.maximum(1)
    }

    /// The cross entropy of each row. The labels are an integer for each row, or floats in the shape of the logits, with a
    /// chance for each class. A label that equals `ignored` gives 0; PyTorch uses -100.
    pub fn cross_entropies(&self, labels: &Self, ignored: i32) -> Result<Self> {
        let (classes, rows) = (self.len(-1)?, &self.shape()[..self.axes() - 1]);
        if labels.dtype().is_real() && labels.shape() == self.shape() {
            let sums = labels.mul_or_zero(self.log_softmax(-1))?.sum(-1)?;
            return -sums;
        }
        ensure!(labels.shape() == rows, "the labels for the logits {self:?} must be {rows:?}, not {labels:?}");
        let checked =
            labels.positions_in(classes, false, Some(ignored.into()), format_args!("the classes of {self:?}"))?;
        let tracked = self.current();
        let (checked, logits, is_reduced) = (checked.expand_dims(-1)?, tracked.constant()?, self.marked(Some(&[-1]))?);
        let peaks = logits.peaks(&is_reduced)?;
        let log_sums = (&logits - &peaks)?.exp()?.reduced(Reduction::Sum, &is_reduced)?.log()?;
        let losses = (&log_sums - (logits.take_along_axis(&checked, -1)? - &peaks))?;
        let sources = [&losses, &tracked, &checked, &peaks, &log_sums];
        let losses = Self::derive(Op::Alias(Rule::CrossEntropy), &sources, DType::F32, losses.shape().to_vec())?;
        labels.not_equal(ignored)?.select(losses.with_shape(rows), 0.0)
    }

    /// Draws an I32 class for each row. The seed is a number, or a tensor with one integer, such as the position of a token.
    pub fn sample(&self, Sampling { temperature, top_k, top_p }: Sampling, seed: impl Operand) -> Result<Self> {
        ensure!(temperature >= 0.0 && temperature.is_finite(), "the temperature must be at least 0, not {temperature}");
        ensure!(
            top_p > 0.0 && top_p <= 1.0 && top_k != Some(0),
            "top_p must be above 0 and at most 1, and top_k at least 1"
        );
        if temperature == 0.0 || self.len(-1)? == 0 {
            return self.argmax(-1);
        }
        let count = top_k.or((top_p < 1.0).then_some(usize::MAX)).map(|count| count.min(self.shape()[self.axes() - 1]));
        let ranked = count.map(|count| self.top_k(count, -1)).transpose()?;
        let logits = &ranked.as_ref().map_or(self, |(logits, _)| logits).current();
        let mut chances = ((logits - logits.max(super::Keep(-1)))? / temperature)?.softmax(-1)?;
        if top_p < 1.0 {
            chances = (chances.cumsum(-1)? - &chances)?.less(top_p)?.select(&chances, 0.0)?;
        }
        let (sums, len) = (chances.cumsum(-1)?, chances.len(-1)?);
        let total = sums.narrow(-1, len - 1..len)?;
        let drawn = sums.greater(Self::uniform_from(total.shape(), seed)? * &total)?.argmax(super::Keep(-1))?;
        let drawn = ranked.map_or(Ok(drawn.clone()), |(_, classes)| classes.take_along_axis(&drawn, -1))?;
        drawn.with_shape(&self.shape()[..self.axes() - 1])
    }
}
