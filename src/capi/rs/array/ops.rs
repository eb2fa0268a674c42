//! Operations on lazy arrays.

use super::{ArrayPtr, arrays, made};
use crate::capi::args::array;
use crate::dtype::RawType;
use crate::error::Result;
use crate::layers::{RawBinary, RawReduction, RawUnary};
use crate::lazy::{DType, Index, Tensor};
use crate::ops::slice::Range;
use crate::raw::Raw;

/// A function of each element. Arithmetic gives F32, and is refused where NumPy would give integers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_unary(a: ArrayPtr, function: RawUnary) -> ArrayPtr {
    made(|| a.get()?.unary(function.get()?))
}

/// A function of each pair of elements.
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
pub unsafe extern "C-unwind" fn ggml_rs_array_astype(a: ArrayPtr, r#type: RawType) -> ArrayPtr {
    made(|| a.get()?.astype(DType(r#type.get()?)))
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

/// What can stand between the commas of NumPy's `a[...]`.
///
/// C: enum ggml_rs_index_kind in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// The one position `range.start`.
    At,
    Range,
    /// The integers of `positions`.
    Take,
    NewAxis,
    Ellipsis,
}
c_enum!(IndexKind, "kind of index", [At, Range, Take, NewAxis, Ellipsis]);

/// C: enum ggml_rs_index_kind
pub type RawIndexKind = Raw<IndexKind>;

/// One index. Its kind says which other field is read.
///
/// C: struct ggml_rs_index in ggml-rs.h
#[repr(C)]
pub struct ArrayIndex {
    pub kind: RawIndexKind,
    pub range: Range,
    pub positions: ArrayPtr,
}

/// # Safety
/// As for [`array`].
unsafe fn read_indices(indices: *const ArrayIndex, len: usize) -> Result<Vec<Index>> {
    let given = |bound| (bound != Range::OMIT).then_some(bound);
    let read = |ArrayIndex { kind, range, positions }: &ArrayIndex| {
        Ok(match kind.get()? {
            IndexKind::At => Index::At(range.start),
            IndexKind::Range => Index::Range(given(range.start), given(range.stop), range.step),
            IndexKind::Take => positions.get()?.into(),
            IndexKind::NewAxis => Index::NewAxis,
            IndexKind::Ellipsis => Index::Ellipsis,
        })
    };
    // SAFETY: the caller's promise.
    unsafe { array(indices, len, "list of indices") }?.iter().map(read).collect()
}

/// NumPy's `a[indices]`, the outermost axis first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_slice(
    a: ArrayPtr,
    n_indices: usize,
    indices: *const ArrayIndex,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.slice(unsafe { read_indices(indices, n_indices) }?))
}

/// A copy of `a` after NumPy's `a[indices] = value`. No index may be `GGML_RS_INDEX_KIND_TAKE`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_with_slice(
    a: ArrayPtr,
    n_indices: usize,
    indices: *const ArrayIndex,
    value: ArrayPtr,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.with_slice(unsafe { read_indices(indices, n_indices) }?, value.get()?))
}
