//! The process's loaded objects, which are the executable and its shared libraries, and the watcher of `ggml-rs run`.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub mod watcher;
#[cfg(windows)]
mod windows;

use std::ffi::c_int;
use std::path::PathBuf;

#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(windows)]
pub use windows::*;

impl Library {
    /// How well a CPU plugin suits this processor; 0 if it cannot run here.
    pub fn score(&self) -> Option<c_int> {
        // SAFETY: the plugin interface gives the name this signature.
        self.find("ggml_backend_score")
            .map(|score| unsafe { std::mem::transmute::<usize, extern "C" fn() -> c_int>(score)() })
    }
}

/// The path by which this library was loaded.
pub fn own_path() -> PathBuf {
    path_containing(own_path as *const () as usize).unwrap_or_default()
}

pub fn is_own(address: usize) -> bool {
    path_containing(address) == Some(own_path())
}
