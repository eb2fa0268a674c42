//! `ggml.h`

pub mod context;
pub mod graph;
pub mod system;
pub mod tensor;
