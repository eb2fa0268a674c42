//! Finds the files of a checkpoint and reads their headers.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::Value;

use crate::error::Result;
use crate::gguf::foreign;
use crate::sys::memory::try_filled;

/// The format's own limit on a header, applied to an index too.
const MAX_JSON_BYTES: u64 = 100_000_000;

/// One safetensors file, whose header has been checked against its size.
pub struct Shard {
    pub path: PathBuf,
    file: File,
    header: Metadata,
    data_start: u64,
}

/// Opens a single file, the shards that an index lists, or the checkpoint in a folder.
pub fn open_all(path: &Path) -> Result<Vec<Shard>> {
    if path.is_dir() {
        let names = ["model.safetensors.index.json", "model.safetensors"];
        let found = names.iter().map(|name| path.join(name)).find(|path| path.is_file());
        return open_all(
            &found.ok_or_else(|| error!(Io: "'{}' holds neither {}", path.display(), names.join(" nor ")))?,
        );
    }
    if path.extension().is_none_or(|extension| extension != "json") {
        return Ok(vec![Shard::open(path)?]);
    }
    let index = read_index(path).map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))?;
    let open = |(file, names): (String, Vec<String>)| {
        let shard = Shard::open(&path.with_file_name(file))?;
        match names.iter().find(|name| shard.header.info(name).is_none()) {
            Some(name) => {
                bail!(BadFile: "'{}' lacks the tensor {name:?}, which the index puts there", shard.path.display())
            }
            None => Ok(shard),
        }
    };
    index.into_iter().map(open).collect()
}

/// The names of the tensors in each shard.
fn read_index(path: &Path) -> Result<BTreeMap<String, Vec<String>>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let json: Value =
        serde_json::from_slice(&read_json(&mut file, size)?).map_err(|error| error!(BadFile: "{error}"))?;
    let map =
        json["weight_map"].as_object().ok_or_else(|| error!(BadFile: "it has no \"weight_map\", so it is no index"))?;
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in map {
        // An index comes from a stranger, so it may not lead out of its folder.
        let file = value.as_str().filter(|file| Path::new(file).file_name().is_some_and(|plain| plain == *file));
        let file = file.ok_or_else(|| error!(BadFile: "the shard of {name:?} is {value}, not a plain file name"))?;
        shards.entry(file.to_owned()).or_default().push(name.clone());
    }
    Ok(shards)
}

fn read_json(file: &mut File, len: u64) -> Result<Vec<u8>> {
    ensure!(len <= MAX_JSON_BYTES, BadFile: "its JSON has {len} bytes, above the limit of {MAX_JSON_BYTES}");
    let mut json = try_filled(0, len as usize)?;
    file.read_exact(&mut json)?;
    while json.pop_if(|padding| *padding == 0).is_some() {}
    Ok(json)
}

/// The header's length, if the file starts as a safetensors file does.
fn header_len(start: &[u8]) -> Result<u64> {
    if let Some((len, json)) = start.split_first_chunk()
        && json.trim_ascii_start().first().is_none_or(|first| *first == b'{')
    {
        return Ok(u64::from_le_bytes(*len));
    }
    match start.starts_with(b"GGUF").then_some("a GGUF file").or_else(|| foreign::identify(start)) {
        Some(kind) => bail!(BadFile: "it is not a safetensors file, but {kind}"),
        None => bail!(BadFile: "it is not a safetensors file, which starts with a length and a JSON header"),
    }
}

impl Shard {
    fn open(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> {
            let mut file = File::open(path)?;
            let (size, mut start) = (file.metadata()?.len(), Vec::new());
            file.by_ref().take(foreign::SAMPLE as u64).read_to_end(&mut start)?;
            let len = header_len(&start)?;
            let held = size.checked_sub(len.saturating_add(8));
            let held = held.ok_or_else(|| error!(BadFile: "it ends at byte {size}, inside a header of {len} bytes"))?;
            file.seek(SeekFrom::Start(8))?;
            let header: Metadata = serde_json::from_slice(&read_json(&mut file, len)?)
                .map_err(|error| error!(BadFile: "its header is damaged: {error}"))?;
            let needed = header.data_len() as u64;
            ensure!(needed <= held, BadFile: "it ends early: its tensors need {needed} bytes, but only {held} follow the header");
            Ok(Self { path: path.into(), file, header, data_start: 8 + len })
        };
        read().map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))
    }

    /// The tensors, in the order of their data.
    pub fn tensors(&self) -> Vec<(String, &TensorInfo)> {
        let mut tensors: Vec<_> = self.header.tensors().into_iter().collect();
        tensors.sort_unstable_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
        tensors
    }

    /// Reads from `offset` in the data section.
    pub fn read(&self, offset: usize, target: &mut [u8]) -> Result<()> {
        let mut file = &self.file;
        file.seek(SeekFrom::Start(self.data_start + offset as u64))?;
        Ok(file.read_exact(target)?)
    }
}
