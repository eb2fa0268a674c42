//! Tensors under names of any length and with NumPy's shapes, on their way to or from a GGUF or safetensors file.

#![forbid(unsafe_code)]

mod entry;
pub mod gguf;
pub mod metadata;

use std::fs::File;
use std::io::Read;
use std::path::Path;

pub use self::entry::{Data, Entry, Next};
use super::safetensors;
use crate::array::DType;
use crate::backend::read_tensor;
use crate::error::Result;
use crate::gguf::Metadata;
use crate::sys::memory::{try_filled, try_with_capacity};
use crate::tensor::{Shape, TensorRef};

/// What the headers of a checkpoint's files say. The entries of each file are in the order of their data.
#[derive(Default)]
pub struct Listing {
    pub entries: Vec<Entry>,
    pub metadata: Metadata,
}

/// A tensor to write, and the type and shape that the file is to give it.
pub struct Named {
    pub name: String,
    pub tensor: TensorRef,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

impl Named {
    pub fn new(name: String, tensor: TensorRef) -> Self {
        Self {
            name,
            tensor,
            dtype: DType::of(tensor.dtype()),
            shape: numpy_shape(tensor.shape(), tensor.layout().n_dims()),
        }
    }
}

pub fn numpy_shape(shape: Shape, axes: usize) -> Vec<usize> {
    shape[..axes].iter().rev().copied().collect()
}

/// The outermost axes of more than four become one.
pub fn ggml_shape(shape: &[usize]) -> Shape {
    std::array::from_fn(|dim| shape.iter().rev().skip(dim).take(if dim == 3 { usize::MAX } else { 1 }).product())
}

/// The elements of any view on any device, without gaps.
pub fn contents(tensor: TensorRef) -> Result<Vec<u8>> {
    let layout = tensor.layout();
    ensure!(!layout.dtype.is_quantized() || layout.has_whole_blocks(), Unsupported: "{tensor} cuts across its blocks");
    let mut span = try_filled(0, tensor.nbytes())?;
    read_tensor(tensor, 0, &mut span)?;
    if layout.is_contiguous() {
        return Ok(span);
    }
    let mut bytes = try_with_capacity(layout.dtype.row_bytes(layout.shape[0]) * layout.rows())?;
    layout.ordered_runs().for_each(|(offset, len)| bytes.extend_from_slice(&span[offset..][..len]));
    Ok(bytes)
}

/// A GGUF or a safetensors checkpoint.
pub fn list(path: &Path) -> Result<Listing> {
    let mut magic = [0; 4];
    // A pipe cannot be read twice, so it is not looked into.
    let has_magic = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    let is_gguf = has_magic && magic == *b"GGUF" || path.extension().is_some_and(|extension| extension == "gguf");
    if is_gguf { gguf::list(path) } else { safetensors::list(path) }
}
