//! What plugins use of `ggml-backend-impl.h`.

use std::ffi::c_void;

use crate::backend::vtable::BufferSlots;
use crate::backend::{
    Buffer, BufferPtr, BufferTypePtr, OwnedBuffer, RawUsage, Required, alloc_size_may_expand, copy_on_device,
};
use crate::capi::args::{array, required_items};
use crate::failure::or_abort;
use crate::tensor::{ConstTensorPtr, RawOp, TensorPtr};

/// A buffer with these functions and this context, which `ggml_backend_buffer_free` frees.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_init(
    buft: BufferTypePtr,
    iface: BufferSlots,
    context: *mut c_void,
    size: usize,
) -> BufferPtr {
    // SAFETY: the caller's functions suit its context.
    or_abort(|| Ok(Some(unsafe { Buffer::create(buft.get()?, iface, context, size) })))
}

/// Asks the buffer of `dst` to copy `src` to it directly. Returns whether it did.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_copy_tensor(src: ConstTensorPtr, dst: TensorPtr) -> bool {
    or_abort(|| copy_on_device(src.get()?, dst.get()?))
}

/// A buffer that owns `buffers`, and frees them with itself.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_multi_buffer_alloc_buffer(
    buffers: *mut BufferPtr,
    n_buffers: usize,
) -> BufferPtr {
    or_abort(|| {
        // SAFETY: the caller's array has this length.
        let parts = required_items(unsafe { array(buffers, n_buffers, "array of buffers") }?)?;
        // SAFETY: the caller gives the buffers up.
        let owned = parts.into_iter().map(|part| unsafe { OwnedBuffer::new(part) });
        Ok(Some(OwnedBuffer::joined(owned.collect())?.release()))
    })
}

/// Whether `buffer` came from `ggml_backend_multi_buffer_alloc_buffer`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_is_multi_buffer(buffer: BufferPtr) -> bool {
    or_abort(|| Ok(buffer.get()?.parts().is_some()))
}

/// Sets the usage of a multi-buffer and its parts.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_multi_buffer_set_usage(buffer: BufferPtr, usage: RawUsage) {
    or_abort(|| {
        let buffer = buffer.get()?;
        ensure!(buffer.parts().is_some(), "the {buffer} buffer is not a multi-buffer");
        usage.get().map(|usage| buffer.set_usage(usage))
    })
}

/// Whether a buffer type may give the result of `op` more than `ggml_nbytes`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_op_alloc_size_may_expand(op: RawOp) -> bool {
    or_abort(|| op.get().map(alloc_size_may_expand))
}
