//! Tensors made from a pattern.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::Placement;
use crate::ops::generate::{self, RawTriType};
use crate::tensor::{ContextPtr, TensorPtr};

/// Turns `a`, which is `[n, 1, p, q]`, into `[n, n, p, q]` matrices with its rows on their diagonals and zeros elsewhere.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_diag(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| generate::diag(ctx, a))
}

/// The F32 vector `start`, `start + step` and so on, below `stop`. It must rise.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_arange(ctx: ContextPtr, start: f32, stop: f32, step: f32) -> TensorPtr {
    build(ctx, [], |ctx, []| generate::arange(ctx, start, stop, step))
}

/// The sinusoidal embedding of diffusion models, as F32 `[dim, timesteps]`. With `half = dim / 2`, the row of timestep
/// `t` holds the cosines of `t * max_period^(-i / half)` for each `i` below `half`, then the sines, and a zero if `dim` is odd.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_timestep_embedding(
    ctx: ContextPtr,
    timesteps: TensorPtr,
    dim: c_int,
    max_period: c_int,
) -> TensorPtr {
    build(ctx, [timesteps], |ctx, [timesteps]| generate::timestep_embedding(ctx, timesteps, dim, max_period))
}

/// The square matrices of `a` with zeros outside the chosen triangle.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tri(ctx: ContextPtr, a: TensorPtr, r#type: RawTriType) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| generate::tri(ctx, a, r#type.get()?))
}

/// A tensor of the type and shape of `a` that holds `c` everywhere.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fill(ctx: ContextPtr, a: TensorPtr, c: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| generate::fill(ctx, a, c, Placement::New))
}

/// `ggml_fill` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fill_inplace(ctx: ContextPtr, a: TensorPtr, c: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| generate::fill(ctx, a, c, Placement::InPlace))
}
