//! The layers of neural networks, with PyTorch's shapes and names for their weights.

use super::node::blame;
use super::{Tensor, Weights};
use crate::error::Result;
use crate::layers::{self, floats, scale_and_shift, shaped};
use crate::ops::Placement::New;
use crate::ops::rope::{self, Rope, mode};
use crate::ops::{legal, norm};
use crate::tensor::{Context, TensorRef};

/// The settings of [`Tensor::attention`].
#[derive(Clone, Debug)]
pub struct Attention {
    pub(crate) settings: layers::Attention,
    pub(crate) mask: Option<Tensor>,
    pub(crate) bias: Option<Tensor>,
}

impl Attention {
    /// For so many heads of the queries. The keys and values may have fewer, as their width tells.
    pub fn heads(heads: usize) -> Self {
        Self { settings: layers::Attention { heads, causal: false, scale: None }, mask: None, bias: None }
    }

    /// Hides the keys at which `mask`, which is `[batch, keys]`, is zero.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Adds `bias`, broadcast to `[batch, heads, queries, keys]`, to the scores.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Hides the keys that come after each query. The last query stands at the last key, as it does with a cache.
    pub fn causal(mut self) -> Self {
        self.settings.causal = true;
        self
    }

    /// Multiplies the scores by this, in place of `1 / sqrt(the width of a head)`.
    pub fn scale(mut self, scale: f32) -> Self {
        self.settings.scale = Some(scale);
        self
    }
}

/// [`Tensor::derive`] for a layer with `N` operands that it needs, and two that may be missing.
pub(super) fn layer<const N: usize>(
    operation: &'static str,
    needed: [&Tensor; N],
    optional: [Option<&Tensor>; 2],
    shape: &[usize],
    build: impl Fn(&Context, [TensorRef; N], [Option<TensorRef>; 2]) -> Result<TensorRef> + Send + Sync + 'static,
) -> Result<Tensor> {
    let is_given = optional.map(|tensor| tensor.is_some());
    let sources: Vec<_> = needed.into_iter().chain(optional.into_iter().flatten()).collect();
    Tensor::derive(operation, &sources, shape, move |ctx, sources| {
        let mut rest = sources[N..].iter().copied();
        build(ctx, std::array::from_fn(|index| sources[index]), is_given.map(|is| is.then(|| rest.next()).flatten()))
    })
}

/// Refuses a vector of a layer that does not have an element for each index of `axis` of `x`.
pub(super) fn check_vectors(operation: &str, x: &Tensor, axis: isize, vectors: &[Option<&Tensor>]) -> Result<()> {
    let len = x.len(axis)?;
    match vectors.iter().flatten().find(|vector| vector.shape() != [len]) {
        Some(vector) => Err(blame(operation, &[x], error!("{vector:?} must have the shape [{len}]"))),
        None => Ok(()),
    }
}

/// # Layers
///
/// A layer takes its part of a model's [`Weights`], in which it looks for `weight`, and for `bias` if there is one.
impl Tensor {
    /// `x @ weight.T + bias`, with a weight of `[outputs, inputs]`.
    pub fn linear(&self, weights: &Weights) -> Result<Self> {
        self.linear_with(&weights.get("weight")?, weights.find("bias"))
    }

    pub(crate) fn linear_with(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let inputs = self.len(-1)?;
        if weight.axes() != 2 || weight.len(1)? != inputs {
            return Err(blame("linear", &[self, weight], error!("the weight must be [outputs, {inputs}]")));
        }
        check_vectors("linear", weight, 0, &[bias])?;
        let shape = [&self.shape()[..self.axes() - 1], &weight.shape()[..1]].concat();
        layer("linear", [self, weight], [bias, None], &shape, |ctx, [x, weight], [bias, _]| {
            layers::linear(ctx, x, weight, bias)
        })
    }

    /// The rows of a weight of `[count, width]` that these integers name.
    pub fn embedding(&self, weights: &Weights) -> Result<Self> {
        self.embedding_with(&weights.get("weight")?)
    }

    pub(crate) fn embedding_with(&self, table: &Self) -> Result<Self> {
        ensure!(table.axes() == 2, "the table of an embedding must be a matrix, not {table:?}");
        self.check_positions(0..table.len(0)? as i64, None, format_args!("the rows of {table:?}"))?;
        table.rows_at(self)
    }

    /// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it.
    pub fn layer_norm(&self, weights: &Weights, eps: f32) -> Result<Self> {
        self.layer_norm_with(Some(&weights.get("weight")?), weights.find("bias"), eps)
    }

    pub(crate) fn layer_norm_with(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f32) -> Result<Self> {
        check_vectors("layer_norm", self, -1, &[weight, bias])?;
        layer("layer_norm", [self], [weight, bias], self.shape(), move |ctx, [x], [weight, bias]| {
            layers::layer_norm(ctx, x, weight, bias, eps)
        })
    }

    /// Brings the last axis to a mean square of 1, then scales it.
    pub fn rms_norm(&self, weights: &Weights, eps: f32) -> Result<Self> {
        self.rms_norm_with(Some(&weights.get("weight")?), weights.find("bias"), eps)
    }

    pub(crate) fn rms_norm_with(&self, weight: Option<&Self>, bias: Option<&Self>, eps: f32) -> Result<Self> {
        check_vectors("rms_norm", self, -1, &[weight, bias])?;
        layer("rms_norm", [self], [weight, bias], self.shape(), move |ctx, [x], [weight, bias]| {
            scale_and_shift(ctx, norm::rms_norm(ctx, floats(ctx, x)?, eps, New)?, 0, weight, bias)
        })
    }

    /// Normalizes each of `groups` groups of the channels, which are axis 1, then scales and shifts each channel.
    pub fn group_norm(&self, weights: &Weights, groups: usize, eps: f32) -> Result<Self> {
        self.group_norm_with(Some(&weights.get("weight")?), weights.find("bias"), groups, eps)
    }

    pub(crate) fn group_norm_with(
        &self,
        weight: Option<&Self>,
        bias: Option<&Self>,
        groups: usize,
        eps: f32,
    ) -> Result<Self> {
        check_vectors("group_norm", self, 1, &[weight, bias])?;
        ensure!(
            groups > 0 && self.len(1)?.is_multiple_of(groups),
            "the channels of {self:?} do not make {groups} groups"
        );
        let (grouped, dim) =
            ([self.shape()[1..].iter().product::<usize>() / groups, groups, self.len(0)?, 1], self.dim(1));
        layer("group_norm", [self], [weight, bias], self.shape(), move |ctx, [x], [weight, bias]| {
            let normal = norm::norm(ctx, shaped(ctx, floats(ctx, x)?, grouped)?, eps, New)?;
            scale_and_shift(ctx, shaped(ctx, normal, x.shape())?, dim, weight, bias)
        })
    }

    /// Normalizes the channels, which are axis 1, by `running_mean` and `running_var`, as in PyTorch's `eval` mode.
    pub fn batch_norm(&self, weights: &Weights, eps: f32) -> Result<Self> {
        let [weight, bias, mean, variance] =
            ["weight", "bias", "running_mean", "running_var"].map(|name| weights.get(name));
        self.batch_norm_with([&weight?, &bias?, &mean?, &variance?], eps)
    }

    pub(crate) fn batch_norm_with(
        &self,
        vectors @ [weight, bias, mean, variance]: [&Self; 4],
        eps: f32,
    ) -> Result<Self> {
        check_vectors("batch_norm", self, 1, &vectors.map(Some))?;
        let dim = self.dim(1);
        Self::derive("batch_norm", &[self, weight, bias, mean, variance], self.shape(), move |ctx, all| {
            layers::batch_norm(ctx, all[0], dim, [all[1], all[2], all[3], all[4]], eps)
        })
    }

    /// Attention of these queries. All three are `[batch, tokens, width]`, with their heads side by side in the width, and
    /// so is the result. The batch may be left out.
    pub fn attention(&self, keys: &Self, values: &Self, how: &Attention) -> Result<Self> {
        let operands = [self, keys, values];
        if !operands.iter().all(|each| each.axes() == self.axes() && (2..=3).contains(&each.axes())) {
            return Err(blame("attention", &operands, error!("each must be [batch, tokens, heads * width of a head]")));
        }
        // PyTorch's additive masks mean the opposite: 0 keeps a key, and a very negative number hides it.
        if let Some(mask) = how.mask.as_ref().filter(|mask| !mask.is_integer() && !mask.0.is_traced) {
            let values = mask.to_vec::<f32>()?;
            ensure!(
                values.is_empty() || (values.iter().all(|&each| each >= 0.0) && values.iter().any(|&each| each > 0.0)),
                "the mask {mask:?} must be 1 at tokens and 0 at padding; one that is added to the scores is the bias"
            );
        }
        // Widths that do not fit are refused by the layer, before this one is used.
        let width = self.len(-1)?.saturating_mul(values.len(-1)?) / keys.len(-1)?.max(1);
        let (shape, settings) = ([&self.shape()[..self.axes() - 1], &[width]].concat(), how.settings);
        layer("attention", operands, [how.mask.as_ref(), how.bias.as_ref()], &shape, move |ctx, qkv, [mask, bias]| {
            layers::attention(ctx, qkv, mask, bias, settings)
        })
    }

    /// Rotary position embedding of `[batch, tokens, width]`, whose first token stands at `offset`. In each head, the
    /// first half is paired with the second, as in Hugging Face's models.
    pub fn rope(&self, heads: usize, base: f32, offset: usize) -> Result<Self> {
        self.rotated(heads, base, offset, false)
    }

    /// [`Self::rope`] that pairs neighbours, as GPT-J and llama.cpp's Llama files do.
    pub fn rope_interleaved(&self, heads: usize, base: f32, offset: usize) -> Result<Self> {
        self.rotated(heads, base, offset, true)
    }

    pub(crate) fn rotated(&self, heads: usize, base: f32, offset: usize, interleaved: bool) -> Result<Self> {
        let (tokens, width) = (self.len(-2)?, self.len(-1)?);
        let head_width = width.checked_div(heads).filter(|each| each * heads == width && each.is_multiple_of(2));
        let head_width = head_width.and_then(|each| i32::try_from(each).ok()).filter(|_| self.axes() <= 3);
        let head_width =
            head_width.ok_or_else(|| error!("{self:?} is not [batch, tokens, {heads} heads of an even width]"))?;
        ensure!(base > 0.0, "the base of rope must be above 0, not {base}");
        let positions = Self::arange(offset..offset.saturating_add(tokens))?;
        Self::derive("rope", &[self, &positions], self.shape(), move |ctx, both| {
            let x = legal::contiguous(ctx, floats(ctx, both[0])?)?;
            let settings = Rope::plain(head_width, if interleaved { mode::NORMAL } else { mode::NEOX });
            let split = shaped(ctx, x, [head_width as usize, heads, tokens, x.shape()[2]])?;
            rope::rope(ctx, split, both[1], None, Rope { freq_base: base, ..settings }, New)
        })
    }

    /// Zeroes a share `rate` of the elements, and scales the rest to keep the mean. The seed decides which, so give each
    /// layer and step its own.
    pub fn dropout(&self, rate: f32, seed: u64) -> Result<Self> {
        if rate == 0.0 {
            return Ok(self.current());
        }
        let noise = Self::uniform(self.shape(), seed)?;
        Self::derive("dropout", &[self, &noise], self.shape(), move |ctx, both| {
            layers::dropout(ctx, both[0], both[1], rate)
        })
    }

    /// The mean cross entropy of these logits, whose last axis is the classes, with an integer label for each row. Labels
    /// that equal `ignored` do not count; PyTorch uses -100. If none counts, the loss is 0.
    pub fn cross_entropy(&self, labels: &Self, ignored: i32) -> Result<Self> {
        let (classes, rows) = (self.len(-1)?, &self.shape()[..self.axes() - 1]);
        ensure!(labels.shape() == rows, "the labels for the logits {self:?} must be {rows:?}, not {labels:?}");
        labels.check_positions(0..classes as i64, Some(ignored), format_args!("the classes of {self:?}"))?;
        Self::derive("cross_entropy", &[self, labels], &[], move |ctx, both| {
            layers::cross_entropy(ctx, both[0], both[1], ignored)
        })
    }
}
