//! Reads everything before the tensors' data. No length in the file is trusted before its bytes have arrived.

#![forbid(unsafe_code)]

use std::fmt::Display;

use super::metadata::MAX_KEY;
use super::{Gguf, Input, Key, MAGIC, RawValueType, TensorInfo, VERSION, Value, ValueType, foreign, quoted};
use crate::dtype::RawType;
use crate::error::{Error, ErrorKind, Result};
use crate::tensor::MAX_NAME;

/// The least that an entry takes in the file: its fixed fields, and for a key one letter and one byte of value.
const LEAST_KEY: usize = 8 + 1 + 4 + 1;
const LEAST_TENSOR: usize = 8 + 4 + 4 + 8;

/// Leaves `input` before the padding that precedes the data.
pub(super) fn parse(input: &mut Input) -> Result<Gguf> {
    magic(input)?;
    let (version, n_tensors, n_keys) = header(input).map_err(|error| within(error, "header"))?;
    let mut gguf = Gguf { version, ..Gguf::default() };
    let mut scratch = Vec::new();

    for index in 0..n_keys {
        let position = input.position();
        let key = name(input, MAX_KEY, &mut scratch).and_then(Key::new);
        let key = key.map_err(|error| within(error, format_args!("key {index} of {n_keys}, at byte {position}")))?;
        let entry = value(input, &mut scratch).and_then(|value| {
            ensure!(gguf.metadata.find(key.with_nul()).is_none(), "it is a duplicate of an earlier key");
            gguf.metadata.set(key.clone(), value)
        });
        entry.map_err(|error| within(error, format_args!("{key}, at byte {position}")))?;
    }

    let alignment = gguf.metadata.alignment();
    for index in 0..n_tensors {
        let position = input.position();
        let name = name(input, MAX_NAME - 1, &mut scratch)
            .map_err(|error| within(error, format_args!("tensor {index} of {n_tensors}, at byte {position}")))?;
        let entry = tensor(input, name).and_then(|(info, offset)| {
            let expected = gguf.tensors.offset(index, alignment)?;
            ensure!(offset == expected as u64, "its offset is {offset}, but the tensors before it end at {expected}");
            gguf.tensors.push(info)?;
            gguf.tensors.offset(index + 1, alignment)
        });
        entry.map_err(|error| within(error, format_args!("tensor {}, at byte {position}", quoted(name))))?;
    }

    let padding = if n_tensors > 0 { input.padding(alignment) } else { 0 };
    input.require(padding).map_err(|error| within(error, "padding before the tensor data"))?;
    gguf.data_offset = (input.position() + padding) as usize;
    Ok(gguf)
}

/// Adds the place. What would be the caller's mistake in an argument is damage in a file.
fn within(error: Error, place: impl Display) -> Error {
    match error.kind() {
        ErrorKind::InvalidArgument => error!(BadFile: "{place}: {error}"),
        _ => error.context(place),
    }
}

fn magic(input: &mut Input) -> Result<()> {
    let mut start = Vec::new();
    while start != MAGIC && start.len() < foreign::SAMPLE {
        match input.number::<u8>() {
            Ok(byte) => start.push(byte),
            Err(error) if error.kind() == ErrorKind::Io => return Err(error),
            Err(_) => break,
        }
    }
    match foreign::identify(&start) {
        _ if start == MAGIC => Ok(()),
        _ if start.is_empty() => bail!(BadFile: "the file is empty"),
        _ if MAGIC.starts_with(&start) => bail!(BadFile: "the file ends early, at byte {}", input.position()),
        Some(kind) => bail!(BadFile: "this is not a GGUF file that can be read here, but {kind}"),
        None => {
            bail!(BadFile: "this is not a GGUF file: its magic is '{}', not 'GGUF'", start[..start.len().min(4)].escape_ascii())
        }
    }
}

/// The version, and the counts of tensors and keys.
fn header(input: &mut Input) -> Result<(u32, usize, usize)> {
    let version: u32 = input.number()?;
    ensure!(
        !(1..=VERSION).contains(&version.swap_bytes()),
        "this is a big-endian GGUF file; convert it to little-endian"
    );
    ensure!(
        (2..=VERSION).contains(&version),
        "this is GGUF version {version}; only versions 2 and {VERSION} can be read"
    );
    Ok((version, input.count("tensors", LEAST_TENSOR)?, input.count("keys", LEAST_KEY)?))
}

fn name<'a>(input: &mut Input, longest: usize, scratch: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    let len = input.count("bytes of name", 1)?;
    ensure!(len <= longest, "its name is too long: {len} bytes, where the limit is {longest}");
    scratch.clear();
    input.append(scratch, len)?;
    Ok(scratch)
}

fn value(input: &mut Input, scratch: &mut Vec<u8>) -> Result<Value> {
    let read_type = |input: &mut Input| RawValueType::new(input.number()?).get();
    let value_type = read_type(input)?;
    let is_array = value_type == ValueType::Array;
    let item_type = if is_array { read_type(input)? } else { value_type };
    ensure!(item_type != ValueType::Array, "it is an array of arrays, which gguf.h cannot represent");
    let is_text = item_type == ValueType::String;
    let count = if is_array { input.count("items", if is_text { 8 } else { item_type.size() })? } else { 1 };
    if is_text {
        return Value::strings(is_array, count, |_, text| {
            let len = input.count("bytes of text", 1)?;
            input.append(text, len)
        });
    }
    scratch.clear();
    input.append(scratch, item_type.array_bytes(count)?)?;
    Value::numbers(item_type, is_array, scratch)
}

/// The rest of a tensor's entry, and the offset that it states.
fn tensor(input: &mut Input, name: &[u8]) -> Result<(TensorInfo, u64)> {
    let dims: u32 = input.number()?;
    let mut lengths = [1i64; 4];
    let stated =
        lengths.get_mut(..dims as usize).ok_or_else(|| error!("it has {dims} dimensions, where the limit is 4"))?;
    input.fill(bytemuck::cast_slice_mut(stated))?;
    let dtype = RawType::new(input.number()?).get()?;
    let mut info = TensorInfo::new(name, dtype, &lengths)?;
    info.stated_axes = Some(dims as usize);
    Ok((info, input.number()?))
}
