//! Gated delta networks.

use crate::capi::args::build;
use crate::ops::delta_net;
use crate::tensor::{ContextPtr, TensorPtr};

/// The gated delta rule. For each token, row j of a head's state is multiplied by exp(g), gains beta * (v[j] - row . k)
/// * k, and gives out[j] = row . q / sqrt(size).
///
/// `v` is [size, heads, tokens, sequences], and so are `q` and `k`, whose heads may be fewer and then repeat in turn.
/// `g` is [1 or size, heads, tokens, sequences], `beta` is [1, heads, tokens, sequences], and `state` is [size, size,
/// heads, sequences].
///
/// The result has rows of size * heads: the outputs, then `K` sets of states, the final one first and each next one a
/// token earlier. Sets from before the first token are not written.
#[allow(non_snake_case)]
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_gated_delta_net(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    g: TensorPtr,
    beta: TensorPtr,
    state: TensorPtr,
    K: i64,
) -> TensorPtr {
    build(ctx, [q, k, v, g, beta, state], |ctx, operands| delta_net::gated_delta_net(ctx, operands, K))
}
