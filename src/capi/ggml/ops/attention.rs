//! Fused attention.

use crate::capi::args::build;
use crate::failure::or_abort;
use crate::ops::attention::{self, Params};
use crate::ops::matmul::{self, Precision};
use crate::tensor::{ConstTensorPtr, ContextPtr, TensorPtr};

/// softmax(`scale` q·k + mask) v, without storing the scores.
///
/// `q` is [d, n_queries, n_heads, n_batches], `k` is [d, n_keys, n_kv_heads, n_batches], and `v` is like `k` with rows of
/// any length dv. Consecutive heads share a KV head. `mask` is NULL or [n_keys, n_queries], repeated over heads and
/// batches. The result is F32 [dv, n_heads, n_queries, n_batches]; a query with every key masked gives zeros.
///
/// `max_bias` above 0 scales the mask by each head's ALiBi slope. A `logit_softcap` c other than 0 turns each score s into
/// c tanh(s / c) before the mask is added.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_ext(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    mask: TensorPtr,
    scale: f32,
    max_bias: f32,
    logit_softcap: f32,
) -> TensorPtr {
    let params = Params { scale, max_bias, softcap: logit_softcap };
    build(ctx, [q, k, v], |ctx, operands| attention::flash_attn_ext(ctx, operands, mask.optional()?, None, params))
}

/// `ggml_flash_attn_ext` in which all batches share one `k` and `v`. The I32 `kv_rows` [n_keys, n_batches] names the row
/// of `k` and `v` behind each column of the mask; negative rows are left out.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_ext_rows(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    mask: TensorPtr,
    kv_rows: TensorPtr,
    scale: f32,
    max_bias: f32,
    logit_softcap: f32,
) -> TensorPtr {
    let params = Params { scale, max_bias, softcap: logit_softcap };
    build(ctx, [q, k, v], |ctx, qkv| attention::flash_attn_ext(ctx, qkv, mask.optional()?, kv_rows.optional()?, params))
}

/// `ggml_prec_get_acc` for an attention node.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_ext_get_prec(a: ConstTensorPtr) -> Precision {
    or_abort(|| matmul::precision(attention::checked(a.get()?)?, None))
}

/// Promises that no row of the mask has more than `n_kv_max` finite entries; 0 promises nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_ext_set_n_kv_max(a: TensorPtr, n_kv_max: i32) {
    or_abort(|| attention::set_most_keys(a.get()?, n_kv_max))
}

/// Gives each head one more score, which takes its share of the softmax but has no value. NULL removes the sinks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_ext_add_sinks(a: TensorPtr, sinks: TensorPtr) {
    or_abort(|| attention::add_sinks(a.get()?, sinks.optional()?))
}
