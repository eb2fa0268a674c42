//! The operating system: everything outside this module and `simd` is portable.

pub mod memory;
