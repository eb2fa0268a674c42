//! Attention with several heads.

use super::pointwise::{is_nonzero, step};
use super::{Binary, Unary, binary, broadcasts_to, unary};
use crate::error::Result;
use crate::ops::Placement::New;
use crate::ops::attention::{Params, flash_attn_ext};
use crate::ops::formula::{Formula, shaped};
use crate::ops::matmul::mul_mat;
use crate::ops::{copy, generate, legal, softmax, view};
use crate::tensor::{Context, TensorRef};

/// Dimensions 1 and 2 change places.
const SWAPPED: [i32; 4] = [0, 2, 1, 3];

#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// Of the queries. The width of the keys tells how many they have.
    pub heads: usize,
    /// Hides the keys that come after a query. The last query stands at the last key.
    pub causal: bool,
    /// Without one, 1 / sqrt(the width of a head).
    pub scale: Option<f32>,
}

/// The queries are `[width, queries, batch]`, the keys and values `[width, keys, batch]`, with their heads side by side.
/// `mask` is `[keys, batch]`, and zero at padding. `bias` is added to the scores, `[keys, queries, heads, batch]`.
pub fn attention(
    ctx: &Context,
    [q, k, v]: [TensorRef; 3],
    mask: Option<TensorRef>,
    bias: Option<TensorRef>,
    Attention { heads, causal, scale }: Attention,
) -> Result<TensorRef> {
    let ([width, queries, batch, _], [key_width, keys, ..]) = (q.shape(), k.shape());
    let fit = q.shape()[3] == 1 && [k, v].iter().all(|each| each.shape()[1..] == [keys, batch, 1]);
    ensure!(fit, "the queries, keys and values must have the same batch, and there must be a value for each key");
    ensure!(width > 0 && width.is_multiple_of(heads), "a width of {width} does not split into {heads} heads");
    let head_width = width / heads;
    let key_heads = key_width / head_width;
    ensure!(
        key_width.is_multiple_of(head_width)
            && heads.is_multiple_of(key_heads)
            && v.shape()[0].is_multiple_of(key_heads),
        "the keys and values must split into a number of heads that divides {heads}, and a key's has {head_width} elements"
    );

    let split = |each: TensorRef, heads: usize| {
        let [width, len, ..] = each.shape();
        let rows = legal::layout(ctx, Formula(ctx).floats(each)?, |layout| layout.has_contiguous_rows())?;
        view::permute(ctx, shaped(ctx, rows, [width / heads, heads, len, batch])?, SWAPPED)
    };
    let (q, k, v) = (split(q, heads)?, split(k, key_heads)?, split(v, key_heads)?);
    let scale = scale.unwrap_or((head_width as f32).sqrt().recip());
    let offsets = score_offsets(ctx, [keys, queries, heads, batch], mask, bias, causal)?;
    let mixed = attend(ctx, [q, k, v], offsets, bias.is_some(), scale)?;
    shaped(ctx, mixed, [v.shape()[0] * heads, queries, batch, 1])
}

/// Attention over `[width, tokens, heads, batch]`, which gives `[width, heads, queries, batch]`. Unless the offsets of the
/// scores are `biased`, each is 0 or minus infinity.
pub fn attend(
    ctx: &Context,
    [q, k, v]: [TensorRef; 3],
    offsets: Option<TensorRef>,
    biased: bool,
    scale: f32,
) -> Result<TensorRef> {
    if !biased {
        return flash_attn_ext(ctx, [q, k, v], offsets, None, Params { scale, max_bias: 0.0, softcap: 0.0 });
    }
    // The fused op would round the bias to F16.
    let shares = softmax::soft_max_ext(ctx, mul_mat(ctx, k, q)?, offsets, scale, 0.0, New)?;
    let mixed = mul_mat(ctx, copy::cont(ctx, view::transpose(ctx, v)?)?, shares)?;
    copy::cont(ctx, view::permute(ctx, mixed, SWAPPED)?)
}

/// What is added to the scores. The logarithm turns 1 into 0, and 0 into minus infinity.
fn score_offsets(
    ctx: &Context,
    scores @ [keys, queries, _, batch]: [usize; 4],
    mask: Option<TensorRef>,
    bias: Option<TensorRef>,
    causal: bool,
) -> Result<Option<TensorRef>> {
    let mut terms = Vec::new();
    if let Some(mask) = mask {
        let fits = [1, batch].map(|rows| [keys, rows, 1, 1]).contains(&mask.shape());
        ensure!(fits, "the mask must have {keys} elements, one for each key, for each of the batch of {batch}");
        terms.push(unary(ctx, Unary::Log, is_nonzero(ctx, shaped(ctx, mask, [keys, 1, 1, mask.shape()[1]])?)?)?);
    }
    if causal {
        let visible = Formula(ctx).affine(generate::numbers(ctx, queries)?, 1.0, (keys + 1) as f32 - queries as f32)?;
        let margins =
            binary(ctx, Binary::Sub, shaped(ctx, visible, [1, queries, 1, 1])?, generate::numbers(ctx, keys)?)?;
        terms.push(unary(ctx, Unary::Log, step(ctx, margins)?)?);
    }
    if let Some(bias) = bias {
        ensure!(
            broadcasts_to(bias, scores),
            "the bias must broadcast to the scores: a batch of {batch}, {} heads, {queries} queries and {keys} keys",
            scores[2]
        );
        terms.push(Formula(ctx).floats(bias)?);
    }
    let Some((&first, rest)) = terms.split_first() else { return Ok(None) };
    let sum = rest.iter().try_fold(first, |sum, &term| binary(ctx, Binary::Add, sum, term))?;
    Formula(ctx).repeated_to(sum, [keys, queries, sum.shape()[2], sum.shape()[3]]).map(Some)
}
