//! Telling the objects of a meta device from others, and reaching its members.

use crate::backend::meta::{is_meta_buffer, is_meta_type, member_backends};
use crate::backend::{Backend, BackendPtr, BufferPtr, BufferTypePtr, RawUsage, Required};
use crate::error::Result;
use crate::failure::or_abort;

fn members(backend: &Backend) -> Result<&[Backend]> {
    member_backends(backend).ok_or_else(|| error!("{backend} is not a meta backend"))
}

/// Whether this is a backend of a meta device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_is_meta(backend: BackendPtr) -> bool {
    backend.is_some_and(|backend| member_backends(&backend).is_some())
}

/// Whether this is a buffer of a meta device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buffer_is_meta(buf: BufferPtr) -> bool {
    buf.is_some_and(is_meta_buffer)
}

/// Whether this is the buffer type of a meta device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_buft_is_meta(buft: BufferTypePtr) -> bool {
    buft.is_some_and(is_meta_type)
}

/// Sets the usage of a meta buffer and of its members' buffers, as `ggml_backend_buffer_set_usage` does.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_meta_buffer_set_usage(buffer: BufferPtr, usage: RawUsage) {
    or_abort(|| {
        let buffer = buffer.get()?;
        ensure!(is_meta_buffer(buffer), "a {buffer} buffer is not a meta buffer");
        usage.get().map(|usage| buffer.set_usage(usage))
    })
}

/// How many backends a meta backend drives.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_meta_n_backends(meta_backend: BackendPtr) -> usize {
    or_abort(|| Ok(members(&meta_backend.get()?)?.len()))
}

/// One of those backends, which the meta backend owns.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_meta_simple_backend(meta_backend: BackendPtr, index: usize) -> BackendPtr {
    or_abort(|| {
        let backend = meta_backend.get()?;
        let all = members(&backend)?;
        ensure!(index < all.len(), OutOfRange: "{backend} has {} backends, so there is no backend {index}", all.len());
        Ok(Some(all[index]))
    })
}
