//! Copies, which may change the type, the shape and the strides.

use crate::capi::args::build;
use crate::dtype::RawType;
use crate::ops::{Placement, copy};
use crate::tensor::{ContextPtr, TensorPtr, shape_from};

/// A contiguous copy of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dup(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::dup(ctx, a, Placement::New))
}

/// A node that leaves `a` as it is, and is a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_dup_inplace(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::dup(ctx, a, Placement::InPlace))
}

/// Copies the elements of `a` into `b` in order, and returns a view of `b`. The two need the same number of elements;
/// their types, shapes and strides may differ. If they overlap, all of `a` is read first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cpy(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| copy::cpy(ctx, a, b))
}

/// A contiguous copy of `a` in another type. Floats become integers by dropping their fraction.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cast(ctx: ContextPtr, a: TensorPtr, r#type: RawType) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cast(ctx, a, r#type.get()?))
}

/// A contiguous copy of `a`, such as of a permuted or sliced view.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cont(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cont(ctx, a))
}

/// A contiguous copy of `a` in one dimension, with the same number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cont_1d(ctx: ContextPtr, a: TensorPtr, ne0: i64) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cont_as(ctx, a, shape_from(&[ne0])?))
}

/// A contiguous copy of `a` in two dimensions, with the same number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cont_2d(ctx: ContextPtr, a: TensorPtr, ne0: i64, ne1: i64) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cont_as(ctx, a, shape_from(&[ne0, ne1])?))
}

/// A contiguous copy of `a` in three dimensions, with the same number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cont_3d(ctx: ContextPtr, a: TensorPtr, ne0: i64, ne1: i64, ne2: i64) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cont_as(ctx, a, shape_from(&[ne0, ne1, ne2])?))
}

/// A contiguous copy of `a` in four dimensions, with the same number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cont_4d(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| copy::cont_as(ctx, a, shape_from(&[ne0, ne1, ne2, ne3])?))
}
