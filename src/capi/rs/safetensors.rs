//! Loading safetensors checkpoints.

use std::ffi::{CStr, c_char, c_void};

use crate::backend::{BufferPtr, BufferTypePtr, OwnedBuffer};
use crate::capi::args::string;
use crate::error::Error;
use crate::extras::safetensors;
use crate::failure::{Fallback, or_log};
use crate::log::c_text;
use crate::sys::file::path_of;
use crate::tensor::ContextPtr;

/// Returns the name to load a tensor under, which may be `name` itself, or NULL to skip the tensor. The result is copied
/// at once. `problem` is NULL, or says why the tensor cannot be loaded as it stands.
///
/// C: ggml_rs_rename_callback in ggml-rs.h
pub type RenameCallback = Option<
    unsafe extern "C-unwind" fn(name: *const c_char, problem: *const c_char, user_data: *mut c_void) -> *const c_char,
>;

/// A loaded checkpoint. Release it with `ggml_free` and `ggml_backend_buffer_free`.
///
/// C: struct ggml_rs_weights in ggml-rs.h
#[repr(C)]
pub struct LoadedWeights {
    /// A growing context with the tensors, for `ggml_get_tensor`. NULL if loading failed.
    pub ctx: ContextPtr,
    /// Their data, if a buffer type was given and any tensor has elements.
    pub buffer: BufferPtr,
}

impl Fallback for LoadedWeights {
    fn fallback() -> Self {
        Self { ctx: ContextPtr::fallback(), buffer: None }
    }
}

/// Loads a safetensors file, the shards that an index (`*.json`) lists, or the checkpoint in a folder, which has
/// `model.safetensors` or else `model.safetensors.index.json`. The data goes to a new buffer of `buft`, or into the context if
/// that is NULL. Shapes are reversed, so that PyTorch's [out, in] becomes ggml's [in, out].
///
/// It takes F64, F32, F16, BF16, F8_E4M3, I64, I32, I16 and I8, and loads BOOL, U8, U16 and U32 as I8, I16, I32 and I64.
/// A tensor has up to four dimensions and a distinct name of up to 63 bytes. Any other fails the load, with a log message
/// that names it, unless `rename` renames or skips it. `rename` may be NULL. `ggml_rs_checkpoint_load` takes any name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_load_safetensors(
    path: *const c_char,
    buft: BufferTypePtr,
    rename: RenameCallback,
    user_data: *mut c_void,
) -> LoadedWeights {
    let mut ask = |name: &str, problem: Option<&Error>| {
        let Some(rename) = rename else { return Some(name.into()) };
        let (name, problem) = (c_text(name.into()), problem.map(|problem| c_text(problem.to_string())));
        // SAFETY: the callback accepts its data, and returns null or a string.
        unsafe {
            let answer = rename(name.as_ptr(), problem.as_deref().map_or(std::ptr::null(), CStr::as_ptr), user_data);
            (!answer.is_null()).then(|| CStr::from_ptr(answer).to_bytes().into())
        }
    };
    or_log(|| {
        // SAFETY: the path is a string.
        let (context, buffer) = safetensors::load(path_of(unsafe { string(path, "path") }?)?, buft, &mut ask)?;
        Ok(LoadedWeights { ctx: ContextPtr::new(context), buffer: buffer.map(OwnedBuffer::release) })
    })
}
