//! Dense layers, norms and dropout, with PyTorch's shapes.

use super::layer::{Layer, check_vectors, weight_and_bias};
use super::node::blame;
use super::op::{Op, Rule};
use super::{DType, Operand, Tensor, Weights};
use crate::error::Result;
use crate::layers::Reduction;

const STATISTICS: [&str; 2] = ["running_mean", "running_var"];

/// # Layers
///
/// A layer takes its part of a model's [`Weights`], or bare tensors: see [`Layer`].
impl Tensor {
    /// `x @ weight.T + bias`, with a weight of `[outputs, inputs]`.
    pub fn linear(&self, layer: &impl Layer) -> Result<Self> {
        let ((weight, bias), inputs) = (weight_and_bias("linear", layer)?, self.len(-1)?);
        if weight.axes() != 2 || weight.len(1)? != inputs {
            return Err(blame("linear", &[self, &weight], error!("the weight must be [outputs, {inputs}]")));
        }
        check_vectors("linear", &weight, weight.len(0)?, &[bias.as_ref()])?;
        let product = self.with_axes(self.axes().max(2))?.product(&weight.transpose(0, 1)?)?;
        let shape = [&self.shape()[..self.axes() - 1], &weight.shape()[..1]].concat();
        product.with_shape(&shape)?.scaled_and_shifted("linear", -1, [None, bias.as_ref()])
    }

    /// The rows of a weight of `[count, width]` that these integers name, as F32.
    pub fn embedding(&self, layer: &impl Layer) -> Result<Self> {
        let (table, _) = weight_and_bias("embedding", layer)?;
        ensure!(table.axes() == 2, "the table of an embedding must be a matrix, not {table:?}");
        table.rows_at(&self.positions_in(table.len(0)?, false, None, format_args!("the rows of {table:?}"))?)
    }

    fn normalized(&self, operation: &str, centres: bool, eps: f32) -> Result<Self> {
        if eps.is_nan() || eps < 0.0 || self.axes() == 0 {
            return Err(blame(operation, &[self], error!("it needs an axis, and an eps of at least 0")));
        }
        self.map(Op::Norm { centres, eps }, DType::F32)
    }

    /// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it.
    pub fn layer_norm(&self, layer: &impl Layer, eps: f32) -> Result<Self> {
        let vectors = layer.tensors()?;
        self.normalized("layer_norm", true, eps)?.scaled_and_shifted(
            "layer_norm",
            -1,
            vectors.each_ref().map(Option::as_ref),
        )
    }

    /// Brings the last axis to a mean square of 1, then scales it.
    pub fn rms_norm(&self, layer: &impl Layer, eps: f32) -> Result<Self> {
        let vectors = layer.tensors()?;
        self.normalized("rms_norm", false, eps)?.scaled_and_shifted(
            "rms_norm",
            -1,
            vectors.each_ref().map(Option::as_ref),
        )
    }

    /// Normalizes each of `groups` groups of the channels, which are axis 1, then scales and shifts each channel.
    pub fn group_norm(&self, layer: &impl Layer, groups: usize, eps: f32) -> Result<Self> {
        let vectors = layer.tensors()?;
        ensure!(
            groups > 0 && self.len(1)?.is_multiple_of(groups),
            "the channels of {self:?} do not make {groups} groups"
        );
        let grouped = self.with_shape(&[self.len(0)?, groups, self.shape()[1..].iter().product::<usize>() / groups])?;
        let normal = grouped.normalized("group_norm", true, eps)?.with_shape(self.shape())?;
        normal.scaled_and_shifted("group_norm", 1, vectors.each_ref().map(Option::as_ref))
    }

    /// Normalizes the channels, which are axis 1, by `running_mean` and `running_var`, as in PyTorch's `eval` mode.
    pub fn batch_norm(&self, weights: &Weights, eps: f32) -> Result<Self> {
        self.batch_norm_by(weights, &weights.get(STATISTICS[0])?, &weights.get(STATISTICS[1])?, eps)
    }

    /// [`Self::batch_norm`] with bare tensors.
    pub fn batch_norm_by(&self, layer: &impl Layer, mean: &Self, variance: &Self, eps: f32) -> Result<Self> {
        let [weight, bias] = layer.tensors()?;
        check_vectors("batch_norm", self, self.len(1)?, &[weight.as_ref(), bias.as_ref(), Some(mean), Some(variance)])?;
        let scale = (weight.map_or_else(|| Self::full(&[], 1.0), Ok)? / (variance + eps)?.sqrt())?;
        let shift = (bias.map_or_else(|| Self::zeros(&[]), Ok)? - mean * &scale)?;
        self.scaled_and_shifted("batch_norm", 1, [Some(&scale), Some(&shift)])
    }

    /// Normalizes the channels by this batch, as in PyTorch's `train` mode. `weights` is the whole model and `name` the layer's
    /// part of it, whose `running_mean` and `running_var` move by the share `momentum` towards the batch's.
    pub fn batch_norm_training(&self, weights: &mut Weights, name: &str, momentum: f32, eps: f32) -> Result<Self> {
        let layer = weights.at(name);
        let running = [layer.get(STATISTICS[0])?, layer.get(STATISTICS[1])?];
        let (result, updated) = self.batch_norm_step(&layer, running.each_ref(), momentum, eps)?;
        STATISTICS.iter().zip(updated).for_each(|(own, tensor)| weights.insert(&format!("{name}.{own}"), tensor));
        Ok(result)
    }

    /// [`Self::batch_norm_training`] with bare tensors. It also returns the next running mean and variance.
    pub fn batch_norm_step(
        &self,
        layer: &impl Layer,
        running: [&Self; 2],
        momentum: f32,
        eps: f32,
    ) -> Result<(Self, [Self; 2])> {
        let (vectors, channels) = (layer.tensors()?, self.len(1)?);
        check_vectors("batch_norm", self, channels, &running.map(Some))?;
        ensure!(
            !running.iter().any(|each| each.needs_gradient()),
            "running statistics are not trained, so they cannot be parameters"
        );
        let count = self.elements() / channels.max(1);
        ensure!(
            count > 1,
            "batch_norm in training needs more than one value for each channel, and {self:?} has {count}"
        );
        let tracked = self.current();
        let (x, is_reduced): (_, Vec<_>) = (tracked.constant()?, (0..self.axes()).map(|axis| axis != 1).collect());
        let mean = x.reduced(Reduction::Mean, &is_reduced)?;
        let variance = (&x - &mean)?.square()?.reduced(Reduction::Mean, &is_reduced)?;
        let factor = (1.0 / (&variance + eps)?.sqrt()?)?;
        let sources = [&((&x - &mean) * &factor)?, &tracked, &factor];
        let normal =
            Self::derive(Op::Alias(Rule::Standardized(is_reduced)), &sources, DType::F32, self.shape().to_vec())?;
        // The old values are computed now, so that the chain of updates stays short.
        Self::eval(&running.into_iter().filter(|each| !each.is_traced()).collect::<Vec<_>>())?;
        let moved =
            |old: &Self, new: &Self, share: f32| (old * (1.0 - momentum))? + new.with_shape(&[channels])? * share;
        let updated = [
            moved(running[0], &mean, momentum)?,
            moved(running[1], &variance, momentum * count as f32 / (count - 1) as f32)?,
        ];
        Ok((normal.scaled_and_shifted("batch_norm", 1, vectors.each_ref().map(Option::as_ref))?, updated))
    }

    /// Zeroes a share `rate` of the elements, and scales the rest to keep the mean. The seed decides which, so give each
    /// layer and step its own.
    pub fn dropout(&self, rate: f32, seed: u64) -> Result<Self> {
        self.dropout_from(rate, seed as i64)
    }

    /// [`Self::dropout`] whose seed may be a tensor with one integer.
    pub fn dropout_from(&self, rate: f32, seed: impl Operand) -> Result<Self> {
        ensure!((0.0..1.0).contains(&rate), "the rate of dropout must be at least 0 and below 1, not {rate}");
        if rate == 0.0 {
            return Ok(self.current());
        }
        Self::uniform_from(self.shape(), seed)?.greater_equal(rate)?.select(self * (1.0 - rate).recip(), 0.0)
    }
}
