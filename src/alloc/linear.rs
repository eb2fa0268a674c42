//! Places tensors one after another.

use std::ffi::c_void;

use crate::backend::{Buffer, BufferPtr, Required};
use crate::error::Result;
use crate::failure::Fallback;
use crate::sys::memory::try_collect;
use crate::tensor::{Context, TensorRef};

/// Fills a buffer with tensors from its start.
///
/// C: struct ggml_tallocr in ggml-alloc.h
#[repr(C)]
pub struct LinearAllocator {
    pub buffer: BufferPtr,
    pub base: *mut c_void,
    pub alignment: usize,
    /// Where the next tensor goes.
    pub offset: usize,
}

impl LinearAllocator {
    pub fn new(buffer: Buffer) -> Self {
        let (base, alignment) = (buffer.base(), buffer.buffer_type().alignment());
        let offset = (alignment - base.addr() % alignment) % alignment;
        Self { buffer: Some(buffer), base: base.cast(), alignment, offset }
    }

    pub fn place(&mut self, tensor: TensorRef) -> Result<()> {
        let buffer = self.buffer.get()?;
        buffer.place(tensor, self.offset)?;
        self.offset += buffer.buffer_type().alloc_size(tensor).next_multiple_of(self.alignment.max(1));
        Ok(())
    }
}

impl Fallback for LinearAllocator {
    fn fallback() -> Self {
        Self { buffer: None, base: std::ptr::null_mut(), alignment: 1, offset: 0 }
    }
}

/// The tensors of a context that leaves their data to a buffer.
pub fn context_tensors(ctx: &Context) -> Result<Vec<TensorRef>> {
    ensure!(ctx.no_alloc(), "the context holds the data of its tensors itself; make it with no_alloc = true");
    try_collect(ctx.tensors())
}
