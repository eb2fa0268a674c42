//! Weights by name.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::array::{ArrayPtr, made};
use crate::backend::DevicePtr;
use crate::capi::args::{optional_string, string};
use crate::capi::boxed::Boxed;
use crate::error::Result;
use crate::failure::{or_abort, or_report};
use crate::gguf::RawValueType;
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
    /// What C has been shown of the tensors whose type ggml lacks.
    widened: HashMap<String, Tensor>,
    /// The last text of the metadata that C has asked for.
    answer: CString,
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

    fn shown(&self, name: &str) -> Result<TensorPtr> {
        let Checkpoint { weights, widened, .. } = &mut *self.lock()?;
        let tensor = weights.get(name)?;
        let shown = match tensor.dtype().widened().filter(|&dtype| dtype != tensor.dtype()) {
            Some(dtype) => widened.entry(name.into()).or_insert(tensor.astype(dtype)?),
            None => &tensor,
        };
        Ok(shown.ggml_tensor()?.into())
    }

    fn set(&self, name: &str, tensor: Option<Tensor>) -> Result<()> {
        let mut checkpoint = self.lock()?;
        checkpoint.names = None;
        checkpoint.widened.remove(name);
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
/// `quantize` is NULL, or the name of a type such as "q8_0": each float matrix is converted to that, or to a similar
/// type whose blocks fit its rows. `device` is NULL for the CPU, where quantized weights go into the repacking buffer.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_load(
    path: *const c_char,
    quantize: *const c_char,
    device: DevicePtr,
) -> CheckpointPtr {
    // SAFETY: both are strings or null.
    or_report(|| unsafe { load(path, quantize, device, &mut |_, _| false) })
}

/// Is told how many of the files' bytes are done, and how many there are. It returns true to stop.
///
/// C: ggml_rs_progress_callback in ggml-rs.h
pub type ProgressCallback = Option<unsafe extern "C-unwind" fn(done: u64, total: u64, user_data: *mut c_void) -> bool>;

/// `ggml_rs_checkpoint_load` that calls `progress` on this thread after each tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_load_reporting(
    path: *const c_char,
    quantize: *const c_char,
    device: DevicePtr,
    progress: ProgressCallback,
    user_data: *mut c_void,
) -> CheckpointPtr {
    // SAFETY: both are strings or null, and the callback accepts its data.
    or_report(|| unsafe {
        load(path, quantize, device, &mut |done, total| {
            progress.is_some_and(|progress| progress(done, total, user_data))
        })
    })
}

/// # Safety
/// As for [`string`], for both.
unsafe fn load(
    path: *const c_char,
    quantize: *const c_char,
    device: DevicePtr,
    stops: &mut dyn FnMut(u64, u64) -> bool,
) -> Result<CheckpointPtr> {
    // SAFETY: the caller's promise.
    let (path, quantize) = unsafe { (string(path, "path")?, optional_string(quantize)) };
    let options = LoadOptions {
        quantize: quantize.map(|name| name.to_string_lossy().parse()).transpose()?,
        device: device.map(Device),
    };
    let progress =
        |done, total| if stops(done, total) { Err(error!(Io: "the loading was interrupted")) } else { Ok(()) };
    let weights = Weights::load_reporting(path_of(path)?, options, progress)?;
    Ok(Boxed::new(Mutex::new(Checkpoint { weights, ..Checkpoint::default() })))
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

/// Writes GGUF if the path ends in ".gguf", and otherwise safetensors. Both keep the metadata. GGUF
/// refuses a name above 63 bytes. On a failure it reports the reason and returns false, and an earlier file stays whole.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_save(checkpoint: CheckpointPtr, path: *const c_char) -> bool {
    // SAFETY: the path is a string.
    or_report(|| checkpoint.weights()?.save(path_of(unsafe { string(path, "path") }?)?).map(|()| true))
}

/// The name at `index` in their sorted order, or NULL past the last. It lives until the checkpoint changes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_name(checkpoint: CheckpointPtr, index: usize) -> *const c_char {
    or_abort(|| {
        let Checkpoint { weights, names, .. } = &mut *checkpoint.lock()?;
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
/// is missing is a mistake, whose message offers the nearest ones. A type that ggml lacks is widened.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_tensor(checkpoint: CheckpointPtr, name: *const c_char) -> TensorPtr {
    // SAFETY: the name is a string.
    or_abort(|| checkpoint.shown(unsafe { text(name) }?))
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

/// A value of the metadata as JSON, or NULL if there is none. Unless `item_type` is NULL, it gets the `enum gguf_type` of the
/// value's items. A `key` of NULL gives the list of all keys. The text lives until the next call for this checkpoint.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_metadata(
    checkpoint: CheckpointPtr,
    key: *const c_char,
    item_type: *mut c_int,
) -> *const c_char {
    or_abort(|| {
        let Checkpoint { weights, answer, .. } = &mut *checkpoint.lock()?;
        let found = match key.is_null() {
            true => Some((weights.metadata_keys().into(), crate::gguf::ValueType::String)),
            // SAFETY: the key is a string.
            false => weights.typed_metadata(unsafe { text(key) }?),
        };
        let Some((value, own_type)) = found else { return Ok(std::ptr::null()) };
        // SAFETY: it is null or has room for the type.
        unsafe { item_type.as_mut() }.into_iter().for_each(|item_type| *item_type = own_type as c_int);
        *answer = c_text(value.to_string());
        Ok(answer.as_ptr())
    })
}

/// Sets a value of the metadata from JSON, or with "null" removes it. `item_type` is an `enum gguf_type`, or -1: the key then
/// keeps its type if the value fits that, and otherwise gets the usual one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_set_metadata(
    checkpoint: CheckpointPtr,
    key: *const c_char,
    json: *const c_char,
    item_type: c_int,
) {
    or_abort(|| {
        // SAFETY: both are strings.
        let (key, json) = unsafe { (text(key)?, string(json, "value")?) };
        let value = serde_json::from_slice(json.to_bytes())
            .map_err(|error| error!("the value for {key:?} is not JSON: {error}"))?;
        let item_type = (item_type != -1).then(|| RawValueType::new(item_type).get()).transpose()?;
        checkpoint.lock()?.weights.set_typed_metadata(key, &value, item_type)
    })
}

/// Gives `checkpoint` the metadata of `source` in place of its own.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_checkpoint_copy_metadata(checkpoint: CheckpointPtr, source: CheckpointPtr) {
    or_abort(|| {
        let source = source.weights()?;
        checkpoint.lock()?.weights.copy_metadata(&source);
        Ok(())
    })
}
