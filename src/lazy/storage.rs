//! The values of one tensor.

use super::Device;
use crate::backend::{BufferType, OwnedBuffer, Usage, copy_tensor, host, write_tensor};
use crate::cpu::repack;
use crate::dtype::Type;
use crate::error::Result;
use crate::extras::stored::contents;
use crate::tensor::{Context, Shape, TensorRef};

/// A contiguous ggml tensor that owns its memory. It is written in full before it is shared, and then only read:
/// graphs use a copy of the struct.
pub struct Storage {
    pub tensor: TensorRef,
    pub device: Device,
    buffer: Option<OwnedBuffer>,
    _context: Context,
}

// SAFETY: the context and the buffer belong to no thread, and are only touched again to be freed.
unsafe impl Send for Storage {}
// SAFETY: as above, and nothing writes a storage that is shared.
unsafe impl Sync for Storage {}

impl Storage {
    fn unwritten(dtype: Type, shape: Shape, device: Device, buft: BufferType) -> Result<Self> {
        let context = Context::new(Context::TENSOR_OVERHEAD, true)?;
        let tensor = context.new_tensor(dtype, shape)?;
        let buffer = buft.alloc_tensors(&[tensor])?;
        ensure!(buffer.is_some() || tensor.is_empty(), OutOfMemory: "{device} has no memory for {} bytes", tensor.nbytes());
        Ok(Self { tensor, device, buffer, _context: context })
    }

    /// Room in plain host memory, for a computation to fill.
    pub fn for_result(dtype: Type, shape: Shape) -> Result<Self> {
        Self::unwritten(dtype, shape, Device::cpu(), host::buffer_type())
    }

    fn filled(self, bytes: &[u8]) -> Result<Self> {
        let (needed, given) = (self.tensor.nbytes(), bytes.len());
        ensure!(needed == given, "the tensor takes {needed} bytes, not {given}");
        write_tensor(self.tensor, 0, bytes).map(|()| self)
    }

    /// In plain host memory.
    pub fn new(dtype: Type, shape: Shape, bytes: &[u8]) -> Result<Self> {
        Self::for_result(dtype, shape)?.filled(bytes)
    }

    /// In the memory that `device` reads weights from fastest.
    pub fn weight(dtype: Type, shape: Shape, bytes: &[u8], device: Device) -> Result<Self> {
        let repacks = device == Device::cpu() && dtype.is_quantized();
        let buft = if repacks { repack::buffer_type() } else { device.0.buffer_type()? };
        let storage = Self::unwritten(dtype, shape, device, buft)?;
        // Some CPU kernels round the other operand of a BF16 tensor that is marked so, and arithmetic here is F32.
        if device != Device::cpu() || dtype != Type::BF16 {
            storage.buffer.iter().for_each(|buffer| buffer.set_usage(Usage::Weights));
        }
        storage.filled(bytes)
    }

    /// The values of any view on any device, in plain host memory.
    pub fn copy_of(source: TensorRef) -> Result<Self> {
        let storage = Self::for_result(source.dtype(), source.shape())?;
        if source.layout() == storage.tensor.layout() && !source.is_empty() {
            return copy_tensor(source, storage.tensor).map(|()| storage);
        }
        storage.filled(&contents(source)?)
    }

    /// `None` unless the values lie in host memory as they are.
    pub fn bytes(&self) -> Option<&[u8]> {
        let Some(buffer) = &self.buffer else { return Some(&[]) };
        // SAFETY: the buffer holds the tensor's bytes, which have been written and do not change.
        buffer.is_host().then(|| unsafe { std::slice::from_raw_parts(self.tensor.data(), self.tensor.nbytes()) })
    }
}
