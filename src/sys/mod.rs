//! The operating system: everything outside this module and `simd` is portable.
//!
//! `unix` and `windows` have the same items, which the other modules here reach as `os`.

pub mod cgroup;
pub mod cpu_set;
pub mod cxx_vector;
mod draft;
pub mod elf;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub mod exception;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
#[path = "no_exception.rs"]
pub mod exception;
pub mod file;
pub mod float_mode;
pub mod fork;
pub mod jump;
pub mod lending;
pub mod library;
pub mod lock;
pub mod machine;
pub mod memory;
pub mod numa;
pub mod pe;
#[cfg(any(windows, test))]
mod processor_groups;
pub mod stdio;
pub mod threads;
#[cfg(unix)]
mod unix;
pub mod unwind;
#[cfg(windows)]
mod windows;

pub use os::{openmp, time};
#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

/// Calls `hook` when the process ends or this library is unloaded.
pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: any function of this type may be registered.
    unsafe { libc::atexit(hook) };
}
