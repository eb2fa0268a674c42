//! Exports that no public header declares, for plugins and tools.

pub mod backend;
pub mod core;
pub mod gguf;
pub mod dequantize;
pub mod quants;
