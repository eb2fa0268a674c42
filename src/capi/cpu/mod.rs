//! `ggml-cpu.h`

pub mod backend;
pub mod compute;
pub mod elements;
pub mod features;
pub mod traits;
