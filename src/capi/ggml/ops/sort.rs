//! Sorting and selection.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::sort::{self, RawSortOrder};
use crate::tensor::{ContextPtr, TensorPtr};

/// The I32 indices that put each row of `a` in order. On the CPU, equal values keep their order, and NaN comes last in
/// either direction.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_argsort(ctx: ContextPtr, a: TensorPtr, order: RawSortOrder) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| sort::argsort(ctx, a, order.get()?))
}

/// The indices of the `k` largest values of each row, the largest first: a view of a descending `ggml_argsort`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_argsort_top_k(ctx: ContextPtr, a: TensorPtr, k: c_int) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| sort::argsort_top_k(ctx, a, k))
}

/// The I32 indices of the `k` largest values of each row, in an order that depends on the backend. It is much faster
/// than sorting. On the CPU, the lower index wins a tie, and NaN loses to every number.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_top_k(ctx: ContextPtr, a: TensorPtr, k: c_int) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| sort::top_k(ctx, a, k))
}

/// A sparse attention mask: for each row of the I32 picks `top_k`, that row of `mask`, repeated if need be, with minus
/// infinity in every cell that is not chosen. Picks and cells out of range are skipped. Three operands may be NULL:
///
/// - `score` has a row for each row of picks. A pick counts only if its score there is above minus infinity.
/// - `blocks` is an I32 matrix whose row `p` lists the cells that pick `p` chooses. Without it, a pick is a cell.
/// - `extra` is I32, with a row of further cells for each row of picks.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_top_k_mask(
    ctx: ContextPtr,
    mask: TensorPtr,
    top_k: TensorPtr,
    score: TensorPtr,
    blocks: TensorPtr,
    extra: TensorPtr,
) -> TensorPtr {
    build(ctx, [mask, top_k], |ctx, [mask, picks]| {
        sort::top_k_mask(ctx, mask, picks, score.optional()?, blocks.optional()?, extra.optional()?)
    })
}
