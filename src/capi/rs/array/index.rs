//! Indexing lazy arrays.

use super::{ArrayPtr, made};
use crate::array::indexing::RawUpdate;
use crate::capi::args::array;
use crate::error::Result;
use crate::lazy::Index;
use crate::ops::slice::Range;
use crate::raw::Raw;

/// What can stand between the commas of NumPy's `a[...]`.
///
/// C: enum ggml_rs_index_kind in ggml-rs.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// The one position `range.start`.
    At,
    Range,
    /// The integers of `positions`, or where its booleans are true.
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

/// A copy of `a` after NumPy's `a[indices] = value`.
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

/// `ggml_rs_array_with_slice` that can also combine the values with the old ones.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_updated(
    a: ArrayPtr,
    n_indices: usize,
    indices: *const ArrayIndex,
    value: ArrayPtr,
    update: RawUpdate,
) -> ArrayPtr {
    // SAFETY: the list has that length.
    made(|| a.get()?.updated(unsafe { read_indices(indices, n_indices) }?, value.get()?, update.get()?))
}

/// NumPy's `take_along_axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_take_along_axis(
    a: ArrayPtr,
    positions: ArrayPtr,
    axis: isize,
) -> ArrayPtr {
    made(|| a.get()?.take_along_axis(positions.get()?, axis))
}

/// A copy of `a` after NumPy's `put_along_axis`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_put_along_axis(
    a: ArrayPtr,
    positions: ArrayPtr,
    values: ArrayPtr,
    axis: isize,
    update: RawUpdate,
) -> ArrayPtr {
    made(|| a.get()?.put_along_axis(positions.get()?, values.get()?, axis, update.get()?))
}
