//! Opens a GGUF from each kind of source, and makes its tensors.

use std::ffi::c_void;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use super::parse::parse;
use super::{Gguf, Input};
use crate::dtype::Type;
use crate::error::Result;
use crate::sys::stdio::Stream;
use crate::tensor::Context;

/// The tensor that holds the data of all the others.
pub const BLOB_NAME: &[u8] = b"GGUF tensor data binary blob";

/// What to make of the tensors.
///
/// cbindgen:ignore
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TensorData {
    /// No context.
    Ignore,
    /// A context of tensors without data.
    Describe,
    /// A context whose first tensor holds all the data, which the others point into.
    Read,
}

/// cbindgen:ignore
pub type Loaded = (Gguf, Option<Context>);

impl Gguf {
    pub fn read(mut input: Input, wanted: TensorData) -> Result<Loaded> {
        let gguf = parse(&mut input)?;
        let context = (wanted != TensorData::Ignore).then(|| gguf.make_tensors(input, wanted == TensorData::Read));
        Ok((gguf, context.transpose()?))
    }

    pub(crate) fn open(path: &Path, wanted: TensorData) -> Result<Loaded> {
        let read = || {
            let file = File::open(path)?;
            let status = file.metadata()?;
            ensure!(!status.is_dir(), Io: "it is a directory, not a file");
            let limit = if status.is_file() { status.len() } else { u64::MAX };
            Self::read(Input::new(&mut BufReader::with_capacity(1 << 16, file), 0, limit), wanted)
        };
        read().map_err(|error| error.context(format_args!("cannot read '{}'", path.display())))
    }

    /// Reads from the stream's position on.
    pub(crate) fn read_stream(mut stream: Stream, wanted: TensorData) -> Result<Loaded> {
        let (start, limit) = stream.rest().unwrap_or((0, u64::MAX));
        Self::read(Input::new(&mut stream, start, limit), wanted)
    }

    fn make_tensors(&self, mut input: Input, with_data: bool) -> Result<Context> {
        let (tensors, alignment) = (self.tensors.all(), self.metadata.alignment());
        let size = if with_data { self.tensors.offset(tensors.len(), alignment)? } else { 0 };
        if with_data {
            input.skip(self.data_offset as u64 - input.position())?;
            for (index, info) in tensors.iter().enumerate() {
                let (end, held) = (self.tensors.offset(index + 1, alignment)?, input.remaining());
                ensure!(
                    end as u64 <= held,
                    BadFile: "{info}: the file ends early: the tensor needs {end} bytes of data from byte {}, but only {held} remain",
                    self.data_offset
                );
            }
        }
        // Clients count on there being no room to spare, and on the data coming first under this name.
        let context =
            Context::new((tensors.len() + usize::from(with_data)) * Context::TENSOR_OVERHEAD + size, !with_data)?;
        let mut data = std::ptr::null_mut();
        if with_data {
            let blob = context.new_tensor(Type::I8, [size, 1, 1, 1])?;
            blob.set_name(BLOB_NAME);
            data = blob.data();
        }
        if size > 0 {
            // SAFETY: the blob has `size` bytes, and nothing else refers to them yet.
            let bytes = unsafe { std::slice::from_raw_parts_mut(data, size) };
            input.fill(bytes).map_err(|error| error.context("tensor data"))?;
        }
        context.set_no_alloc(true);
        for (index, info) in tensors.iter().enumerate() {
            let tensor = context.new_tensor(info.layout().dtype, info.layout().shape)?;
            tensor.set_name(info.name().to_bytes());
            if size > 0 {
                // SAFETY: the offsets and sizes add up to the blob's size.
                unsafe { tensor.set_data(data.add(self.tensors.offset(index, alignment)?)) };
            }
        }
        context.set_no_alloc(!with_data);
        Ok(context)
    }
}

/// Copies up to `len` bytes from `offset` of the file to `output`, and returns how many; 0 means the end or a failure.
///
/// C: gguf_reader_callback_t in gguf.h
pub type ReaderCallback =
    Option<unsafe extern "C-unwind" fn(userdata: *mut c_void, output: *mut c_void, offset: u64, len: usize) -> usize>;

/// cbindgen:ignore
pub struct CallbackReader {
    callback: unsafe extern "C-unwind" fn(*mut c_void, *mut c_void, u64, usize) -> usize,
    userdata: *mut c_void,
    longest: usize,
    offset: u64,
}

impl CallbackReader {
    /// No call asks for more than `longest` bytes, unless that is 0.
    ///
    /// # Safety
    /// `callback` accepts `userdata` while the reader lives.
    pub unsafe fn new(callback: ReaderCallback, userdata: *mut c_void, longest: usize) -> Result<Self> {
        let callback = callback.ok_or_else(|| error!("the callback is NULL"))?;
        Ok(Self { callback, userdata, longest: if longest == 0 { usize::MAX } else { longest }, offset: 0 })
    }
}

impl Read for CallbackReader {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let len = target.len().min(self.longest);
        if len == 0 {
            return Ok(0);
        }
        // SAFETY: promised to `new`, and the target has room for `len` bytes.
        let read = unsafe { (self.callback)(self.userdata, target.as_mut_ptr().cast(), self.offset, len) };
        if read > len {
            return Err(io::Error::other(format!("the callback returned {} for {len} bytes", read as isize)));
        }
        self.offset += read as u64;
        Ok(read)
    }
}
