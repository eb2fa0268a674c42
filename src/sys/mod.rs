//! The operating system: everything outside this module and `simd` is portable.

pub mod cgroup;
pub mod cpu_set;
pub mod cxx_vector;
mod draft;
pub mod elf;
pub mod exception;
pub mod file;
pub mod float_mode;
pub mod fork;
pub mod library;
pub mod lock;
pub mod machine;
pub mod memory;
pub mod numa;
pub mod openmp;
pub mod stdio;
pub mod threads;
pub mod time;

/// Calls `hook` when the process ends or this library is unloaded.
pub fn at_exit(hook: extern "C" fn()) {
    // SAFETY: any function of this type may be registered.
    unsafe { libc::atexit(hook) };
}
