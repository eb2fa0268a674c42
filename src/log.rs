//! The process-wide log callback.

use std::ffi::{CStr, CString, c_char, c_void};
use std::io::Write;
use std::sync::{PoisonError, RwLock};

use crate::raw::Raw;

/// How much a log message matters.
///
/// C: enum ggml_log_level in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    None = 0,
    Debug = 1,
    Info = 2,
    Warn = 3,
    Error = 4,
    /// Continues the previous message.
    Cont = 5,
}
c_enum!(Level, "log level", [None, Debug, Info, Warn, Error, Cont]);

/// C: enum ggml_log_level
pub type RawLevel = Raw<Level>;

/// Receives each log message, with its own line ending.
///
/// C: ggml_log_callback in ggml.h
pub type LogCallback =
    Option<unsafe extern "C-unwind" fn(level: RawLevel, text: *const c_char, user_data: *mut c_void)>;

/// The callback and the address of its user data.
static SINK: RwLock<(LogCallback, usize)> = RwLock::new((None, 0));

/// `None` restores printing to standard error.
///
/// # Safety
/// `callback` must accept `user_data` from any thread until it is replaced.
pub unsafe fn set_callback(callback: LogCallback, user_data: *mut c_void) {
    *SINK.write().unwrap_or_else(PoisonError::into_inner) = (callback, user_data as usize);
}

pub fn callback() -> (LogCallback, *mut c_void) {
    let (callback, user_data) = *SINK.read().unwrap_or_else(PoisonError::into_inner);
    (callback, user_data as *mut c_void)
}

pub fn print(text: &CStr) {
    // There is nowhere to report a closed standard error.
    let _ = std::io::stderr().write_all(text.to_bytes());
}

/// Passes on `text` as it is.
pub fn write(level: RawLevel, text: &CStr) {
    match callback() {
        // SAFETY: promised to `set_callback`. No lock is held, so the callback may log or unwind.
        (Some(callback), user_data) => unsafe { callback(level, text.as_ptr(), user_data) },
        (None, _) => print(text),
    }
}

/// Logs one line.
pub fn line(level: Level, message: impl std::fmt::Display) {
    write(level.into(), &c_text(format!("{message}\n")));
}

/// `text` for C, with any NUL spelt out.
pub fn c_text(text: String) -> CString {
    CString::new(text.replace('\0', "\\0")).expect("NULs were replaced")
}
