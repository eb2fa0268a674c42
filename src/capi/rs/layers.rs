//! Layers for plain tensors.

use std::ffi::c_int;

use crate::backend::write_tensor;
use crate::capi::args::{build, tensor_array};
use crate::dtype::Type;
use crate::error::Result;
use crate::failure::or_abort;
use crate::layers::{self, Attention, Binary, RawBinary, RawReduction, random};
use crate::sys::memory::try_collect;
use crate::tensor::{ContextPtr, TensorPtr, TensorRef};

/// Maps each row of `x` by `weight`, which is [inputs, outputs], and adds `bias` unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_linear(
    ctx: ContextPtr,
    x: TensorPtr,
    weight: TensorPtr,
    bias: TensorPtr,
) -> TensorPtr {
    build(ctx, [x, weight], |ctx, [x, weight]| layers::linear(ctx, x, weight, bias.optional()?))
}

/// `ggml_norm`, times `weight`, plus `bias`. Either may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_layer_norm(
    ctx: ContextPtr,
    x: TensorPtr,
    weight: TensorPtr,
    bias: TensorPtr,
    eps: f32,
) -> TensorPtr {
    build(ctx, [x], |ctx, [x]| layers::layer_norm(ctx, x, weight.optional()?, bias.optional()?, eps))
}

/// Normalizes the channels of `x`, which are dimension `dim`, by their stored mean and variance. For images `dim` is 2.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_batch_norm(
    ctx: ContextPtr,
    x: TensorPtr,
    dim: c_int,
    weight: TensorPtr,
    bias: TensorPtr,
    mean: TensorPtr,
    variance: TensorPtr,
    eps: f32,
) -> TensorPtr {
    build(ctx, [x, weight, bias, mean, variance], |ctx, [x, vectors @ ..]| {
        layers::batch_norm(ctx, x, dim as usize, vectors, eps)
    })
}

/// The rows of the matrix `table` that the integers `ids` name: [row length, up to three dimensions of `ids`].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_embedding(ctx: ContextPtr, ids: TensorPtr, table: TensorPtr) -> TensorPtr {
    build(ctx, [ids, table], |ctx, [ids, table]| layers::embedding(ctx, table, ids))
}

/// Attention with `n_heads` heads. `q`, `k`, `v` and the result are [width, tokens, batch], with their heads side by side
/// in the width; `k` and `v` may have fewer heads. `mask` is NULL, or [keys, batch] and zero at padding. `bias` is NULL, or is
/// added to the scores, [keys, queries, heads, batch]. With `causal`, the last query stands at the last key and none sees
/// a later one. A `scale` of 0 means 1 / sqrt(the width of a head).
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_attention(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    mask: TensorPtr,
    bias: TensorPtr,
    n_heads: usize,
    causal: bool,
    scale: f32,
) -> TensorPtr {
    let settings = Attention { heads: n_heads, causal, scale: (scale != 0.0).then_some(scale) };
    build(ctx, [q, k, v], |ctx, qkv| layers::attention(ctx, qkv, mask.optional()?, bias.optional()?, settings))
}

/// Reduces to a length of 1 each dimension `i` for which `dims` has the bit `1 << i`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_reduce(
    ctx: ContextPtr,
    a: TensorPtr,
    reduction: RawReduction,
    dims: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| {
        ensure!((0..16).contains(&dims), "dims is {dims}, but has only a bit for each of four dimensions");
        layers::reduce(ctx, reduction.get()?, a, std::array::from_fn(|dim| dims >> dim & 1 == 1))
    })
}

/// A function of each pair of elements, in F32. Both operands broadcast as in NumPy: a length matches itself and 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_combine(
    ctx: ContextPtr,
    a: TensorPtr,
    function: RawBinary,
    b: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| layers::binary(ctx, function.get()?, a, b))
}

/// `ggml_rs_combine` with `GGML_RS_BINARY_MAXIMUM`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_maximum(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| layers::binary(ctx, Binary::Maximum, a, b))
}

/// `a` where `condition` is not zero, and elsewhere `b`. All three broadcast as in NumPy. The result is I32 if `a` and `b`
/// are integers, and otherwise F32.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_where(
    ctx: ContextPtr,
    condition: TensorPtr,
    a: TensorPtr,
    b: TensorPtr,
) -> TensorPtr {
    build(ctx, [condition, a, b], |ctx, [condition, a, b]| layers::select(ctx, condition, a, b))
}

/// Zeroes a share `rate` of `x`, and scales the rest to keep the mean. `noise` has the shape of `x`: fill it with
/// `ggml_rs_fill_uniform` before each computation.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_dropout(
    ctx: ContextPtr,
    x: TensorPtr,
    noise: TensorPtr,
    rate: f32,
) -> TensorPtr {
    build(ctx, [x, noise], |ctx, [x, noise]| layers::dropout(ctx, x, noise, rate))
}

/// The mean cross entropy, with an integer class for each row of `logits`. Labels that equal `ignored` do not count, so
/// they also fill up a partial batch. Any other label that is no class fails the computation.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_cross_entropy(
    ctx: ContextPtr,
    logits: TensorPtr,
    labels: TensorPtr,
    ignored: i32,
) -> TensorPtr {
    build(ctx, [logits, labels], |ctx, [logits, labels]| layers::cross_entropy(ctx, logits, labels, ignored))
}

/// The scalar, at most 1, to multiply each gradient by so that their joint length is at most `max_norm`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_clip_factor(
    ctx: ContextPtr,
    n_gradients: usize,
    gradients: *const TensorPtr,
    max_norm: f32,
) -> TensorPtr {
    // SAFETY: the array has that many tensors.
    build(ctx, [], |ctx, []| layers::clip_factor(ctx, unsafe { tensor_array(gradients, n_gradients) }?, max_norm))
}

fn fill(tensor: TensorRef, values: impl Iterator<Item = f32>) -> Result<()> {
    ensure!(tensor.dtype() == Type::F32 && tensor.layout().is_contiguous(), "{tensor} must be contiguous f32");
    write_tensor(tensor, 0, bytemuck::cast_slice(&try_collect(values)?))
}

/// Fills a contiguous F32 tensor on any device, now, with random numbers from `low` to `high`. The same seed gives the
/// same numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_fill_uniform(tensor: TensorPtr, seed: u64, low: f32, high: f32) {
    or_abort(|| fill(tensor.get()?, random::uniform(seed, 0..tensor.get()?.elements()).map(|x| low + x * (high - low))))
}

/// `ggml_rs_fill_uniform` for a normal distribution.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_fill_normal(tensor: TensorPtr, seed: u64, mean: f32, deviation: f32) {
    or_abort(|| fill(tensor.get()?, random::normal(seed, tensor.get()?.elements()).map(|x| mean + x * deviation)))
}
