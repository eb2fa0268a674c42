//! A buffer that only owns others, for tensors that do not fit the largest buffer of their type.

use std::sync::LazyLock;

use super::vtable::BufferSlots;
use super::{Buffer, OwnedBuffer};
use crate::error::Result;
use crate::failure::or_abort;

/// A static, so that `free_buffer` has one address, by which these buffers are known.
static SLOTS: LazyLock<BufferSlots> =
    LazyLock::new(|| BufferSlots { free_buffer: Some(free_parts), clear: Some(clear_parts), ..Default::default() });

impl OwnedBuffer {
    /// One buffer that owns `parts` and has their total size.
    pub fn joined(parts: Vec<OwnedBuffer>) -> Result<Self> {
        let buft = parts.first().ok_or_else(|| error!("a multi-buffer needs at least one buffer"))?.buffer_type();
        let size = parts.iter().fold(0, |total: usize, part| total.saturating_add(part.size()));
        // SAFETY: the context is what the slots expect, and the buffer is new.
        Ok(unsafe { Self::new(Buffer::create(buft, *SLOTS, Box::into_raw(Box::new(parts)).cast(), size)) })
    }
}

impl Buffer {
    /// The buffers that this one was joined from, if it was.
    pub fn parts(&self) -> Option<&[OwnedBuffer]> {
        let is_multi = std::ptr::fn_addr_eq(field!(self.iface.free_buffer)?, SLOTS.free_buffer?);
        // SAFETY: only `joined` uses these slots.
        is_multi.then(|| unsafe { &*self.context().cast::<Vec<OwnedBuffer>>() }.as_slice())
    }
}

unsafe extern "C-unwind" fn free_parts(buffer: Buffer) {
    // SAFETY: `joined` made the context, and a buffer is freed once.
    drop(unsafe { Box::from_raw(buffer.context().cast::<Vec<OwnedBuffer>>()) });
}

extern "C-unwind" fn clear_parts(buffer: Buffer, value: u8) {
    or_abort(|| buffer.parts().into_iter().flatten().try_for_each(|part| part.clear(value)))
}
