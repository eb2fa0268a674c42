//! Layers for lazy arrays.

use super::{ArrayPtr, made};
use crate::lazy::{Attention, Window};
use crate::ops::pool::RawPooling;

/// `x @ weight.T + bias`. Here and below, shapes are PyTorch's, and `bias` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_linear(x: ArrayPtr, weight: ArrayPtr, bias: ArrayPtr) -> ArrayPtr {
    made(|| x.get()?.linear_with(weight.get()?, bias.optional()))
}

/// The rows of `table` that `ids` name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_embedding(ids: ArrayPtr, table: ArrayPtr) -> ArrayPtr {
    made(|| ids.get()?.embedding_with(table.get()?))
}

/// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_layer_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.layer_norm_with(weight.optional(), bias.optional(), eps))
}

/// Brings the last axis to a mean square of 1, then scales and shifts it. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rms_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.rms_norm_with(weight.optional(), bias.optional(), eps))
}

/// Normalizes groups of the channels, which are axis 1, then scales and shifts each channel. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_group_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    n_groups: usize,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.group_norm_with(weight.optional(), bias.optional(), n_groups, eps))
}

/// Normalizes the channels, which are axis 1, by their stored mean and variance. It needs all four vectors.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_batch_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    mean: ArrayPtr,
    variance: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.batch_norm_with([weight.get()?, bias.get()?, mean.get()?, variance.get()?], eps))
}

/// `ggml_rs_attention`, on [batch, tokens, width].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_attention(
    q: ArrayPtr,
    k: ArrayPtr,
    v: ArrayPtr,
    mask: ArrayPtr,
    bias: ArrayPtr,
    n_heads: usize,
    causal: bool,
    scale: f32,
) -> ArrayPtr {
    let settings = crate::layers::Attention { heads: n_heads, causal, scale: (scale != 0.0).then_some(scale) };
    let how = Attention { settings, mask: mask.optional().cloned(), bias: bias.optional().cloned() };
    made(|| q.get()?.attention(k.get()?, v.get()?, &how))
}

/// Rotary position embedding of [batch, tokens, width], whose first token stands at `offset`. The halves of each head are
/// paired, or if `interleaved` neighbours.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rope(
    x: ArrayPtr,
    n_heads: usize,
    base: f32,
    offset: usize,
    interleaved: bool,
) -> ArrayPtr {
    made(|| x.get()?.rotated(n_heads, base, offset, interleaved))
}

/// Convolves [batch, channels, length] with [outputs, channels / groups, length].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv1d(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    window: Window,
) -> ArrayPtr {
    made(|| x.get()?.conv1d_with(weight.get()?, bias.optional(), window))
}

/// Convolves [batch, channels, height, width] with [outputs, channels / groups, height, width].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv2d(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    window: Window,
) -> ArrayPtr {
    made(|| x.get()?.conv2d_with(weight.get()?, bias.optional(), window))
}

/// Pools windows of `height` by `width` over the last two axes. For a mean, the padding counts as zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_pool2d(
    x: ArrayPtr,
    op: RawPooling,
    height: usize,
    width: usize,
    window: Window,
) -> ArrayPtr {
    made(|| x.get()?.pool(op.get()?, [height, width], window))
}

/// Zeroes a share `rate` of the elements, which the seed picks, and scales the rest to keep the mean.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_dropout(x: ArrayPtr, rate: f32, seed: u64) -> ArrayPtr {
    made(|| x.get()?.dropout(rate, seed))
}

/// `ggml_rs_cross_entropy`, with the classes along the last axis.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_cross_entropy(
    logits: ArrayPtr,
    labels: ArrayPtr,
    ignored: i32,
) -> ArrayPtr {
    made(|| logits.get()?.cross_entropy(labels.get()?, ignored))
}
