//! Loads a safetensors checkpoint into a context or onto a device, and writes one.

#![forbid(unsafe_code)]

mod checkpoint;
mod shard;
#[cfg(test)]
mod tests;
mod write;

use std::collections::HashSet;
use std::path::Path;

use safetensors::Dtype;

use super::stored::{Entry, Next, ggml_shape};
use crate::array::DType;
use crate::backend::{BufferType, OwnedBuffer, Usage, is_on_host, write_tensor};
use crate::error::{Error, Result};
use crate::sys::memory::{try_collect, try_filled, try_push};
use crate::tensor::{Context, Layout, MAX_NAME, TensorRef};
pub use checkpoint::list;
pub use write::write;

/// The types that both have.
const TYPES: [(Dtype, DType); 15] = [
    (Dtype::F64, DType::F64),
    (Dtype::F32, DType::F32),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F8_E4M3, DType::F8_E4M3),
    (Dtype::F8_E5M2, DType::F8_E5M2),
    (Dtype::I64, DType::I64),
    (Dtype::I32, DType::I32),
    (Dtype::I16, DType::I16),
    (Dtype::I8, DType::I8),
    (Dtype::U64, DType::U64),
    (Dtype::U32, DType::U32),
    (Dtype::U16, DType::U16),
    (Dtype::U8, DType::U8),
    (Dtype::BOOL, DType::BOOL),
];

/// Small enough to stay in the cache between the file and the tensor.
const HOST_PIECE: usize = 256 << 10;

/// Gives a tensor's new name, or `None` to skip it. It is told why the tensor cannot be loaded as it stands, if so.
pub type Rename<'a> = dyn FnMut(&str, Option<&Error>) -> Option<Vec<u8>> + 'a;

/// A growing context with every tensor that `rename` keeps. With a buffer type, the data is in the returned buffer.
pub fn load(path: &Path, buft: Option<BufferType>, rename: &mut Rename) -> Result<(Context, Option<OwnedBuffer>)> {
    let (entries, context) = (list(path)?.entries, Context::growing(buft.is_some())?);
    let (mut names, mut wanted) = (HashSet::new(), Vec::new());
    for entry in &entries {
        let problem = layout_of(entry).and_then(|_| check_name(entry.name.as_bytes())).err();
        let Some(new_name) = rename(&entry.name, problem.as_ref()) else { continue };
        try_push(
            &mut wanted,
            (declare(&context, entry, new_name, &mut names).map_err(|error| entry.blame(error))?, entry),
        )?;
    }

    let buffer = buft.map(|buft| allocate(buft, &context)).transpose()?.flatten();
    let piece_len = |tensor: TensorRef| if is_on_host(tensor) { HOST_PIECE } else { tensor.nbytes() };
    let mut staging = try_filled(0, context.tensors().map(piece_len).max().unwrap_or(0))?;
    for (tensor, entry) in wanted {
        let filled = entry.read(|next| fill(tensor, entry.len, next, &mut staging[..piece_len(tensor)]));
        filled.map_err(|error| {
            error.context(format_args!("cannot read {tensor} from '{}'", entry.data.path.display()))
        })?;
    }
    Ok((context, buffer))
}

/// A type that ggml lacks is widened. Only unsigned integers and booleans can be, since zeros are put beside their bytes.
fn layout_of(entry: &Entry) -> Result<Layout> {
    let own = entry.dtype.clone()?;
    let dtype = own.widened().filter(|_| own != DType::F8_E5M2);
    let dtype = dtype
        .ok_or_else(|| error!(Unsupported: "ggml has no type for its dtype {}", own.to_string().to_uppercase()))?;
    ensure!(entry.shape.len() <= 4, Unsupported: "it has {} dimensions, and ggml has 4", entry.shape.len());
    Layout::contiguous(dtype.stored(), ggml_shape(&entry.shape))
}

/// Fills `target` from half as many bytes, whose elements have `size`.
fn read_widened(next: Next, size: usize, target: &mut [u8]) -> Result<()> {
    let half = target.len() / 2;
    next(&mut target[..half])?;
    for start in (0..half).step_by(size).rev() {
        target.copy_within(start..start + size, 2 * start);
        target[2 * start + size..][..size].fill(0);
    }
    Ok(())
}

fn check_name(name: &[u8]) -> Result<()> {
    ensure!(name.len() < MAX_NAME, Unsupported: "its name has {} bytes, and ggml keeps {}", name.len(), MAX_NAME - 1);
    ensure!(!name.contains(&0), Unsupported: "its name holds a zero byte");
    Ok(())
}

fn declare(context: &Context, entry: &Entry, name: Vec<u8>, taken: &mut HashSet<Vec<u8>>) -> Result<TensorRef> {
    let layout = layout_of(entry).and_then(|layout| check_name(&name).map(|()| layout))?;
    let tensor = context.new_tensor(layout.dtype, layout.shape)?;
    tensor.set_name(&name);
    ensure!(taken.insert(name), "an earlier tensor is already called '{}'", tensor.name());
    Ok(tensor)
}

fn allocate(buft: BufferType, context: &Context) -> Result<Option<OwnedBuffer>> {
    let tensors = try_collect(context.tensors())?;
    let buffer = buft.alloc_tensors(&tensors)?;
    match &buffer {
        Some(buffer) => buffer.set_usage(Usage::Weights),
        None => ensure!(tensors.iter().all(|tensor| tensor.is_empty()), OutOfMemory: "the device refused the weights"),
    }
    Ok(buffer)
}

/// Copies the `stored` bytes through `staging`. For a device it holds the whole tensor, as some rearrange what they are given.
fn fill(tensor: TensorRef, stored: usize, next: Next, staging: &mut [u8]) -> Result<()> {
    let size = tensor.nbytes();
    for done in (0..size).step_by(staging.len().max(1)) {
        let len = staging.len().min(size - done);
        match stored == size {
            true => next(&mut staging[..len])?,
            false => read_widened(next, tensor.dtype().block_bytes() / 2, &mut staging[..len])?,
        }
        write_tensor(tensor, done, &staging[..len])?;
    }
    Ok(())
}
