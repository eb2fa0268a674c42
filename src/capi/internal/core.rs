//! The services of the core that plugins import.

use std::ffi::{CStr, c_char, c_void};

use crate::failure::or_log;
use crate::log::{self, RawLevel};
use crate::sys::lock::ManualLock;
use crate::sys::memory::Region;

static CRITICAL_SECTION: ManualLock = ManualLock::new();

/// Allocates `size` bytes aligned to 64. Returns NULL for a size of 0, and with a log message when memory is refused.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_aligned_malloc(size: usize) -> *mut c_void {
    or_log(|| Ok(if size == 0 { std::ptr::null_mut() } else { Region::new(size)?.into_raw().cast() }))
}

/// Frees what `ggml_aligned_malloc` returned. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_aligned_free(ptr: *mut c_void, _size: usize) {
    // SAFETY: a region's memory comes from the C allocator.
    unsafe { libc::free(ptr) }
}

/// Takes the process-wide lock that plugins hold while they set up. It is not recursive.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_critical_section_start() {
    CRITICAL_SECTION.acquire()
}

/// Releases the lock of `ggml_critical_section_start`.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn ggml_critical_section_end() {
    CRITICAL_SECTION.release()
}

/// Prints `text` to standard error, whatever its level.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn ggml_log_callback_default(
    _level: RawLevel,
    text: *const c_char,
    _user_data: *mut c_void,
) {
    if !text.is_null() {
        // SAFETY: the text is a string.
        log::print(unsafe { CStr::from_ptr(text) });
    }
}
