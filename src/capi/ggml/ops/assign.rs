//! Writing into a strided part of a tensor.

use crate::capi::args::build;
use crate::ops::{Placement, assign};
use crate::tensor::{ContextPtr, TensorPtr};

/// A copy of `a` with `b` added to the part that has the shape of `b`, the given strides, and starts at byte `offset`.
///
/// Strides and offset count bytes as if `a` were contiguous. If `a` is not, and the strides are its own `nb[1]` to
/// `nb[3]`, then the offset counts bytes of its own memory too.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_acc(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    nb2: usize,
    nb3: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::acc(ctx, a, b, &[nb1, nb2, nb3], offset, Placement::New))
}

/// `ggml_acc` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_acc_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    nb2: usize,
    nb3: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::acc(ctx, a, b, &[nb1, nb2, nb3], offset, Placement::InPlace))
}

/// A copy of `a`, of any type, with `b` written over a part, which is given as for `ggml_acc`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    nb2: usize,
    nb3: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[nb1, nb2, nb3], offset, Placement::New))
}

/// `ggml_set` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    nb2: usize,
    nb3: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[nb1, nb2, nb3], offset, Placement::InPlace))
}

/// `ggml_set` with the strides of a contiguous `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_1d(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, offset: usize) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[], offset, Placement::New))
}

/// `ggml_set_1d` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_1d_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[], offset, Placement::InPlace))
}

/// `ggml_set` with the strides of `a` for dimensions 2 and 3.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_2d(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[nb1], offset, Placement::New))
}

/// `ggml_set_2d` that changes `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_2d_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    nb1: usize,
    offset: usize,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| assign::set(ctx, a, b, &[nb1], offset, Placement::InPlace))
}
