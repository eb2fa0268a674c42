//! Normalizations.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::{Placement, norm};
use crate::tensor::{ContextPtr, TensorPtr};

/// Layer normalization of each row: `(x - mean) / sqrt(variance + eps)`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_norm(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::norm(ctx, a, eps, Placement::New))
}

/// `ggml_norm` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_norm_inplace(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::norm(ctx, a, eps, Placement::InPlace))
}

/// Divides each row by `sqrt(mean(x * x) + eps)`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rms_norm(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::rms_norm(ctx, a, eps, Placement::New))
}

/// `ggml_rms_norm` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rms_norm_inplace(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::rms_norm(ctx, a, eps, Placement::InPlace))
}

/// Divides each row by its Euclidean length, or by `eps` if that is larger.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_l2_norm(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::l2_norm(ctx, a, eps, Placement::New))
}

/// `ggml_l2_norm` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_l2_norm_inplace(ctx: ContextPtr, a: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::l2_norm(ctx, a, eps, Placement::InPlace))
}

/// Normalizes as `ggml_norm` does, over groups of channels. `a` is [width, height, channels, batch]; a group has
/// `ceil(channels / n_groups)` channels of one image, and the last takes what is left.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_group_norm(ctx: ContextPtr, a: TensorPtr, n_groups: c_int, eps: f32) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::group_norm(ctx, a, n_groups, eps, Placement::New))
}

/// `ggml_group_norm` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_group_norm_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    n_groups: c_int,
    eps: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| norm::group_norm(ctx, a, n_groups, eps, Placement::InPlace))
}

/// The gradient of the input `b` of `ggml_rms_norm`, given the gradient `a` of its result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rms_norm_back(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, eps: f32) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| norm::rms_norm_back(ctx, a, b, eps))
}
