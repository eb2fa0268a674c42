//! What becomes of an [`Error`] where the core meets C: an abort, a log line, or a record for the host to read.

use std::any::type_name;
use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::sync::{Mutex, PoisonError};

use crate::error::{Error, ErrorKind, Result};
use crate::log::{self, Level};
use crate::raw::Raw;

/// The outcome of allocating or computing a graph.
///
/// C: enum ggml_status in ggml.h
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    AllocFailed = -2,
    Failed = -1,
    Success = 0,
    /// The abort callback asked to stop.
    Aborted = 1,
}
c_enum!(Status, "status", [AllocFailed, Failed, Success, Aborted]);

impl Status {
    pub fn text(self) -> &'static CStr {
        match self {
            Self::AllocFailed => c"GGML status: error (failed to allocate memory)",
            Self::Failed => c"GGML status: error (operation failed)",
            Self::Success => c"GGML status: success",
            Self::Aborted => c"GGML status: warning (operation aborted)",
        }
    }
}

/// C: enum ggml_status
pub type RawStatus = Raw<Status>;

/// Receives the message of a fatal error, just before the process aborts.
///
/// C: ggml_abort_callback_t in ggml.h
pub type FatalCallback = Option<unsafe extern "C-unwind" fn(error_message: *const c_char)>;

static FATAL_CALLBACK: Mutex<FatalCallback> = Mutex::new(None);

thread_local! {
    static RECOVERABLE: Cell<bool> = const { Cell::new(false) };
    static RECORDED: RefCell<Record> = const { RefCell::new(Record { kind: ErrorKind::None, text: [0; RECORD_BYTES] }) };
}

const RECORD_BYTES: usize = 2048;

/// It owns no heap memory and so has no destructor, which would run before the process's `atexit` handlers do.
struct Record {
    kind: ErrorKind,
    /// Ends with a NUL.
    text: [u8; RECORD_BYTES],
}

/// Returns the previous callback.
///
/// # Safety
/// `callback` must be callable from any thread until it is replaced.
pub unsafe fn set_fatal_callback(callback: FatalCallback) -> FatalCallback {
    std::mem::replace(&mut FATAL_CALLBACK.lock().unwrap_or_else(PoisonError::into_inner), callback)
}

/// Reports `message` and aborts the process, unless the host's callback throws or jumps away.
#[cold]
pub fn fatal(message: &CStr) -> ! {
    // SAFETY: a null stream asks libc to flush them all, so that what the client printed comes first.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    let callback = *FATAL_CALLBACK.lock().unwrap_or_else(PoisonError::into_inner);
    match callback {
        // SAFETY: promised to `set_fatal_callback`.
        Some(callback) => unsafe { callback(message.as_ptr()) },
        None => [message, c"\n"].into_iter().for_each(log::print),
    }
    // SAFETY: it may be called at any time. Rust's own does not raise SIGABRT on every system.
    unsafe { libc::abort() }
}

/// Makes this thread's mistakes recorded rather than fatal. Returns the previous setting.
pub fn set_recoverable(recoverable: bool) -> bool {
    RECOVERABLE.replace(recoverable)
}

/// The first error of this thread since it was last cleared. The text lives until then.
pub fn recorded() -> (ErrorKind, *const c_char) {
    RECORDED.with_borrow(|record| match record.kind {
        ErrorKind::None => (ErrorKind::None, c"".as_ptr()),
        kind => (kind, record.text.as_ptr().cast()),
    })
}

pub fn clear_recorded() {
    RECORDED.with_borrow_mut(|record| record.kind = ErrorKind::None);
}

/// The harmless value that a failed export returns.
pub trait Fallback {
    fn fallback() -> Self;
}

macro_rules! fall_back_to_default {
    ($($type:ty),+) => {$(
        impl Fallback for $type {
            fn fallback() -> Self {
                Self::default()
            }
        }
    )+};
}
fall_back_to_default!((), bool, i8, u8, i16, u16, i32, u32, i64, u64, usize, f32, f64);

impl<T> Fallback for *mut T {
    fn fallback() -> Self {
        std::ptr::null_mut()
    }
}

impl<T> Fallback for *const T {
    fn fallback() -> Self {
        std::ptr::null()
    }
}

impl<T> Fallback for Option<T> {
    fn fallback() -> Self {
        None
    }
}

impl Fallback for Status {
    fn fallback() -> Self {
        Self::Failed
    }
}

/// Clients print the names that they ask for without checking them.
impl Fallback for &CStr {
    fn fallback() -> Self {
        c""
    }
}

/// Runs the body of an export whose errors are the caller's mistakes: they abort, or in recoverable mode are recorded.
/// The message starts with the name of the function in which the closure is written.
#[inline(always)]
pub fn or_abort<T: Fallback, F: FnOnce() -> Result<T>>(body: F) -> T {
    or_abort_in(type_name::<F>(), body)
}

/// [`or_abort`] for a helper that wraps an export's closure, whose `type_name` is `closure`.
#[inline(always)]
pub fn or_abort_in<T: Fallback>(closure: &'static str, body: impl FnOnce() -> Result<T>) -> T {
    guarded(body).unwrap_or_else(|error| {
        let message = describe(closure, &error);
        if !RECOVERABLE.get() {
            fatal(&message);
        }
        record(error.kind(), message);
        T::fallback()
    })
}

/// Runs the body of an export that fails by its return value, as for files and memory: the error is logged, and in
/// recoverable mode recorded too.
#[inline(always)]
pub fn or_log<T: Fallback, F: FnOnce() -> Result<T>>(body: F) -> T {
    guarded(body).unwrap_or_else(|error| logged(type_name::<F>(), error))
}

/// [`or_log`] that leaves the log alone in recoverable mode, where the caller shows the message itself.
#[inline(always)]
pub fn or_report<T: Fallback, F: FnOnce() -> Result<T>>(body: F) -> T {
    if RECOVERABLE.get() { or_abort(body) } else { or_log(body) }
}

/// Runs the body of an export that allocates: a lack of memory goes as in [`or_log`], anything else as in [`or_abort`].
#[inline(always)]
pub fn or_decline<T: Fallback, F: FnOnce() -> Result<T>>(body: F) -> T {
    or_abort_in(type_name::<F>(), || match body() {
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Ok(logged(type_name::<F>(), error)),
        result => result,
    })
}

#[cold]
fn logged<T: Fallback>(closure: &str, error: Error) -> T {
    let message = describe(closure, &error);
    log::line(Level::Error, message.to_string_lossy());
    if RECOVERABLE.get() {
        record(error.kind(), message);
    }
    T::fallback()
}

/// Lets a C++ exception from a callback pass through, but never a panic, which C++ cannot handle.
#[inline(always)]
fn guarded<T>(body: impl FnOnce() -> T) -> T {
    struct Unwinding;
    impl Drop for Unwinding {
        fn drop(&mut self) {
            if std::thread::panicking() {
                fatal(c"ggml-rs: internal error; please report the message above");
            }
        }
    }
    let guard = Unwinding;
    let result = body();
    std::mem::forget(guard);
    result
}

#[cold]
fn describe(closure: &str, error: &Error) -> CString {
    let function = closure.rsplit("::").find(|part| !part.starts_with('{')).unwrap_or(closure);
    log::c_text(format!("{function}: {error}"))
}

/// Later errors are mostly consequences, so the first one stays.
#[cold]
fn record(kind: ErrorKind, message: CString) {
    let text = shortened(&message.to_string_lossy(), RECORD_BYTES - 1);
    RECORDED.with_borrow_mut(|record| {
        if record.kind == ErrorKind::None {
            record.kind = kind;
            record.text[..text.len()].copy_from_slice(text.as_bytes());
            record.text[text.len()] = 0;
        }
    });
}

/// A message starts with the function and ends with the cause, so one that is too long loses its middle.
fn shortened(text: &str, most: usize) -> String {
    const GAP: &str = "...";
    if text.len() <= most {
        return text.into();
    }
    let half = (most - GAP.len()) / 2;
    [&text[..text.floor_char_boundary(half)], GAP, &text[text.ceil_char_boundary(text.len() - half)..]].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recoverable_mode_keeps_the_first_error_under_its_function_name() {
        fn ggml_example(size: i32) -> i32 {
            or_abort(|| if size > 0 { Ok(size) } else { Err(error!(OutOfRange: "size {size}")) })
        }
        set_recoverable(true);
        assert_eq!([ggml_example(-3), ggml_example(-4), ggml_example(5)], [0, 0, 5]);
        let (kind, message) = recorded();
        // SAFETY: the text lives until it is cleared.
        assert_eq!((kind, unsafe { CStr::from_ptr(message) }), (ErrorKind::OutOfRange, c"ggml_example: size -3"));
        clear_recorded();
        assert_eq!(recorded().0, ErrorKind::None);
    }

    #[test]
    fn a_long_message_keeps_both_ends() {
        record(ErrorKind::Io, log::c_text(format!("open: {} is missing", "é".repeat(RECORD_BYTES))));
        // SAFETY: the text lives until it is cleared.
        let text = unsafe { CStr::from_ptr(recorded().1) }.to_str().unwrap();
        assert!(text.starts_with("open: é") && text.contains("é...é") && text.ends_with("é is missing"));
    }
}
