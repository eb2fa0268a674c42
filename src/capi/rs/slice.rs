//! NumPy's slices.

use std::ffi::c_int;

use crate::capi::args::{array, build};
use crate::ops::Placement;
use crate::ops::slice::{self, Range};
use crate::tensor::{ContextPtr, TensorPtr};

/// The part of `a` that up to four ranges select, in the order of `ne`: the first range is for the fastest dimension.
/// Dimensions without a range are taken whole. This is a view, or with any negative step a contiguous copy.
///
/// It takes every type. Along quantized rows, the range must be whole blocks with a step of 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_slice(
    ctx: ContextPtr,
    a: TensorPtr,
    n_ranges: c_int,
    ranges: *const Range,
) -> TensorPtr {
    // SAFETY: the array has that many ranges.
    build(ctx, [a], |ctx, [a]| slice::slice(ctx, a, unsafe { array(ranges, n_ranges, "array of ranges") }?))
}

/// A contiguous copy of `a` in which `b` replaces the part that `ggml_rs_slice` would select. `b` is repeated to the
/// shape of that part, as by `ggml_repeat`, and converted to the type of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_set_slice(
    ctx: ContextPtr,
    a: TensorPtr,
    n_ranges: c_int,
    ranges: *const Range,
    b: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        // SAFETY: the array has that many ranges.
        slice::set_slice(ctx, a, unsafe { array(ranges, n_ranges, "array of ranges") }?, b, Placement::New)
    })
}

/// `ggml_rs_set_slice` that writes only that part of `a` itself, and returns a view of all of `a`. `b` may overlap it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_set_slice_inplace(
    ctx: ContextPtr,
    a: TensorPtr,
    n_ranges: c_int,
    ranges: *const Range,
    b: TensorPtr,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        // SAFETY: the array has that many ranges.
        slice::set_slice(ctx, a, unsafe { array(ranges, n_ranges, "array of ranges") }?, b, Placement::InPlace)
    })
}

/// The elements of `a` in order, as one row. This is a view where the strides allow one, and otherwise a copy.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_flatten(ctx: ContextPtr, a: TensorPtr) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| slice::flatten(ctx, a))
}
