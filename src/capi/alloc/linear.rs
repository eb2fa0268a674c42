//! Placing tensors in a buffer one by one.

use crate::alloc::LinearAllocator;
use crate::backend::{BufferPtr, Required};
use crate::capi::args::object;
use crate::failure::{Status, or_abort, or_decline};
use crate::tensor::TensorPtr;

/// An allocator that places tensors in `buffer` one after another. It needs no freeing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tallocr_new(buffer: BufferPtr) -> LinearAllocator {
    or_abort(|| buffer.get().map(LinearAllocator::new))
}

/// Gives `tensor` the next bytes of the allocator's buffer, which must have room for it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_tallocr_alloc(talloc: *mut LinearAllocator, tensor: TensorPtr) -> Status {
    // SAFETY: the caller's allocator is live.
    or_decline(|| unsafe { object(talloc, "allocator") }?.place(tensor.get()?).map(|()| Status::Success))
}
