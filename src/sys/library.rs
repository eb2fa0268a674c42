//! Shared libraries.

use std::ffi::{CStr, c_void};
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_LOCAL, RTLD_NOW};

use super::file::path_of;
use crate::error::Result;

/// A loaded library, which is closed when this is dropped.
pub struct Library(unix::Library);

impl Library {
    /// Binds every symbol at once, so that a library that needs more than the process has is refused here.
    ///
    /// # Safety
    /// The library's initialisers run.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        let library = unsafe { unix::Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        library.map(Self).map_err(|error| error!(Io: "{error}"))
    }

    /// Calls the function `name`, if there is one.
    ///
    /// # Safety
    /// It takes no arguments and returns an `R`.
    pub unsafe fn call<R>(&self, name: &str) -> Option<R> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get::<unsafe extern "C-unwind" fn() -> R>(name.as_bytes()).ok().map(|function| function()) }
    }
}

/// The directory of the file that this code was loaded from.
pub fn own_directory() -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its file name is null or a terminated string.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(own_directory as *const c_void, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| CStr::from_ptr(info.dli_fname))?
    };
    path_of(file).parent().map(Path::to_owned)
}
