//! Matrix products.

use crate::capi::args::build;
use crate::failure::or_abort;
use crate::ops::matmul::{self, Precision, RawHint, RawPrecision};
use crate::tensor::{ConstTensorPtr, ContextPtr, TensorPtr};

/// The dot product of each row of `a` [k, m] with each row of `b` [k, n], as F32 [m, n]. Along dimensions 2 and 3, each
/// matrix of `a` serves a run of consecutive matrices of `b`. If `a` is quantized, `b` is rounded to 8 bits on the way,
/// unless `ggml_prec_set_src` forbids that.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mul_mat(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| matmul::mul_mat(ctx, a, b))
}

/// `ggml_mul_mat` for a mixture of experts. `experts` is [k, m, n_experts], `b` is [k, n_used or 1, n_tokens], and the
/// I32 `ids` [n_used, n_tokens] picks the matrix for each row of the result [m, n_used, n_tokens]. An id of -1 gives a
/// row of zeros.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mul_mat_id(
    ctx: ContextPtr,
    experts: TensorPtr,
    b: TensorPtr,
    ids: TensorPtr,
) -> TensorPtr {
    build(ctx, [experts, b, ids], |ctx, [experts, b, ids]| matmul::mul_mat_id(ctx, experts, b, ids))
}

/// The sum of the outer products of the rows of `a` [m, k] and `b` [n, k], as F32 [m, n].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_out_prod(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| matmul::out_prod(ctx, a, b))
}

/// Makes a promise about the operands of a `ggml_mul_mat` node.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mul_mat_set_hint(a: TensorPtr, hint: RawHint) {
    or_abort(|| matmul::set_hint(a.get()?, hint.get()?))
}

/// Sets the least precision in which a matrix product or attention node may sum. Returns false for other ops. The CPU
/// always sums in F32 or exactly.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_prec_set_acc(a: TensorPtr, prec: RawPrecision) -> bool {
    or_abort(|| matmul::set_precision(a.get()?, None, prec.get()?))
}

/// Sets the least precision to which source `idx` may be rounded. Returns false unless that is source 1 of a matrix
/// product.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_prec_set_src(a: TensorPtr, prec: RawPrecision, idx: i32) -> bool {
    or_abort(|| matmul::set_precision(a.get()?, Some(idx), prec.get()?))
}

/// What `ggml_prec_set_acc` set, or `GGML_PREC_UNDEFINED`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_prec_get_acc(a: ConstTensorPtr) -> Precision {
    or_abort(|| matmul::precision(a.get()?, None))
}

/// What `ggml_prec_set_src` set, or `GGML_PREC_UNDEFINED`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_prec_get_src(a: ConstTensorPtr, idx: i32) -> Precision {
    or_abort(|| matmul::precision(a.get()?, Some(idx)))
}
