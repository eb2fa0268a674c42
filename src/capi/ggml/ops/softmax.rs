//! Softmax.

use crate::capi::args::{build, modify};
use crate::ops::{Placement, softmax};
use crate::tensor::{ContextPtr, TensorPtr};

/// The softmax of each row. A row in which every element is minus infinity becomes zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| softmax::soft_max(ctx, a, Placement::New))
}

/// `ggml_soft_max` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| softmax::soft_max(ctx, a, Placement::InPlace))
}

/// The softmax of each row of `scale * a + slope * mask`. `a` is [keys, queries, heads, batch]. The mask may be NULL,
/// may have more rows than `a`, and is repeated along dimensions 2 and 3. The slope is 1, or with a positive `max_bias`
/// the ALiBi slope of the head. Where the mask is minus infinity the result is zero, even in a row without other weights.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_ext(
    ctx: ContextPtr,
    a: TensorPtr,
    mask: TensorPtr,
    scale: f32,
    max_bias: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| softmax::soft_max_ext(ctx, a, mask.optional()?, scale, max_bias, Placement::New))
}

/// `ggml_soft_max_ext` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_ext_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    mask: TensorPtr,
    scale: f32,
    max_bias: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| softmax::soft_max_ext(ctx, a, mask.optional()?, scale, max_bias, Placement::InPlace))
}

/// Gives the softmax node `a` a sink for each head: one more logit in every row, which is neither scaled nor part of
/// the result. NULL removes the sinks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_add_sinks(a: TensorPtr, sinks: TensorPtr) {
    modify(a, |a| softmax::soft_max_add_sinks(a, sinks.optional()?));
}

/// The gradient of the input of `ggml_soft_max_ext`, given its result `b` and the gradient `a` of that result.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_ext_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    scale: f32,
    max_bias: f32,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| softmax::soft_max_ext_back(ctx, a, b, scale, max_bias, Placement::New))
}

/// `ggml_soft_max_ext_back` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_soft_max_ext_back_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    scale: f32,
    max_bias: f32,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| softmax::soft_max_ext_back(ctx, a, b, scale, max_bias, Placement::InPlace))
}
