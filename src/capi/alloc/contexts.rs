//! Memory for all the tensors of a context, such as a model's weights.

use crate::alloc::context_tensors;
use crate::backend::{BackendPtr, BufferPtr, BufferTypePtr, OwnedBuffer, Required};
use crate::failure::or_decline;
use crate::tensor::ContextPtr;

/// A new buffer that holds every tensor of a `no_alloc` context that has no memory yet. Returns NULL if there is no
/// memory, or none is needed.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft(
    ctx: ContextPtr,
    buft: BufferTypePtr,
) -> BufferPtr {
    or_decline(|| Ok(buft.get()?.alloc_tensors(&context_tensors(ctx.get()?)?)?.map(OwnedBuffer::release)))
}

/// `ggml_backend_alloc_ctx_tensors_from_buft` with the backend's default buffer type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors(ctx: ContextPtr, backend: BackendPtr) -> BufferPtr {
    or_decline(|| {
        Ok(backend.get()?.buffer_type()?.alloc_tensors(&context_tensors(ctx.get()?)?)?.map(OwnedBuffer::release))
    })
}

/// The bytes that `ggml_backend_alloc_ctx_tensors_from_buft` would allocate.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft_size(
    ctx: ContextPtr,
    buft: BufferTypePtr,
) -> usize {
    or_decline(|| buft.get()?.tensors_size(&context_tensors(ctx.get()?)?))
}
