//! Gated linear units.

use crate::capi::args::build;
use crate::ops::glu::{Glu, glu};
use crate::tensor::{ContextPtr, GluOp, RawGluOp, TensorPtr};

/// A gated linear unit over rows that hold both operands: the activation `op` of the first half of each row, times the
/// second half. With `swapped` the halves change roles. The result's rows are half as long.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_glu(ctx: ContextPtr, a: TensorPtr, op: RawGluOp, swapped: bool) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(op.get()?, swapped)))
}

/// A gated linear unit: the activation `op` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_glu_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, op: RawGluOp) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(op.get()?, false)))
}

/// `ggml_relu` of the first half of each row, times the second half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reglu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Reglu, false)))
}

/// `ggml_relu` of the second half of each row, times the first half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reglu_swapped(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Reglu, true)))
}

/// `ggml_relu` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_reglu_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(GluOp::Reglu, false)))
}

/// `ggml_gelu` of the first half of each row, times the second half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Geglu, false)))
}

/// `ggml_gelu` of the second half of each row, times the first half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_swapped(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Geglu, true)))
}

/// `ggml_gelu` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(GluOp::Geglu, false)))
}

/// `ggml_silu` of the first half of each row, times the second half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_swiglu(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Swiglu, false)))
}

/// `ggml_silu` of the second half of each row, times the first half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_swiglu_swapped(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::Swiglu, true)))
}

/// `ggml_silu` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_swiglu_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(GluOp::Swiglu, false)))
}

/// `ggml_gelu_erf` of the first half of each row, times the second half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_erf(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::GegluErf, false)))
}

/// `ggml_gelu_erf` of the second half of each row, times the first half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_erf_swapped(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::GegluErf, true)))
}

/// `ggml_gelu_erf` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_erf_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(GluOp::GegluErf, false)))
}

/// `ggml_gelu_quick` of the first half of each row, times the second half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_quick(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::GegluQuick, false)))
}

/// `ggml_gelu_quick` of the second half of each row, times the first half.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_quick_swapped(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, None, Glu::new(GluOp::GegluQuick, true)))
}

/// `ggml_gelu_quick` of `a`, times `b`, which has the same shape.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_geglu_quick_split(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu::new(GluOp::GegluQuick, false)))
}

/// `x * sigmoid(alpha * x) * (y + 1)`, where `x = min(a, limit)` and `y` is `b` limited to the range from `-limit` to
/// `limit`. If `b` is NULL, the two are the halves of each row of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_swiglu_oai(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    alpha: f32,
    limit: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu { alpha, limit, ..Glu::new(GluOp::SwigluOai, false) }))
}

/// `silu(x) * y`, where `x = min(a, limit)` and `y` is `b` limited to the range from `-limit` to `limit`. If `b` is
/// NULL, the two are the halves of each row of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_swiglu_clamp(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    limit: f32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| glu(ctx, a, b.optional()?, Glu { limit, ..Glu::new(GluOp::SwigluClamp, false) }))
}
