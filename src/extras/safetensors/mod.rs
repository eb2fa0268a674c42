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
use safetensors::tensor::TensorInfo;

use super::stored::{Stored, ggml_shape};
use crate::backend::{BufferType, OwnedBuffer, Usage, is_on_host, write_tensor};
use crate::dtype::Type;
use crate::error::{Error, Result};
use crate::sys::memory::{try_collect, try_filled, try_push};
use crate::tensor::{Context, Layout, MAX_NAME, TensorRef};
use shard::DataReader;
pub use write::write;

/// The types that both have.
const TYPES: [(Dtype, Type); 9] = [
    (Dtype::F64, Type::F64),
    (Dtype::F32, Type::F32),
    (Dtype::F16, Type::F16),
    (Dtype::BF16, Type::BF16),
    (Dtype::F8_E4M3, Type::F8_E4M3),
    (Dtype::I64, Type::I64),
    (Dtype::I32, Type::I32),
    (Dtype::I16, Type::I16),
    (Dtype::I8, Type::I8),
];
/// Types that ggml lacks, and the narrowest that hold their values.
const WIDENED: [(Dtype, Type); 4] =
    [(Dtype::BOOL, Type::I8), (Dtype::U8, Type::I16), (Dtype::U16, Type::I32), (Dtype::U32, Type::I64)];

/// Small enough to stay in the cache between the file and the tensor.
const HOST_PIECE: usize = 256 << 10;

/// Gives a tensor's new name, or `None` to skip it. It is told why the tensor cannot be loaded as it stands, if so.
pub type Rename<'a> = dyn FnMut(&str, Option<&Error>) -> Option<Vec<u8>> + 'a;

/// A growing context with every tensor that `rename` keeps. With a buffer type, the data is in the returned buffer.
pub fn load(path: &Path, buft: Option<BufferType>, rename: &mut Rename) -> Result<(Context, Option<OwnedBuffer>)> {
    let shards = checkpoint::shards(path)?;
    let context = Context::growing(buft.is_some())?;
    let (mut names, mut wanted) = (HashSet::new(), Vec::new());
    for shard in &shards {
        let mut own = Vec::new();
        for (name, info) in shard.tensors() {
            let problem = layout_of(info).and_then(|_| check_name(name.as_bytes())).err();
            let Some(new_name) = rename(name, problem.as_ref()) else { continue };
            let tensor = declare(&context, info, new_name, &mut names)
                .map_err(|error| error.context(format_args!("tensor {name:?} in '{}'", shard.path.display())))?;
            try_push(&mut own, (tensor, info.clone()))?;
        }
        try_push(&mut wanted, own)?;
    }

    let buffer = buft.map(|buft| allocate(buft, &context)).transpose()?.flatten();
    let piece_len = |tensor: TensorRef| if is_on_host(tensor) { HOST_PIECE } else { tensor.nbytes() };
    let mut staging = try_filled(0, context.tensors().map(piece_len).max().unwrap_or(0))?;
    for (shard, tensors) in shards.into_iter().zip(wanted) {
        let path = shard.path.display().to_string();
        let mut reader = shard.into_reader().map_err(|error| error.context(format_args!("cannot read '{path}'")))?;
        for (tensor, info) in tensors {
            fill(tensor, &mut reader, &info, &mut staging[..piece_len(tensor)])
                .map_err(|error| error.context(format_args!("cannot read {tensor} from '{path}'")))?;
        }
    }
    Ok((context, buffer))
}

/// Shows `visit` each tensor of a checkpoint, whatever its name.
pub fn read_each(path: &Path, visit: &mut dyn FnMut(Stored) -> Result<()>) -> Result<()> {
    let mut staging = Vec::new();
    for shard in checkpoint::shards(path)? {
        let path = shard.path.display().to_string();
        let tensors: Vec<_> = shard.tensors().into_iter().map(|(name, info)| (name.clone(), info.clone())).collect();
        let mut reader = shard.into_reader().map_err(|error| error.context(format_args!("cannot read '{path}'")))?;
        for (name, info) in &tensors {
            let mut read = || {
                let layout = layout_of(info)?;
                if staging.len() < layout.span() {
                    staging = try_filled(0, layout.span())?;
                }
                let bytes = &mut staging[..layout.span()];
                read_widened(&mut reader, info, 0, bytes)?;
                visit(Stored { name, dtype: layout.dtype, shape: &info.shape, bytes })
            };
            read().map_err(|error| error.context(format_args!("tensor {name:?} in '{path}'")))?;
        }
    }
    Ok(())
}

fn layout_of(info: &TensorInfo) -> Result<Layout> {
    let Some(&(_, dtype)) = TYPES.iter().chain(&WIDENED).find(|(dtype, _)| *dtype == info.dtype) else {
        bail!(Unsupported: "ggml has no type for its dtype {:?}", info.dtype);
    };
    ensure!(info.shape.len() <= 4, Unsupported: "it has {} dimensions, and ggml has 4", info.shape.len());
    Layout::contiguous(dtype, ggml_shape(&info.shape))
}

/// Fills `target` with the tensor's bytes from `offset` on, as they are in the type that it is loaded as.
fn read_widened(reader: &mut DataReader, info: &TensorInfo, offset: usize, target: &mut [u8]) -> Result<()> {
    if !matches!(info.dtype, Dtype::U8 | Dtype::U16 | Dtype::U32) {
        return reader.read(info.data_offsets.0 + offset, target);
    }
    let (size, half) = (info.dtype.bitsize() / 8, target.len() / 2);
    reader.read(info.data_offsets.0 + offset / 2, &mut target[..half])?;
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

fn declare(context: &Context, info: &TensorInfo, name: Vec<u8>, taken: &mut HashSet<Vec<u8>>) -> Result<TensorRef> {
    let layout = layout_of(info).and_then(|layout| check_name(&name).map(|()| layout))?;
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

/// Copies the data through `staging`. For a device it holds the whole tensor, as some rearrange what they are given.
fn fill(tensor: TensorRef, reader: &mut DataReader, info: &TensorInfo, staging: &mut [u8]) -> Result<()> {
    let size = tensor.nbytes();
    for done in (0..size).step_by(staging.len().max(1)) {
        let len = staging.len().min(size - done);
        read_widened(reader, info, done, &mut staging[..len])?;
        write_tensor(tensor, done, &staging[..len])?;
    }
    Ok(())
}
