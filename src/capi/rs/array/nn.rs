//! Layers for lazy arrays.

use super::{ArrayPtr, made};
use crate::capi::args::{array, array_mut};
use crate::capi::boxed::Boxed;
use crate::lazy::{Sampling, Sliding, Window};
use crate::ops::pool::RawPooling;

/// `x @ weight.T + bias`. Here and below, shapes are PyTorch's, and `bias` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_linear(x: ArrayPtr, weight: ArrayPtr, bias: ArrayPtr) -> ArrayPtr {
    made(|| x.get()?.linear(&(weight.get()?, bias.optional())))
}

/// The rows of `table` that `ids` name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_embedding(ids: ArrayPtr, table: ArrayPtr) -> ArrayPtr {
    made(|| ids.get()?.embedding(table.get()?))
}

/// Brings the last axis to a mean of 0 and a variance of 1, then scales and shifts it. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_layer_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.layer_norm(&(weight.optional(), bias.optional()), eps))
}

/// Brings the last axis to a mean square of 1, then scales and shifts it. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rms_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.rms_norm(&(weight.optional(), bias.optional()), eps))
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
    made(|| x.get()?.group_norm(&(weight.optional(), bias.optional()), n_groups, eps))
}

/// Normalizes the channels, which are axis 1, by their stored mean and variance. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_batch_norm(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    mean: ArrayPtr,
    variance: ArrayPtr,
    eps: f32,
) -> ArrayPtr {
    made(|| x.get()?.batch_norm_by(&(weight.optional(), bias.optional()), mean.get()?, variance.get()?, eps))
}

/// Convolves [batch, channels, length] with [outputs, channels / groups, length].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv1d(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    window: Window,
) -> ArrayPtr {
    made(|| x.get()?.conv1d(&(weight.get()?, bias.optional()), window))
}

/// Convolves [batch, channels, height, width] with [outputs, channels / groups, height, width].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv2d(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    window: Window,
) -> ArrayPtr {
    made(|| x.get()?.conv2d(&(weight.get()?, bias.optional()), window))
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
    made(|| x.get()?.pool(op.get()?, &[height, width], &window.axes()))
}

/// Zeroes a share `rate` of the elements, which the seed picks, and scales the rest to keep the mean.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_dropout(x: ArrayPtr, rate: f32, seed: u64) -> ArrayPtr {
    made(|| x.get()?.dropout(rate, seed))
}

/// `ggml_rs_cross_entropy`, with the classes along the last axis. The labels may also be floats in the shape of the logits.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_cross_entropy(
    logits: ArrayPtr,
    labels: ArrayPtr,
    ignored: i32,
) -> ArrayPtr {
    made(|| logits.get()?.cross_entropy(labels.get()?, ignored))
}

/// `ggml_rs_array_cross_entropy` for each row. A label that is ignored gives 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_cross_entropies(
    logits: ArrayPtr,
    labels: ArrayPtr,
    ignored: i32,
) -> ArrayPtr {
    made(|| logits.get()?.cross_entropies(labels.get()?, ignored))
}

/// Draws an I32 class for each row of logits. A `top_k` of 0 and a `top_p` of 1 leave all classes in. `seed` has one integer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_sample(
    logits: ArrayPtr,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    seed: ArrayPtr,
) -> ArrayPtr {
    made(|| logits.get()?.sample(Sampling { temperature, top_k: (top_k > 0).then_some(top_k), top_p }, seed.get()?))
}

/// `ggml_rs_array_dropout` whose seed is an array with one integer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_dropout_from(x: ArrayPtr, rate: f32, seed: ArrayPtr) -> ArrayPtr {
    made(|| x.get()?.dropout_from(rate, seed.get()?))
}

/// Multiplies [..., inputs] or [..., used, inputs] by the matrices of [experts, outputs, inputs] that `ids`, [..., used], name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_experts(x: ArrayPtr, weights: ArrayPtr, ids: ArrayPtr) -> ArrayPtr {
    made(|| x.get()?.experts(weights.get()?, ids.get()?))
}

/// Convolves along one, two or three axes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    n_axes: usize,
    slidings: *const Sliding,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| x.get()?.conv(&(weight.get()?, bias.optional()), unsafe { array(slidings, n_axes, "list of slidings") }?))
}

/// The transpose of `ggml_rs_array_conv`, with a weight of [channels, outputs / groups, ...]. The padding is cut off the result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_conv_transpose(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    n_axes: usize,
    slidings: *const Sliding,
    n_groups: usize,
) -> ArrayPtr {
    made(|| {
        // SAFETY: the list has that length.
        let slidings = unsafe { array(slidings, n_axes, "list of slidings") }?;
        x.get()?.conv_transpose(&(weight.get()?, bias.optional()), slidings, n_groups)
    })
}

/// Pools windows of `size` over the last `n_axes` axes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_pool(
    x: ArrayPtr,
    op: RawPooling,
    n_axes: usize,
    size: *const usize,
    slidings: *const Sliding,
) -> ArrayPtr {
    // SAFETY: both lists have that length.
    made(|| unsafe {
        x.get()?.pool(op.get()?, array(size, n_axes, "size")?, array(slidings, n_axes, "list of slidings")?)
    })
}

/// Normalizes the channels by this batch. It writes two new references to `next`: the running mean and variance, moved by the
/// share `momentum` towards the batch's. `weight` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_batch_norm_step(
    x: ArrayPtr,
    weight: ArrayPtr,
    bias: ArrayPtr,
    mean: ArrayPtr,
    variance: ArrayPtr,
    momentum: f32,
    eps: f32,
    next: *mut ArrayPtr,
) -> ArrayPtr {
    made(|| {
        let (result, moved) = x.get()?.batch_norm_step(
            &(weight.optional(), bias.optional()),
            [mean.get()?, variance.get()?],
            momentum,
            eps,
        )?;
        // SAFETY: the caller has room for two.
        unsafe { array_mut(next, 2, "list of statistics") }?.copy_from_slice(&moved.map(Boxed::new));
        Ok(result)
    })
}
