//! Reading and writing rows by index.

use crate::capi::args::build;
use crate::ops::index;
use crate::tensor::{ContextPtr, TensorPtr};

/// Picks rows of `a`, which is `[n, rows, p, q]` of any type, by the I32 indices `b`, which are `[count, p, q]`. The
/// result is `[n, count, p, q]`: I32, I64 or F64 if `a` is, else F32. An index out of range fails the computation.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_rows(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| index::get_rows(ctx, a, b))
}

/// The gradient of `ggml_get_rows` for a matrix: F32 zeros in the shape of `c`, with row `i` of `a` added to row `b[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_rows_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    c: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, b, c], |ctx, [a, b, c]| index::get_rows_back(ctx, a, b, c))
}

/// Writes row `i` of each matrix of `b` over row `c[i]` of that matrix of `a`, converting it, and returns a view of `a`.
///
/// `a` is `[n, rows, p, q]` and `b` is `[n, count, p, q]`. The indices `c` are I32 or I64, and repeat to `[count, p, q]`.
/// On the CPU the last of equal indices wins, and an index out of range fails the computation before any row is written.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_rows(ctx: ContextPtr, a: TensorPtr, b: TensorPtr, c: TensorPtr) -> TensorPtr {
    build(ctx, [a, b, c], |ctx, [a, b, c]| index::set_rows(ctx, a, b, c))
}
