//! Loads a safetensors checkpoint into a context or onto a device.

#![forbid(unsafe_code)]

mod shard;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::path::Path;

use safetensors::Dtype;
use safetensors::tensor::TensorInfo;

use crate::backend::{BufferType, OwnedBuffer, Usage, is_on_host, write_tensor};
use crate::dtype::Type;
use crate::error::{Error, Result};
use crate::sys::memory::{try_collect, try_filled, try_push};
use crate::tensor::{Context, Layout, MAX_NAME, TensorRef};
use shard::Shard;

/// Small enough to stay in the cache between the file and the tensor.
const HOST_PIECE: usize = 256 << 10;

/// Gives a tensor's new name, or `None` to skip it. It is told why the tensor cannot be loaded as it stands, if so.
pub type Rename<'a> = dyn FnMut(&str, Option<&Error>) -> Option<Vec<u8>> + 'a;

/// A growing context with every tensor that `rename` keeps. With a buffer type, the data is in the returned buffer.
pub fn load(path: &Path, buft: Option<BufferType>, rename: &mut Rename) -> Result<(Context, Option<OwnedBuffer>)> {
    let shards = shard::open_all(path)?;
    let context = Context::growing(buft.is_some())?;
    let (mut names, mut wanted) = (HashSet::new(), Vec::new());
    for shard in &shards {
        for (name, info) in shard.tensors() {
            let problem = layout_of(info).and_then(|_| check_name(name.as_bytes())).err();
            let Some(new_name) = rename(&name, problem.as_ref()) else { continue };
            let tensor = declare(&context, info, new_name, &mut names)
                .map_err(|error| error.context(format_args!("tensor {name:?} in '{}'", shard.path.display())))?;
            try_push(&mut wanted, (tensor, shard, info.data_offsets.0))?;
        }
    }

    let buffer = buft.map(|buft| allocate(buft, &context)).transpose()?.flatten();
    let piece_len = |tensor: TensorRef| if is_on_host(tensor) { HOST_PIECE } else { tensor.nbytes() };
    let mut staging = try_filled(0, wanted.iter().map(|&(tensor, ..)| piece_len(tensor)).max().unwrap_or(0))?;
    for (tensor, shard, offset) in wanted {
        fill(tensor, shard, offset, &mut staging[..piece_len(tensor)])
            .map_err(|error| error.context(format_args!("cannot read {tensor} from '{}'", shard.path.display())))?;
    }
    Ok((context, buffer))
}

fn layout_of(info: &TensorInfo) -> Result<Layout> {
    let dtype = match info.dtype {
        Dtype::F64 => Type::F64,
        Dtype::F32 => Type::F32,
        Dtype::F16 => Type::F16,
        Dtype::BF16 => Type::BF16,
        Dtype::F8_E4M3 => Type::F8_E4M3,
        Dtype::I64 => Type::I64,
        Dtype::I32 => Type::I32,
        Dtype::I16 => Type::I16,
        Dtype::I8 => Type::I8,
        other => bail!(Unsupported: "ggml has no type for its dtype {other:?}"),
    };
    ensure!(info.shape.len() <= 4, Unsupported: "it has {} dimensions, and ggml has 4", info.shape.len());
    Layout::contiguous(dtype, std::array::from_fn(|axis| info.shape.iter().rev().nth(axis).copied().unwrap_or(1)))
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
fn fill(tensor: TensorRef, shard: &Shard, offset: usize, staging: &mut [u8]) -> Result<()> {
    let size = tensor.nbytes();
    for done in (0..size).step_by(staging.len().max(1)) {
        let len = staging.len().min(size - done);
        shard.read(offset + done, &mut staging[..len])?;
        write_tensor(tensor, done, &staging[..len])?;
    }
    Ok(())
}
