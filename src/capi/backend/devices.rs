//! Devices and backend registrations.

use std::ffi::{c_char, c_void};

use crate::backend::{
    BackendPtr, BufferPtr, BufferTypePtr, DeviceProps, DevicePtr, DeviceType, RegistrationPtr, Required,
};
use crate::capi::args::{optional_string, string};
use crate::failure::or_abort;
use crate::tensor::ConstTensorPtr;

/// The device's short, unique name, such as "CPU" or "CUDA0".
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_name(device: DevicePtr) -> *const c_char {
    or_abort(|| Ok(device.get()?.name())).as_ptr()
}

/// The device's model, for people to read.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_description(device: DevicePtr) -> *const c_char {
    or_abort(|| Ok(device.get()?.description())).as_ptr()
}

/// Stores the device's free and total bytes; zeros if it has no memory of its own. Either pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_memory(device: DevicePtr, free: *mut usize, total: *mut usize) {
    let bytes = or_abort(|| Ok(Some(device.get()?.memory()))).unwrap_or_default();
    for (place, bytes) in [(free, bytes.0), (total, bytes.1)].into_iter().filter(|(place, _)| !place.is_null()) {
        // SAFETY: the caller's pointer is writable.
        unsafe { place.write(bytes) }
    }
}

/// What kind of hardware the device is.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_type(device: DevicePtr) -> DeviceType {
    or_abort(|| device.get()?.kind().map(Some)).unwrap_or(DeviceType::Cpu)
}

/// Fills `props`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_get_props(device: DevicePtr, props: *mut DeviceProps) {
    or_abort(|| {
        ensure!(!props.is_null(), "the place for the properties is NULL");
        // SAFETY: the caller's pointer is writable.
        device.get()?.props().map(|found| unsafe { props.write(found) })
    })
}

/// The registration that lists the device.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_backend_reg(device: DevicePtr) -> RegistrationPtr {
    or_abort(|| Ok(device.get()?.registration()))
}

/// Starts a backend on the device; NULL if that fails. The meaning of `params`, which may be NULL, is the device's own.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_init(device: DevicePtr, params: *const c_char) -> BackendPtr {
    // SAFETY: the caller's string is terminated.
    or_abort(|| device.get()?.init(unsafe { optional_string(params) }))
}

/// The memory that the device prefers.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_buffer_type(device: DevicePtr) -> BufferTypePtr {
    or_abort(|| device.get()?.buffer_type().map(Some))
}

/// A type of host memory that the device transfers from quickly, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_host_buffer_type(device: DevicePtr) -> BufferTypePtr {
    or_abort(|| Ok(device.get()?.host_buffer_type()))
}

/// A buffer over `size` bytes of your own, such as a mapped file, for a device with the `buffer_from_host_ptr` capability.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_buffer_from_host_ptr(
    device: DevicePtr,
    ptr: *mut c_void,
    size: usize,
    max_tensor_size: usize,
) -> BufferPtr {
    // SAFETY: the caller keeps the memory alive.
    or_abort(|| unsafe { device.get()?.buffer_from_host(ptr, size, max_tensor_size) })
}

/// Whether the device can compute the node `op`, whose tensors need no data yet.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_supports_op(device: DevicePtr, op: ConstTensorPtr) -> bool {
    or_abort(|| Ok(device.get()?.supports_op(op.get()?)))
}

/// Whether the device can compute on tensors in memory of this type.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_supports_buft(device: DevicePtr, buft: BufferTypePtr) -> bool {
    or_abort(|| Ok(device.get()?.supports_buffer_type(buft.get()?)))
}

/// Whether the node `op` is worth running on the device although its weights must be copied there first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_offload_op(device: DevicePtr, op: ConstTensorPtr) -> bool {
    or_abort(|| Ok(device.get()?.wants_offload(op.get()?)))
}

/// The name of a family of devices, such as "CPU" or "CUDA".
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_name(reg: RegistrationPtr) -> *const c_char {
    or_abort(|| Ok(reg.get()?.name())).as_ptr()
}

/// How many devices the family has.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_dev_count(reg: RegistrationPtr) -> usize {
    or_abort(|| Ok(reg.get()?.device_count()))
}

/// One of the family's devices.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_dev_get(reg: RegistrationPtr, index: usize) -> DevicePtr {
    or_abort(|| reg.get()?.device(index))
}

/// The address of one of the family's extra functions, such as "ggml_backend_set_n_threads", or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_get_proc_address(
    reg: RegistrationPtr,
    name: *const c_char,
) -> *mut c_void {
    // SAFETY: the caller's string is terminated.
    or_abort(|| Ok(reg.get()?.proc_address(unsafe { string(name, "name") }?)))
}
