//! Shared libraries.

use std::ffi::{CStr, c_int, c_void};
use std::path::{Path, PathBuf};

use libloading::os::unix::{self, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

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

    /// The object at `path`, if it is loaded already. The empty path stands for the executable, with all that is
    /// linked to it, preloaded, or opened with `RTLD_GLOBAL`.
    pub fn loaded(path: &Path) -> Option<Self> {
        // SAFETY: nothing is loaded, so nothing runs.
        unsafe { unix::Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Self)
    }

    /// The file in which a search of this object and its dependencies finds `name`.
    pub fn definer(&self, name: &str) -> Option<PathBuf> {
        // SAFETY: only the address is taken.
        file_containing(*unsafe { self.0.get::<*const c_void>(name.as_bytes()) }.ok()?)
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

/// The paths of the loaded objects. The executable's is empty.
pub fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a terminated name, and `files` is the list below.
        unsafe { (*files.cast::<Vec<PathBuf>>()).push(path_of(CStr::from_ptr((*info).dlpi_name)).to_owned()) };
        0
    }
    let mut files = Vec::new();
    // SAFETY: the callback expects this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

fn file_containing(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its file name is null or a terminated string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| path_of(CStr::from_ptr(info.dli_fname)).to_owned())
    }
}

/// The file that this code was loaded from.
pub fn own_file() -> Option<PathBuf> {
    file_containing(own_file as *const c_void)
}

pub fn own_directory() -> Option<PathBuf> {
    own_file()?.parent().map(Path::to_owned)
}
