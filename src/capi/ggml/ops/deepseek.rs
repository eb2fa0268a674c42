//! The indexer and hyper-connections of DeepSeek models.

use crate::capi::args::build;
use crate::ops::deepseek;
use crate::tensor::{ContextPtr, TensorPtr};

/// Scores keys for sparse attention: the sum over the heads of weight * relu(q . key), plus the mask. `q` is [dim,
/// heads, tokens, streams], `k` is [dim, 1, keys, streams] and may be quantized, and `weights` is [heads, tokens, 1,
/// streams]. `mask` and the result are [keys, tokens, 1, streams]; fewer masks repeat.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_lightning_indexer(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    weights: TensorPtr,
    mask: TensorPtr,
) -> TensorPtr {
    build(ctx, [q, k, weights, mask], |ctx, [q, k, weights, mask]| {
        deepseek::lightning_indexer(ctx, [q, k, weights, mask])
    })
}

/// The [4, 4, tokens] matrices that mix four streams. `mixes` is [24, tokens] and `base` is [24]; the logits are the
/// last 16 of mixes * scale[2] + base. After a softmax along dimension 0, `eps` is added and dimension 1 is normalized.
/// Then dimensions 0 and 1 are normalized in turn, `n_iter` - 1 times, each by its sum plus `eps`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dsv4_hc_comb(
    ctx: ContextPtr,
    mixes: TensorPtr,
    scale: TensorPtr,
    base: TensorPtr,
    eps: f32,
    n_iter: i32,
) -> TensorPtr {
    build(ctx, [mixes, scale, base], |ctx, operands| deepseek::dsv4_hc_comb(ctx, operands, eps, n_iter))
}

/// Merges streams: the sum over dimension 1 of `x`, [len, streams, tokens], under `weights`, [streams, tokens]. The
/// result is [len, tokens].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dsv4_hc_pre(ctx: ContextPtr, x: TensorPtr, weights: TensorPtr) -> TensorPtr {
    build(ctx, [x, weights], |ctx, [x, weights]| deepseek::dsv4_hc_pre(ctx, x, weights))
}

/// Merges streams: `scale` times the sum over dimension 1 of x * sigmoid(gate). Both are [len, streams, tokens], and
/// the result is [len, tokens].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dsv4_hc_pre_gated(
    ctx: ContextPtr,
    x: TensorPtr,
    gate: TensorPtr,
    scale: f32,
) -> TensorPtr {
    build(ctx, [x, gate], |ctx, [x, gate]| deepseek::dsv4_hc_pre_gated(ctx, x, gate, scale))
}

/// Adds a layer's output to the streams: stream d is x * post[d] plus the sum over s of residual[s] * comb[d, s]. `x`
/// is [len, tokens], `residual` and the result are [len, streams, tokens], `post` is [streams, tokens], and `comb` is
/// [streams, streams, tokens], or NULL for the identity.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dsv4_hc_post(
    ctx: ContextPtr,
    x: TensorPtr,
    residual: TensorPtr,
    post: TensorPtr,
    comb: TensorPtr,
) -> TensorPtr {
    build(ctx, [x, residual, post], |ctx, operands| deepseek::dsv4_hc_post(ctx, operands, comb.optional()?))
}
