//! What a tensor's buffer means for its elements.

use super::{Buffer, Usage, fill_tensor};
use crate::error::Result;
use crate::tensor::{TensorFlag, TensorRef};

/// Whether `data` is an address that the host can use.
pub fn is_on_host(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_none_or(Buffer::is_host)
}

/// Refuses a tensor that only its buffer can read.
pub fn on_host(tensor: TensorRef) -> Result<TensorRef> {
    match Buffer::of(tensor).filter(|buffer| !buffer.is_host()) {
        Some(buffer) => {
            bail!("{tensor} is in a {buffer} buffer; use ggml_backend_tensor_get and ggml_backend_tensor_set")
        }
        None => Ok(tensor),
    }
}

/// Whether the tensor is a weight that no graph changes.
pub fn is_constant(tensor: TensorRef) -> bool {
    Buffer::of(tensor).is_some_and(|buffer| buffer.usage() == Usage::Weights) && !tensor.has(TensorFlag::Param)
}

/// Zeroes every element, and nothing between them.
pub fn zero_elements(tensor: TensorRef) -> Result<()> {
    tensor.layout().runs().try_for_each(|(offset, len)| fill_tensor(tensor, 0, offset, len))
}
