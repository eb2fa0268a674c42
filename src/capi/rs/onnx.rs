//! ONNX models. The exports are there without the feature `onnx` too, and loading then says that it is missing.

use std::ffi::{c_char, c_int, c_void};

use super::array::ArrayPtr;
use crate::capi::args::{array, array_mut, optional_string, string};
use crate::capi::boxed::Boxed;
use crate::capi::onnx_model::{Loaded, Origin};
use crate::failure::{or_abort, or_report};
use crate::sys::file::path_of;

/// C: struct ggml_rs_onnx *
pub type OnnxPtr = Boxed<Loaded>;

/// An input or an output of an ONNX model.
///
/// C: struct ggml_rs_onnx_port in ggml-rs.h
#[repr(C)]
pub struct OnnxPort {
    pub name: *const c_char,
    /// As in `ggml_rs_array_new`, or -1 if the model does not state it.
    pub r#type: c_int,
    /// -1 if the model does not state it.
    pub n_axes: c_int,
    /// The outermost first. An axis of any length has -1.
    pub shape: [i64; 8],
    /// Such as "batch_size" for an axis of any length, and otherwise empty.
    pub axis_names: [*const c_char; 8],
}

/// Loads an ONNX file, and any external data from its folder. On a failure it reports the reason and returns NULL. The
/// reason lists everything in the model that ggml lacks.
///
/// `quantize` is NULL, or the name of a type such as "q8_0" for the weights of matrix products. With `rewrites`, attention,
/// norms and the like are recognised in their pieces, which is faster.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_load(
    path: *const c_char,
    quantize: *const c_char,
    rewrites: bool,
) -> OnnxPtr {
    // SAFETY: both are strings or null.
    or_report(|| unsafe {
        let path = path_of(string(path, "path")?)?;
        Loaded::new(Origin::Path(path), optional_string(quantize), rewrites).map(Boxed::new)
    })
}

/// `ggml_rs_onnx_load` for the bytes of a file without external data. They are not needed afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_load_bytes(
    data: *const c_void,
    size: usize,
    quantize: *const c_char,
    rewrites: bool,
) -> OnnxPtr {
    // SAFETY: the data has that size, and `quantize` is a string or null.
    or_report(|| unsafe {
        Loaded::new(Origin::Bytes(array(data.cast(), size, "data")?), optional_string(quantize), rewrites)
            .map(Boxed::new)
    })
}

/// Describes an input, or returns NULL past the last. The description lives as long as the model.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_input(model: OnnxPtr, index: usize) -> *const OnnxPort {
    or_abort(|| Ok(model.named("model")?.inputs.get(index).map_or(std::ptr::null(), std::ptr::from_ref)))
}

/// `ggml_rs_onnx_input` for the outputs.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_output(model: OnnxPtr, index: usize) -> *const OnnxPort {
    or_abort(|| Ok(model.named("model")?.outputs.get(index).map_or(std::ptr::null(), std::ptr::from_ref)))
}

/// Runs a model on an array for each of its inputs, by their names, and writes a new reference for each of its first
/// `n_outputs` outputs. On a failure it reports the reason and returns false. Several threads may run one model at once.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_run(
    model: OnnxPtr,
    n_inputs: usize,
    names: *const *const c_char,
    inputs: *const ArrayPtr,
    n_outputs: usize,
    outputs: *mut ArrayPtr,
) -> bool {
    // SAFETY: the lists have those lengths, the names are strings, and the inputs are done with before the outputs are written.
    or_report(|| unsafe {
        let mut named = Vec::new();
        for (&name, input) in array(names, n_inputs, "names")?.iter().zip(array(inputs, n_inputs, "inputs")?) {
            named.push((string(name, "name")?, input.get()?));
        }
        let results = model.named("model")?.run(&named, n_outputs)?;
        let room = array_mut(outputs, n_outputs, "outputs")?;
        room.iter_mut().zip(results).for_each(|(place, result)| *place = Boxed::new(result));
        Ok(true)
    })
}

/// How often a kind of fused operation was recognised when the model last ran: "attention", "batch_norm",
/// "dynamic_int8", "gelu", "layer_norm", "qdq", "rms_norm", "rope" or "silu".
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_rewrites(model: OnnxPtr, kind: *const c_char) -> usize {
    // SAFETY: the kind is a string.
    or_abort(|| Ok(model.named("model")?.rewrites(unsafe { string(kind, "kind") }?)))
}

/// Frees a model. Its outputs stay valid. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_onnx_free(model: OnnxPtr) {
    // SAFETY: the caller gives the object up.
    unsafe { model.free() }
}
