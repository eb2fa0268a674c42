//! The operating system: everything outside this module and `simd` is portable.

pub mod file;
pub mod lock;
pub mod memory;
pub mod threads;
pub mod time;
