//! Memory on the members for tensors that the client's graph does not have.

#![forbid(unsafe_code)]

use crate::backend::{BufferType, OwnedBuffer};
use crate::error::Result;
use crate::tensor::TensorRef;

/// One buffer on one member. A plan that asks for more than there is must be made again after [`Self::grow`].
pub struct Scratch {
    buft: BufferType,
    buffer: Option<OwnedBuffer>,
    taken: usize,
    needed: usize,
}

impl Scratch {
    pub fn new(buft: BufferType) -> Self {
        Self { buft, buffer: None, taken: 0, needed: 0 }
    }

    /// Lets later tensors overlap those placed so far.
    pub fn rewind(&mut self) {
        self.taken = 0;
    }

    pub fn place(&mut self, tensor: TensorRef) -> Result<()> {
        let offset = self.taken;
        // An empty tensor still needs a buffer.
        self.taken = offset.saturating_add(self.buft.padded_size(tensor)?);
        self.needed = self.needed.max(self.taken).max(1);
        self.buffer.as_ref().filter(|_| !self.is_short()).map_or(Ok(()), |buffer| buffer.place(tensor, offset))
    }

    pub fn is_short(&self) -> bool {
        self.needed > self.buffer.as_ref().map_or(0, |buffer| buffer.size())
    }

    /// Frees the old memory, which no plan or queued work may still use.
    pub fn grow(&mut self) -> Result<()> {
        if self.is_short() {
            self.buffer = None;
            self.buffer = Some(self.buft.alloc(std::mem::take(&mut self.needed))?);
        }
        Ok(())
    }
}
