//! Ops that only give memory another shape.

use crate::capi::args::build;
use crate::ops::view;
use crate::tensor::{ContextPtr, TensorPtr, shape_from};

/// The elements of `a`, in order, in the shape of `b`. This is a view where the strides of `a` allow one, which they
/// always do if it is contiguous, and otherwise a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reshape(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| view::reshape(ctx, a, b.shape()))
}

/// `ggml_reshape` to one dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reshape_1d(ctx: ContextPtr, a: TensorPtr, ne0: i64) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::reshape(ctx, a, shape_from(&[ne0])?))
}

/// `ggml_reshape` to two dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reshape_2d(ctx: ContextPtr, a: TensorPtr, ne0: i64, ne1: i64) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::reshape(ctx, a, shape_from(&[ne0, ne1])?))
}

/// `ggml_reshape` to three dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reshape_3d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::reshape(ctx, a, shape_from(&[ne0, ne1, ne2])?))
}

/// `ggml_reshape` to four dimensions.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reshape_4d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::reshape(ctx, a, shape_from(&[ne0, ne1, ne2, ne3])?))
}

/// `ne0` adjacent elements of the memory of `a`, from byte `offset`. A view must lie inside the tensor that owns the
/// memory, unless it is empty.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_view_1d(ctx: ContextPtr, a: TensorPtr, ne0: i64, offset: usize) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::view(ctx, a, shape_from(&[ne0])?, &[], offset))
}

/// `ggml_view_1d` in two dimensions, with strides in bytes. The rows of `a` must be contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_view_2d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    nb1: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::view(ctx, a, shape_from(&[ne0, ne1])?, &[nb1], offset))
}

/// `ggml_view_1d` in three dimensions, with strides in bytes. The rows of `a` must be contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_view_3d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    nb1: usize,
    nb2: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::view(ctx, a, shape_from(&[ne0, ne1, ne2])?, &[nb1, nb2], offset))
}

/// `ggml_view_1d` in four dimensions, with strides in bytes. The rows of `a` must be contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_view_4d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
    nb1: usize,
    nb2: usize,
    nb3: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::view(ctx, a, shape_from(&[ne0, ne1, ne2, ne3])?, &[nb1, nb2, nb3], offset))
}

/// A view in which dimension 0 of `a` becomes dimension `axis0`, and so on.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_permute(
    ctx: ContextPtr,
    a: TensorPtr,
    axis0: i32,
    axis1: i32,
    axis2: i32,
    axis3: i32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::permute(ctx, a, [axis0, axis1, axis2, axis3]))
}

/// A view of `a` with dimensions 0 and 1 swapped.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_transpose(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| view::transpose(ctx, a))
}
