//! Sums, means and counts.

use crate::capi::args::build;
use crate::ops::reduce;
use crate::tensor::{ContextPtr, TensorPtr};

/// The sum of all elements, as one element of the type of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sum(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| reduce::sum(ctx, a))
}

/// The sum of each row: [n, b, c, d] becomes [1, b, c, d].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_sum_rows(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| reduce::sum_rows(ctx, a))
}

/// The running sums along each row.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_cumsum(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| reduce::cumsum(ctx, a))
}

/// The mean of each row, in F32: [n, b, c, d] becomes [1, b, c, d].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_mean(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| reduce::mean(ctx, a))
}

/// The position of the largest element of each row, in I32: [n, b, c, d] becomes [b, c, d]. The last of equal elements
/// wins, and NaN is skipped.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_argmax(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| reduce::argmax(ctx, a))
}

/// How many elements of `a` equal their counterpart in `b`, as one I64. The two have the same shape, and are both I32
/// or both floats.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_count_equal(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| reduce::count_equal(ctx, a, b))
}
