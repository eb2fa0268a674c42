//! The operating system: everything outside this module and `simd` is portable.

pub mod cxx_vector;
pub mod file;
pub mod library;
pub mod lock;
pub mod machine;
pub mod memory;
pub mod stdio;
pub mod threads;
pub mod time;
