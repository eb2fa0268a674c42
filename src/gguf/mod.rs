//! GGUF, the file format for models: typed metadata, a table of tensors, and their data.

pub mod foreign;
mod input;
mod load;
mod metadata;
mod parse;
mod tensors;
#[cfg(test)]
mod tests;
mod value;
mod write;

pub use input::Input;
pub use load::{BLOB_NAME, CallbackReader, Loaded, ReaderCallback, TensorData};
pub use metadata::{Key, Metadata};
pub use tensors::{TensorInfo, TensorTable};
pub use value::{RawValueType, Value, ValueType};

const MAGIC: [u8; 4] = *b"GGUF";
const VERSION: u32 = 3;

/// Everything in a file but the tensors' data.
///
/// C: struct gguf_context
pub struct Gguf {
    pub version: u32,
    pub metadata: Metadata,
    pub tensors: TensorTable,
    /// Where the data starts in the file that this was read from; otherwise 0.
    pub data_offset: usize,
}

impl Default for Gguf {
    fn default() -> Self {
        Self { version: VERSION, metadata: Metadata::default(), tensors: TensorTable::default(), data_offset: 0 }
    }
}

impl Gguf {
    /// Where tensor `id` starts, from the start of the data.
    pub fn tensor_offset(&self, id: i64) -> crate::error::Result<usize> {
        self.tensors.get(id)?;
        self.tensors.offset(id as usize, self.metadata.alignment())
    }
}

/// Text from a file as a message shows it: quoted, on one line, and short.
fn quoted(text: &[u8]) -> String {
    const SHOWN: usize = 100;
    let start = String::from_utf8_lossy(&text[..text.len().min(SHOWN)]);
    format!("'{}{}'", start.escape_debug(), if text.len() > SHOWN { "..." } else { "" })
}

/// What C sees of `text`.
fn until_nul(text: &[u8]) -> &[u8] {
    text.split(|&byte| byte == 0).next().unwrap_or(text)
}
