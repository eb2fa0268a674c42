//! Opening and saving GGUF files.

use std::ffi::{c_char, c_void};
use std::io::Write;

use libc::FILE;

use super::present;
use crate::capi::args::{array, string};
use crate::failure::{or_abort, or_log};
use crate::gguf::{CallbackReader, Gguf, Input, Loaded, ReaderCallback, TensorData};
use crate::sys::file::{path_of, save};
use crate::sys::stdio::Stream;
use crate::tensor::ContextPtr;

/// What the `gguf_init_from_*` functions make of the tensors.
///
/// C: struct gguf_init_params in gguf.h
#[repr(C)]
#[derive(Clone, Copy)]
pub struct GgufInitParams {
    /// Make the tensors in `*ctx` without reading their data.
    pub no_alloc: bool,
    /// Receives a new context with the file's tensors, for the caller to free, or NULL on failure. If this pointer is
    /// NULL, no tensors are made.
    pub ctx: *mut ContextPtr,
}

impl GgufInitParams {
    fn wanted(self) -> TensorData {
        match (self.ctx.is_null(), self.no_alloc) {
            (true, _) => TensorData::Ignore,
            (false, true) => TensorData::Describe,
            (false, false) => TensorData::Read,
        }
    }

    /// Hands what was loaded over to C, which supplied these parameters.
    fn deliver(self, loaded: Option<Loaded>) -> *mut Gguf {
        let (gguf, context) = loaded.unzip();
        if !self.ctx.is_null() {
            // SAFETY: the caller of the export made the pointer writable.
            unsafe { self.ctx.write(context.flatten().map_or(ContextPtr::NULL, ContextPtr::new)) };
        }
        gguf.map_or(std::ptr::null_mut(), |gguf| Box::into_raw(Box::new(gguf)))
    }
}

/// Makes a GGUF context without keys or tensors, to be filled and written.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_init_empty() -> *mut Gguf {
    Box::into_raw(Box::default())
}

/// Reads the file `fname`. If that fails, it logs the path, the place in the file and the cause, and returns NULL.
/// The tensor data is read, and must be present, only if `params` asks for it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_init_from_file(fname: *const c_char, params: GgufInitParams) -> *mut Gguf {
    // SAFETY: the path is a string.
    params.deliver(or_log(|| Gguf::open(path_of(unsafe { string(fname, "path")? })?, params.wanted()).map(Some)))
}

/// `gguf_init_from_file` for a GGUF that starts at the current position of `file`, which stays open.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_init_from_file_ptr(file: *mut FILE, params: GgufInitParams) -> *mut Gguf {
    // SAFETY: the file is open.
    params.deliver(or_log(|| Gguf::read_stream(unsafe { Stream::new(file)? }, params.wanted()).map(Some)))
}

/// `gguf_init_from_file` for the `size` bytes at `data`. They are copied, so they may be freed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_init_from_buffer(
    data: *const c_void,
    size: usize,
    params: GgufInitParams,
) -> *mut Gguf {
    params.deliver(or_log(|| {
        // SAFETY: the buffer has `size` bytes.
        let mut bytes = unsafe { array(data.cast::<u8>(), size, "buffer")? };
        Gguf::read(Input::new(&mut bytes, 0, size as u64), params.wanted()).map(Some)
    }))
}

/// `gguf_init_from_file` for bytes that `callback` supplies. It is asked for them in order, at most `max_chunk_read` at a
/// time (0 sets no limit), and never for any beyond `max_expected_size`, which also bounds the memory taken.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_init_from_callback(
    callback: ReaderCallback,
    userdata: *mut c_void,
    max_chunk_read: usize,
    max_expected_size: u64,
    params: GgufInitParams,
) -> *mut Gguf {
    params.deliver(or_log(|| {
        // SAFETY: the caller vouches for the callback.
        let mut reader = unsafe { CallbackReader::new(callback, userdata, max_chunk_read)? };
        Gguf::read(Input::new(&mut reader, 0, max_expected_size), params.wanted()).map(Some)
    }))
}

/// Frees the GGUF context, but not the `ggml_context` that was made with it. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_free(ctx: *mut Gguf) {
    if !ctx.is_null() {
        // SAFETY: it came from a `gguf_init_*` function, and the caller gives it up.
        drop(unsafe { Box::from_raw(ctx) });
    }
}

/// The version of the format: 2 or 3.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_version(ctx: Option<&Gguf>) -> u32 {
    or_abort(|| Ok(present(ctx)?.version))
}

/// What the offsets of the data and of each tensor are multiples of: the value of `general.alignment`, or else 32.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_alignment(ctx: Option<&Gguf>) -> usize {
    or_abort(|| Ok(present(ctx)?.metadata.alignment()))
}

/// Where the tensor data starts in the file that was read. If it has no tensors, this is the unpadded end of the keys.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_data_offset(ctx: Option<&Gguf>) -> usize {
    or_abort(|| Ok(present(ctx)?.data_offset))
}

/// Saves the context as `fname`; with `only_meta`, just the part before the tensor data, which the caller can append.
/// A failure is logged, returns false, and leaves an earlier regular file of that name whole.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_write_to_file(ctx: Option<&Gguf>, fname: *const c_char, only_meta: bool) -> bool {
    or_log(|| {
        // SAFETY: the path is a string.
        let (gguf, path) = (present(ctx)?, path_of(unsafe { string(fname, "path")? })?);
        save(path, |file| gguf.write(file, only_meta)).map(|()| true)
    })
}

/// `gguf_write_to_file` at the current position of `file`, which is flushed and stays open.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_write_to_file_ptr(ctx: Option<&Gguf>, file: *mut FILE, only_meta: bool) -> bool {
    or_log(|| {
        // SAFETY: the file is open.
        let mut stream = unsafe { Stream::new(file)? };
        present(ctx)?.write(&mut stream, only_meta)?;
        stream.flush()?;
        Ok(true)
    })
}

/// Bytes before the tensor data, padding included, in the file that the context would be saved as.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_meta_size(ctx: Option<&Gguf>) -> usize {
    or_abort(|| present(ctx)?.written_size(true))
}

/// Stores those `gguf_get_meta_size` bytes at `data`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn gguf_get_meta_data(ctx: Option<&Gguf>, data: *mut c_void) {
    or_abort(|| {
        let gguf = present(ctx)?;
        ensure!(!data.is_null(), "the destination is NULL");
        // SAFETY: the caller has made room for this many bytes.
        gguf.write(&mut unsafe { std::slice::from_raw_parts_mut(data.cast::<u8>(), gguf.written_size(true)?) }, true)
    })
}
