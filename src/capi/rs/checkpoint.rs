//! Weights by name.

use std::ffi::{CString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::array::{ArrayPtr, made};
use crate::backend::DevicePtr;
use crate::capi::args::{optional_string, string};
use crate::capi::boxed::Boxed;
use crate::error::Result;
use crate::failure::{or_abort, or_report};
use crate::lazy::{Device, LoadOptions, Tensor, Weights};
use crate::log::c_text;
use crate::sys::file::path_of;
use crate::tensor::{ConstTensorPtr, TensorPtr};

/// cbindgen:ignore
#[derive(Default)]
pub struct Checkpoint {
    weights: Weights,
    /// As C strings, from when one is first asked for until the weights change.
    names: Option<Vec<CString>>,
}

/// C: struct ggml_rs_checkpoint *
pub type CheckpointPtr = Boxed<Mutex<Checkpoint>>;

impl CheckpointPtr {
    fn lock(&self) -> Result<MutexGuard<'_, Checkpoint>> {
        Ok(self.named("checkpoint")?.lock().unwrap_or_else(PoisonError::into_inner))
    }

    pub(super) fn weights(&self) -> Result<Weights> {
        Ok(self.lock()?.weights.clone())
    }

    fn set(&self, name: &str, tensor: Option<Tensor>) -> Result<()> {
        let mut checkpoint = self.lock()?;
        checkpoint.names = None;
        match tensor {
            Some(tensor) => checkpoint.weights.insert(name, tensor),
            None => drop(checkpoint.weights.remove(name)),
        }
        Ok(())
    }
}

/// # Safety
/// As for [`string`].
unsafe fn text<'a>(name: *const c_char) -> Result<&'a str> {
    // SAFETY: the caller's promise.
    let name = unsafe { string(name, "name") }?;
    name.to_str().map_err(|_| error!("the name {name:?} is not UTF-8"))
}

/// Loads a GGUF file, or whatever `ggml_rs_load_safetensors` takes, with names of any length. On a failure it reports the
/// reason and returns NULL.
///
/// `quantize` is NULL, or the name of a type such as "q8_0": each float matrix whose rows are whole blocks is converted to
/// that. `device` is NULL for the CPU, where quantized weights go into the repacking buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_load(
    path: *const c_char,
    quantize: *const c_char,
    device: DevicePtr,
) -> CheckpointPtr {
    or_report(|| {
        // SAFETY: both are strings or null.
        let (path, quantize) = unsafe { (string(path, "path")?, optional_string(quantize)) };
        let quantize = quantize.map(|name| name.to_string_lossy().parse()).transpose()?;
        let weights = Weights::load_with(path_of(path)?, LoadOptions { quantize, device: device.map(Device) })?;
        Ok(Boxed::new(Mutex::new(Checkpoint { weights, names: None })))
    })
}

/// A checkpoint without tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_new() -> CheckpointPtr {
    Boxed::new(Mutex::default())
}

/// Frees a checkpoint, and those of its tensors that no array holds. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_free(checkpoint: CheckpointPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { checkpoint.free() }
}

/// Writes GGUF if the path ends in ".gguf", and otherwise safetensors. A GGUF keeps the metadata of the one that was loaded,
/// and refuses a name above 63 bytes. On a failure it reports the reason and returns false, and an earlier file stays whole.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_save(checkpoint: CheckpointPtr, path: *const c_char) -> bool {
    // SAFETY: the path is a string.
    or_report(|| checkpoint.weights()?.save(path_of(unsafe { string(path, "path") }?)?).map(|()| true))
}

/// The name at `index` in their sorted order, or NULL past the last. It lives until the checkpoint changes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_name(checkpoint: CheckpointPtr, index: usize) -> *const c_char {
    or_abort(|| {
        let Checkpoint { weights, names } = &mut *checkpoint.lock()?;
        let names = names.get_or_insert_with(|| weights.iter().map(|(name, _)| c_text(name.into())).collect());
        Ok(names.get(index).map_or(std::ptr::null(), |name| name.as_ptr()))
    })
}

/// Whether there is a tensor of this name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_has(checkpoint: CheckpointPtr, name: *const c_char) -> bool {
    // SAFETY: the name is a string.
    or_abort(|| Ok(checkpoint.weights()?.find(unsafe { text(name) }?).is_some()))
}

/// The tensor of this name, for graphs of your own. It lives until it is replaced or the checkpoint is freed. A name that
/// is missing is a mistake, whose message offers the nearest ones.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_tensor(checkpoint: CheckpointPtr, name: *const c_char) -> TensorPtr {
    // SAFETY: the name is a string.
    or_abort(|| Ok(checkpoint.weights()?.get(unsafe { text(name) }?)?.ggml_tensor()?.into()))
}

/// `ggml_rs_checkpoint_tensor` as a new reference to an array.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_array(checkpoint: CheckpointPtr, name: *const c_char) -> ArrayPtr {
    // SAFETY: the name is a string.
    made(|| checkpoint.weights()?.get(unsafe { text(name) }?))
}

/// Stores a copy of any view on any device under a name. A file will give it `ggml_n_dims` axes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_set_tensor(
    checkpoint: CheckpointPtr,
    name: *const c_char,
    tensor: ConstTensorPtr,
) {
    // SAFETY: the name is a string.
    or_abort(|| checkpoint.set(unsafe { text(name) }?, Some(Tensor::copy_of(tensor.get()?)?)))
}

/// Stores a reference to an array under a name, or with NULL removes the name.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_set_array(
    checkpoint: CheckpointPtr,
    name: *const c_char,
    array: ArrayPtr,
) {
    // SAFETY: the name is a string.
    or_abort(|| checkpoint.set(unsafe { text(name) }?, array.optional().cloned()))
}
