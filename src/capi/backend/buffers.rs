//! Buffer types and buffers.

use std::ffi::{c_char, c_int, c_void};

use crate::backend::{BufferPtr, BufferTypePtr, DevicePtr, OwnedBuffer, RawUsage, Required, Usage, host, init_view};
use crate::capi::args::tensor_array;
use crate::failure::{Status, or_abort, or_decline};
use crate::tensor::{ConstTensorPtr, TensorPtr};

/// The name of a buffer type, such as "CPU" or "CUDA0".
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_name(buft: BufferTypePtr) -> *const c_char {
    or_abort(|| Ok(buft.get()?.name())).as_ptr()
}

/// A new buffer of `size` uninitialised bytes, or NULL if there is no memory. A size of 0 gives an empty buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_alloc_buffer(buft: BufferTypePtr, size: usize) -> BufferPtr {
    or_decline(|| Ok(Some(buft.get()?.alloc(size)?.release())))
}

/// A new buffer that holds those of `tensors` that have no memory; the views among them are initialised. Returns NULL if
/// there is no memory, or none is needed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_alloc_buffer_n(
    buft: BufferTypePtr,
    tensors: *mut TensorPtr,
    n_tensors: c_int,
) -> BufferPtr {
    or_decline(|| {
        // SAFETY: the caller's array has this length.
        Ok(buft.get()?.alloc_tensors(unsafe { tensor_array(tensors, n_tensors) }?)?.map(OwnedBuffer::release))
    })
}

/// The alignment of tensors in this type's buffers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_alignment(buft: BufferTypePtr) -> usize {
    or_abort(|| Ok(buft.get()?.alignment()))
}

/// The size of the largest buffer of this type; SIZE_MAX if there is no limit.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_max_size(buft: BufferTypePtr) -> usize {
    or_abort(|| Ok(buft.get()?.max_size()))
}

/// The bytes that `tensor` takes in a buffer of this type: at least `ggml_nbytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_alloc_size(buft: BufferTypePtr, tensor: ConstTensorPtr) -> usize {
    or_abort(|| Ok(buft.get()?.alloc_size(tensor.get()?)))
}

/// The bytes that `ggml_backend_buft_alloc_buffer_n` would allocate.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_alloc_size_n(
    buft: BufferTypePtr,
    tensors: *mut TensorPtr,
    n_tensors: c_int,
) -> usize {
    // SAFETY: the caller's array has this length.
    or_abort(|| buft.get()?.tensors_size(unsafe { tensor_array(tensors, n_tensors) }?))
}

/// Whether the host can use the `data` of this type's tensors directly.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_is_host(buft: BufferTypePtr) -> bool {
    or_abort(|| Ok(buft.get()?.is_host()))
}

/// The device that the memory belongs to; NULL for plain host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_get_device(buft: BufferTypePtr) -> DevicePtr {
    or_abort(|| Ok(buft.get()?.device()))
}

/// The name of the buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_name(buffer: BufferPtr) -> *const c_char {
    or_abort(|| Ok(buffer.get()?.buffer_type().name())).as_ptr()
}

/// Frees a buffer, and with it the data of its tensors. NULL is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_free(buffer: BufferPtr) {
    // SAFETY: the caller gives the buffer up.
    drop(buffer.map(|buffer| unsafe { OwnedBuffer::new(buffer) }));
}

/// The address of the buffer's first byte, which only a host buffer lets you read. NULL for an empty buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_base(buffer: BufferPtr) -> *mut c_void {
    or_abort(|| Ok(buffer.get()?.base().cast()))
}

/// The buffer's size in bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_size(buffer: BufferPtr) -> usize {
    or_abort(|| Ok(buffer.get()?.size()))
}

/// Lets the buffer set up a tensor whose `buffer` and `data` you have set yourself.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_init_tensor(buffer: BufferPtr, tensor: TensorPtr) -> Status {
    or_abort(|| Ok(buffer.get()?.init_tensor(tensor.get()?)))
}

/// `ggml_backend_buft_get_alignment` of the buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_alignment(buffer: BufferPtr) -> usize {
    or_abort(|| Ok(buffer.get()?.buffer_type().alignment()))
}

/// `ggml_backend_buft_get_max_size` of the buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_max_size(buffer: BufferPtr) -> usize {
    or_abort(|| Ok(buffer.get()?.buffer_type().max_size()))
}

/// `ggml_backend_buft_get_alloc_size` of the buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_alloc_size(buffer: BufferPtr, tensor: ConstTensorPtr) -> usize {
    or_abort(|| Ok(buffer.get()?.buffer_type().alloc_size(tensor.get()?)))
}

/// Sets every byte of the buffer to `value`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_clear(buffer: BufferPtr, value: u8) {
    or_abort(|| buffer.get()?.clear(value))
}

/// `ggml_backend_buft_is_host` of the buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_is_host(buffer: BufferPtr) -> bool {
    or_abort(|| Ok(buffer.get()?.is_host()))
}

/// Says what the buffer holds. Mark weights so, and the scheduler runs each op where its weights are.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_set_usage(buffer: BufferPtr, usage: RawUsage) {
    or_abort(|| buffer.get().and_then(|buffer| usage.get().map(|usage| buffer.set_usage(usage))))
}

/// What the buffer was said to hold.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_usage(buffer: BufferPtr) -> Usage {
    or_abort(|| Ok(Some(buffer.get()?.usage()))).unwrap_or(Usage::Any)
}

/// The buffer's type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_get_type(buffer: BufferPtr) -> BufferTypePtr {
    or_abort(|| Ok(Some(buffer.get()?.buffer_type())))
}

/// Makes the buffer forget the tensors that were placed in it, before others take their place.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_reset(buffer: BufferPtr) {
    or_abort(|| buffer.get().map(|buffer| buffer.reset()))
}

/// Gives `tensor`, which has no memory, the address `addr` inside `buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_tensor_alloc(
    buffer: BufferPtr,
    tensor: TensorPtr,
    addr: *mut c_void,
) -> Status {
    or_decline(|| buffer.get()?.place_at(tensor.get()?, addr.cast()).map(|()| Status::Success))
}

/// Gives a view its buffer and address, once the tensor that it views has them.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_view_init(tensor: TensorPtr) -> Status {
    or_decline(|| init_view(tensor.get()?).map(|()| Status::Success))
}

/// A host buffer over `size` bytes of your own, aligned to 32. Freeing the buffer leaves them alone.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_buffer_from_ptr(ptr: *mut c_void, size: usize) -> BufferPtr {
    // SAFETY: the caller keeps the memory alive.
    or_abort(|| Ok(Some(unsafe { host::mapped(ptr, size) }?.release())))
}

/// The type of plain host memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_cpu_buffer_type() -> BufferTypePtr {
    Some(host::buffer_type())
}
