//! A file's element types and tensors, and its external data.

use std::borrow::Cow;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};

use super::rewrite::Form;
use super::value::Value;
use super::{MOST_ELEMENTS, proto};
use crate::error::{Error, Result};
use crate::lazy::DType;
use crate::sys::memory::{try_collect, try_filled};

pub const UINT4: i64 = 21;
pub const INT4: i64 = 22;

/// The type with a number of `TensorProto.DataType`.
pub fn dtype_of(number: i64) -> Result<DType> {
    let lacking = match number {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::BOOL),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        17 => "float8e4m3fn",
        18 => "float8e4m3fnuz",
        19 => "float8e5m2",
        20 => "float8e5m2fnuz",
        UINT4 => "uint4",
        INT4 => "int4",
        23 => "float4e2m1",
        24 => "float8e8m0",
        25 => "uint2",
        26 => "int2",
        _ => bail!(Unsupported: "the type number {number}"),
    };
    bail!(Unsupported: "the type {lacking}")
}

/// Lengths from a model, checked against the limit.
pub fn shape_of(lengths: &[i64]) -> Result<Vec<usize>> {
    let shape: Option<Vec<usize>> = lengths.iter().map(|&len| len.try_into().ok()).collect();
    let shape = shape.ok_or_else(|| error!("the shape {lengths:?} has a negative length"))?;
    check_size(&shape).map(|()| shape)
}

pub fn check_size(shape: &[usize]) -> Result<()> {
    let count = shape.iter().fold(1usize, |count, &len| count.saturating_mul(len.max(1)));
    ensure!(count <= MOST_ELEMENTS, OutOfRange: "the shape {shape:?} has more than {MOST_ELEMENTS} elements");
    Ok(())
}

/// Where a model's external data may lie.
pub struct Folder {
    named: PathBuf,
    /// Where the model's own file really is. A download cache links both to its files in another folder.
    linked: PathBuf,
}

impl Folder {
    pub fn of(model: &Path) -> Result<Self> {
        let named = std::path::absolute(model)?.parent().unwrap_or(model).canonicalize()?;
        let linked = model.canonicalize().ok().and_then(|file| Some(file.parent()?.to_owned()));
        Ok(Self { linked: linked.unwrap_or_else(|| named.clone()), named })
    }

    fn open(&self, location: &str) -> Result<File> {
        let outside = || error!(BadFile: "it must be a file in the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let path = self.named.join(location).canonicalize()?;
        let is_inside = path.starts_with(&self.named) || path.parent() == Some(&self.linked);
        if is_inside && path.is_file() { Ok(File::open(path)?) } else { Err(outside()) }
    }
}

fn external(entries: &[proto::Pair], len: usize, folder: Option<&Folder>) -> Result<Vec<u8>> {
    let text = |key: &str| entries.iter().find(|entry| entry.key == key).map(|entry| &*entry.value);
    let number = |key: &str, default: u64| {
        text(key).map_or(Ok(default), str::parse).map_err(|_| error!(BadFile: "its {key} is no number"))
    };
    let location = text("location").unwrap_or_default();
    let read = || {
        let folder = folder.ok_or_else(|| error!("a model that has such data must be loaded by its path"))?;
        let (offset, stated) = (number("offset", 0)?, number("length", len as u64)?);
        ensure!(stated == len as u64, BadFile: "it has {stated} bytes, and the shape needs {len}");
        let mut file = folder.open(location)?;
        ensure!(offset.saturating_add(stated) <= file.metadata()?.len(), BadFile: "the file is cut short");
        let mut bytes = try_filled(0, len)?;
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes)
    };
    read().map_err(|error: Error| error.context(format_args!("the external data {location:?}")))
}

/// The bytes of elements that are listed as numbers.
fn listed(tensor: &proto::Tensor, dtype: DType) -> Result<Cow<'_, [u8]>> {
    let size = dtype.size();
    Ok(match dtype {
        DType::F32 => bytemuck::cast_slice(&tensor.floats).into(),
        DType::F64 => bytemuck::cast_slice(&tensor.doubles).into(),
        DType::I64 => bytemuck::cast_slice(&tensor.longs).into(),
        DType::U32 | DType::U64 => {
            try_collect(tensor.unsigned.iter().flat_map(|number| number.to_le_bytes().into_iter().take(size)))?.into()
        }
        _ => try_collect(tensor.ints.iter().flat_map(|number| number.to_le_bytes().into_iter().take(size)))?.into(),
    })
}

/// Integers of four bits become bytes.
pub fn read(tensor: &proto::Tensor, folder: Option<&Folder>) -> Result<Value> {
    ensure!(tensor.segment.is_none(), Unsupported: "tensors in segments");
    let (dtype, is_packed) = match tensor.dtype.into() {
        UINT4 => (DType::U8, true),
        INT4 => (DType::I8, true),
        17 => (DType::F8_E4M3, false),
        19 => (DType::F8_E5M2, false),
        number => (dtype_of(number)?, false),
    };
    let shape = shape_of(&tensor.shape)?;
    let count: usize = shape.iter().product();
    let len = if is_packed { count.div_ceil(2) } else { count * dtype.size() };
    let mut bytes = match tensor.is_external {
        true => external(&tensor.external, len, folder)?.into(),
        false if tensor.raw.is_empty() => listed(tensor, dtype)?,
        false => Cow::from(&tensor.raw[..]),
    };
    ensure!(bytes.len() == len, BadFile: "it has {} bytes, and {dtype} {shape:?} needs {len}", bytes.len());
    if is_packed {
        let widened = |high: u8| if dtype == DType::I8 { (high as i8 >> 4) as u8 } else { high >> 4 };
        bytes = try_collect(bytes.iter().flat_map(|&byte| [byte << 4, byte].map(widened)).take(count))?.into();
    } else if dtype == DType::BOOL {
        bytes = try_collect(bytes.iter().map(|&byte| u8::from(byte != 0)))?.into();
    }
    let value = Value::from_bytes(dtype, &shape, &bytes)?;
    match dtype {
        DType::F8_E4M3 | DType::F8_E5M2 => Ok(value.with(Form::Narrow)),
        _ if is_packed => Ok(value.with(Form::Narrow)),
        _ => Ok(value),
    }
}
