//! Shared libraries.

use std::error::Error;
use std::ffi::c_void;
use std::path::{Path, PathBuf};

use super::os::library::{self as os, file_containing};
pub use super::os::library::{NAME_ENDINGS, loaded_files};
use crate::error::Result;

/// A loaded library, which is closed when this is dropped.
pub struct Library(libloading::Library);

impl Library {
    /// Binds every symbol at once, so that a library that needs more than the process has is refused here.
    ///
    /// # Safety
    /// The library's initialisers run.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { os::open(path) }.map(Self).map_err(|error| error!(Io: "{}", error.source().unwrap_or(&error)))
    }

    /// The object at `path`, if it is loaded already. The empty path stands for the executable, with all that is
    /// linked to it, preloaded, or opened with `RTLD_GLOBAL`.
    pub fn loaded(path: &Path) -> Option<Self> {
        os::loaded(path).map(Self)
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

/// The file that this code was loaded from.
pub fn own_file() -> Option<PathBuf> {
    file_containing(own_file as *const c_void)
}

pub fn own_directory() -> Option<PathBuf> {
    own_file()?.parent().map(Path::to_owned)
}
