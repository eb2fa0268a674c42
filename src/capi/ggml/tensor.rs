//! What can be asked of a tensor, and its name and flags.

use std::ffi::{c_char, c_int, c_void};

use crate::backend;
use crate::capi::args::{modify, query, string};
use crate::failure::or_abort;
use crate::tensor::{ConstTensorPtr, MAX_NAME, MEM_ALIGN, Op, RawGluOp, RawUnaryOp, TensorFlag, TensorPtr};

/// The number of elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_nelements(tensor: ConstTensorPtr) -> i64 {
    query(tensor, |t| t.elements() as i64)
}

/// The number of rows: `ne[1] * ne[2] * ne[3]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_nrows(tensor: ConstTensorPtr) -> i64 {
    query(tensor, |t| t.layout().rows() as i64)
}

/// Bytes from the first element to the end of the last, with any gaps between them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_nbytes(tensor: ConstTensorPtr) -> usize {
    query(tensor, |t| t.nbytes())
}

/// `ggml_nbytes` rounded up to `GGML_MEM_ALIGN`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_nbytes_pad(tensor: ConstTensorPtr) -> usize {
    query(tensor, |t| t.nbytes().saturating_add(MEM_ALIGN - 1) / MEM_ALIGN * MEM_ALIGN)
}

/// Bytes in an element; for a quantized type, in a block.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_element_size(tensor: ConstTensorPtr) -> usize {
    query(tensor, |t| t.dtype().block_bytes())
}

/// Whether `nb[0]` exceeds `nb[1]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_transposed(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_transposed())
}

/// Whether any stride exceeds the next.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_permuted(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_permuted())
}

/// Whether the tensor has no elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_empty(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.is_empty())
}

/// Whether the memory belongs to another tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_view(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.view_src().is_some())
}

/// Whether every length is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_scalar(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.shape() == [1; 4])
}

/// Whether every length after the first is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_vector(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.shape()[1..] == [1; 3])
}

/// Whether the last two lengths are 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_matrix(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.shape()[2..] == [1; 2])
}

/// Whether the last length is 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_3d(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.shape()[3] == 1)
}

/// The dimensions up to the last that is longer than 1; a scalar has 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_n_dims(tensor: ConstTensorPtr) -> c_int {
    query(tensor, |t| t.layout().n_dims() as c_int)
}

/// Whether the elements lie in index order without gaps.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous())
}

/// The same as `ggml_is_contiguous`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_0(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous())
}

/// Like `ggml_is_contiguous`, but `nb[1]` is free: the rows are contiguous and evenly spaced.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_1(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous_between(1, 4))
}

/// Like `ggml_is_contiguous`, but `nb[1]` and `nb[2]` are free.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_2(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous_between(2, 4))
}

/// Whether each row is contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_to_1(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous_between(0, 1))
}

/// Whether each matrix (dimensions 0 and 1) is contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_to_2(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous_between(0, 2))
}

/// Whether dimensions 0 to 2 are contiguous together.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_to_3(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_contiguous_between(0, 3))
}

/// Whether the elements leave no gaps, in whatever order they lie.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguously_allocated(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().is_gapless())
}

/// Whether a tensor of shape [W, H, C, N] is stored with its channels adjacent, as [C, W, H, N].
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_channels(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().has_contiguous_channels())
}

/// Whether the elements of each row are adjacent.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_is_contiguous_rows(tensor: ConstTensorPtr) -> bool {
    query(tensor, |t| t.layout().has_contiguous_rows())
}

/// Whether all four lengths agree.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_are_same_shape(t0: ConstTensorPtr, t1: ConstTensorPtr) -> bool {
    or_abort(|| Ok(t0.readable()?.shape() == t1.readable()?.shape()))
}

/// Whether all four strides agree.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_are_same_stride(t0: ConstTensorPtr, t1: ConstTensorPtr) -> bool {
    or_abort(|| Ok(t0.readable()?.strides() == t1.readable()?.strides()))
}

/// Whether whole copies of `t0` tile the shape of `t1`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_can_repeat(t0: ConstTensorPtr, t1: ConstTensorPtr) -> bool {
    or_abort(|| Ok(t0.readable()?.layout().repeats_to(t1.readable()?.shape())))
}

/// Stores the coordinates of element `i`, counted with dimension 0 the fastest. Any of the four pointers may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_unravel_index(
    tensor: ConstTensorPtr,
    i: i64,
    i0: *mut i64,
    i1: *mut i64,
    i2: *mut i64,
    i3: *mut i64,
) {
    let index = or_abort(|| tensor.readable()?.coordinates(i).map(Some)).unwrap_or_default();
    for (target, value) in [i0, i1, i2, i3].into_iter().zip(index).filter(|(target, _)| !target.is_null()) {
        // SAFETY: a pointer that is not null is writable.
        unsafe { target.write(value) }
    }
}

/// The function that a `GGML_OP_UNARY` node applies.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_unary_op(tensor: ConstTensorPtr) -> RawUnaryOp {
    RawUnaryOp::new(or_abort(|| {
        let tensor = tensor.get()?;
        ensure!(tensor.op() == Op::Unary, "{tensor} is not the result of a unary op");
        Ok(tensor.param(0))
    }))
}

/// The gate that a `GGML_OP_GLU` node applies.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_glu_op(tensor: ConstTensorPtr) -> RawGluOp {
    RawGluOp::new(or_abort(|| {
        let tensor = tensor.get()?;
        ensure!(tensor.op() == Op::Glu, "{tensor} is not the result of a GLU op");
        Ok(tensor.param(0))
    }))
}

/// The address of the first element, or NULL. Only data in host memory may be read through it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_data(tensor: ConstTensorPtr) -> *mut c_void {
    query(tensor, |t| t.data().cast())
}

/// `ggml_get_data` as a pointer to floats. The type is not checked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_data_f32(tensor: ConstTensorPtr) -> *mut f32 {
    query(tensor, |t| t.data().cast())
}

/// The name, which lives in the tensor; empty if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_get_name(tensor: ConstTensorPtr) -> *const c_char {
    query(tensor, |t| Some(t.name_ptr().cast_const())).unwrap_or(c"".as_ptr())
}

/// Copies the first `GGML_MAX_NAME - 1` bytes of `name` into the tensor, and returns the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_name(tensor: TensorPtr, name: *const c_char) -> TensorPtr {
    modify(tensor, |tensor| {
        // SAFETY: the name is a string.
        let name = unsafe { string(name, "name")? }.to_bytes();
        // A copy, since the name may be the tensor's own.
        tensor.set_name(&std::array::from_fn::<u8, MAX_NAME, _>(|index| name.get(index).copied().unwrap_or(0)));
        Ok(())
    })
}

/// Marks a leaf that the caller fills before computing. The graph allocator keeps its memory free until its last reader
/// has run, and may then reuse it: fill it before every computation, or mark it with `ggml_set_output` too.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_input(tensor: TensorPtr) {
    modify(tensor, |t| t.declare(TensorFlag::Input));
}

/// Marks a tensor that the caller reads after computing, so that its memory is neither reused nor left unwritten.
/// NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_output(tensor: TensorPtr) {
    if tensor != TensorPtr::NULL {
        modify(tensor, |t| t.declare(TensorFlag::Output));
    }
}

/// Marks a leaf as a trainable parameter.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_param(tensor: TensorPtr) {
    modify(tensor, |t| t.declare(TensorFlag::Param));
}

/// Marks an F32 scalar as a loss. Training minimizes the sum of a graph's losses.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_loss(tensor: TensorPtr) {
    modify(tensor, |t| t.declare(TensorFlag::Loss));
}

/// Sets every element to zero at once, in whichever buffer it lies, and returns the tensor. The gaps of a view are kept.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_zero(tensor: TensorPtr) -> TensorPtr {
    modify(tensor, |t| backend::zero_elements(t.checked()?))
}
