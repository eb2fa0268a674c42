//! Pooling.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::pool::{self, RawPooling};
use crate::tensor::{ContextPtr, TensorPtr};

/// The maximum or average, in F32, of windows of `k0` elements along each row, at a stride of `s0` and with `p0` of
/// padding on both sides. The padding counts for neither. A window that holds only padding gives `-FLT_MAX` or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pool_1d(
    ctx: ContextPtr,
    a: TensorPtr,
    op: RawPooling,
    k0: c_int,
    s0: c_int,
    p0: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pool::pool_1d(ctx, a, op.get()?, k0, s0, p0))
}

/// The maximum or average, in F32, of `k0` by `k1` windows over the first two dimensions. An average counts the padding
/// as zeros. A dimension grows by twice its padding, so a half pads only its end.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pool_2d(
    ctx: ContextPtr,
    a: TensorPtr,
    op: RawPooling,
    k0: c_int,
    k1: c_int,
    s0: c_int,
    s1: c_int,
    p0: f32,
    p1: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pool::pool_2d(ctx, a, op.get()?, [k0, k1], [s0, s1], [p0, p1]))
}

/// The gradient of the input `af` of `ggml_pool_2d`, given the gradient `a` of its result. Of equal maxima, the first
/// takes it all.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pool_2d_back(
    ctx: ContextPtr,
    a: TensorPtr,
    af: TensorPtr,
    op: RawPooling,
    k0: c_int,
    k1: c_int,
    s0: c_int,
    s1: c_int,
    p0: f32,
    p1: f32,
) -> TensorPtr {
    build(ctx, [a, af], |ctx, [a, af]| pool::pool_2d_back(ctx, a, af, op.get()?, [k0, k1], [s0, s1], [p0, p1]))
}
