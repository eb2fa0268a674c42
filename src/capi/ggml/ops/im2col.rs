//! Unfolding images into patches, and folding patches back.

use std::ffi::c_int;

use crate::capi::args::{array, build};
use crate::dtype::RawType;
use crate::ops::im2col::{self, Unfolding};
use crate::ops::sliding::Slide;
use crate::tensor::{ContextPtr, TensorPtr, shape_from};

/// The patches that a kernel with the shape of `a` sees as it slides over `b`, one in each row, so that a convolution
/// becomes a matrix product. `s`, `p` and `d` are the stride, the zero padding and the dilation of each dimension.
///
/// In 2D, `a` is `[KW, KH, C, *]`, `b` is `[W, H, C, N]` and the result is `[KW*KH*C, OW, OH, N]`. In 1D, `a` is `[K,
/// C, *]`, `b` is `[L, C, N]` and the result is `[K*C, OL, N]`. An output length is `(L + 2*p - d*(K - 1) - 1)/s + 1`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_im2col(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    s1: c_int,
    p0: c_int,
    p1: c_int,
    d0: c_int,
    d1: c_int,
    is_2d: bool,
    dst_type: RawType,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        im2col::im2col(
            ctx,
            a,
            b,
            Unfolding::new([Slide::new(s0, p0, d0), Slide::new(s1, p1, d1)], is_2d),
            dst_type.get()?,
        )
    })
}

/// The gradient of `ggml_im2col`: sums the patches `a` into F32 images of the shape `ne`. Of the kernel `b`, only the
/// shape is used.
///
/// # Safety
/// `ne` holds four lengths.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_im2col_back(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    ne: *mut i64,
    s0: c_int,
    s1: c_int,
    p0: c_int,
    p1: c_int,
    d0: c_int,
    d1: c_int,
    is_2d: bool,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        // SAFETY: the caller's promise.
        let shape = shape_from(unsafe { array(ne, 4, "shape") }?)?;
        im2col::im2col_back(ctx, a, b, shape, Unfolding::new([Slide::new(s0, p0, d0), Slide::new(s1, p1, d1)], is_2d))
    })
}

/// `ggml_im2col` for volumes of `ic` channels: `a` is `[KW, KH, KD, *]`, `b` is `[W, H, D, ic*N]` and the result is
/// `[KW*KH*KD*ic, OW, OH, OD*N]`. Planes of `b` past the last whole volume are left out.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_im2col_3d(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    ic: i64,
    s0: c_int,
    s1: c_int,
    s2: c_int,
    p0: c_int,
    p1: c_int,
    p2: c_int,
    d0: c_int,
    d1: c_int,
    d2: c_int,
    dst_type: RawType,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        let steps = [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1), Slide::new(s2, p2, d2)];
        im2col::im2col_3d(ctx, a, b, ic, steps, dst_type.get()?)
    })
}

/// Overlaps and adds the rows of `a`, `[K*oc, T]`, at a stride of `s0`, and crops `p0` from both ends. The result is
/// `[(T - 1)*s0 + K - 2*p0, oc]`. After a matrix product, this completes a transposed convolution.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_col2im_1d(
    ctx: ContextPtr,
    a: TensorPtr,
    s0: c_int,
    oc: c_int,
    p0: c_int,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| im2col::col2im_1d(ctx, a, s0, oc, p0))
}
