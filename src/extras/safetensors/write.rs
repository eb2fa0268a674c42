//! Writes a safetensors file.

use std::cmp::Reverse;
use std::path::Path;

use serde_json::{Map, json};

use super::TYPES;
use crate::error::Result;
use crate::extras::stored::{Named, contents, metadata};
use crate::gguf::Metadata;
use crate::sys::file::save;

pub fn write(path: &Path, tensors: &[Named], given: &Metadata) -> Result<()> {
    // With the widest types first, every tensor is aligned for readers that map the file.
    let mut ordered: Vec<_> = tensors.iter().collect();
    ordered.sort_by_key(|named| Reverse(named.tensor.dtype().block_bytes()));
    let (mut header, mut end) = (Map::new(), 0);
    for Named { name, tensor, dtype: own, shape } in &ordered {
        let Some((dtype, _)) = TYPES.iter().find(|(_, each)| each == own) else {
            bail!(Unsupported: "{name:?} is {}, which safetensors cannot hold; save as GGUF", tensor.dtype());
        };
        let start = end;
        end += tensor.elements() * tensor.dtype().block_bytes();
        let entry = json!({ "dtype": dtype, "shape": shape, "data_offsets": [start, end] });
        ensure!(name != "__metadata__", "safetensors keeps the name {name:?} for itself");
        ensure!(header.insert(name.clone(), entry).is_none(), "two tensors are called {name:?}");
    }
    let text = |key: String| {
        let (value, _) = metadata::get(given, &key)?;
        Some((key, if value.is_string() { value } else { value.to_string().into() }))
    };
    let texts: Map<_, _> = metadata::keys(given).filter_map(text).collect();
    header.extend((!texts.is_empty()).then(|| ("__metadata__".into(), texts.into())));
    let mut header = serde_json::Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    save(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        ordered.iter().try_for_each(|named| Ok(file.write_all(&contents(named.tensor)?)?))
    })
}
