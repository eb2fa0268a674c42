//! The dynamic loader.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL, RTLD_NOW};

/// How the names of ggml's libraries end. On macOS those that are only meant to be loaded end in `.so` too.
pub const NAME_ENDINGS: &[&str] = if cfg!(target_vendor = "apple") { &[".so", ".dylib"] } else { &[".so", ".so.1"] };

/// # Safety
/// The library's initialisers run.
pub unsafe fn open(path: &Path) -> Result<libloading::Library, libloading::Error> {
    // SAFETY: the caller's promise.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

pub fn loaded(path: &Path) -> Option<libloading::Library> {
    // SAFETY: nothing is loaded, so nothing runs.
    unsafe { Library::open(Some(path), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(Into::into)
}

/// What the whole process means by `name`, or null.
pub fn global_symbol(name: &CStr) -> *mut c_void {
    // SAFETY: the name is terminated.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }
}

/// The paths of the loaded ELF objects. The executable's is empty.
#[cfg(not(target_vendor = "apple"))]
pub fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> libc::c_int {
        // SAFETY: the loader passes a terminated name, and `files` is the list below.
        unsafe { (*files.cast::<Vec<PathBuf>>()).push(owned_path((*info).dlpi_name)) };
        0
    }
    let mut files = Vec::new();
    // SAFETY: the callback expects this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

#[cfg(target_vendor = "apple")]
pub fn loaded_files() -> Vec<PathBuf> {
    Vec::new()
}

pub fn file_containing(address: *const c_void) -> Option<PathBuf> {
    // SAFETY: zeros are a valid `Dl_info`, and on success its file name is null or a terminated string.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0 && !info.dli_fname.is_null();
        found.then(|| owned_path(info.dli_fname))
    }
}

/// # Safety
/// `name` is a terminated string.
unsafe fn owned_path(name: *const c_char) -> PathBuf {
    // SAFETY: the caller's promise.
    OsStr::from_bytes(unsafe { CStr::from_ptr(name) }.to_bytes()).into()
}
