//! Padding and rolling.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::pad::{self, Border};
use crate::tensor::{ContextPtr, TensorPtr};

/// Appends so many zeros to each dimension. A negative number crops.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pad(
    ctx: ContextPtr,
    a: TensorPtr,
    p0: c_int,
    p1: c_int,
    p2: c_int,
    p3: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::pad(ctx, a, [[0, p0], [0, p1], [0, p2], [0, p3]], Border::Zeros))
}

/// Appends so many elements to each dimension, starting over from its beginning.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pad_circular(
    ctx: ContextPtr,
    a: TensorPtr,
    p0: c_int,
    p1: c_int,
    p2: c_int,
    p3: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::pad(ctx, a, [[0, p0], [0, p1], [0, p2], [0, p3]], Border::Circular))
}

/// Adds `lp` zeros before and `rp` zeros after each dimension. A negative number crops.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pad_ext(
    ctx: ContextPtr,
    a: TensorPtr,
    lp0: c_int,
    rp0: c_int,
    lp1: c_int,
    rp1: c_int,
    lp2: c_int,
    rp2: c_int,
    lp3: c_int,
    rp3: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::pad(ctx, a, [[lp0, rp0], [lp1, rp1], [lp2, rp2], [lp3, rp3]], Border::Zeros))
}

/// Adds `lp` elements before and `rp` after each dimension, as if `a` repeated in every direction.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pad_ext_circular(
    ctx: ContextPtr,
    a: TensorPtr,
    lp0: c_int,
    rp0: c_int,
    lp1: c_int,
    rp1: c_int,
    lp2: c_int,
    rp2: c_int,
    lp3: c_int,
    rp3: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::pad(ctx, a, [[lp0, rp0], [lp1, rp1], [lp2, rp2], [lp3, rp3]], Border::Circular))
}

/// Extends each row by mirroring `p0` elements about its first and `p1` about its last: with 2 and 1, `abcd` becomes
/// `cbabcdc`. Both must be shorter than a row.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_pad_reflect_1d(ctx: ContextPtr, a: TensorPtr, p0: c_int, p1: c_int) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::pad_reflect_1d(ctx, a, p0, p1))
}

/// Moves the elements along each dimension towards its end; those that pass it come in at the start. A shift may be
/// negative, or longer than the dimension.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_roll(
    ctx: ContextPtr,
    a: TensorPtr,
    shift0: c_int,
    shift1: c_int,
    shift2: c_int,
    shift3: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| pad::roll(ctx, a, [shift0, shift1, shift2, shift3]))
}
