//! A tensor in a file of either format, and the one reader of its data.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use crate::array::DType;
use crate::error::{Error, Result};
use crate::sys::memory::try_filled;

/// The part of a file after its header.
pub struct Data {
    pub path: PathBuf,
    source: Source,
}

enum Source {
    /// A checkpoint may have more shards than a process may open, so a file is closed until it is read.
    File { start: u64, version: Version },
    /// A pipe, and how much of its data has been read.
    Stream(Mutex<(Box<dyn Read + Send>, u64)>),
}

/// A file's size and the time of its last change.
type Version = (u64, Option<SystemTime>);

fn version_of(status: &std::fs::Metadata) -> Version {
    (status.len(), status.modified().ok())
}

impl Data {
    /// The `len` bytes from `start` on. `rest` stands there, and is kept if the file cannot be opened again.
    pub fn new(
        path: &Path,
        status: &std::fs::Metadata,
        start: u64,
        len: u64,
        rest: impl Read + Send + 'static,
    ) -> Result<Arc<Self>> {
        let held = status.len().saturating_sub(start);
        let source = match status.is_file() {
            true if len > held => {
                bail!(BadFile: "it ends early: its tensors need {len} bytes, but only {held} follow the header")
            }
            true => Source::File { start, version: version_of(status) },
            false => Source::Stream(Mutex::new((Box::new(rest), 0))),
        };
        Ok(Arc::new(Self { path: path.into(), source }))
    }

    /// The entries of a stream must be read in order.
    pub fn is_stream(&self) -> bool {
        matches!(self.source, Source::Stream(_))
    }
}

pub struct Entry {
    pub name: String,
    /// An error if we have no such type.
    pub dtype: Result<DType>,
    /// The slowest axis first.
    pub shape: Vec<usize>,
    pub data: Arc<Data>,
    pub offset: u64,
    pub len: usize,
    /// The type that it had before it was widened to one that the format holds.
    pub original: Option<DType>,
}

/// Fills a slice with the next bytes.
pub type Next<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

impl Entry {
    /// Lets `body` read the data from its start.
    pub fn read(&self, body: impl FnOnce(Next) -> Result<()>) -> Result<()> {
        let end = self.offset + self.len as u64;
        let named = |error: io::Error| match error.kind() {
            ErrorKind::UnexpectedEof => error!(BadFile: "it ends early, before byte {end} of its data"),
            _ => error.into(),
        };
        match &self.data.source {
            Source::File { start, version } => {
                let mut file = File::open(&self.data.path)?;
                ensure!(version_of(&file.metadata()?) == *version, Io: "it has changed since its header was read");
                file.seek(SeekFrom::Start(start + self.offset))?;
                body(&mut |target| file.read_exact(target).map_err(named))
            }
            Source::Stream(stream) => {
                let (stream, position) = &mut *stream.lock().unwrap_or_else(PoisonError::into_inner);
                let skipped = self.offset - std::mem::replace(position, end);
                io::copy(&mut stream.take(skipped), &mut io::sink())?;
                body(&mut |target| stream.read_exact(target).map_err(named))
            }
        }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = try_filled(0, self.len)?;
        self.read(|next| next(&mut bytes)).map(|()| bytes)
    }

    /// Says which tensor of which file an error is about.
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!("tensor {:?} in '{}'", self.name, self.data.path.display()))
    }
}
