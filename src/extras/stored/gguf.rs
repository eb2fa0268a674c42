//! Lists and writes the tensors of a GGUF with NumPy's shapes and types.

use std::fs::File;
use std::io;
use std::path::Path;

use serde_json::{Value as Json, json};

use super::metadata;
use super::{Data, Entry, Listing, Named, numpy_shape};
use crate::array::DType;
use crate::error::Result;
use crate::gguf::{Gguf, Metadata, TensorData, TensorInfo, Value};
use crate::sys::file::save;

/// A JSON object with the type and shape of each tensor for which GGUF cannot state them.
const TENSORS_KEY: &str = "ggml_rs.tensors";
/// Earlier releases listed the number of axes of each tensor here.
const AXES_KEY: &[u8] = b"ggml_rs.axis_counts\0";
const SPLIT_KEYS: [&str; 3] = ["split.no", "split.count", "split.tensors.count"];

fn list_one(path: &Path) -> Result<Listing> {
    let (mut gguf, _) = Gguf::open(path, TensorData::Ignore)?;
    let (count, mut axis_counts) = (gguf.tensors.all().len(), Vec::new());
    if let Some(id) = gguf.metadata.find(AXES_KEY) {
        axis_counts = gguf.metadata.read(id as i64, Value::bytes).unwrap_or_default().to_vec();
        gguf.metadata.remove(id);
    }
    let described =
        metadata::take(&mut gguf.metadata, TENSORS_KEY).and_then(|text| serde_json::from_str(text.as_str()?).ok());
    let (described, mut entries): (Json, _) = (described.unwrap_or_default(), Vec::new());
    let end = gguf
        .tensors
        .all()
        .last()
        .map_or(Ok(0), |last| gguf.tensor_offset(count as i64 - 1).map(|start| start + last.size()))?;
    let status = File::open(path)?.metadata()?;
    let data = Data::new(path, &status, gguf.data_offset as u64, end as u64, io::empty());
    let data = data.map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))?;
    ensure!(!data.is_stream(), Unsupported: "cannot read '{}': a GGUF must be a file, not a pipe", path.display());
    for (id, info) in gguf.tensors.all().iter().enumerate() {
        let (layout, name) = (info.layout(), info.name().to_string_lossy().into_owned());
        // Another program may have copied either key to a file with other tensors.
        let least = layout.shape.iter().rposition(|&len| len != 1).map_or(0, |last| last + 1);
        let axes = axis_counts
            .get(id)
            .filter(|_| axis_counts.len() == count)
            .map_or(info.stated_axes, |&axes| Some(axes.into()));
        let (mut shape, mut original) = (numpy_shape(layout.shape, axes.unwrap_or(1).clamp(least, 4)), None);
        if let Some((dtype, own)) = description(&described[&name])
            && own.iter().try_fold(1usize, |count, &len| count.checked_mul(len)).is_some()
            && (dtype.widened(), super::ggml_shape(&own)) == (Some(DType::of(layout.dtype)), layout.shape)
        {
            (shape, original) = (own, Some(dtype));
        }
        let (offset, dtype) = (gguf.tensor_offset(id as i64)? as u64, Ok(DType::of(layout.dtype)));
        entries.push(Entry { name, dtype, shape, data: data.clone(), offset, len: info.size(), original });
    }
    Ok(Listing { entries, metadata: gguf.metadata })
}

fn description(json: &Json) -> Option<(DType, Vec<usize>)> {
    let shape = json["shape"].as_array().filter(|shape| shape.len() <= crate::array::MAX_AXES)?;
    Some((
        json["type"].as_str()?.parse().ok()?,
        shape.iter().map(|len| len.as_u64()?.try_into().ok()).collect::<Option<_>>()?,
    ))
}

/// Any file of a split GGUF gives the whole.
pub fn list(path: &Path) -> Result<Listing> {
    let mut listing = list_one(path)?;
    let count = SPLIT_KEYS.map(|key| metadata::take(&mut listing.metadata, key))[1]
        .as_ref()
        .and_then(Json::as_u64)
        .unwrap_or(1);
    if count <= 1 {
        return Ok(listing);
    }
    let name = |stem: &str, number: u64| format!("{stem}-{number:05}-of-{count:05}.gguf");
    let own = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = own.rsplitn(4, '-').nth(3).filter(|_| own.ends_with(&format!("-of-{count:05}.gguf")));
    let stem = stem.ok_or_else(|| error!(BadFile: "'{}' is one of {count} shards of a split GGUF, so its name must be like {}", path.display(), name("model", 1)))?;
    let mut whole = Listing::default();
    for number in 1..=count {
        let shard = list_one(&path.with_file_name(name(stem, number)));
        let mut shard =
            shard.map_err(|error| error.context(format_args!("shard {number} of {count} of a split GGUF")))?;
        whole.entries.append(&mut shard.entries);
        if number == 1 {
            whole.metadata = shard.metadata;
            SPLIT_KEYS.iter().for_each(|key| _ = metadata::take(&mut whole.metadata, key));
        }
    }
    Ok(whole)
}

/// A tensor of a type that ggml lacks has been widened.
pub fn write(path: &Path, tensors: &[Named], given: &Metadata) -> Result<()> {
    /// What every ggml can open, even if this build has longer names.
    const LONGEST_NAME: usize = 63;
    const QUANTIZATION_VERSION: &str = "general.quantization_version";
    let (mut gguf, mut described) = (Gguf::default(), serde_json::Map::new());
    gguf.metadata.merge(given)?;
    for Named { name, tensor, dtype, shape } in tensors {
        ensure!(
            name.len() <= LONGEST_NAME && !name.contains('\0'),
            Unsupported: "the name {name:?} cannot go into a GGUF, where a name has at most {LONGEST_NAME} bytes and no \
                          zero byte; shorten it, or save as safetensors"
        );
        let mut info = TensorInfo::of(*tensor)?.renamed(name.as_bytes())?;
        info.written_axes = shape.len().clamp(1, 4);
        gguf.tensors.push(info)?;
        if !dtype.is_ggml() || !(1..=4).contains(&shape.len()) {
            described.insert(name.clone(), json!({ "type": dtype.to_string(), "shape": shape }));
        }
    }
    if tensors.iter().any(|named| named.dtype.is_quantized()) && metadata::get(given, QUANTIZATION_VERSION).is_none() {
        metadata::set(&mut gguf.metadata, QUANTIZATION_VERSION, &2.into(), None)?;
    }
    if !described.is_empty() {
        metadata::set(&mut gguf.metadata, TENSORS_KEY, &Json::from(described).to_string().into(), None)?;
    }
    save(path, |file| gguf.write(file, false))
}
