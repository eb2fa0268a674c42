//! A kind of memory, which makes buffers.

use std::ffi::c_int;
use std::ops::Range;

use super::vtable::{BufferSlots, BufferTypeObject};
use super::{Buffer, DevicePtr, OwnedBuffer, init_view};
use crate::error::Result;
use crate::sys::memory::try_push;
use crate::tensor::{Op, TensorRef};

handle!(
    /// A kind of memory.
    BufferType(BufferTypeObject),
    "buffer type"
);
named!(BufferType);

/// C: ggml_backend_buffer_type_t
pub type BufferTypePtr = Option<BufferType>;

impl BufferType {
    pub fn device(self) -> DevicePtr {
        field!(self.device)
    }

    pub fn alignment(self) -> usize {
        optional!(self.get_alignment()).unwrap_or(1).max(1)
    }

    /// The largest buffer that should be asked for.
    pub fn max_size(self) -> usize {
        optional!(self.get_max_size()).unwrap_or(usize::MAX)
    }

    /// Whether the host can read tensors in place, in their plain layout.
    pub fn is_host(self) -> bool {
        optional!(self.is_host()).unwrap_or(false)
    }

    /// The bytes that `tensor` takes in this memory.
    pub fn alloc_size(self, tensor: TensorRef) -> usize {
        optional!(self.get_alloc_size(tensor)).unwrap_or_else(|| tensor.nbytes())
    }

    /// [`Self::alloc_size`], rounded up to the alignment.
    pub fn padded_size(self, tensor: TensorRef) -> Result<usize> {
        let padded = self.alloc_size(tensor).checked_next_multiple_of(self.alignment());
        padded.ok_or_else(|| error!(OutOfMemory: "the size of {tensor} overflows"))
    }

    pub fn alloc(self, size: usize) -> Result<OwnedBuffer> {
        let buffer = match size {
            // SAFETY: there are no functions to get wrong.
            0 => Some(unsafe { Buffer::create(self, BufferSlots::default(), std::ptr::null_mut(), 0) }),
            _ => required!(self.alloc_buffer(size))?,
        };
        let buffer = buffer.ok_or_else(|| error!(OutOfMemory: "failed to allocate a {self} buffer of {size} bytes"))?;
        // SAFETY: the buffer is new.
        Ok(unsafe { OwnedBuffer::new(buffer) })
    }

    /// Gives memory to those of `tensors` that have none, and attaches the views among them. `None` means that no memory
    /// was needed, or that a type with an allocator of its own failed. After an error, the tensors are as they were.
    pub fn alloc_tensors(self, tensors: &[TensorRef]) -> Result<Option<OwnedBuffer>> {
        let count = c_count(tensors)?;
        if let Some(buffer) = optional!(self.alloc_buffer_n(tensors.as_ptr(), count)) {
            // SAFETY: the buffer is new.
            return Ok(buffer.map(|buffer| unsafe { OwnedBuffer::new(buffer) }));
        }
        let (mut buffers, mut touched) = (Vec::new(), Vec::new());
        let filled = self.fill_buffers(tensors, &mut buffers, &mut touched);
        if filled.is_err() {
            for (tensor, data, buffer) in touched {
                // SAFETY: these are the values that the tensor came with.
                unsafe { (tensor.set_data(data), tensor.set_buffer(buffer)) };
            }
        }
        filled?;
        if buffers.len() > 1 { OwnedBuffer::joined(buffers).map(Some) } else { Ok(buffers.pop()) }
    }

    fn fill_buffers(
        self,
        tensors: &[TensorRef],
        buffers: &mut Vec<OwnedBuffer>,
        touched: &mut Vec<(TensorRef, *mut u8, crate::tensor::BufferField)>,
    ) -> Result<()> {
        for (run, size) in self.runs(tensors)? {
            try_push(buffers, self.alloc(size)?)?;
            let (buffer, mut offset) = (*buffers[buffers.len() - 1], 0);
            for &tensor in tensors[run].iter().filter(|&&tensor| needs_memory(tensor)) {
                try_push(touched, (tensor, tensor.data(), tensor.buffer()))?;
                buffer.place(tensor, offset)?;
                offset += self.padded_size(tensor)?;
            }
        }
        // Views come last, so that one may be listed before its base. One whose base has no buffer yet stays as it is.
        for &view in tensors.iter().filter(|view| view.buffer().is_null() && Buffer::of(**view).is_some()) {
            try_push(touched, (view, view.data(), view.buffer()))?;
            init_view(view)?;
        }
        Ok(())
    }

    /// The bytes that [`Self::alloc_tensors`] would take.
    pub fn tensors_size(self, tensors: &[TensorRef]) -> Result<usize> {
        let count = c_count(tensors)?;
        match optional!(self.get_alloc_size_n(tensors.as_ptr(), count)) {
            Some(size) => Ok(size),
            None => Ok(self.runs(tensors)?.iter().fold(0, |total: usize, (_, size)| total.saturating_add(*size))),
        }
    }

    /// Cuts the list into runs that each fit one buffer, and gives their sizes.
    fn runs(self, tensors: &[TensorRef]) -> Result<Vec<(Range<usize>, usize)>> {
        let (limit, mut runs) = (self.max_size(), Vec::new());
        let (mut start, mut size) = (0, 0usize);
        for (index, &tensor) in tensors.iter().enumerate().filter(|(_, tensor)| needs_memory(**tensor)) {
            let more = self.padded_size(tensor)?;
            if size > 0 && more > 0 && size.checked_add(more).is_none_or(|sum| sum > limit) {
                try_push(&mut runs, (start..index, size))?;
                (start, size) = (index, 0);
            }
            size += more;
        }
        if size > 0 {
            try_push(&mut runs, (start..tensors.len(), size))?;
        }
        Ok(runs)
    }
}

fn needs_memory(tensor: TensorRef) -> bool {
    tensor.data().is_null() && tensor.view_src().is_none()
}

fn c_count(tensors: &[TensorRef]) -> Result<c_int> {
    c_int::try_from(tensors.len()).map_err(|_| error!("at most {} tensors can be allocated at once", c_int::MAX))
}

/// Whether a buffer type may give this op's result extra room, as scratch for its kernel. RPC asks the server about these.
pub fn alloc_size_may_expand(op: Op) -> bool {
    use Op::*;
    matches!(op, Argmax | Argsort | Conv2d | Cumsum | FlashAttnExt | MulMat | MulMatId | TopK)
}
