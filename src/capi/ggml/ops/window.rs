//! Windows and relative positions, as in Segment Anything.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::{Placement, window};
use crate::tensor::{ContextPtr, TensorPtr};

/// Cuts the image `a`, `[C, W, H]`, into square windows, row by row, padded with zeros at the far edges. The result is
/// `[C, w, w, windows]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_win_part(ctx: ContextPtr, a: TensorPtr, w: c_int) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| window::win_part(ctx, a, w))
}

/// Undoes `ggml_win_part` for an image of `[C, w0, h0]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_win_unpart(
    ctx: ContextPtr,
    a: TensorPtr,
    w0: c_int,
    h0: c_int,
    w: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| window::win_unpart(ctx, a, w0, h0, w))
}

/// Looks up a row of `a`, `[C, 2*kh - 1]`, for each key `k` and query `q`: row `q - k + kh - 1`. The result is `[C, kh,
/// qh]` in the type of `a`. `qh` must equal `kh`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_rel_pos(ctx: ContextPtr, a: TensorPtr, qh: c_int, kh: c_int) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| window::get_rel_pos(ctx, a, qh, kh))
}

/// Adds to the attention scores `a`, `[K*K, QW*QH, heads]`, a term from `pw` for each key's column and one from `ph`
/// for its row. Both are `[K, QW, QH, heads]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add_rel_pos(
    ctx: ContextPtr,
    a: TensorPtr,
    pw: TensorPtr,
    ph: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, pw, ph], |ctx, [a, pw, ph]| window::add_rel_pos(ctx, a, pw, ph, Placement::New))
}

/// `ggml_add_rel_pos` that writes over `a` and returns a view of it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_add_rel_pos_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    pw: TensorPtr,
    ph: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, pw, ph], |ctx, [a, pw, ph]| window::add_rel_pos(ctx, a, pw, ph, Placement::InPlace))
}
