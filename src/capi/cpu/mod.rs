//! `ggml-cpu.h`

pub mod compute;
pub mod elements;
pub mod traits;
