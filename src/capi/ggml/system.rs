//! Aborting, logging, clocks and other services that involve no tensor.

use std::ffi::{c_char, c_void};

use libc::FILE;

use crate::capi::args::string;
use crate::capi::internal::core::ggml_log_callback_default;
use crate::failure::{self, FatalCallback, RawStatus, Status, or_abort};
use crate::log::{self, LogCallback};
use crate::sys::{stdio, time};

/// C: ggml_guid_t
pub type GuidArgument = *mut [u8; 16];

/// Sets the function that receives the message of a fatal error in place of standard error, and returns the previous one.
/// The process aborts when it returns. NULL restores printing.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_set_abort_callback(callback: FatalCallback) -> FatalCallback {
    // SAFETY: the caller vouches for the callback.
    unsafe { failure::set_fatal_callback(callback) }
}

/// Sends all log messages to `log_callback`, which any thread may call. NULL restores printing to standard error.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_set(log_callback: LogCallback, user_data: *mut c_void) {
    // SAFETY: the caller vouches for the callback.
    unsafe { log::set_callback(log_callback, user_data) }
}

/// Reports the current log callback, which is never NULL, and its user data. Either pointer may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_get(log_callback: *mut LogCallback, user_data: *mut *mut c_void) {
    let (callback, data) = log::callback();
    // SAFETY: each pointer is null or writable.
    unsafe {
        if !log_callback.is_null() {
            log_callback.write(callback.or(Some(ggml_log_callback_default)));
        }
        if !user_data.is_null() {
            user_data.write(data);
        }
    }
}

/// Describes a status, in a string that is never freed.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_status_to_string(status: RawStatus) -> *const c_char {
    status.get().map_or(c"GGML status: unknown", Status::text).as_ptr()
}

/// Whether two GUIDs hold the same 16 bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_guid_matches(guid_a: GuidArgument, guid_b: GuidArgument) -> bool {
    // SAFETY: each pointer is null or a GUID.
    let guids = unsafe { guid_a.as_ref().zip(guid_b.as_ref()) };
    or_abort(|| guids.map(|(a, b)| a == b).ok_or_else(|| error!("a GUID is NULL")))
}

/// The version of the ggml interface that this library implements, such as "1.0.0".
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Always "ggml-rs", which tells this library from upstream's, where it is a commit hash.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_commit() -> *const c_char {
    c"ggml-rs".as_ptr()
}

/// Does nothing: the clocks need no set-up.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_time_init() {}

/// Milliseconds on a clock that never runs backwards.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_time_ms() -> i64 {
    time::monotonic_micros() / 1000
}

/// Microseconds on the clock of `ggml_time_ms`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_time_us() -> i64 {
    time::monotonic_micros()
}

/// Processor time that the process has used, in the units of `ggml_cycles_per_ms`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cycles() -> i64 {
    time::processor_micros()
}

/// How far `ggml_cycles` advances in a millisecond of processor time.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_cycles_per_ms() -> i64 {
    1000
}

/// `fopen` for a UTF-8 path. Returns NULL and sets `errno` on failure.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_fopen(fname: *const c_char, mode: *const c_char) -> *mut FILE {
    // SAFETY: both arguments are strings, and checked for null.
    or_abort(|| unsafe { Ok(stdio::open_stream(string(fname, "path")?, string(mode, "mode")?)) })
}
