//! The registry, and plugins.

use std::ffi::{CStr, c_char};

use crate::backend::{BackendPtr, DevicePtr, RawDeviceType, RegistrationPtr, Required};
use crate::capi::args::{optional_string, string};
use crate::error::Result;
use crate::failure::{or_abort, or_log};
use crate::registry;
use crate::sys::file::path_of;

/// Starts a backend on the first GPU, or else the first integrated GPU, or else the CPU.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_init_best() -> BackendPtr {
    or_abort(|| start(registry::best_device(), None))
}

/// Starts a backend on the first device of this type; NULL if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_init_by_type(r#type: RawDeviceType, params: *const c_char) -> BackendPtr {
    // SAFETY: the caller's string is terminated.
    or_abort(|| start(registry::device_of_type(r#type.get()?), unsafe { optional_string(params) }))
}

/// Starts a backend on the device of this name; NULL if there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_init_by_name(name: *const c_char, params: *const c_char) -> BackendPtr {
    // SAFETY: the caller's strings are terminated.
    or_abort(|| unsafe { start(registry::device_named(string(name, "name")?), optional_string(params)) })
}

/// Loads ggml's plugins (`libggml-cuda.so` and so on) from the directory of the executable, that of this library or the
/// working directory, and then the one that the variable GGML_BACKEND_PATH names. The first look at the registry does the
/// same, but for the working directory.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_load_all() {
    // SAFETY: the caller trusts the files in those directories.
    unsafe { registry::load_all(None) }
}

/// `ggml_backend_load_all`, searching only `dir_path` unless that is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_load_all_from_path(dir_path: *const c_char) {
    // SAFETY: the caller's string is terminated, and the caller trusts the files there.
    or_log(|| unsafe { optional_string(dir_path).map(path_of).transpose().map(|folder| registry::load_all(folder)) })
}

/// Loads and registers the plugin at `path`. On failure, logs the cause and returns NULL. A `libggml-cpu` file is not
/// loaded: the built-in CPU backend is returned for it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_load(path: *const c_char) -> RegistrationPtr {
    // SAFETY: the caller's string is terminated, and names a plugin.
    or_log(|| unsafe { registry::load(path_of(string(path, "path")?)?) }.map(Some))
}

/// Takes a family and its devices out of the registry, and closes its plugin. Free its backends and buffers first.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_unload(reg: RegistrationPtr) {
    // SAFETY: the caller has finished with the plugin.
    reg.into_iter().for_each(|reg| unsafe { registry::unregister(reg) });
}

/// Adds a family and its devices to the end of the registry. NULL, or one that is there already, is ignored; one of
/// another API version is refused with a message.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_register(reg: RegistrationPtr) {
    or_log(|| reg.map_or(Ok(()), registry::register))
}

/// Adds one device to the end of the registry, unless it is there already.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_device_register(device: DevicePtr) {
    or_abort(|| device.get().map(registry::register_device))
}

/// How many families of devices are registered. The CPU is, without any call.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_reg_count() -> usize {
    registry::registrations().len()
}

/// The family at `index`, which is below `ggml_backend_reg_count`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_get(index: usize) -> RegistrationPtr {
    or_abort(|| registry::registration_at(index).map(Some))
}

/// The family of this name, in any case, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_reg_by_name(name: *const c_char) -> RegistrationPtr {
    // SAFETY: the caller's string is terminated.
    or_abort(|| unsafe { string(name, "name") }.map(registry::registration_named))
}

/// How many devices are registered.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_backend_dev_count() -> usize {
    registry::devices().len()
}

/// The device at `index`, which is below `ggml_backend_dev_count`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_get(index: usize) -> DevicePtr {
    or_abort(|| registry::device_at(index).map(Some))
}

/// The device of this name, in any case, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_by_name(name: *const c_char) -> DevicePtr {
    // SAFETY: the caller's string is terminated.
    or_abort(|| unsafe { string(name, "name") }.map(registry::device_named))
}

/// The first device of this type, or NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_backend_dev_by_type(r#type: RawDeviceType) -> DevicePtr {
    or_abort(|| r#type.get().map(registry::device_of_type))
}

fn start(device: DevicePtr, params: Option<&CStr>) -> Result<BackendPtr> {
    device.map_or(Ok(None), |device| device.init(params))
}
