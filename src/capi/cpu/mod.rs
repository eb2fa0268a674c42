//! `ggml-cpu.h`

pub mod traits;
