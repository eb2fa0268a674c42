//! `ggml.h`

pub mod backward;
pub mod context;
pub mod describe;
pub mod graph;
pub mod ops;
pub mod quantize;
pub mod system;
pub mod tensor;
pub mod threadpool;
pub mod types;
