//! `ggml-cpu.h`

pub mod elements;
pub mod traits;
