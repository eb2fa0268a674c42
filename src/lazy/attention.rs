//! Attention and rotary positions.

use super::node::{Origin, blame};
use super::op::{Op, Scores};
use super::shape::joint_shape;
use super::trace::Trace;
use super::{Cache, DType, Operand, Tensor};
use crate::error::Result;
use crate::ops::rope::{self, mode};

/// The settings of [`Tensor::attention`].
#[derive(Clone, Debug, Default)]
pub struct Attention {
    pub(crate) heads: usize,
    pub(crate) causal: bool,
    pub(crate) scale: Option<f32>,
    pub(crate) mask: Option<Tensor>,
    pub(crate) bias: Option<Tensor>,
    pub(crate) cache: Option<(Cache, Tensor)>,
}

impl Attention {
    /// For so many heads of the queries. The keys and values may have fewer, as their width tells.
    pub fn heads(heads: usize) -> Self {
        Self { heads, ..Self::default() }
    }

    /// Hides the keys at which `mask` is zero. It is `[batch, keys]`, or with more axes broadcast to
    /// `[batch, heads, queries, keys]`.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// PyTorch's `attn_mask`, broadcast to `[batch, heads, queries, keys]`. Floats are added to the scores, and booleans hide
    /// the keys at which they are false.
    pub fn bias(self, bias: &Tensor) -> Self {
        Self { bias: Some(bias.clone()), ..self }
    }

    /// Hides the keys that come after each query. The last query stands at the last key, as it does with a cache.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Multiplies the scores by this, in place of `1 / sqrt(the width of a head)`.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Writes the keys and values into `cache` from `position` on, and attends to all that it holds up to them. The position
    /// is one integer, or one for each sequence, and at most the count of tokens so far. A mask may cover more keys than
    /// there are.
    ///
    /// The attention is then computed at once, or in a [`Graph`](super::Graph) at each run. No gradient flows through it.
    pub fn cache(self, cache: &Cache, position: &Tensor) -> Self {
        Self { cache: Some((cache.clone(), position.clone())), ..self }
    }

    /// What is added to scores of this shape, or hides some, with four axes each.
    fn terms(&self, scores @ [batch, heads, queries, keys]: [usize; 4]) -> Result<Vec<Tensor>> {
        let fits = |term: &Tensor| {
            let keys = if self.cache.is_some() { term.shape().last().copied().unwrap_or(1) } else { keys };
            joint_shape(term.shape(), &[batch, heads, queries, keys])
                .is_some_and(|joint| joint == [batch, heads, queries, keys])
        };
        let mut terms = Vec::new();
        if let Some(given) = &self.mask {
            let mut mask = given.astype(DType::BOOL)?;
            if given.dtype().is_real() {
                mask = given.constant()?.astype(DType::F32)?.map(Op::FloatMask, DType::BOOL)?;
                if given.is_known() {
                    Tensor::eval(&[&mask])?;
                }
            }
            if let [rows, len] = *mask.shape() {
                mask = mask.with_shape(&[rows, 1, 1, len])?;
            }
            let has_each = given.axes() > 2 || self.cache.is_some() || given.shape().last() == Some(&keys);
            ensure!(
                has_each && fits(&mask),
                "the mask {given:?} must have {keys} elements, one for each key, for each of the batch of {batch}, or with more \
                 axes broadcast to the scores {scores:?}"
            );
            terms.push(mask.with_axes(4)?);
        }
        if let Some(bias) = &self.bias {
            ensure!(
                fits(bias),
                "the bias {bias:?} must broadcast to the scores: a batch of {batch}, {heads} heads, {queries} queries and {keys} keys"
            );
            terms.push(bias.with_axes(4)?);
        }
        Ok(terms)
    }
}

/// The settings of [`Tensor::rope_with`].
#[derive(Clone, Debug)]
pub struct Rope {
    /// The heads that stand side by side in the width.
    pub heads: usize,
    /// Pair `i` of `n` turns by `base^(-i / n)` for each position.
    pub base: f32,
    /// Whether neighbours are paired, and otherwise the two halves.
    pub interleaved: bool,
    /// If set, only so many of each head's first elements are rotated.
    pub width: Option<usize>,
    /// Divides the angles: one number, or one for each pair. That stretches the context, as Llama 3 and YaRN do.
    pub slowdown: Option<Tensor>,
    /// Multiplies the rotated elements, as YaRN does.
    pub magnitude: f32,
}

impl Rope {
    /// For the halves of whole heads, without scaling.
    pub fn new(heads: usize, base: f32) -> Self {
        Self { heads, base, interleaved: false, width: None, slowdown: None, magnitude: 1.0 }
    }
}

/// # Attention
impl Tensor {
    /// Attention of these queries. All three are `[batch, tokens, width]`, with their heads side by side in the width, and
    /// so is the result. The batch may be left out. With four axes they are `[batch, heads, tokens, width]`, as in PyTorch.
    pub fn attention(&self, keys: &Self, values: &Self, how: &Attention) -> Result<Self> {
        self.split_attention(keys, values, how).map_err(|error| blame("attention", &[self, keys, values], error))
    }

    fn split_attention(&self, keys: &Self, values: &Self, how: &Attention) -> Result<Self> {
        let (axes, heads) = (self.axes(), how.heads);
        let have_axes = (2..=4).contains(&axes) && [keys.axes(), values.axes()] == [axes; 2];
        ensure!(
            have_axes,
            "each must be [batch, tokens, heads * width of a head], or each [batch, heads, tokens, width]"
        );
        if axes == 4 {
            ensure!(self.len(1)? == heads, "the queries must have {heads} heads along axis 1");
            return self.attend(keys, values, how)?.transpose(1, 2);
        }
        let width = self.len(-1)?;
        ensure!(width > 0 && width.is_multiple_of(heads), "a width of {width} does not split into {heads} heads");
        let (head_width, key_width) = (width / heads, keys.len(-1)?);
        let key_heads = key_width / head_width;
        ensure!(
            key_heads > 0 && key_width.is_multiple_of(head_width) && values.len(-1)?.is_multiple_of(key_heads),
            "the keys and values must split into a number of heads that divides {heads}, and a key's has {head_width} elements"
        );
        let split = |each: &Self, heads: usize| {
            let each = each.with_axes(3)?;
            let &[batch, tokens, width] = each.shape() else { unreachable!() };
            each.with_shape(&[batch, tokens, heads, width / heads])?.transpose(1, 2)
        };
        let mixed = split(self, heads)?.attend(&split(keys, key_heads)?, &split(values, key_heads)?, how)?;
        mixed.with_shape(&[&self.shape()[..axes - 1], &[heads * mixed.len(-1)?]].concat())
    }

    /// From `[batch, heads, tokens, width]` to `[batch, tokens, heads, width]`.
    fn attend(&self, keys: &Self, values: &Self, how: &Attention) -> Result<Self> {
        let (&[batch, heads, queries, width], &[_, key_heads, count, _]) = (self.shape(), keys.shape()) else {
            unreachable!()
        };
        ensure!(
            keys.shape() == [batch, key_heads, count, width] && values.shape()[..3] == keys.shape()[..3] && width > 0,
            "the queries, keys and values must have the same batch, a key the width of a query, and each key a value"
        );
        ensure!(
            key_heads > 0 && heads.is_multiple_of(key_heads),
            "the {key_heads} heads of the keys must divide the {heads} of the queries"
        );
        let scores = Scores { causal: how.causal, scale: how.scale.unwrap_or((width as f32).sqrt().recip()) };
        let (terms, shape) = (how.terms([batch, heads, queries, count])?, vec![batch, queries, heads, values.len(-1)?]);
        let mut sources: Vec<_> = [self, keys, values].into_iter().chain(&terms).collect();
        let Some((cache, position)) = &how.cache else {
            return Self::derive(Op::Attention(scores, None), &sources, DType::F32, shape);
        };

        let fits = position.dtype().is_integer() && (position.elements() == 1 || position.shape() == [batch]);
        ensure!(fits, "the position must be one integer, or one for each of the batch of {batch}, not {position:?}");
        let block = cache.dtype().stored().block_len();
        ensure!(
            [width, shape[3]].iter().all(|len| len.is_multiple_of(block)),
            "a cache in {} needs heads of a multiple of {block}",
            cache.dtype()
        );
        ensure!(count == 0 || !shape.contains(&0), "there must be queries to write keys to a cache");
        let positions = position.with_shape(&[position.elements()])?.broadcast_to(&[batch])?;
        sources.push(&positions);
        let mut node = Self::derived_node(Op::Attention(scores, Some(cache.clone())), &sources, DType::F32, shape);
        let trace = Trace::current();
        node.is_traced |= trace.is_some();
        let result = Self(node.into());
        match trace {
            Some(trace) => trace.add_effect(result.clone()),
            None => {
                return Ok(result.with_storage(
                    result.storage()?,
                    if result.0.is_tracked { Origin::CutOff("a cache") } else { Origin::Given },
                ));
            }
        }
        Ok(result)
    }

    /// Rotary position embedding of `[batch, tokens, width]`, whose first token stands at `offset`. In each head, the
    /// first half is paired with the second, as in Hugging Face's models.
    pub fn rope(&self, heads: usize, base: f32, offset: usize) -> Result<Self> {
        self.rope_with(offset, &Rope::new(heads, base))
    }

    /// [`Self::rope`] that pairs neighbours, as GPT-J and llama.cpp's Llama files do.
    pub fn rope_interleaved(&self, heads: usize, base: f32, offset: usize) -> Result<Self> {
        self.rope_with(offset, &Rope { interleaved: true, ..Rope::new(heads, base) })
    }

    /// [`Self::rope`] with all settings. `positions` is one integer without axes, at which the first token stands, or has one
    /// for each token, broadcast to `[batch, tokens]`.
    pub fn rope_with(&self, positions: impl Operand, how: &Rope) -> Result<Self> {
        let Rope { heads, base, interleaved, width: rotated, ref slowdown, magnitude } = *how;
        let (tokens, width) = (self.len(-2)?, self.len(-1)?);
        let head_width = width.checked_div(heads).filter(|each| each * heads == width);
        let rotated = head_width.and_then(|each| {
            Some(rotated.unwrap_or(each)).filter(|&len| len > 0 && len <= each && len.is_multiple_of(2))
        });
        let rotated = rotated.and_then(|len| i32::try_from(len).ok());
        let rotated = rotated.ok_or_else(|| {
            error!("{self:?} is not [batch, tokens, {heads} heads] with an even width to rotate in each")
        })?;
        ensure!(base > 0.0, "the base of rope must be above 0, not {base}");
        let (mut positions, rows) = (positions.into_tensor()?, &self.shape()[..self.axes() - 1]);
        ensure!(positions.dtype().is_integer(), "the positions of rope must be integers, not {positions:?}");
        if positions.axes() == 0 && tokens != 1 {
            positions = (positions.astype(DType::I64)? + Self::arange(0..tokens)?)?;
        }
        let count = rows.iter().product();
        let positions = positions.broadcast_to(rows)?.astype(DType::I32)?.with_shape(&[count])?;
        let slowdown = slowdown
            .as_ref()
            .map(|each| each.constant()?.astype(DType::F32)?.broadcast_to(&[rotated as usize / 2]))
            .transpose()?;
        let settings = rope::Rope {
            freq_base: base,
            attn_factor: magnitude,
            ..rope::Rope::plain(rotated, if interleaved { mode::NORMAL } else { mode::NEOX })
        };
        let split = self.with_shape(&[count, heads, width / heads])?;
        let sources: Vec<_> = [&split, &positions].into_iter().chain(&slowdown).collect();
        Self::derive(Op::Rope(settings), &sources, DType::F32, split.shape().to_vec())?.with_shape(self.shape())
    }
}
