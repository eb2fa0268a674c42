//! Repeating, its gradient, and concatenation.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::repeat;
use crate::tensor::{ContextPtr, TensorPtr, shape_from};

/// Tiles the shape of `b` with copies of `a`. Each length of `a` must divide that of `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_repeat(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| repeat::repeat(ctx, a, b.shape()))
}

/// Tiles the given shape with copies of `a`. Each length of `a` must divide the new one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_repeat_4d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| repeat::repeat(ctx, a, shape_from(&[ne0, ne1, ne2, ne3])?))
}

/// Cuts `a` into tiles of the shape of `b` and adds them up: the gradient of `ggml_repeat`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_repeat_back(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| repeat::repeat_back(ctx, a, b.shape()))
}

/// `a` followed by `b` along dimension `dim`; their other lengths must agree. The two have the same type, or are both
/// floats, and the result has the type of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_concat(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, dim: c_int) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| repeat::concat(ctx, a, b, dim))
}
