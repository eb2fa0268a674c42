//! Exports that no public header declares, for plugins and tools.

pub mod backend;
pub mod core;
pub mod dequantize;
pub mod gguf;
pub mod meta;
pub mod quants;
pub mod rope;
