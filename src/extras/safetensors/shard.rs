//! Reads one safetensors file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use safetensors::tensor::{Metadata, TensorInfo};

use crate::error::Result;
use crate::gguf::foreign;

/// The format's own limit on a header, applied to an index too.
pub const MAX_JSON_BYTES: u64 = 100_000_000;

/// A file whose header has been read.
pub struct Shard {
    pub path: PathBuf,
    tensors: BTreeMap<String, TensorInfo>,
    data: Data,
}

enum Data {
    /// A checkpoint may have more shards than a process may open, so a file is closed until its data is read.
    File { start: u64, version: Version },
    /// A pipe, which has been read up to its data.
    Stream(Box<dyn Read>),
}

/// A file's size and the time of its last change.
type Version = (u64, Option<SystemTime>);

fn version_of(status: &std::fs::Metadata) -> Version {
    (status.len(), status.modified().ok())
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

        let data = if status.is_file() {
            let (needed, held) = (header.data_len() as u64, status.len().saturating_sub(data_start));
            ensure!(needed <= held, BadFile: "it ends early: its tensors need {needed} bytes, but only {held} follow the header");
            Data::File { start: data_start, version: version_of(&status) }
        } else {
            Data::Stream(Box::new(rest))
        };
        let tensors = header.tensors().into_iter().map(|(name, info)| (name, info.clone())).collect();
        Ok(Self { path: path.into(), tensors, data })
    }

    pub fn holds(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// Forgets the other tensors.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.tensors.retain(|name, _| is_kept(name));
    }

    /// The tensors, in the order of their data.
    pub fn tensors(&self) -> Vec<(&String, &TensorInfo)> {
        let mut tensors: Vec<_> = self.tensors.iter().collect();
        tensors.sort_by_key(|(_, info)| info.data_offsets);
        tensors
    }

    pub fn into_reader(self) -> Result<DataReader> {
        let input = match self.data {
            Data::Stream(stream) => Input::Stream(stream),
            Data::File { start, version } => {
                let mut file = File::open(&self.path)?;
                ensure!(version_of(&file.metadata()?) == version, Io: "it has changed since its header was read");
                file.seek_relative(start as i64)?;
                Input::File(file)
            }
        };
        Ok(DataReader { input, position: 0 })
    }
}

/// Reads a shard's data from start to end.
pub struct DataReader {
    input: Input,
    position: usize,
}

enum Input {
    File(File),
    Stream(Box<dyn Read>),
}

impl DataReader {
    /// Reads from `offset` in the data, which must not lie before the end of the last read.
    pub fn read(&mut self, offset: usize, target: &mut [u8]) -> Result<()> {
        let skipped = (offset - self.position) as u64;
        let outcome = match &mut self.input {
            Input::File(file) => file.seek_relative(skipped as i64).and_then(|()| file.read_exact(target)),
            Input::Stream(stream) => {
                io::copy(&mut stream.take(skipped), &mut io::sink()).and_then(|_| stream.read_exact(target))
            }
        };
        self.position = offset + target.len();
        outcome.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => error!(BadFile: "it ends early, before byte {} of its data", self.position),
            _ => error.into(),
        })
    }
}
