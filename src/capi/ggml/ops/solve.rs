//! Triangular systems of equations.

use crate::capi::args::build;
use crate::ops::solve;
use crate::tensor::{ContextPtr, TensorPtr};

/// Solves A X = B, or X A = B unless `left`, for each pair of matrices of `a` and `b`. Only the `lower` or else the
/// upper triangle of A is read, and with `uni` its diagonal counts as ones. The result is F32, in the shape of `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_solve_tri(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    left: bool,
    lower: bool,
    uni: bool,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| solve::solve_tri(ctx, a, b, solve::System { left, lower, unit: uni }))
}
