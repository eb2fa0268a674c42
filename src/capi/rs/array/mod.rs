//! Lazy arrays: making, computing and reading them.

pub mod attention;
pub mod index;
pub mod nn;
pub mod ops;
pub mod runs;

use std::any::type_name;
use std::ffi::{c_int, c_void};
use std::rc::Rc;

use crate::backend::{DevicePtr, Required};
use crate::capi::args::{array, array_mut};
use crate::capi::boxed::Boxed;
use crate::cpu::AbortCallback;
use crate::error::Result;
use crate::failure::{or_abort, or_abort_in};
use crate::lazy::{self, DType, Device, Tensor};
use crate::tensor::{ConstTensorPtr, ContextPtr, TensorPtr};

/// C: struct ggml_rs_array *
pub type ArrayPtr = Boxed<Tensor>;

impl ArrayPtr {
    pub(super) fn get(&self) -> Result<&Tensor> {
        self.named("array")
    }
}

/// Runs the body of an export that returns a new reference.
pub(super) fn made<F: FnOnce() -> Result<Tensor>>(body: F) -> ArrayPtr {
    or_abort_in(type_name::<F>(), || body().map(Boxed::new))
}

/// # Safety
/// As for [`array`].
unsafe fn arrays<'a>(items: *const ArrayPtr, len: usize) -> Result<Vec<&'a Tensor>> {
    // SAFETY: the caller's promise.
    unsafe { array(items, len, "list of arrays") }?.iter().map(ArrayPtr::get).collect()
}

/// An array with a copy of `size` bytes, in which the last axis varies fastest. Here and below, a type is a number of
/// `enum ggml_type` or of `enum ggml_rs_type`.
///
/// An array is lazy, has NumPy's shapes and broadcasting, and may be shared between threads. Each function that returns
/// one returns a new reference, for `ggml_rs_array_free`, or NULL after a mistake in the recoverable mode.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_new(
    r#type: c_int,
    n_axes: usize,
    shape: *const usize,
    data: *const c_void,
    size: usize,
) -> ArrayPtr {
    // SAFETY: the arrays have those lengths.
    made(|| unsafe {
        Tensor::from_bytes(DType::numbered(r#type)?, array(shape, n_axes, "shape")?, array(data.cast(), size, "data")?)
    })
}

/// Random F32: from 0 to below 1, or if `normal` with a mean of 0 and a variance of 1.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_random(
    n_axes: usize,
    shape: *const usize,
    seed: u64,
    normal: bool,
) -> ArrayPtr {
    let draw = if normal { Tensor::normal } else { Tensor::uniform };
    // SAFETY: the shape has that length.
    made(|| draw(unsafe { array(shape, n_axes, "shape") }?, seed))
}

/// Random F32 from 0 to below 1, whose seed is an array with one integer. A graph can so be given another at each run.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_uniform(n_axes: usize, shape: *const usize, seed: ArrayPtr) -> ArrayPtr {
    // SAFETY: the shape has that length.
    made(|| Tensor::uniform_from(unsafe { array(shape, n_axes, "shape") }?, seed.get()?))
}

/// A copy of any view on any device, with `ggml_n_dims` axes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_from_tensor(tensor: ConstTensorPtr) -> ArrayPtr {
    // SAFETY: the tensor is live.
    made(|| unsafe { Tensor::from_ggml(tensor) })
}

/// Computes an array, and copies it into a new tensor of a context that gives its tensors data. A type that ggml lacks is
/// widened, and of more than four axes the outer ones become one.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_to_tensor(ctx: ContextPtr, a: ArrayPtr) -> TensorPtr {
    // SAFETY: the context is live.
    or_abort(|| unsafe { a.get()?.to_ggml(ctx) })
}

/// A copy of DLPack's `DLTensor`, which lies in the CPU's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_from_dlpack(tensor: *const c_void) -> ArrayPtr {
    // SAFETY: it is null or a `DLTensor`.
    made(|| unsafe { Tensor::from_dlpack(tensor) })
}

/// Computes an array, and returns a copy as DLPack's `DLManagedTensor`, whose deleter the caller calls.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_to_dlpack(a: ArrayPtr) -> *mut c_void {
    or_abort(|| a.get()?.to_dlpack())
}

/// Gives up a reference. Arrays that were derived from this one stay valid. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_free(a: ArrayPtr) {
    // SAFETY: the caller gives the reference up.
    unsafe { a.free() }
}

/// The type of the elements.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_type(a: ArrayPtr) -> c_int {
    or_abort(|| Ok(a.get()?.dtype().number()))
}

/// Writes the lengths, the outermost first, to `shape`, which has room for eight. Returns how many there are.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_shape(a: ArrayPtr, shape: *mut usize) -> usize {
    or_abort(|| {
        let lengths = a.get()?.shape();
        // SAFETY: the caller has room for any shape.
        unsafe { array_mut(shape, lengths.len(), "shape") }?.copy_from_slice(lengths);
        Ok(lengths.len())
    })
}

/// Computes several arrays at once, so that what they share is computed once. Returns whether that worked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_eval(n_arrays: usize, list: *const ArrayPtr) -> bool {
    // SAFETY: the list has that length.
    or_abort(|| Tensor::eval(&unsafe { arrays(list, n_arrays) }?).map(|()| true))
}

/// Computes an array, and copies its values, which take `size` bytes. Returns whether that worked.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_read(a: ArrayPtr, data: *mut c_void, size: usize) -> bool {
    // SAFETY: the caller has room for `size` bytes.
    or_abort(|| a.get()?.read_into(unsafe { array_mut(data.cast(), size, "data") }?).map(|()| true))
}

/// Computes an array, and returns its values as a tensor to read. That lives as long as the array, or for a parameter until
/// its next step. Booleans are I8. Another type that ggml lacks must be converted first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_tensor(a: ArrayPtr) -> TensorPtr {
    or_abort(|| Ok(a.get()?.ggml_tensor()?.into()))
}

/// Computes an array, and returns a constant copy on `device`. Work goes to the device that holds its weights.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_to(a: ArrayPtr, device: DevicePtr) -> ArrayPtr {
    made(|| a.get()?.to(Device(device.get()?)))
}

/// Sets the threads for computing arrays, in the whole process. 0 means one for each processor, and a negative count changes
/// nothing. Returns the count that now holds.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_array_threads(n_threads: c_int) -> usize {
    usize::try_from(n_threads).into_iter().for_each(lazy::set_threads);
    lazy::threads()
}

/// How many nodes, apart from views, the calling thread has computed for arrays. It measures work without a clock.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_rs_array_computed_nodes() -> u64 {
    lazy::computed_nodes()
}

/// While the calling thread computes arrays, it calls `callback` between nodes, about 50 times a second. If that returns
/// true the computation fails with `GGML_RS_ERROR_IO`, and can be asked for again. NULL removes the callback.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_rs_array_set_interrupt(callback: AbortCallback, data: *mut c_void) {
    // SAFETY: the callback accepts its data until it is replaced.
    lazy::set_interrupt(callback.map(|callback| Rc::new(move || unsafe { callback(data) }) as _));
}
