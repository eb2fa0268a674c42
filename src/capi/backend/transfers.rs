//! Reading, writing and copying the data of tensors.

use std::ffi::c_void;

use crate::backend::Direction::{Get, Set};
use crate::backend::{
    BackendPtr, Piece, Required, Span, copy_tensor, copy_tensors, fill_tensor, transfer, transfer_pieces,
};
use crate::capi::args::{array, tensor_array};
use crate::error::Result;
use crate::failure::or_abort;
use crate::sys::memory::try_collect;
use crate::tensor::{ConstTensorPtr, TensorPtr};

/// Writes `size` bytes from `data` into `tensor`, at byte `offset`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's memory holds the bytes.
    or_abort(|| unsafe { transfer(Set, tensor.get()?, data.cast_mut(), Span::run(offset, size), None) })
}

/// Reads `size` bytes of `tensor`, from byte `offset`, into `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get(
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's memory has room for the bytes.
    or_abort(|| unsafe { transfer(Get, tensor.get()?, data, Span::run(offset, size), None) })
}

/// Copies the data of `src` to `dst`, which has the same type, shape and strides, in any buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_copy(src: ConstTensorPtr, dst: TensorPtr) {
    or_abort(|| copy_tensor(src.get()?, dst.get()?))
}

/// `ggml_backend_tensor_copy` for `n_tensors` pairs, in as few requests to each device as it allows.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_copy_n(
    srcs: *const ConstTensorPtr,
    dsts: *const TensorPtr,
    n_tensors: usize,
) {
    or_abort(|| {
        // SAFETY: the caller's arrays have this length.
        let (sources, targets) = unsafe { (tensor_array(srcs, n_tensors)?, tensor_array(dsts, n_tensors)?) };
        copy_tensors(&try_collect(sources.iter().copied().zip(targets.iter().copied()))?)
    })
}

/// Copies `src` to `dst` after the work that is queued on `backend_src`, and before later work on `backend_dst`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_copy_async(
    backend_src: BackendPtr,
    backend_dst: BackendPtr,
    src: ConstTensorPtr,
    dst: TensorPtr,
) {
    or_abort(|| backend_dst.get()?.copy_from(backend_src.get()?, src.get()?, dst.get()?))
}

/// Writes `n_copies` runs of `size` bytes, which are `stride_data` apart in `data` and `stride_tensor` apart in `tensor`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_2d(
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    let span = Span { offset, size, count: n_copies, tensor_stride: stride_tensor, data_stride: stride_data };
    // SAFETY: the caller's memory holds the runs.
    or_abort(|| unsafe { transfer(Set, tensor.get()?, data.cast_mut(), span, None) })
}

/// Reads `n_copies` runs of `size` bytes, which are `stride_tensor` apart in `tensor` and `stride_data` apart in `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_2d(
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    let span = Span { offset, size, count: n_copies, tensor_stride: stride_tensor, data_stride: stride_data };
    // SAFETY: the caller's memory has room for the runs.
    or_abort(|| unsafe { transfer(Get, tensor.get()?, data, span, None) })
}

/// Queues `ggml_backend_tensor_set` on `backend`. Keep `data` unchanged until the backend is synchronized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_async(
    backend: BackendPtr,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's memory holds the bytes.
    or_abort(|| unsafe { transfer(Set, tensor.get()?, data.cast_mut(), Span::run(offset, size), Some(backend.get()?)) })
}

/// Queues `ggml_backend_tensor_get` on `backend`. `data` is complete once the backend is synchronized.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_async(
    backend: BackendPtr,
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's memory has room for the bytes.
    or_abort(|| unsafe { transfer(Get, tensor.get()?, data, Span::run(offset, size), Some(backend.get()?)) })
}

/// Queues `ggml_backend_tensor_set_2d` on `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_2d_async(
    backend: BackendPtr,
    tensor: TensorPtr,
    data: *const c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    let span = Span { offset, size, count: n_copies, tensor_stride: stride_tensor, data_stride: stride_data };
    // SAFETY: the caller's memory holds the runs.
    or_abort(|| unsafe { transfer(Set, tensor.get()?, data.cast_mut(), span, Some(backend.get()?)) })
}

/// Queues `ggml_backend_tensor_get_2d` on `backend`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_2d_async(
    backend: BackendPtr,
    tensor: ConstTensorPtr,
    data: *mut c_void,
    offset: usize,
    size: usize,
    n_copies: usize,
    stride_tensor: usize,
    stride_data: usize,
) {
    let span = Span { offset, size, count: n_copies, tensor_stride: stride_tensor, data_stride: stride_data };
    // SAFETY: the caller's memory has room for the runs.
    or_abort(|| unsafe { transfer(Get, tensor.get()?, data, span, Some(backend.get()?)) })
}

/// For each `i`, writes `sizes[i]` bytes from `data + data_offsets[i]` into `tensors[i]`, at `offsets[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_set_n(
    tensors: *const TensorPtr,
    data: *const c_void,
    offsets: *const usize,
    sizes: *const usize,
    data_offsets: *const usize,
    n_tensors: usize,
) {
    // SAFETY: the caller's arrays have this length, and its memory holds the bytes.
    or_abort(|| unsafe {
        transfer_pieces(Set, &pieces(tensors, data.cast_mut(), offsets, sizes, data_offsets, n_tensors)?)
    })
}

/// For each `i`, reads `sizes[i]` bytes of `tensors[i]`, from `offsets[i]`, into `data + data_offsets[i]`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_get_n(
    tensors: *const ConstTensorPtr,
    data: *mut c_void,
    offsets: *const usize,
    sizes: *const usize,
    data_offsets: *const usize,
    n_tensors: usize,
) {
    // SAFETY: the caller's arrays have this length, and its memory has room for the bytes.
    or_abort(|| unsafe { transfer_pieces(Get, &pieces(tensors, data, offsets, sizes, data_offsets, n_tensors)?) })
}

/// Sets `size` bytes of `tensor`, from byte `offset`, to `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_memset(tensor: TensorPtr, value: u8, offset: usize, size: usize) {
    or_abort(|| fill_tensor(tensor.get()?, value, offset, size))
}

/// # Safety
/// Each array is null or has `len` items.
unsafe fn pieces(
    tensors: *const TensorPtr,
    data: *mut c_void,
    offsets: *const usize,
    sizes: *const usize,
    data_offsets: *const usize,
    len: usize,
) -> Result<Vec<Piece>> {
    // SAFETY: the caller's promise.
    let (tensors, offsets, sizes, places) = unsafe {
        (
            tensor_array(tensors, len)?,
            array(offsets, len, "array of offsets")?,
            array(sizes, len, "array of sizes")?,
            array(data_offsets, len, "array of data offsets")?,
        )
    };
    ensure!(!data.is_null() || sizes.iter().all(|&size| size == 0), "the host memory is NULL");
    try_collect((0..len).map(|i| Piece {
        tensor: tensors[i],
        data: data.wrapping_byte_add(places[i]),
        offset: offsets[i],
        size: sizes[i],
    }))
}
