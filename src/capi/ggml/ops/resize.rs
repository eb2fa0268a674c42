//! Interpolation.

use std::ffi::c_int;

use crate::capi::args::build;
use crate::ops::resize::{self, RawScaleMode};
use crate::tensor::{ContextPtr, TensorPtr, shape_from};

/// `ggml_interpolate` to `scale_factor` times the width and the height.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_upscale(
    ctx: ContextPtr,
    a: TensorPtr,
    scale_factor: c_int,
    mode: RawScaleMode,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| resize::upscale(ctx, a, scale_factor, mode.number().cast_unsigned()))
}

/// Resamples `a` to a larger or smaller shape. `mode` is a `ggml_scale_mode` with any `ggml_scale_flag` bits, and holds
/// for the first two dimensions; the others take the nearest element.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_interpolate(
    ctx: ContextPtr,
    a: TensorPtr,
    ne0: i64,
    ne1: i64,
    ne2: i64,
    ne3: i64,
    mode: u32,
) -> TensorPtr {
    build(ctx, [a], |ctx, [a]| resize::interpolate(ctx, a, shape_from(&[ne0, ne1, ne2, ne3])?, mode))
}
