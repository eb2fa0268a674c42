//! Pointwise ops of two tensors, the second of which is repeated.

use crate::capi::args::build;
use crate::dtype::RawType;
use crate::ops::{Placement, binary};
use crate::tensor::{ContextPtr, TensorPtr};

/// `a + b` for each element, with the type and shape of `a`. `b` is repeated, so each of its dimensions must divide
/// that of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::add(ctx, a, b, Placement::New))
}

/// `ggml_add` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add_inplace(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::add(ctx, a, b, Placement::InPlace))
}

/// `a - b` for each element, with the type and shape of `a`. `b` is repeated, so each of its dimensions must divide
/// that of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sub(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::sub(ctx, a, b, Placement::New))
}

/// `ggml_sub` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sub_inplace(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::sub(ctx, a, b, Placement::InPlace))
}

/// `a * b` for each element, with the type and shape of `a`. `b` is repeated, so each of its dimensions must divide
/// that of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mul(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::mul(ctx, a, b, Placement::New))
}

/// `ggml_mul` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mul_inplace(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::mul(ctx, a, b, Placement::InPlace))
}

/// `a / b` for each element, with the type and shape of `a`. `b` is repeated, so each of its dimensions must divide
/// that of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_div(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::div(ctx, a, b, Placement::New))
}

/// `ggml_div` that overwrites `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_div_inplace(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::div(ctx, a, b, Placement::InPlace))
}

/// `ggml_add` with a result of the given type. `a` may be quantized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add_cast(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    r#type: RawType,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| binary::add_cast(ctx, a, b, r#type.get()?))
}

/// Adds row `ids[i, j]` of the matrix `b` to row `[i, j]` of `a`, as for the biases of chosen experts. `ids` is I32; an
/// id of -1 adds nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add_id(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, ids: TensorPtr) -> TensorPtr {
    build(ctx, [a, b, ids], |ctx, [a, b, ids]| binary::add_id(ctx, a, b, ids))
}
