//! Convolutions.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::conv;
use crate::ops::sliding::Slide;
use crate::tensor::{ContextPtr, TensorPtr};

/// Convolves the signals `b`, `[L, IC, N]`, with the kernel `a`, `[K, IC, OC]`, at a stride, zero padding and dilation.
/// The result is F32 `[(L + 2*p0 - d0*(K - 1) - 1)/s0 + 1, OC, N]`. An F16 kernel rounds the signals to F16; an F32 one
/// does not.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_1d(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    p0: c_int,
    d0: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_1d(ctx, a, b, Slide::new(s0, p0, d0)))
}

/// `ggml_conv_1d` with a padding of half the kernel's length.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_1d_ph(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s: c_int,
    d: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_1d(ctx, a, b, Slide::half_padded(s, a.shape()[0], d)?))
}

/// A depthwise `ggml_conv_1d`: each channel of `b`, `[L, C, N]`, has its own filter in `a`, `[K, 1, C]`. The result is
/// `[OL, C, N]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_1d_dw(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    p0: c_int,
    d0: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_1d_dw(ctx, a, b, Slide::new(s0, p0, d0)))
}

/// `ggml_conv_1d_dw` with a padding of half the kernel's length.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_1d_dw_ph(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    d0: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_1d_dw(ctx, a, b, Slide::half_padded(s0, a.shape()[0], d0)?))
}

/// The transposed convolution of `b`, `[L, IC, N]`, with the kernel `a`, `[K, OC, IC]`: input `i` and tap `k` add to
/// output `i*s0 + k*d0 - p0`. The result is F32 `[(L - 1)*s0 + d0*(K - 1) + 1 - 2*p0, OC, N]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_transpose_1d(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    p0: c_int,
    d0: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_transpose_1d(ctx, a, b, Slide::new(s0, p0, d0)))
}

/// Convolves the images `b`, `[W, H, IC, N]`, with the kernel `a`, `[KW, KH, IC, OC]`, at a stride, zero padding and
/// dilation for each dimension. The result is F32 `[OW, OH, OC, N]`. An F16 kernel rounds the images to F16; an F32 one
/// does not.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    s1: c_int,
    p0: c_int,
    p1: c_int,
    d0: c_int,
    d1: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_2d(ctx, a, b, [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1)]))
}

/// `ggml_conv_2d` on patches that lie side by side: the stride is the kernel's size, and there is no padding.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d_sk_p0(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        conv::conv_2d(ctx, a, b, [Slide::tiling(a.shape()[0])?, Slide::tiling(a.shape()[1])?])
    })
}

/// `ggml_conv_2d` with a stride of 1 and a padding of half the kernel's size.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d_s1_ph(ctx: ContextPtr, a: TensorPtr, b: TensorPtr) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        conv::conv_2d(ctx, a, b, [Slide::half_padded(1, a.shape()[0], 1)?, Slide::half_padded(1, a.shape()[1], 1)?])
    })
}

/// A depthwise `ggml_conv_2d`: each channel of `b`, `[W, H, C, N]`, has its own filter in `a`, `[KW, KH, 1, C]`. The
/// result is `[OW, OH, C, N]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d_dw(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    s1: c_int,
    p0: c_int,
    p1: c_int,
    d0: c_int,
    d1: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_2d_dw(ctx, a, b, [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1)]))
}

/// `ggml_conv_2d_dw` as one node, which needs no memory for patches. The result has the type of `b`, and if the
/// channels of `b` are adjacent in memory, so are its own.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d_dw_direct(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    stride0: c_int,
    stride1: c_int,
    pad0: c_int,
    pad1: c_int,
    dilation0: c_int,
    dilation1: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        let steps = [Slide::new(stride0, pad0, dilation0), Slide::new(stride1, pad1, dilation1)];
        conv::conv_2d_dw_direct(ctx, a, b, steps)
    })
}

/// The transposed convolution of `b`, `[W, H, IC, N]`, with the kernel `a`, `[KW, KH, OC, IC]`, without padding. The
/// result is F32 `[(W - 1)*stride + KW, (H - 1)*stride + KH, OC, N]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_transpose_2d_p0(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    stride: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_transpose_2d_p0(ctx, a, b, stride))
}

/// `ggml_conv_2d` as one node, which needs no memory for patches and computes in F32. The result has the type of `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_2d_direct(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    s1: c_int,
    p0: c_int,
    p1: c_int,
    d0: c_int,
    d1: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| conv::conv_2d_direct(ctx, a, b, [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1)]))
}

/// `ggml_conv_2d` for volumes of `ic` channels: `a` is `[KW, KH, KD, ic*OC]`, `b` is `[W, H, D, ic*N]` and the result
/// is `[OW, OH, OD, OC*N]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_3d(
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
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        conv::conv_3d(ctx, a, b, ic, [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1), Slide::new(s2, p2, d2)])
    })
}

/// `ggml_conv_3d` as one node, which needs no memory for patches and computes in F32.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_conv_3d_direct(
    ctx: ContextPtr,
    a: TensorPtr,
    b: TensorPtr,
    s0: c_int,
    s1: c_int,
    s2: c_int,
    p0: c_int,
    p1: c_int,
    p2: c_int,
    d0: c_int,
    d1: c_int,
    d2: c_int,
    n_channels: c_int,
    n_batch: c_int,
    n_channels_out: c_int,
) -> TensorPtr {
    build(ctx, [a, b], |ctx, [a, b]| {
        let steps = [Slide::new(s0, p0, d0), Slide::new(s1, p1, d1), Slide::new(s2, p2, d2)];
        conv::conv_3d_direct(ctx, a, b, steps, n_channels, n_batch, n_channels_out)
    })
}
