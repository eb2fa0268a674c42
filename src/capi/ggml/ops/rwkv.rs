//! Linear attention with a recurrent state.

use crate::capi::args::build;
use crate::ops::rwkv;
use crate::tensor::{ContextPtr, TensorPtr};

/// RWKV-6: out[j] = sum of r[i] * (state[i][j] + tf[i] * k[i] * v[j]), and then state[i][j] = state[i][j] * td[i] +
/// k[i] * v[j].
///
/// `tf` is [size, heads]. Each other operand but the state is [size, heads, tokens], with sequences of equal length one
/// after another. `state` is [size * size * heads, sequences]. The result is [size * heads, tokens + size * sequences]:
/// the outputs, then the final states.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rwkv_wkv6(
    ctx: ContextPtr,
    k: TensorPtr,
    v: TensorPtr,
    r: TensorPtr,
    tf: TensorPtr,
    td: TensorPtr,
    state: TensorPtr,
) -> TensorPtr {
    build(ctx, [k, v, r, tf, td, state], |ctx, [k, v, r, tf, td, state]| rwkv::rwkv_wkv6(ctx, [k, v, r, tf, td, state]))
}

/// Gated linear attention: state[i][j] = state[i][j] * g[i] + k[i] * v[j], and then out[j] = scale * sum of q[i] *
/// state[i][j]. Shapes are those of `ggml_rwkv_wkv6`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gated_linear_attn(
    ctx: ContextPtr,
    k: TensorPtr,
    v: TensorPtr,
    q: TensorPtr,
    g: TensorPtr,
    state: TensorPtr,
    scale: f32,
) -> TensorPtr {
    build(ctx, [k, v, q, g, state], |ctx, operands| rwkv::gated_linear_attn(ctx, operands, scale))
}

/// RWKV-7: state[i][j] = state[i][j] * w[j] + v[i] * k[j] + (state[i] . a) * b[j], and then out[i] = state[i] . r.
/// Shapes are those of `ggml_rwkv_wkv6`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rwkv_wkv7(
    ctx: ContextPtr,
    r: TensorPtr,
    w: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    a: TensorPtr,
    b: TensorPtr,
    state: TensorPtr,
) -> TensorPtr {
    build(ctx, [r, w, k, v, a, b, state], |ctx, [r, w, k, v, a, b, state]| {
        rwkv::rwkv_wkv7(ctx, [r, w, k, v, a, b, state])
    })
}
