//! Operations on lazy arrays.

use std::ffi::{c_char, c_int};

use super::{ArrayPtr, arrays, made};
use crate::capi::args::{array, string};
use crate::layers::{RawBinary, RawReduction, RawUnary};
use crate::lazy::{DType, Keep, RawBorder, RawInterpolation, Tensor};

/// A function of each element. Arithmetic on integers is exact, and on floats gives F32.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_unary(a: ArrayPtr, function: RawUnary) -> ArrayPtr {
    made(|| a.get()?.unary(function.get()?))
}

/// A function of each pair of elements. A comparison gives booleans.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_binary(a: ArrayPtr, function: RawBinary, b: ArrayPtr) -> ArrayPtr {
    made(|| a.get()?.binary(function.get()?, b.get()?))
}

/// Each element to a power.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_pow(a: ArrayPtr, exponent: f32) -> ArrayPtr {
    made(|| a.get()?.pow(exponent))
}

/// Each element brought within the bounds.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_clip(a: ArrayPtr, min: f32, max: f32) -> ArrayPtr {
    made(|| a.get()?.clip(min, max))
}

/// `a` where `condition` is not zero, and elsewhere `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_where(condition: ArrayPtr, a: ArrayPtr, b: ArrayPtr) -> ArrayPtr {
    made(|| condition.get()?.select(a.get()?, b.get()?))
}

/// NumPy's `a @ b`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_matmul(a: ArrayPtr, b: ArrayPtr) -> ArrayPtr {
    made(|| a.get()?.matmul(b.get()?))
}

/// Reduces the listed axes. With `keep` they stay, with a length of 1. A negative axis counts from the end.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_reduce(
    a: ArrayPtr,
    reduction: RawReduction,
    n_axes: usize,
    axes: *const isize,
    keep: bool,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.reduce(reduction.get()?, Some(unsafe { array(axes, n_axes, "list of axes") }?), keep))
}

/// The softmax along an axis, or with `log` its logarithm.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_softmax(a: ArrayPtr, axis: isize, log: bool) -> ArrayPtr {
    made(|| if log { a.get()?.log_softmax(axis) } else { a.get()?.softmax(axis) })
}

/// The running sum along an axis.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_cumsum(a: ArrayPtr, axis: isize) -> ArrayPtr {
    made(|| a.get()?.cumsum(axis))
}

/// The I32 positions along an axis, from the smallest element to the largest.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_argsort(a: ArrayPtr, axis: isize) -> ArrayPtr {
    made(|| a.get()?.argsort(axis))
}

/// The values in another type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_astype(a: ArrayPtr, r#type: c_int) -> ArrayPtr {
    made(|| a.get()?.astype(DType::numbered(r#type)?))
}

/// The same elements in another shape. One length may be -1, to be worked out.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_reshape(a: ArrayPtr, n_axes: usize, shape: *const isize) -> ArrayPtr {
    // SAFETY: the shape has that length.
    made(|| a.get()?.reshape(unsafe { array(shape, n_axes, "shape") }?.iter().copied()))
}

/// Axis `i` of the result is axis `axes[i]` of `a`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_permute(a: ArrayPtr, n_axes: usize, axes: *const isize) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.permute(unsafe { array(axes, n_axes, "list of axes") }?))
}

/// Repeats the axes of length 1, and adds outer axes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_broadcast_to(
    a: ArrayPtr,
    n_axes: usize,
    shape: *const usize,
) -> ArrayPtr {
    // SAFETY: the shape has that length.
    made(|| a.get()?.broadcast_to(unsafe { array(shape, n_axes, "shape") }?))
}

/// Joins arrays along an axis.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_concatenate(
    n_arrays: usize,
    list: *const ArrayPtr,
    axis: isize,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| Tensor::concatenate(&unsafe { arrays(list, n_arrays) }?, axis))
}

/// Reverses an axis.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_flip(a: ArrayPtr, axis: isize) -> ArrayPtr {
    made(|| a.get()?.flip(axis))
}

/// Each position of an axis so many times in a row, or with `whole` the whole axis.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_repeat(a: ArrayPtr, times: usize, axis: isize, whole: bool) -> ArrayPtr {
    made(|| if whole { a.get()?.tile(times, axis) } else { a.get()?.repeat(times, axis) })
}

/// NumPy's `tril`, or with `upper` its `triu`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_triangle(a: ArrayPtr, diagonal: i64, upper: bool) -> ArrayPtr {
    made(|| if upper { a.get()?.triu(diagonal) } else { a.get()?.tril(diagonal) })
}

/// Pads the last `n_axes` axes. `margins` has two numbers for each: what is added before and after it, or cropped if it is
/// negative. They hold `value`, or if that is NULL what `border` says.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_pad(
    a: ArrayPtr,
    n_axes: usize,
    margins: *const isize,
    value: ArrayPtr,
    border: RawBorder,
) -> ArrayPtr {
    made(|| {
        // SAFETY: the list has that many pairs.
        let margins = unsafe { array(margins.cast(), n_axes, "list of margins") }?;
        value.optional().map_or_else(|| a.get()?.pad_by(margins, border.get()?), |value| a.get()?.pad(margins, value))
    })
}

/// Gives the last axes these lengths, as PyTorch's `interpolate` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_interpolate(
    a: ArrayPtr,
    n_axes: usize,
    lengths: *const usize,
    mode: RawInterpolation,
    align_corners: bool,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.interpolate(unsafe { array(lengths, n_axes, "list of lengths") }?, mode.get()?, align_corners))
}

/// NumPy's `einsum`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_einsum(
    equation: *const c_char,
    n_arrays: usize,
    list: *const ArrayPtr,
) -> ArrayPtr {
    // SAFETY: the equation is a string, and the list has that length.
    made(|| unsafe { Tensor::einsum(&string(equation, "equation")?.to_string_lossy(), &arrays(list, n_arrays)?) })
}

/// `log(sum(exp(a)))` over the listed axes, as for `ggml_rs_array_reduce`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_logsumexp(
    a: ArrayPtr,
    n_axes: usize,
    axes: *const isize,
    keep: bool,
) -> ArrayPtr {
    made(|| {
        // SAFETY: the list has that length.
        let axes = unsafe { array(axes, n_axes, "list of axes") }?;
        if keep { a.get()?.logsumexp(Keep(axes)) } else { a.get()?.logsumexp(axes) }
    })
}

/// The first `count` I32 positions along an axis, from the smallest element on, or if `descending` from the largest.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rank(
    a: ArrayPtr,
    count: usize,
    axis: isize,
    descending: bool,
) -> ArrayPtr {
    made(|| a.get()?.ranked(count, axis, descending))
}

/// The Fourier transform of [..., points, 2], whose last axis holds the real and imaginary parts, or its inverse.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_fft(a: ArrayPtr, inverse: bool) -> ArrayPtr {
    made(|| if inverse { a.get()?.ifft() } else { a.get()?.fft() })
}

/// The Fourier transform of real [..., points], as [..., points / 2 + 1, 2].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_rfft(a: ArrayPtr) -> ArrayPtr {
    made(|| a.get()?.rfft())
}

/// The inverse of `ggml_rs_array_rfft`, for a signal of so many points.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_irfft(a: ArrayPtr, points: usize) -> ArrayPtr {
    made(|| a.get()?.irfft(points))
}

/// Cuts the last axis into frames of `length` elements that start `hop` apart.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_frames(a: ArrayPtr, length: usize, hop: usize) -> ArrayPtr {
    made(|| a.get()?.frames(length, hop))
}
