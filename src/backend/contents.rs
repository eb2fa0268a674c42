//! What a tensor's buffer means for its elements.

use super::{Buffer, Usage, fill_tensor, read_tensor, write_tensor};
use crate::error::Result;
use crate::tensor::{Number, TensorFlag, TensorRef};

/// Whether `data` is an address that the host can use.
pub fn is_on_host(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_none_or(Buffer::is_host)
}

/// One element of a tensor in any buffer.
pub fn read_element(tensor: TensorRef, index: [i64; 4]) -> Result<Number> {
    if is_on_host(tensor) {
        return tensor.element(index);
    }
    let ((offset, position), mut block) = (tensor.locate(index)?, vec![0; tensor.dtype().block_bytes()]);
    read_tensor(tensor, offset, &mut block)?;
    Number::decode(tensor.dtype(), &block, position)
}

pub fn write_element(tensor: TensorRef, index: [i64; 4], value: Number) -> Result<()> {
    if is_on_host(tensor) {
        return tensor.set_element(index, value);
    }
    write_tensor(tensor, tensor.locate(index)?.0, &value.encode(tensor.dtype())?[..tensor.dtype().block_bytes()])
}

/// Sets every element of a tensor in any buffer, and nothing between them.
pub fn fill_elements(tensor: TensorRef, value: Number) -> Result<()> {
    /// Elements for each transfer.
    const PIECE: usize = 4096;
    if is_on_host(tensor) {
        return tensor.fill(value);
    }
    if value == Number::Int(0) {
        return zero_elements(tensor);
    }
    let piece = value.encode(tensor.dtype())?[..tensor.dtype().block_bytes()].repeat(PIECE);
    for (offset, len) in tensor.layout().runs() {
        for done in (0..len).step_by(piece.len()) {
            write_tensor(tensor, offset + done, &piece[..piece.len().min(len - done)])?;
        }
    }
    Ok(())
}

/// Whether the tensor is a weight that no graph changes.
pub fn is_constant(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_some_and(|buffer| buffer.usage() == Usage::Weights) && !tensor.has(TensorFlag::Param)
}

/// Zeroes every element, and nothing between them.
pub fn zero_elements(tensor: TensorRef) -> Result<()> {
    tensor.layout().runs().try_for_each(|(offset, len)| fill_tensor(tensor, 0, offset, len))
}
