//! State-space models.

use crate::capi::args::build;
use crate::ops::ssm;
use crate::tensor::{ContextPtr, TensorPtr};

/// Slides one filter for each channel along the tokens. `sx` is [taps - 1 + tokens, channels, sequences], `c` is [taps,
/// channels], and the result is [channels, tokens, sequences].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_ssm_conv(ctx: ContextPtr, sx: TensorPtr, c: TensorPtr) -> TensorPtr {
    build(ctx, [sx, c], |ctx, [sx, c]| ssm::ssm_conv(ctx, sx, c))
}

/// Mamba's selective scan. With step = softplus(dt), each token makes state = state * exp(step * A) + step * x * B, and
/// y = state . C.
///
/// `x` is [dim, heads, tokens, sequences], `dt` is [heads, tokens, sequences], `A` is [1 or d_state, heads], and `B`
/// and `C` are [d_state, groups, tokens, sequences]. Sequence i starts from state `ids[i]` of `s`, [d_state, dim,
/// heads, any].
///
/// The result is one vector: y in the shape of `x`, then `K` sets of states, the final one first and each next one a
/// token earlier. Sets from before the first token are not written. `K` above 1 needs an `A` of [1, heads].
#[allow(non_snake_case)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_ssm_scan(
    ctx: ContextPtr,
    s: TensorPtr,
    x: TensorPtr,
    dt: TensorPtr,
    A: TensorPtr,
    B: TensorPtr,
    C: TensorPtr,
    ids: TensorPtr,
    K: i64,
) -> TensorPtr {
    build(ctx, [s, x, dt, A, B, C, ids], |ctx, operands| ssm::ssm_scan(ctx, operands, K))
}
