//! Reads one safetensors file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Cursor, ErrorKind, Read};
use std::path::Path;
use std::sync::Arc;

use safetensors::tensor::{Metadata, TensorInfo};

use super::TYPES;
use crate::error::Result;
use crate::extras::stored::{Data, Entry, Listing, metadata};
use crate::gguf::foreign;

/// The format's own limit on a header, applied to an index too.
pub const MAX_JSON_BYTES: u64 = 100_000_000;
/// What to do about a file of PyTorch's own. Reading one would run whatever code it holds.
pub const CONVERT_PICKLE: &str = "convert it with `safetensors.torch.save_file(torch.load(path, weights_only=True), \
                                  \"model.safetensors\")`, or for a model of transformers with `model.save_pretrained(folder)`";

/// A file whose header has been read.
pub struct Shard {
    pub data: Arc<Data>,
    tensors: BTreeMap<String, TensorInfo>,
    metadata: BTreeMap<String, String>,
}

/// Up to `most` bytes.
pub fn read_json(input: impl Read, most: u64) -> Result<Vec<u8>> {
    let mut json = Vec::new();
    input.take(most).read_to_end(&mut json).map_err(|error| match error.kind() {
        ErrorKind::OutOfMemory => error!(OutOfMemory: "there is no memory for its JSON"),
        _ => error.into(),
    })?;
    ensure!(json.len() as u64 <= MAX_JSON_BYTES, BadFile: "its JSON is above the limit of {MAX_JSON_BYTES} bytes");
    Ok(json)
}

/// The header's length, if the file starts as a safetensors file does.
fn header_len(start: &[u8]) -> Result<u64> {
    if let Some((len, json)) = start.split_first_chunk()
        && json.trim_ascii_start().first().is_none_or(|first| *first == b'{')
    {
        return Ok(u64::from_le_bytes(*len));
    }
    if let [b'P', b'K', 3, 4, ..] | [0x80, 2..=5, ..] = start {
        bail!(BadFile: "it is not a safetensors file, but a pickle or a ZIP archive. If it is a PyTorch checkpoint, {CONVERT_PICKLE}");
    }
    match start.starts_with(b"GGUF").then_some("a GGUF file").or_else(|| foreign::identify(start)) {
        Some(kind) => bail!(BadFile: "it is not a safetensors file, but {kind}"),
        None => bail!(BadFile: "it is not a safetensors file, which starts with a length and a JSON header"),
    }
}

impl Shard {
    pub fn open(path: &Path) -> Result<Self> {
        Self::read_header(path).map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))
    }

    fn read_header(path: &Path) -> Result<Self> {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        let status = file.metadata()?;
        file.by_ref().take(foreign::SAMPLE as u64).read_to_end(&mut start)?;
        let len = header_len(&start)?;
        ensure!(len <= MAX_JSON_BYTES, BadFile: "its header claims {len} bytes, above the limit of {MAX_JSON_BYTES}");

        let mut rest = Cursor::new(start.split_off(size_of::<u64>())).chain(file);
        let mut json = read_json(&mut rest, len)?;
        let data_start = (size_of::<u64>() + json.len()) as u64;
        ensure!(json.len() as u64 == len, BadFile: "it ends at byte {data_start}, inside a header of {len} bytes");
        while json.pop_if(|padding| *padding == 0).is_some() {}
        let header: Metadata =
            serde_json::from_slice(&json).map_err(|error| error!(BadFile: "its header is damaged: {error}"))?;

        let data = Data::new(path, &status, data_start, header.data_len() as u64, rest)?;
        let tensors = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        Ok(Self {
            data,
            tensors,
            metadata: header.metadata().iter().flatten().map(|(key, text)| (key.clone(), text.clone())).collect(),
        })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Forgets the other tensors.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.tensors.retain(|name, _| is_kept(name));
    }

    /// Adds the tensors under a prefix, and the keys that `listing` lacks.
    pub fn add_to(self, listing: &mut Listing, prefix: &str) -> Result<()> {
        let mut tensors: Vec<_> = self.tensors.into_iter().collect();
        tensors.sort_by_key(|(_, info)| info.data_offsets);
        for (name, TensorInfo { dtype, shape, data_offsets: (start, end) }) in tensors {
            let known = TYPES.iter().find(|(own, _)| *own == dtype).map(|&(_, known)| known);
            let dtype = known.ok_or_else(|| error!(Unsupported: "ggml has no type for its dtype {dtype:?}"));
            let (name, data) = (format!("{prefix}{name}"), self.data.clone());
            listing.entries.push(Entry {
                name,
                dtype,
                shape,
                data,
                offset: start as u64,
                len: end - start,
                original: None,
            });
        }
        for (key, text) in self.metadata {
            // The metadata is held as a GGUF's, in which these keys cannot be text.
            if !key.is_empty()
                && !key.contains('\0')
                && key != "general.alignment"
                && metadata::get(&listing.metadata, &key).is_none()
            {
                metadata::set(&mut listing.metadata, &key, &text.into(), None)?;
            }
        }
        Ok(())
    }
}
