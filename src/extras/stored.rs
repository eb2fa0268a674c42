//! Tensors under names of any length and with NumPy's shapes, on their way to or from a GGUF or safetensors file.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use super::safetensors;
use crate::backend::read_tensor;
use crate::dtype::Type;
use crate::error::{Error, Result};
use crate::gguf::{Gguf, Key, Metadata, TensorData, TensorInfo, Value, ValueType};
use crate::sys::file::save;
use crate::sys::memory::{try_filled, try_with_capacity};
use crate::tensor::{Shape, TensorRef};

/// GGUF drops outer axes of length 1. Where that loses any, this key lists the number of axes of each tensor.
const AXES_KEY: &[u8] = b"ggml_rs.axis_counts\0";

/// A tensor that has been read.
pub struct Stored<'a> {
    pub name: &'a str,
    pub dtype: Type,
    /// The slowest axis first.
    pub shape: &'a [usize],
    pub bytes: &'a [u8],
}

/// A tensor to write, and how many axes the file is to give it.
pub struct Named {
    pub name: String,
    pub tensor: TensorRef,
    pub axes: usize,
}

impl Named {
    pub fn new(name: String, tensor: TensorRef) -> Self {
        Self { name, tensor, axes: tensor.layout().n_dims() }
    }

    pub fn shape(&self) -> Vec<usize> {
        numpy_shape(self.tensor.shape(), self.axes)
    }
}

pub fn numpy_shape(shape: Shape, axes: usize) -> Vec<usize> {
    shape[..axes].iter().rev().copied().collect()
}

/// `shape` has at most four axes.
pub fn ggml_shape(shape: &[usize]) -> Shape {
    std::array::from_fn(|dim| shape.iter().rev().nth(dim).copied().unwrap_or(1))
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

/// Shows `visit` each tensor of a GGUF file or a safetensors checkpoint, and returns the metadata of a GGUF.
pub fn read_each(path: &Path, visit: &mut dyn FnMut(Stored) -> Result<()>) -> Result<Metadata> {
    let mut magic = [0; 4];
    // A pipe cannot be read twice, so it is not looked into.
    let has_magic = path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    if has_magic && magic == *b"GGUF" || path.extension().is_some_and(|extension| extension == "gguf") {
        return read_gguf(path, visit);
    }
    safetensors::read_each(path, visit).map(|()| Metadata::default())
}

fn read_gguf(path: &Path, visit: &mut dyn FnMut(Stored) -> Result<()>) -> Result<Metadata> {
    let (mut gguf, _) = Gguf::open(path, TensorData::Ignore)?;
    let mut axis_counts = Vec::new();
    if let Some(id) = gguf.metadata.find(AXES_KEY) {
        axis_counts = gguf.metadata.read(id as i64, Value::bytes).unwrap_or_default().to_vec();
        gguf.metadata.remove(id);
    }
    // Another program may have copied the key to a file with other tensors.
    if axis_counts.len() != gguf.tensors.all().len() {
        axis_counts.clear();
    }
    let mut file = File::open(path)?;
    let file_len = file.metadata()?.len();
    for (id, info) in gguf.tensors.all().iter().enumerate() {
        let mut read = || {
            let (layout, start) = (info.layout(), (gguf.data_offset + gguf.tensor_offset(id as i64)?) as u64);
            ensure!(info.size() as u64 <= file_len.saturating_sub(start), BadFile: "the file ends before its data does");
            let mut bytes = try_filled(0, info.size())?;
            file.seek(SeekFrom::Start(start))?;
            file.read_exact(&mut bytes)?;
            let least = layout.shape.iter().rposition(|&len| len != 1).map_or(0, |last| last + 1);
            let axes = axis_counts.get(id).map_or(1, |&count| usize::from(count)).clamp(least, 4);
            let (name, shape) = (info.name().to_string_lossy(), numpy_shape(layout.shape, axes));
            visit(Stored { name: &name, dtype: layout.dtype, shape: &shape, bytes: &bytes })
        };
        read().map_err(|error: Error| error.context(format_args!("{info} in '{}'", path.display())))?;
    }
    Ok(gguf.metadata)
}

pub fn write_gguf(path: &Path, tensors: &[Named], metadata: &Metadata) -> Result<()> {
    /// What every ggml can open, even if this build has longer names.
    const LONGEST_NAME: usize = 63;
    let mut gguf = Gguf::default();
    gguf.metadata.merge(metadata)?;
    for Named { name, tensor, .. } in tensors {
        ensure!(
            name.len() <= LONGEST_NAME && !name.contains('\0'),
            Unsupported: "the name {name:?} cannot go into a GGUF, where a name has at most {LONGEST_NAME} bytes and no \
                          zero byte; shorten it, or save as safetensors"
        );
        gguf.tensors.push(TensorInfo::of(*tensor)?.renamed(name.as_bytes())?)?;
    }
    if tensors.iter().any(|named| named.axes != named.tensor.layout().n_dims()) {
        let counts: Vec<u8> = tensors.iter().map(|named| named.axes as u8).collect();
        let key = Key::new(AXES_KEY)?;
        gguf.metadata.set(key, Value::numbers(ValueType::Uint8, true, &counts)?)?;
    }
    save(path, |file| gguf.write(file, false))
}
