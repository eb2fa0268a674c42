//! Writes a safetensors file.

use std::cmp::Reverse;
use std::path::Path;

use serde_json::{Map, json};

use super::TYPES;
use crate::error::Result;
use crate::extras::stored::{Named, contents};
use crate::sys::file::save;

pub fn write(path: &Path, tensors: &[Named]) -> Result<()> {
    // With the widest types first, every tensor is aligned for readers that map the file.
    let mut ordered: Vec<_> = tensors.iter().collect();
    ordered.sort_by_key(|named| Reverse(named.tensor.dtype().block_bytes()));
    let (mut header, mut end) = (Map::new(), 0);
    for named @ Named { name, tensor, .. } in &ordered {
        let Some((dtype, _)) = TYPES.iter().find(|(_, own)| *own == tensor.dtype()) else {
            bail!(Unsupported: "{name:?} is {}, which safetensors cannot hold; save as GGUF", tensor.dtype());
        };
        let start = end;
        end += tensor.elements() * tensor.dtype().block_bytes();
        let entry = json!({ "dtype": dtype, "shape": named.shape(), "data_offsets": [start, end] });
        ensure!(name != "__metadata__", "safetensors keeps the name {name:?} for itself");
        ensure!(header.insert(name.clone(), entry).is_none(), "two tensors are called {name:?}");
    }
    let mut header = serde_json::Value::from(header).to_string().into_bytes();
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    save(path, |file| {
        file.write_all(&(header.len() as u64).to_le_bytes())?;
        file.write_all(&header)?;
        ordered.iter().try_for_each(|named| Ok(file.write_all(&contents(named.tensor)?)?))
    })
}
