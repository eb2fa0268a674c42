//! The gradient of fused attention.

use crate::capi::args::build;
use crate::ops::attention_back;
use crate::tensor::{ContextPtr, TensorPtr};

/// Always fails, as in ggml 1.0. `ggml_build_backward_expand` differentiates `ggml_flash_attn_ext` itself.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_flash_attn_back(
    ctx: ContextPtr,
    q: TensorPtr,
    k: TensorPtr,
    v: TensorPtr,
    d: TensorPtr,
    masked: bool,
) -> TensorPtr {
    let _ = masked;
    build(ctx, [q, k, v, d], |_, _| attention_back::flash_attn_back())
}
